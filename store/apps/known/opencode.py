"""opencode."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..app import App, Ledger


class Opencode(App):
    name = "opencode"
    folders = ("$XDG_DATA_HOME/opencode",)
    stores = ("opencode*.db",)
    ledger = Ledger("migration", "id", "coalesce(time_completed, 0) = 0")

    def configured(self, folder: Path) -> Iterator[Path]:
        if (named := os.environ.get("OPENCODE_DB", "")) not in ("", ":memory:"):
            yield folder / os.path.expanduser(named)
