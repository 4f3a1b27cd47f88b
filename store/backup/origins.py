"""Know a store again on another machine or in another home, where its path differs."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from ..apps.app import App
from ..apps.known import APPS
from ..apps.places import folders_of
from ..fs.safe_names import is_plain_name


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
        if self.store != str(store) and _leads_to(self.store, store):
            return True
        if self.home:
            gone = self.home != str(_home()) or not os.path.exists(os.path.dirname(self.store))
            return gone and not set(self.roles).isdisjoint(roles_of(store))
        tail = _below_home(store)
        return (
            "/" in tail
            and Path(self.store).as_posix().endswith(f"/{tail}")
            and not _below_home(Path(self.store))
        )


def facts_of(store: Path) -> dict[str, object]:
    return {"store": str(store), "home": str(_home()), "roles": roles_of(store)}


def _leads_to(old: str, store: Path) -> bool:
    """As when it was moved to a larger disk, and a link left in its place."""
    return os.path.isabs(old) and os.path.exists(old) and os.path.realpath(old) == str(store)


def apps_in(roles: list[str]) -> set[str]:
    return {role.partition("/")[0] for role in roles}.intersection(APPS)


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


def place_here(origin: Origin, app: App) -> Path | None:
    """Where this machine's app would keep that store, if it is one of that app."""
    folders = sorted(folders_of(app), key=lambda folder: not os.path.isdir(folder))
    for folder in folders:
        for pattern in app.stores:
            parts = re.split(r"[/\\]", origin.store)[-1 - pattern.count("/") :]
            store = Path(os.path.realpath(folder)).joinpath(*filter(is_plain_name, parts))
            if store.match(pattern) and (str(store) == origin.store or origin.moved_to(store)):
                return store
    return None
