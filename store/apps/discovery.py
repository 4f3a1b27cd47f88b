"""Where agent apps keep their stores. To add an app, add a row to APPS."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ..fileformat.sniff import MAGIC
from ..fs import system
from ..fs.names import DATABASE_ENDINGS, SIDECARS, parse


class App(NamedTuple):
    name: str
    folders: tuple[str, ...]
    """The first whose variables are all set. `$DATA` and `$CONFIG` are the platform's."""
    stores: tuple[str, ...]
    """Patterns below that folder."""
    file_variable: str = ""
    """Names one more store, by a path that may be relative to the folder."""


_CODEX = ("state", "thread_history", "logs", "goals", "memories", "queue")
_EDITOR = ("globalStorage/state.vscdb", "workspaceStorage/*/state.vscdb")
APPS = (
    App("stella", ("$WORKSPACE/.stella",), ("private/store.db",)),
    App("crush", ("$WORKSPACE/.crush",), ("crush.db",)),
    App(
        "openclaw",
        ("$OPENCLAW_STATE_DIR", "~/.openclaw"),
        ("agents/*/agent/openclaw-agent.sqlite", "state/openclaw.sqlite"),
    ),
    App("opencode", ("$DATA/opencode",), ("opencode*.db",), "OPENCODE_DB"),
    App(
        "codex",
        ("$CODEX_SQLITE_HOME", "$CODEX_HOME", "~/.codex"),
        tuple(f"{name}_[0-9]*.sqlite" for name in _CODEX),
    ),
    App("hermes", ("$HERMES_HOME", "~/.hermes"), ("state.db", "profiles/*/state.db")),
    App("llm", ("$LLM_USER_PATH", "$CONFIG/io.datasette.llm"), ("logs.db",)),
    App("bonsai", ("$BONSAI_HOME", "~/.bonsai"), ("bonsai.db",)),
    App("goose", ("$GOOSE_PATH_ROOT/data", "$DATA/goose"), ("sessions/sessions.db",)),
    App("cursor", ("$CONFIG/Cursor/User",), _EDITOR),
    App("vscode", ("$CONFIG/Code/User",), _EDITOR),
)

_NOT_SEARCHED = (".git", "node_modules")


class Found(NamedTuple):
    path: Path
    app: str | None = None


def chosen(paths: Sequence[Path], app_names: Sequence[str]) -> list[Found]:
    """The stores named or found under folders; or those of the apps, by default all."""
    found: list[Found] = []
    for path in (path.absolute() for path in paths):
        found += search(path) if os.path.isdir(path) else [Found(path)]
    for app in APPS:
        if app.name in app_names or not (paths or app_names):
            found += stores_of(app)
    distinct: dict[str, Found] = {}
    for store in found:
        distinct.setdefault(os.path.realpath(store.path), store)
    return list(distinct.values())


def folder_of(app: App) -> Path:
    known = os.environ | {
        "WORKSPACE": str(_workspace(app)),
        "DATA": os.environ.get("XDG_DATA_HOME") or "~/.local/share",
        "CONFIG": str(system.config_folder()),
    }
    for template in app.folders:
        variable, _, rest = template.removeprefix("$").partition("/")
        if base := known.get(variable) if template.startswith("$") else variable:
            return Path(os.path.expanduser(base), rest).absolute()
    raise AssertionError(app)


def _workspace(app: App) -> Path:
    """The nearest folder, from here up to the top of the repository, that the app has used."""
    here, (_, _, marker) = Path.cwd(), app.folders[0].partition("$WORKSPACE/")
    for folder in (here, *here.parents) if marker else ():
        if os.path.isdir(folder / marker):
            return folder
        if os.path.exists(folder / ".git"):
            break
    return here


def stores_of(app: App) -> Iterator[Found]:
    """A store counts even if only its sidecars or its quarantine are left."""
    folder = folder_of(app)
    for pattern in app.stores:
        yield from (Found(path, app.name) for path in _matching(folder, pattern.split("/")))
    named = os.environ.get(app.file_variable, "") if app.file_variable else ""
    if named and named != ":memory:":
        yield Found(folder / os.path.expanduser(named), app.name)


def _matching(folder: Path, parts: list[str]) -> Iterator[Path]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:  # What cannot be listed is to be reported, never passed over.
        yield folder.joinpath(*parts)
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
