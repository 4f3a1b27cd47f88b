"""Claude Code: one JSONL transcript for each conversation and each subagent, and no store."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..app import App


class Claude(App):
    name, title = "claude", "Claude Code"
    overrides = ("$CLAUDE_CONFIG_DIR",)
    folders = ("~/.claude",)
    transcripts = ("????????-????-????-????-????????????.jsonl", "agent-*.jsonl")

    def transcript_folders(self, folder: Path) -> Iterator[Path]:
        yield folder / "projects"
