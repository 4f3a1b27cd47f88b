"""Keeps a transcript one tree, where events that it refers to are left out or lost."""

from __future__ import annotations

from collections.abc import Mapping

from .jsontext import Object, edit, name_in

StandIns = Mapping[str | None, str | None]


def links_of(fields: Object) -> tuple[str, ...]:
    """The members that place an event of pi or OpenClaw in the tree."""
    is_leaf = fields.get("type") == "leaf"
    return ("parentId", "targetId", "appendParentId") if is_leaf else ("parentId",)


class Chain:
    def __init__(self) -> None:
        self.present: set[str | None] = set()
        self.tip: str | None = None

    def target(self, link: str | None, stand_ins: StandIns) -> str | None:
        """A link to an absent event leads to its stand-in, or else to the newest event."""
        return link if link in self.present else stand_ins.get(link, self.tip)

    def attach(self, text: str, fields: Object, stand_ins: StandIns) -> str:
        """Add an event of pi or OpenClaw. Returns its text, with links that hold."""
        changes: Object = {}
        for name in links_of(fields):
            if name in fields:
                wanted = self.target(name_in(fields[name]), stand_ins)
                if wanted != fields[name]:
                    changes[name] = wanted
        if own := name_in(fields.get("id")):
            self.present.add(own)
            if fields.get("type") == "leaf":
                self.tip = name_in(changes.get("targetId", fields.get("targetId")))
            elif fields.get("type") != "session" and fields.get("appendMode") != "side":
                self.tip = own
        return edit(text, changes) if changes else text
