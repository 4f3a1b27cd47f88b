"""OpenClaw: a store for each agent."""

from ..app import App, Ledger


class OpenClaw(App):
    name = "openclaw"
    overrides = ("$OPENCLAW_STATE_DIR",)
    folders = ("~/.openclaw",)
    stores = ("agents/*/agent/openclaw-agent.sqlite", "state/openclaw.sqlite")
    ledger = Ledger("schema_meta", "schema_version")
