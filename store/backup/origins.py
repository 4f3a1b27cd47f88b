"""Know a store again on another machine or in another home, where its path differs."""

from __future__ import annotations

import os
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from ..apps.known import APPS
from ..apps.places import folders_of


class Origin(NamedTuple):
    store: str
    home: str
    """Empty in a manifest of the first release."""
    roles: list[str]

    @classmethod
    def recorded_in(cls, manifest: dict[str, Any]) -> Origin:
        roles = manifest.get("roles")
        listed = list(map(str, roles)) if isinstance(roles, list) else []
        return cls(str(manifest["store"]), str(manifest.get("home", "")), listed)

    def moved_to(self, store: Path) -> bool:
        """In one home, two stores with one role are two stores, unless the first has gone."""
        if self.home:
            gone = self.home != str(_home()) or not os.path.exists(os.path.dirname(self.store))
            return gone and not set(self.roles).isdisjoint(roles_of(store))
        tail = _below_home(store)
        return "/" in tail and self.store.endswith(f"/{tail}") and not _below_home(Path(self.store))


def facts_of(store: Path) -> dict[str, object]:
    return {"store": str(store), "home": str(_home()), "roles": roles_of(store)}


def _home() -> Path:
    return Path(os.path.realpath(Path.home()))


def _below_home(store: Path) -> str:
    return store.relative_to(_home()).as_posix() if store.is_relative_to(_home()) else ""


def roles_of(store: Path) -> list[str]:
    """Its place in the home folder, and in its app's folder, wherever the system puts that."""
    roles = [f"~/{tail}"] if (tail := _below_home(store)) else []
    for app in APPS.values():
        named = any(fnmatchcase(store.name, pattern.split("/")[-1]) for pattern in app.stores)
        if named and not any("$WORKSPACE" in template for template in app.folders):
            for folder in folders_of(app):
                with suppress(ValueError):
                    inside = store.relative_to(os.path.realpath(folder)).as_posix()
                    roles.append(f"{app.name}/{inside}")
    return roles
