"""pi and Claude Code show the walk from the last record up through its parents. Keep it whole.

A healthy tree forks and has several roots, so only a link that leads nowhere is ever changed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..jsonl.records import Damage
from ..jsonl.relinking import Chain
from .plan import Link, Plan

UNSTATED = "?"
"""The parent of a record that should name one, and does not."""


@dataclass(slots=True)
class Node:
    position: int
    line: int
    id: str
    parent: str | None
    is_read: bool
    """Whether the app can parse its line."""
    time: object
    role: str = ""
    """Empty unless it is a message."""
    calls: Sequence[str] = ()
    results: Sequence[str] = ()
    reply: object = None
    """What the records of one answer share."""
    is_side: bool = False
    may_begin: bool = False
    """Whether it makes a good root, as the summary of a compaction does."""


class Tree:
    def __init__(self, plan: Plan, key: str, link: str) -> None:
        self.plan, self.key, self.link = plan, key, link
        self.nodes: dict[str, Node] = {}
        self.repeats: set[int] = set()
        """Records that a later one with the same id stands for."""
        self.continued: dict[str, object] = {}
        """By the id of a compaction's new root, that of the last record before it."""
        self._remnants: dict[int, str] = {}

    def damaged(self, position: int, damage: Damage) -> None:
        if damage.kind == "torn_record":
            self._remnants[position] = damage.lost
        self.plan.damaged(position, damage)

    def add(self, node: Node) -> None:
        if earlier := self.nodes.pop(node.id, None):
            self.repeats.add(earlier.position)
        self.nodes[node.id] = node

    def before(self, root: Node) -> Node | None:
        """Where the conversation stood when a compaction began this root."""
        if root.id not in self.continued and not root.may_begin:
            return None
        earlier = (node for node in reversed(self.nodes.values()) if node.position < root.position)
        return self.nodes.get(str(self.continued.get(root.id))) or next(earlier, None)

    def last(self, *, read_only: bool = False) -> Node | None:
        nodes = [node for node in self.nodes.values() if node.is_read or not read_only]
        return next((n for n in reversed(nodes) if not n.is_side), nodes[-1] if nodes else None)

    def walk(self, node: Node | None, *, read_only: bool = False) -> list[Node]:
        """From the root down to the node."""
        path: dict[str, Node] = {}
        while node and node.id not in path and (node.is_read or not read_only):
            path[node.id] = node
            node = self.nodes.get(node.parent or "")
        return list(path.values())[::-1]

    def relink(self, on_lost: Callable[[str | None, Node], None] | None = None) -> None:
        """Give each record whose parent is lost, or is its own descendant, an earlier one."""
        chain, tips = Chain(), dict[bool, str]()
        stand_ins: dict[str | None, str | None] = {None: None}
        waiting: dict[str | None, list[Node]] = {}
        looping: set[str] | None = None
        for node in self.nodes.values():
            if node.parent is not None and node.parent not in chain.present:
                if node.parent in self.nodes:
                    looping = set(_loop_starts(self.nodes)) if looping is None else looping
                    if node.id not in looping:  # It is only written before its parent.
                        waiting.setdefault(node.parent, []).append(node)
                        continue
                elif on_lost:
                    on_lost(node.parent, node)
                chain.tip = tips.get(node.is_side)
                self._bridge(node, chain, stand_ins)
            settled = [node]
            for each in settled:
                chain.present.add(each.id)
                tips[each.is_side] = each.id
                settled += waiting.pop(each.id, ())

    def _bridge(self, node: Node, chain: Chain, stand_ins: dict[str | None, str | None]) -> None:
        lost, kind = node.parent, "loop" if node.parent in self.nodes else "lost_parent"
        named = self._parent_of_torn(node)
        certain = named is None or named in chain.present
        if certain:
            stand_ins[lost] = named
        node.parent = None if node.may_begin else chain.target(lost, stand_ins)
        if kind == "lost_parent" and lost != UNSTATED:
            stand_ins[lost] = node.parent
            self.plan.gaps.update([node.position] if node.parent else [])
        self.plan.change(node.position, self.link, node.parent)
        if node.parent or kind == "loop":  # Else nothing lies before it, so nothing is hidden.
            self.plan.fault(node.line, kind)
        if node.parent:
            self.plan.links.append(Link(node.line, self.nodes[node.parent].line, certain))

    def _parent_of_torn(self, child: Node) -> str | None:
        """As the start of the torn record just before it gives it, or else UNSTATED."""
        remnant = self._remnants.get(child.position, "")
        own = re.search(rf'"{self.key}":\s*"([^"]+)"', remnant)
        parent = re.search(rf'"{self.link}":\s*(?:"([^"]+)"|null)', remnant)
        return parent[1] if parent and (not own or own[1] == child.parent) else UNSTATED

    def insert(self, child: Node, record: dict[str, object], *, first: bool = False) -> None:
        """Between a record and its parent: after any others put there, unless it goes `first`."""
        between = self.plan.added.setdefault(child.position, [])
        between.insert(0 if first else len(between), record)
        above: object = child.parent
        for each in between:
            each[self.link], above = above, each[self.key]
        self.plan.change(child.position, self.link, above)

    def orphan_results(self, path: Sequence[Node]) -> Iterator[tuple[Node, str]]:
        """On the path, and where a gap was bridged."""
        called = {call for node in self.nodes.values() for call in node.calls}
        bridged = {link.line for link in self.plan.links}
        off_path = (n for n in self.nodes.values() if n.line in bridged) if bridged else ()
        for node in (*path, *off_path):
            for call in node.results:
                if call not in called:
                    called.add(call)
                    self.plan.fault(node.line, "no_call")
                    yield node, call

    def count(self, shown: Sequence[Node], path: Sequence[Node]) -> None:
        seen = {node.id for node in shown}
        self.plan.messages = sum(1 for node in path if node.role)
        self.plan.hidden = sum(1 for node in path if node.role and node.id not in seen)


def _loop_starts(nodes: Mapping[str, Node]) -> Iterator[str]:
    """Of each circle, the record that was written first."""
    reached_from: dict[str, str] = {}
    for start in nodes:
        at, trail = start, []
        while at in nodes and at not in reached_from:
            reached_from[at] = start
            trail.append(at)
            at = nodes[at].parent or ""
        if reached_from.get(at) == start:
            yield min(trail[trail.index(at) :], key=lambda member: nodes[member].position)
