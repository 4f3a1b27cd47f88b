"""Check a rollout of Codex, and work out where its records lie once it is mended."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from ..apps.known.codex import rollout_id
from ..conversations.blocks import at
from ..jsonl import limits
from ..jsonl.jsontext import Object, dump, iso
from ..jsonl.records import Damage
from ..jsonl.scanning import SOUND
from . import dialects
from .plan import LOST_CALL, PLACEHOLDER_TOOL, Plan
from .second_copies import lost_for_the_model

_CALL_OF = {"function_call_output": "function_call", "custom_tool_call_output": "custom_tool_call"}
_CALLS = (*_CALL_OF.values(), "local_shell_call")
_PROJECTED = ("item_completed", "task_started", "task_complete")
_NEWLINE, _PARALLEL_CALLS = ord("\n"), 100
_THREAD = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Mark(NamedTuple):
    """A pointer into a rollout: the records below that ordinal end at that byte."""

    ordinal: int
    offset: int


def thread_of(path: Path) -> str:
    found = _THREAD.search(path.name)
    return found[0] if found else rollout_id(path)


def base_of(header: Object) -> tuple[str, Mark] | None:
    """For a fork: the rollout that it goes on from, and where."""
    base = at(header, "payload", "history_base")
    parent, *mark = (at(base, n) for n in ("thread_id", "end_ordinal_exclusive", "end_byte_offset"))
    is_whole = type(parent) is str and all(type(number) is int for number in mark)
    return (parent, Mark(*mark)) if is_whole else None


class Rollout:
    def __init__(self, path: Path) -> None:
        self.plan = Plan(path, "codex")
        self.header: tuple[int, Object] | None = None
        self.unburied: list[int] = []
        """The ordinals of what the screen shows, and Codex could not read."""
        self.is_renumbered = False
        self._numbers: list[int | None] = []
        self._lines: list[int] = []
        self._ends: list[int] = []
        self._ordinals: list[int] = []
        self._former: list[int | None] = []
        """By line of the mended file, like `_ordinals` and, after `finish`, `_ends`."""
        self._calls: dict[str, int] = {}
        self._repeats: set[int] = set()
        self._orphans: list[tuple[int, int, Object]] = []
        """For each result with no call: its line, and a placeholder with its position."""
        self._vacant: list[int] = []
        """Since the last message, the position of each ordinal that is missing."""
        self._shown: list[int] = []
        self._setting: Object = {}
        self._began = ""
        self.ended: object = None
        """The time of its last record."""
        self._read()

    def _read(self) -> None:
        plan, numbers = self.plan, self._numbers
        for item in dialects.read(plan.path, "codex"):
            if isinstance(item, Damage):
                plan.damaged(len(numbers), item)
                continue
            line, end, raw, fields, state = item
            number, kind, body = fields.get("ordinal"), fields.get("type"), fields.get("payload")
            number = number if type(number) is int and number >= 0 else None
            if number and numbers and (last := numbers[-1]) is not None and number > last + 1:
                self._vacant = [len(numbers)] * min(number - last - 1, _PARALLEL_CALLS)
            if type(body) is dict:
                is_call = kind == "response_item" and type(body.get("call_id")) is str
                if (is_call or number is not None) and self._was_seen(raw):
                    plan.dropped.add(len(numbers))
                    plan.fault(line, "repeated")
                elif kind == "response_item":
                    self._add_item(line, fields, state)
                elif kind == "event_msg":
                    self._add_event(number, body.get("type"), state)
                else:
                    self._add_other(fields, state)
                if not plan.recognised:
                    plan.recognised, self._began = True, str(fields.get("timestamp") or "")
            numbers.append(number)
            self.ended = fields.get("timestamp")
            self._lines.append(line)
            self._ends.append(end + (raw[-1] != _NEWLINE))  # Codex ends a last line itself.
        for position in plan.zeroed:
            before, after = [*numbers[position - 1 : position + 1], None, None][:2]
            if position and (before is None or after != before + 1):
                plan.gaps.add(position)

    def _was_seen(self, raw: bytes) -> bool:
        """With its ordinal or the id of its call, no record is another's twin by chance."""
        was_seen = (mark := hash(raw.strip())) in self._repeats
        self._repeats.add(mark)
        return was_seen

    def _add_item(self, line: int, fields: Object, state: int) -> None:
        body, position = fields["payload"], len(self._numbers)
        kind, call = body.get("type"), body.get("call_id")
        if type(call) is str and type(kind) is str:
            if kind in _CALLS:
                self._calls[call] = position
            elif kind in _CALL_OF and call not in self._calls:
                # Where the call was, no later record need be given another ordinal.
                place = self._vacant.pop() if self._vacant else position
                self._orphans.append((line, place, _placeholder(fields)))
        elif kind == "message" and body.get("role") in ("user", "assistant"):
            self._vacant = []
        else:
            return
        self.plan.messages += 1
        self.plan.hidden += state != SOUND

    def _add_event(self, number: int | None, kind: object, state: int) -> None:
        if kind == "item_completed":
            self._shown.append(len(self._numbers))
        if state != SOUND and number is not None and kind in _PROJECTED:
            self.unburied.append(number)

    def _add_other(self, fields: Object, state: int) -> None:
        if fields.get("type") == "session_meta" and not self.header:
            self.header, self.plan.refused = (len(self._numbers), fields), state != SOUND
        elif fields.get("type") == "turn_context" and not self._setting:
            self._setting = fields["payload"]

    @property
    def base(self) -> tuple[str, Mark] | None:
        return base_of(self.header[1]) if self.header else None

    def finish(self, row: Callable[[], Object], base: Mark | None) -> None:
        """`row` gives the thread's row of the index. `base` is where a fork should point."""
        plan = self.plan
        if not plan.recognised:
            return
        if self.header and self.base and base and base != self.base[1]:
            wanted = {"end_ordinal_exclusive": base.ordinal, "end_byte_offset": base.offset}
            body = self.header[1]["payload"]
            body["history_base"] |= wanted
            plan.change(self.header[0], "payload", body)
            plan.fault(1, "fork_base")
            plan.refused = True
        for position, record in lost_for_the_model(plan.path, plan.gaps) if plan.gaps else ():
            plan.added.setdefault(position, []).append(record)
            plan.restored += 1
        plan.messages, plan.hidden = plan.messages + plan.restored, plan.hidden + plan.restored
        for line, position, call in self._orphans:
            # A fork's first result may answer a call of the thread that it came from.
            if call["payload"]["call_id"] not in self._calls and not (self.base and position < 2):
                self._calls[call["payload"]["call_id"]] = position
                plan.added.setdefault(position, []).append(call)
                plan.fault(line, "no_call")
                plan.hidden += 1
        header = self._restored_header(row)
        if at(header, "payload", "history_mode") == "paginated":
            self._number(self.base[1].ordinal if self.base else 0)
        plan.hidden = plan.messages if plan.refused else min(plan.hidden, plan.messages)
        if plan.is_damaged and self._ordinals:
            self._ends = list(accumulate(map(len, plan.lines())))

    def _restored_header(self, row: Callable[[], Object]) -> Object:
        plan = self.plan
        if self.header and not self.header[0]:
            return self.header[1]
        plan.fault(1, "no_header")
        plan.refused = True
        if self.header:
            plan.dropped.add(self.header[0])
        header = self.header[1] if self.header else self._made_header(row())
        plan.added.setdefault(0, []).insert(0, header)
        return header

    def _made_header(self, row: Object) -> Object:
        path = self.plan.path
        time = self._began or iso(int(path.stat().st_mtime * 1000))
        source = row.get("source")
        body = {
            "id": thread_of(path),
            "timestamp": time,
            "cwd": row.get("cwd") or self._setting.get("cwd") or str(Path.home()),
            "originator": "storemend",
            "cli_version": row.get("cli_version") or "0.0.0",
            "source": source if source in ("cli", "vscode", "exec", "mcp") else "cli",
            "model_provider": row.get("model_provider"),
        }
        if (first := next((n for n in self._numbers if n is not None), None)) is not None:
            body["history_mode"] = "paginated"
            if first > len(self.plan.gaps) + 1:
                self.plan.notes.append(
                    "its start is lost; if it was a fork, the turns from before the fork are"
                    " only in the thread that it came from"
                )
        return {"timestamp": time, "type": "session_meta", "payload": body}

    def _number(self, floor: int) -> None:
        """Ordinals must rise. Each stays as it is if it can."""
        plan, last, behind = self.plan, floor - 1, set[int]()
        highest = -1
        for position, number in enumerate(self._numbers):
            for record in plan.added.get(position, ()):
                record["ordinal"] = last = last + 1
                self._ordinals.append(last)
                self._former.append(None)
            if position in plan.dropped:
                continue
            if number is None or number <= last:
                if number is None or number <= highest:
                    plan.fault(self._lines[position], "ordinal")
                    behind.add(position)
                if plan.is_damaged:
                    plan.change(position, "ordinal", last + 1)
                    self.is_renumbered = True
            last = max(last + 1, number or 0) if plan.is_damaged else number or 0
            highest = max(highest, -1 if number is None else number)
            self._ordinals.append(last)
            self._former.append(number)
        plan.refused |= self._numbers[-1] is None
        plan.hidden = max(plan.hidden, len(behind.intersection(self._shown)))

    # Pointers into it. These are for after `finish`.

    @property
    def is_numbered(self) -> bool:
        return bool(self._ordinals)

    def end_below(self, ordinal: int) -> int:
        position = bisect_left(self._ordinals, ordinal)
        return self._ends[position - 1] if position else 0

    def has(self, ordinal: int) -> bool:
        position = bisect_left(self._ordinals, ordinal)
        return self._ordinals[position : position + 1] == [ordinal]

    def holds(self, mark: Mark) -> bool:
        if mark.offset == (end := self.end_below(mark.ordinal)):
            return True
        if self.plan.is_damaged or not 0 < mark.offset - end < limits.MIB:
            return False
        with self.plan.path.open("rb") as file:  # Blank lines may lie between.
            file.seek(end)
            between = file.read(mark.offset - end)
        return between.isspace() and between.endswith(b"\n") and len(between) == mark.offset - end

    def corrected(self, mark: Mark) -> Mark:
        """Where a pointer from before the repair belongs now."""
        if not self.is_numbered or (self.has(mark.ordinal - 1) and self.holds(mark)):
            return mark
        last = mark.ordinal - 1
        same = [n for n, number in enumerate(self._former) if number == last]
        if not same and self.is_renumbered:
            same = [n for n, end in enumerate(self._ends) if end <= mark.offset][-1:]
        if same:
            position = min(same, key=lambda n: abs(self._ends[n] - mark.offset))
        elif (position := bisect_left(self._ordinals, mark.ordinal) - 1) < 0:
            return mark
        return Mark(self._ordinals[position] + 1, self._ends[position])

    def keep(self, marks: Iterable[Mark]) -> None:
        """Pad the mended file with spaces so that all these pointers hold, if that can be done."""
        if not self.plan.is_damaged or self.is_renumbered:
            return
        padding: dict[int, int] = {}
        total = 0
        for mark in sorted(set(marks)):
            position = bisect_left(self._ordinals, mark.ordinal) - 1
            is_whole = self.has(mark.ordinal - 1)
            if not is_whole and (position in padding or not 0 <= position < len(self._ends) - 1):
                continue
            lacking = mark.offset - self._ends[position] - total
            if not 0 <= lacking <= limits.LINE_BYTES // 2 or (lacking and position in padding):
                return
            padding[position], total = padding.get(position, 0) + lacking, total + lacking
        self.plan.padding = padding
        shifts = accumulate(padding.get(n, 0) for n in range(len(self._ends)))
        self._ends = [end + shift for end, shift in zip(self._ends, shifts, strict=True)]


def _placeholder(result: Object) -> Object:
    kind = _CALL_OF[result["payload"]["type"]]
    call = {"type": kind, "name": PLACEHOLDER_TOOL, "call_id": result["payload"]["call_id"]}
    call["arguments" if kind == "function_call" else "input"] = dump({"note": LOST_CALL})
    return {"timestamp": result.get("timestamp"), "type": "response_item", "payload": call}
