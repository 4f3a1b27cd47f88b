"""OpenClaw: a store for each agent. Its Gateway refuses one with an orphan or with no version."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ....conversations.blocks import as_text
from ....conversations.model import Heading, Message, moment
from ....conversations.tables import Tables
from ....jsonl.jsontext import object_in
from ....text import counted
from ...app import App, Ledger, Sieve
from . import cold
from .events import event_in, message_of, messages_of
from .schema import EVENTS, IDENTITIES, names, recorded_version
from .settings import config_of

if TYPE_CHECKING:
    from ....conversations.mending import Mending

__all__ = ["OpenClaw", "message_of"]
_AGENT_FOLDER = re.compile(r"""\bagentDir["']?\s*:\s*(["'])(.+?)\1""")


class OpenClaw(App):
    name, title = "openclaw", "OpenClaw"
    overrides = ("$OPENCLAW_STATE_DIR", "$OPENCLAW_HOME/.openclaw")
    folders = ("~/.openclaw", "~/.openclaw-*", "~/.clawdbot")
    stores = ("agents/*/agent/openclaw-agent.sqlite", "state/openclaw.sqlite")
    snapshots = ("{}.pre-startup-migration-*.bak",)
    service = ("openclaw", "gateway")
    consent_to_stop = "--force"
    # With a migration of its own pending, the Gateway refuses an empty file.
    first_start = (
        "Start OpenClaw's Gateway once and stop it (if it refuses to start, delete the empty "
        "store and send it one message)"
    )
    needs_empty_file = True

    signature = (f"{EVENTS}.event_json", f"{IDENTITIES}.event_id")
    ledger = Ledger("schema_meta", "schema_version", needed=False)  # `mend` sees to it.
    history = (
        EVENTS,
        IDENTITIES,
        "session_windows",
        "session_nodes",
        "sessions",
        "session_entries",
    )
    witnesses = (EVENTS, "session_windows", "sessions")

    def configured(self, folder: Path) -> Iterator[Path]:
        with suppress(OSError):  # By a pattern, so that a broken config hides no store.
            for _, named in _AGENT_FOLDER.findall(config_of(folder).read_text("utf-8", "replace")):
                agent = folder / os.path.expanduser(named.replace("\\\\", "\\"))
                yield from [agent / "openclaw-agent.sqlite"] * os.path.isdir(agent)

    def service_of(self, folder: Path, store: Path) -> tuple[str, ...]:
        profile = re.fullmatch(r"\.openclaw-([a-z0-9][\w-]*)", folder.name, re.ASCII | re.I)
        return ("openclaw", "--profile", profile[1], "gateway") if profile else self.service

    def refusal(self, t: Tables) -> str | None:
        if not recorded_version(t) or not t.db.pragma("user_version"):
            return "its schema version is missing"
        orphans = t.first("SELECT count(*) AS n FROM pragma_foreign_key_check")["n"]
        return f"it has {counted(orphans, 'row')} whose parent row is gone" if orphans else None

    def headings(self, t: Tables) -> Iterator[Heading]:
        counted_rows = (
            f"SELECT session_id, count(*) AS n FROM {IDENTITIES} WHERE event_type = 'message'"
            " GROUP BY 1"
        )
        counts = {row["session_id"]: row["n"] for row in t.select(counted_rows)}
        for key in cold.sessions(t):  # An archive takes the identities along.
            counts[key] = counts.get(key) or sum(1 for _ in messages_of(t, key))
        nodes, windows, _ = names(t)
        entries = {
            row["session_key"]: row["entry_json"]
            for row in t.select(f"SELECT session_key, entry_json FROM {nodes}")
        }
        for row in t.select(f"SELECT * FROM {windows}"):
            entry, key = object_in(as_text(entries.get(row["session_key"]))), row["session_id"]
            current = entry.get("sessionId") == key
            title = current and (entry.get("label") or entry.get("displayName"))
            times = moment(row["created_at"]), moment(row["updated_at"])
            yield Heading(
                as_text(key), as_text(title or row.get("display_name")), *times, counts.pop(key, 0)
            )
        yield from (Heading(as_text(key), "", None, None, n) for key, n in counts.items())

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        return messages_of(t, conversation)

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        archived = dict.fromkeys(cold.sessions(t))
        for row in t.select(
            f"SELECT * FROM {EVENTS} WHERE event_json IS NULL OR {sieve('event_json')}"
        ):
            if row["session_id"] not in archived and (message := message_of(event_in(row))):
                yield as_text(row["session_id"]), message
        for key in archived:
            yield from ((as_text(key), message) for message in messages_of(t, key))

    def mend(self, m: Mending) -> None:
        from .mending import mend

        mend(m)

    def conversation_key(self, t: Tables) -> tuple[str, str]:
        return names(t)[0], "session_key"

    def second_key(self, key: str, mark: str) -> str:
        return f"{':'.join(key.split(':')[:2])}:recovered:{mark}"

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        nodes, windows, _ = names(t)
        held = f"session_id = {literal}"
        return {windows: held} | ({nodes: held} if t.has(nodes, "session_id") else {})

    def unite(self, store: Tables, old: Tables) -> None:
        """Its own triggers would have had it look at each new node."""
        if store.has("session_canonical_validation_pending"):
            store.db.execute(
                "INSERT OR IGNORE INTO session_canonical_validation_pending"
                " SELECT session_key FROM session_nodes"
            )
