"""A transcript as a conversation: what its app would show after a repair, with the gaps marked."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from ..apps.known.codex import ROLLOUT_FOLDERS, rollout_id
from ..apps.known.openclaw.events import message_of
from ..conversations.blocks import as_text, at, listed, parts_of, results
from ..conversations.model import LOST, NOTE, Heading, Message, Part, moment
from ..errors import StoremendError
from ..jsonl.jsontext import Object
from ..jsonl.records import Damage
from . import dialects
from .checking import TREES, codex_home
from .plan import Plan
from .rollouts import Rollout
from .second_copies import are_twins, on_the_screen
from .trees import Tree

_GAP = Message("system", (Part("text", LOST),))
_BRANCHES = f"{NOTE}what follows was taken back, or said on another branch]"
_TITLES = ("summary", "aiTitle", "customTitle")
_INJECTED = re.compile(r"\s*(</?[a-z_]+[ >]|# AGENTS\.md)")


class Reader:
    """Holds no message: each reading goes through the file again."""

    def __init__(self, path: Path, app: str) -> None:
        self.path, self.app = path, app
        self.title, self.id = "", path.name.partition(".jsonl")[0]
        self._off_path: set[int] = set()
        self._repeats: set[int] = set()
        self._base: tuple[str, int] | None = None
        self._ended: datetime | None = None
        if app == "codex":
            rollout = Rollout(path)
            plan, self.id = rollout.plan, rollout_id(path)
            self._repeats, self._ended = plan.dropped, moment(rollout.ended)
            self._base = (rollout.base[0], rollout.base[1].ordinal) if rollout.base else None
        else:
            tree = TREES[app](path)
            plan, self._off_path, self._repeats = tree.plan, _off_path(tree), tree.repeats
            self.id = self.id.rpartition("Z_")[2] if app == "pi" else self.id
        self.is_damaged, self._gaps = plan.is_damaged, _gaps(plan)

    def heading(self) -> tuple[Heading, int]:
        """With the number of its gaps."""
        times, count, lost = [], 0, 0
        with dialects.within_limits():
            for message in self.messages():
                count, lost = count + 1, lost + (message is _GAP)
                times += [message.time] if message.time else []
        span = min(times, default=None), self._ended or max(times, default=None)
        return Heading(self.id, self.title, *span, count), lost

    def messages(self) -> Iterator[Message]:
        yield from self._inherited({self.id})
        yield from self._said(lambda position, _: position not in self._off_path)
        if self._off_path:
            yield Message("system", (Part("text", _BRANCHES),))
            yield from self._said(lambda position, _: position in self._off_path)

    def _said(self, is_wanted: Callable[[int, Object], bool]) -> Iterator[Message]:
        convert = {"pi": self._of_pi, "claude": self._of_claude}.get(self.app) or _Twins().message
        position = 0
        for item in dialects.read(self.path, self.app):
            if isinstance(item, Damage):
                continue
            if position not in self._repeats and is_wanted(position, item[3]):
                yield from [_GAP] if position in self._gaps else ()
                if (message := convert(item[3])) and message.parts:
                    yield message
            position += 1
        yield from [_GAP] if position in self._gaps and is_wanted(position, {}) else ()

    def _inherited(self, seen: set[str]) -> Iterator[Message]:
        """A fork's own rollout starts where it left its parent."""
        if not self._base or self._base[0] in seen:
            return
        (thread, end), folder = self._base, codex_home(self.path) or self.path.parent
        with suppress(KeyError, OSError, StoremendError):
            parent = Reader(_rollouts_near(folder)[thread], "codex")
            yield from parent._inherited(seen | {thread})
            yield from parent._said(lambda _, f: type(n := f.get("ordinal")) is int and n < end)
            return
        why = f"{NOTE}the turns before this fork are in thread {thread}, which could not be read]"
        yield Message("system", (Part("text", why),))

    def _of_pi(self, fields: Object) -> Message | None:
        kind = fields.get("type")
        if kind == "session" and type(fields.get("id")) is str:
            self.id = fields["id"]
        elif kind == "session_info":
            self.title = as_text(fields.get("name"))
        elif kind == "custom_message" and fields.get("display"):
            time = moment(fields.get("timestamp"))
            return Message("system", parts_of(fields.get("content")), time)
        return message_of(fields)

    def _of_claude(self, fields: Object) -> Message | None:
        role, time = fields.get("type"), moment(fields.get("timestamp"))
        if role not in ("user", "assistant"):
            named = (fields[name] for name in _TITLES if type(fields.get(name)) is str)
            self.title = next(named, self.title)
            queued = at(fields, "attachment", "type") == "queued_command"
            return (
                Message("user", parts_of(fields["attachment"].get("prompt")), time)
                if queued
                else None
            )
        parts = parts_of(at(fields, "message", "content"))
        if fields.get("isMeta") or fields.get("isCompactSummary"):
            return Message("system", parts, time)
        return Message("tool" if all(p.kind == "tool_result" for p in parts) else role, parts, time)


