"""pi: one JSONL transcript for each conversation, and no store."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..app import App


class Pi(App):
    name = "pi"
    overrides = ("$PI_CODING_AGENT_DIR", "$PI_CODING_AGENT_SESSION_DIR")
    folders = ("~/.pi/agent",)
    transcripts = ("[0-9]*T*Z_*.jsonl",)

    def transcript_folders(self, folder: Path) -> Iterator[Path]:
        """Older conversations stay in the usual folder when another is chosen."""
        own = Path(os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or self.folders[0]))
        chosen = [os.environ.get("PI_CODING_AGENT_SESSION_DIR")]
        for settings in (own / "settings.json", Path(".pi/settings.json")):
            with suppress(OSError, ValueError, AttributeError):  # pi itself reports bad settings.
                chosen.append(json.loads(settings.read_bytes()).get("sessionDir"))
        yield own.absolute() / "sessions"
        yield from (Path(os.path.expanduser(c)).absolute() for c in chosen if c and type(c) is str)
