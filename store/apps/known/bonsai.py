"""bonsai."""

from ..app import SQLX, App


class Bonsai(App):
    name = "bonsai"
    overrides = ("$BONSAI_HOME",)
    folders = ("~/.bonsai",)
    stores = ("bonsai.db",)
    ledger = SQLX
