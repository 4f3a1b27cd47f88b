"""llm."""

from ..app import App, Ledger


class Llm(App):
    name = "llm"
    overrides = ("$LLM_USER_PATH",)
    folders = ("$CONFIG/io.datasette.llm",)
    stores = ("logs.db",)
    ledger = Ledger("_llm_migrations", "name")