def _gaps(plan: Plan) -> set[int]:
    """A lost header held no message."""
    return plan.gaps - ({0} if plan.app != "claude" else set())


@cache
def _rollouts_near(folder: Path) -> dict[str, Path]:
    places = (*(f"{name}/**/" for name in ROLLOUT_FOLDERS), "")
    found = (path for place in places for path in folder.glob(f"{place}rollout-*.jsonl*"))
    return {rollout_id(p): p for p in found if p.name.endswith((".jsonl", ".jsonl.zst"))}


def _off_path(tree: Tree) -> set[int]:
    """The messages of other branches. Parallel calls and their results hang beside the path."""
    path, node = dict[str, object](), tree.last()
    while node and node.id not in path:
        walked = tree.walk(node)
        path |= {each.id: each.reply for each in walked}
        node = tree.before(walked[0])
    replies = set(path.values()) - {None}
    return {
        node.position
        for node in tree.nodes.values()
        if node.role and node.id not in path and node.reply not in replies
    }


def _typed(body: Object) -> tuple[Part, ...]:
    """Without what Codex itself sends to the model in the user's name."""
    kinds = listed(at(body, "internal_chat_message_metadata_passthrough", "content_item_kinds"))
    if kinds and not any(as_text(kind).startswith(("user", "unknown")) for kind in kinds):
        return ()
    return tuple(part for part in parts_of(body.get("content")) if not _INJECTED.match(part.text))


class _Twins:
    """Of the two copies of a message in a rollout, gives the first."""

    def __init__(self) -> None:
        self._unpaired: dict[tuple[bool, str], deque[str]] = defaultdict(lambda: deque(maxlen=16))
        self._tools: dict[str, str] = {}

    def message(self, fields: Object) -> Message | None:
        kind, body = fields.get("type"), fields.get("payload")
        if not isinstance(body, dict):
            return None
        time = moment(fields.get("timestamp"))
        if kind == "compacted":
            return Message("system", parts_of(body.get("message")), time)
        if kind == "response_item":
            role, parts = self._for_the_model(body)
        elif kind == "event_msg":
            role, parts = self._for_the_screen(body)
        else:
            return None
        message, for_model = Message(role, parts, time), kind == "response_item"
        if words := message.text.strip():
            others = self._unpaired[not for_model, role]
            if twin := next((other for other in others if are_twins(words, other)), None):
                others.remove(twin)
                return None
            self._unpaired[for_model, role].append(words)
        return message

    def _for_the_screen(self, body: Object) -> tuple[str, tuple[Part, ...]]:
        if body.get("type") == "task_started":
            self._unpaired[True, "assistant"].clear()
            self._unpaired[False, "assistant"].clear()
        return on_the_screen(body)[:2]

    def _for_the_model(self, body: Object) -> tuple[str, tuple[Part, ...]]:
        kind, call = as_text(body.get("type")), as_text(body.get("call_id"))
        if kind == "message" and (role := body.get("role")) in ("user", "assistant"):
            return role, _typed(body) if role == "user" else parts_of(body.get("content"))
        if kind == "reasoning":
            thoughts = parts_of(listed(body.get("summary")) + listed(body.get("content")))
            return "assistant", tuple(part._replace(kind="reasoning") for part in thoughts)
        if kind.endswith("_output"):
            return "tool", results(body.get("output"), self._tools.pop(call, ""))
        if kind.endswith("_call"):
            self._tools[call] = tool = as_text(body.get("name")) or kind
            asked = body.get("arguments") or body.get("input") or body.get("action")
            return "assistant", (Part("tool_call", as_text(asked), tool),)
        return "", ()
