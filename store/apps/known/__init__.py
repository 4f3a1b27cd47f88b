"""One module or package for each app. Every subclass of `App` in this folder is found by itself."""

from __future__ import annotations

import os
from importlib import import_module

from ..app import App

_MODULES = [
    import_module(f".{name.removesuffix('.py')}", __name__)
    for name in sorted(os.listdir(__path__[0]))
    if name.removesuffix(".py").isidentifier() and not name.startswith("_")
]
APPS: dict[str, App] = {
    kind.name: kind()
    for module in _MODULES
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, App) and kind.__module__ == module.__name__
}
