"""hermes."""

from ..app import App, Ledger


class Hermes(App):
    name = "hermes"
    overrides = ("$HERMES_HOME",)
    folders = ("~/.hermes",)
    stores = ("state.db", "profiles/*/state.db")
    ledger = Ledger("schema_version", "version")
