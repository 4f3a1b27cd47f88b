"""Find the stores of the known apps, and those under a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ..fileformat.sniff import MAGIC
from ..fs.fileset import database_of
from ..fs.names import DATABASE_ENDINGS, FOLDER_ELSEWHERE, SIDECARS, parse
from .app import App
from .known import APPS
from .places import folders_of

_NOT_SEARCHED = (".git", "node_modules")


class Found(NamedTuple):
    path: Path
    app: str | None = None


def chosen(paths: Sequence[Path], app_names: Sequence[str]) -> list[Found]:
    """The stores named or found under folders; or those of the apps, by default all.

    A sidecar stands for its store, so that `*` in the shell names each store once.
    """
    found: list[Found] = []
    for path in (path.absolute() for path in paths):
        below = (f for f in search(path) if not FOLDER_ELSEWHERE.fullmatch(f.path.parent.name))
        found += below if os.path.isdir(path) else [Found(database_of(path))]
    for app in APPS.values():
        if app.name in app_names or not (paths or app_names):
            found += stores_of(app)
    distinct: dict[str, Found] = {}
    for store in found:
        distinct.setdefault(os.path.realpath(store.path), store)
    return list(distinct.values())


def placed(found: Found) -> Found:
    """With the app in whose place it lies, or would lie: naming a store changes nothing of it."""
    path = Path(os.path.realpath(found.path))
    for app in () if found.app else APPS.values():
        for folder in (Path(os.path.realpath(folder)) for folder in folders_of(app)):
            below = path.relative_to(folder) if path.is_relative_to(folder) else None
            if below and any(
                below.match(pattern) and len(below.parts) == pattern.count("/") + 1
                for pattern in app.stores
            ):
                return found._replace(app=app.name)
    return found


def stores_of(app: App) -> Iterator[Found]:
    """A store counts even if only its sidecars or its quarantine are left."""
    for folder in folders_of(app):
        for pattern in app.stores:
            yield from (Found(path, app.name) for path in _matching(folder, pattern.split("/")))
        yield from (Found(path, app.name) for path in app.configured(folder))


def _matching(folder: Path, parts: list[str]) -> Iterator[Path]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:  # What cannot be listed is to be reported, never passed over.
        yield from () if os.path.isfile(folder) else [folder.joinpath(*parts)]
        return
    if len(parts) == 1:
        names = list(dict.fromkeys(map(_store_of, names)))
    for name in names:
        if fnmatchcase(name, parts[0]):
            yield from _matching(folder / name, parts[1:]) if parts[1:] else [folder / name]


def _store_of(name: str) -> str:
    """A copy may be all that someone has kept of a store, so it counts by itself."""
    parsed = parse(name)
    return name.removesuffix(parsed.ending) if parsed.kind == "copy" else parsed.store


def search(folder: Path) -> Iterator[Found]:
    """The databases below a folder: by their first bytes, or by name if those may be ruined."""
    unlisted: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unlisted.append):
        folders[:] = sorted(name for name in folders if name not in _NOT_SEARCHED)
        stores = dict.fromkeys(map(_store_of, sorted(names)))
        for name in stores:
            path = Path(parent, name)
            with_sidecar = any(f"{name}{ending}" in names for ending in SIDECARS[:2])
            if with_sidecar or _is_database(path, name.endswith(DATABASE_ENDINGS)):
                yield Found(path)
    yield from (Found(Path(error.filename)) for error in unlisted)


def _is_database(path: Path, named_like_one: bool) -> bool:
    if path.name.startswith(".storemend-partial") or not path.is_file():
        return named_like_one and not os.path.lexists(path)
    try:
        with path.open("rb") as file:
            if file.read(len(MAGIC)) == MAGIC:
                return True
            if not named_like_one:
                return False
            from ..fileformat.image import Image

            # Other programs' `.db` files are not ours to judge, let alone to quarantine.
            return Image(file).recognised
    except OSError:
        return named_like_one
