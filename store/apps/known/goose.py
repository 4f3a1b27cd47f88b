"""goose."""

from ..app import App, Ledger


class Goose(App):
    name = "goose"
    overrides = ("$GOOSE_PATH_ROOT/data",)
    folders = ("$XDG_DATA_HOME/goose",)
    stores = ("sessions/sessions.db",)
    ledger = Ledger("schema_version", "version")
