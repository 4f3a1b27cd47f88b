"""VsCode."""

from ..app import App


class VsCode(App):
    name = "vscode"
    folders = ("$CONFIG/Code/User",)
    stores = ("globalStorage/state.vscdb", "workspaceStorage/*/state.vscdb")
