"""Check a transcript of pi."""

from __future__ import annotations

import json
import re
from pathlib import Path

from ..jsonl.jsontext import Object, iso, milliseconds
from ..jsonl.records import Damage, is_tree_event
from ..jsonl.scanning import BURIED
from . import dialects
from .plan import LOST_CALL, PLACEHOLDER_TOOL, Plan, made_id
from .trees import UNSTATED, Node, Tree

_NAME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d)-(\d+Z)_(.+)")
_TOKENS = ("input", "output", "cacheRead", "cacheWrite")


def examined(path: Path) -> Tree:
    return _Survey(path).finish()


class _Survey:
    def __init__(self, path: Path) -> None:
        self.plan = Plan(path, "pi")
        self.tree = Tree(self.plan, "id", "parentId")
        self.header: tuple[int, Object] | None = None
        self.torn_header = ""
        self.answer: Object = {}
        """The latest, whose model a placeholder takes."""
        self.tools: dict[str, object] = {}
        self.kept_from: list[tuple[Node, object]] = []
        self.unlinked: list[tuple[int, int]] = []
        """The records at the end that have no id, each with its line."""
        self.plain_messages = 0
        position = 0
        for item in dialects.read(path, "pi"):
            if isinstance(item, Damage):
                self.tree.damaged(position, item)
                self.torn_header += item.lost if not position else ""
            else:
                self._add(position, item[0], item[3], item[4] != BURIED)
                position += 1
        self.plan.gaps |= self.plan.zeroed & {position}

    def _add(self, position: int, line: int, fields: Object, is_read: bool) -> None:
        kind, own = fields.get("type"), fields.get("id")
        if type(own) is not str or not own:
            self.unlinked.append((position, line))
            self.plain_messages += kind == "message" and is_tree_event(fields)
            return
        if kind == "session":
            if not self.header:
                self.header, self.plan.refused = (position, fields), not is_read
            return
        parent = fields.get("parentId", UNSTATED)
        if parent is not None and type(parent) is not str:
            parent = UNSTATED
        node = Node(position, line, own, parent, is_read, fields.get("timestamp"))
        self.tree.add(node)
        self.unlinked.clear()
        if type(said := fields.get("message")) is dict:
            self._describe(node, said)
        elif kind == "compaction":
            self.kept_from.append((node, fields.get("firstKeptEntryId")))

    def _describe(self, node: Node, said: Object) -> None:
        role, blocks = said.get("role"), said.get("content")
        node.role = role if type(role) is str and role != "system" else ""
        if role == "toolResult" and type(call := said.get("toolCallId")) is str:
            node.results, self.tools[call] = (call,), said.get("toolName")
        elif role == "assistant" and type(blocks) is list:
            self.answer = said
            node.calls = [
                str(b.get("id")) for b in blocks if type(b) is dict and b.get("type") == "toolCall"
            ]

    def finish(self) -> Tree:
        tree, plan = self.tree, self.plan
        is_linked = any(node.parent != UNSTATED for node in tree.nodes.values())
        plan.recognised = bool(self.header or is_linked or self.plain_messages)
        if not plan.recognised:
            return tree
        shown = tree.walk(tree.last(read_only=True), read_only=True)
        if not is_linked:  # Version 1 has no tree.
            tree.nodes.clear()
        heirs: dict[object, Node] = {}
        tree.relink(lambda lost, child: heirs.update({lost: heirs.get(lost, child)}))
        path = tree.walk(tree.last())
        for node, call in tree.orphan_results(path):
            tree.insert(node, self._placeholder(node, call))
        self._keep_what_compactions_kept(heirs)
        if path and self.unlinked:
            shown = []
            self._link_the_end(path[-1].id)
        self._restore_header(is_linked or not self.plain_messages)
        plan.refused |= bool(plan.counts["loop"])
        tree.count([] if plan.refused else shown, path)
        if not is_linked:
            plan.messages, plan.hidden = self.plain_messages, self.plain_messages * plan.refused
        return tree

    def _placeholder(self, result: Node, call: str) -> Object:
        tool = self.tools[call] or PLACEHOLDER_TOOL
        block = {"type": "toolCall", "id": call, "name": tool, "arguments": {"note": LOST_CALL}}
        nothing = dict.fromkeys(_TOKENS, 0)
        said = {
            "role": "assistant",
            "content": [block],
            **{name: self.answer.get(name, "unknown") for name in ("api", "provider", "model")},
            "usage": nothing | {"totalTokens": 0, "cost": nothing | {"total": 0}},
            "stopReason": "toolUse",
            "timestamp": milliseconds(result.time) or 0,
        }
        own = made_id(result.id, call)[:13]
        return {
            "type": "message",
            "id": own,
            "parentId": None,
            "timestamp": result.time,
            "message": said,
        }

    def _keep_what_compactions_kept(self, heirs: dict[object, Node]) -> None:
        """Without its first kept record, pi sends the summary and none of those after it."""
        for node, first in self.kept_from:
            if type(first) is str and (heir := heirs.get(first)) and heir is not node:
                placeholders = self.plan.added.get(heir.position)
                wanted = placeholders[0]["id"] if placeholders else heir.id
                self.plan.change(node.position, "firstKeptEntryId", wanted)
                self.plan.fault(node.line, "lost_kept")

    def _link_the_end(self, tip: str) -> None:
        for position, line in self.unlinked:
            self.plan.change(position, "id", own := made_id(tip, position)[:13])
            self.plan.change(position, "parentId", tip)
            self.plan.fault(line, "no_id")
            tip = own

    def _restore_header(self, has_tree: bool) -> None:
        plan = self.plan
        if self.header and not self.header[0]:
            return
        plan.fault(1, "no_header")
        plan.refused = True
        if self.header:
            plan.dropped.add(self.header[0])
        header = self.header[1] if self.header else self._made_header(3 if has_tree else 1)
        plan.added.setdefault(0, []).insert(0, header)

    def _made_header(self, version: int) -> Object:
        path = self.plan.path
        stem = path.name.partition(".jsonl")[0]
        if name := _NAME.fullmatch(stem):
            time, own = "{}:{}:{}.{}".format(*name.groups()), name[5]
        else:
            time, own = iso(int(path.stat().st_mtime * 1000)), made_id(stem)
        if not (folder := _project_of(path, self.torn_header)):
            folder = str(Path.home())
            self.plan.notes.append(
                "its project's folder is unknown, so it opens in your home folder"
            )
        return {"type": "session", "version": version, "id": own, "timestamp": time, "cwd": folder}


def _project_of(path: Path, torn_header: str) -> str | None:
    """Its folder's name has dashes for separators, so it can only confirm a candidate."""
    if stated := re.search(r'"cwd":\s*("(?:[^"\\\x00-\x1f]|\\[\\/"])*")', torn_header):
        return str(json.loads(stated[1]))
    encoded = path.parent.name
    for sibling in sorted(path.parent.glob("*.jsonl"), reverse=True):
        folder = dialects.first_record(sibling, "pi").get("cwd")
        if type(folder) is str and _encoded(folder) == encoded:
            return folder
    return _existing(Path(path.anchor), encoded)


def _encoded(folder: str) -> str:
    return "--" + re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", folder)) + "--"


def _existing(folder: Path, encoded: str) -> str | None:
    """A folder of this machine, at or below the given one, that pi would name so."""
    if _encoded(str(folder)) == encoded:
        return str(folder)
    leading = (p for p in folder.glob("*") if encoded.startswith(_encoded(str(p))[:-1]))
    return next(filter(None, (_existing(p, encoded) for p in leading if p.is_dir())), None)
