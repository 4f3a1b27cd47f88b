"""Cursor."""

from ..app import App


class Cursor(App):
    name = "cursor"
    folders = ("$CONFIG/Cursor/User",)
    stores = ("globalStorage/state.vscdb", "workspaceStorage/*/state.vscdb")
