"""Codex."""

from ..app import SQLX, App


class Codex(App):
    name = "codex"
    overrides = ("$CODEX_SQLITE_HOME", "$CODEX_HOME")
    folders = ("~/.codex",)
    stores = ("*_[0-9]*.sqlite",)
    ledger = SQLX
