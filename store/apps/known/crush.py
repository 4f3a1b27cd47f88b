"""crush: a store in each project."""

from ..app import App, Ledger


class Crush(App):
    name = "crush"
    folders = ("$WORKSPACE/.crush",)
    stores = ("crush.db",)
    ledger = Ledger("goose_db_version", "version_id")
