"""stella: a store in each workspace."""

from ..app import App


class Stella(App):
    name = "stella"
    folders = ("$WORKSPACE/.stella",)
    stores = ("private/store.db",)
