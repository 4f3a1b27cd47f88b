"""Check a transcript of Claude Code."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from ..jsonl.jsontext import Object
from ..jsonl.records import Damage
from ..jsonl.scanning import BURIED
from . import dialects
from .plan import LOST_CALL, LOST_RESULT, PLACEHOLDER_TOOL, Plan, made_id
from .trees import Node, Tree

_SETTING = ("userType", "entrypoint", "cwd", "sessionId", "version", "gitBranch", "agentId")


def examined(path: Path) -> Tree:
    return _Survey(path).finish()


class _Survey:
    def __init__(self, path: Path) -> None:
        self.plan = Plan(path, "claude", harmless=("bom",))
        self.tree = Tree(self.plan, "uuid", "parentUuid")
        self.answer: Object = {}
        """The latest, whose setting and model a placeholder takes."""
        self.latest: Object = {}
        position, is_marked = 0, False
        for item in dialects.read(path, "claude"):
            if isinstance(item, Damage):
                self.tree.damaged(position, item)
                is_marked |= item.kind == "bom"
                continue
            line, _, _, fields, state = item
            if "parentUuid" in fields:
                self._add(position, line, fields, state != BURIED or (is_marked and not position))
            position += 1
            if not self.plan.recognised:
                self.plan.recognised = dialects.IS_EVENT["claude"](fields)
        self.plan.gaps |= self.plan.zeroed & {position}

    def _add(self, position: int, line: int, fields: Object, is_read: bool) -> None:
        own, parent, said = fields.get("uuid"), fields["parentUuid"], fields.get("message")
        if type(own) is not str:
            return
        parent = parent if type(parent) is str and parent else None
        node = Node(position, line, own, parent, is_read, fields.get("timestamp"))
        node.is_side = fields.get("isSidechain") is True
        self.tree.add(node)
        self.latest = fields
        if not parent and fields.get("subtype") == "compact_boundary":
            self.tree.continued[own] = fields.get("logicalParentUuid")
        if type(said) is not dict or (role := fields.get("type")) not in ("user", "assistant"):
            return
        blocks = said.get("content")
        blocks = [b for b in blocks if type(b) is dict] if type(blocks) is list else []
        node.role = role
        if role == "assistant":
            self.answer, node.reply = said, str(said.get("id") or own)
            node.calls = [str(b.get("id")) for b in blocks if b.get("type") == "tool_use"]
        else:
            node.may_begin = "isCompactSummary" in fields
            node.results = [
                str(b.get("tool_use_id")) for b in blocks if b.get("type") == "tool_result"
            ]

    def finish(self) -> Tree:
        tree = self.tree
        path = shown = tree.walk(tree.last(read_only=True), read_only=True)
        tree.relink()
        if self.plan.is_damaged or self.plan.edits:
            path = tree.walk(tree.last())
        replies = {call: node.reply for node in tree.nodes.values() for call in node.calls}
        for node in tree.nodes.values():
            if node.results:
                node.reply = replies.get(node.results[0])
        for node, call in tree.orphan_results(path):
            self._supply_call(node, call)
        self._supply_results(path)
        tree.count(shown, path)
        return tree

    def _supply_call(self, result: Node, call: str) -> None:
        above = self.tree.nodes.get(result.parent or "")
        if above and above.role == "assistant":
            result.reply = result.reply or above.reply
        result.reply = result.reply or f"msg_{made_id(call)}"
        block = {"type": "tool_use", "id": call, "name": PLACEHOLDER_TOOL}
        said = {
            "id": result.reply,
            "type": "message",
            "role": "assistant",
            "model": self.answer.get("model", "unknown"),
            "content": [block | {"input": {"note": LOST_CALL}}],
            "stop_reason": "tool_use",
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        self._insert(result, call, said)

    def _supply_results(self, path: Sequence[Node]) -> None:
        """Only where the conversation went on: the last call may still be at work."""
        answered = {call for node in self.tree.nodes.values() for call in node.results}
        open_calls: dict[object, list[tuple[Node, str]]] = {}
        for node in self.tree.nodes.values():
            for call in node.calls:
                if call not in answered:
                    open_calls.setdefault(node.reply, []).append((node, call))
        said = [node for node in path if node.role] if open_calls else []
        for before, node in pairwise(said):
            if node.reply != before.reply:
                for asking, call in open_calls.pop(before.reply, ()):
                    self.plan.fault(asking.line, "no_result")
                    block = {"type": "tool_result", "tool_use_id": call, "content": LOST_RESULT}
                    self._insert(node, call, {"role": "user", "content": [block]}, first=True)

    def _insert(self, child: Node, call: str, said: Object, *, first: bool = False) -> None:
        record = {
            "parentUuid": None,
            "isSidechain": child.is_side,
            "type": said["role"],
            "message": said,
            "uuid": made_id(child.id, call),
            "timestamp": child.time,
            **{name: self.latest[name] for name in _SETTING if name in self.latest},
        }
        self.tree.insert(child, record, first=first)
