"""Which transcripts there are. Nothing is opened unless it was named, or lies in a named folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import translate
from pathlib import Path
from typing import NamedTuple

from ..apps import discovery
from ..apps.app import App
from ..apps.known import APPS
from ..apps.places import folders_of
from ..fileformat.sniff import MAGIC

_NOT_SEARCHED = (".git", "node_modules")
_ENDINGS = (".jsonl", ".jsonl.zst")
_OTHER_ENDINGS = (".json", ".ndjson", ".txt")
"""Those that a browser or an editor gives to a saved copy."""
_RECORD = ".storemend.json"
_NAME = re.compile(r"\.jsonl(\.|$)", re.I)


class Transcript(NamedTuple):
    path: Path
    app: str | None
    """None for a named file that is no app's."""
    size: int = 0
    written: float = 0
    named: bool = False


def is_transcript(path: Path) -> bool:
    """Whether a named file is to be read as JSON lines, and not as a store."""
    from .dialects import app_by_content

    given, path = path, Path(os.path.realpath(path))
    if not (_NAME.search(given.name) or _NAME.search(path.name)):
        with suppress(OSError):
            if path.suffix.lower() in _OTHER_ENDINGS and path.is_file():
                return bool(app_by_content(path))
        return False
    if os.path.isdir(path):
        return False
    if not os.path.isfile(path):
        return os.path.exists(path.with_name(f".{path.name}{_RECORD}"))
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(MAGIC)) != MAGIC
    return True


def with_stores(
    paths: Sequence[Path], app_names: Sequence[str]
) -> tuple[list[discovery.Found], list[Transcript]]:
    """What the same arguments choose of either kind."""
    others = [path for path in paths if not is_transcript(path)]
    stores = discovery.chosen(others, app_names) if others or app_names or not paths else []
    return stores, chosen(paths, app_names)


def chosen(paths: Sequence[Path], app_names: Sequence[str]) -> list[Transcript]:
    """Those named or found under folders; or those of the apps, by default all."""
    found: list[Transcript] = []
    for given in paths:
        if os.path.isdir(path := Path(os.path.realpath(given))):
            named_alike = _below(path, list(APPS.values()))
            found += (each for each in map(_by_content, named_alike) if each.app)
        elif is_transcript(given):
            found.append(_by_content(_listed(path, app_by_name(path))._replace(named=True)))
    for app in APPS.values():
        if app.transcripts and (app.name in app_names or not (paths or app_names)):
            found += (each for folder in folders_with_transcripts(app) for each in of(app, folder))
    return list({str(each.path): each for each in reversed(found)}.values())[::-1]


def any_below(folder: Path) -> Iterator[Path]:
    """Whatever their names. For reading alone."""
    from .dialects import app_by_content

    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _NOT_SEARCHED)
        for path in (Path(parent, n) for n in sorted(names) if n.endswith(_ENDINGS)):
            with suppress(OSError):
                if app_by_name(path) or app_by_content(path):
                    yield path


def folders_with_transcripts(app: App) -> list[Path]:
    folders = (below for folder in folders_of(app) for below in app.transcript_folders(folder))
    return [Path(os.path.realpath(folder)) for folder in folders if os.path.isdir(folder)]


def of(app: App, folder: Path) -> Iterator[Transcript]:
    return _below(folder, [app])


def app_by_name(path: Path) -> str | None:
    return next((app.name for app in APPS.values() if any(map(path.match, app.transcripts))), None)


def _by_content(found: Transcript) -> Transcript:
    """OpenClaw names its files as Claude Code does, and writes them as pi does."""
    from .dialects import app_by_content

    with suppress(OSError):  # Its check will say why it cannot be read.
        app = app_by_content(found.path)
        if app and app != found.app:
            return found._replace(app=app if found.named and not is_openclaws(found.path) else None)
    return found


def is_openclaws(path: Path) -> bool:
    return path.with_name("sessions.json").exists()


def _listed(path: Path, app: str | None) -> Transcript:
    try:
        status = os.stat(path)
    except OSError:
        return Transcript(path, app, 0, float("inf"))  # First in line, so that it is reported.
    return Transcript(path, app, status.st_size, status.st_mtime)


def _below(top: Path, apps: list[App]) -> Iterator[Transcript]:
    """A transcript counts even if only its record is left, as after a stopped repair."""
    patterns = [(re.compile(translate(p)).match, a.name) for a in apps for p in a.transcripts]
    unlisted: list[OSError] = []
    for parent, folders, names in os.walk(top, onerror=unlisted.append):
        folders[:] = sorted(name for name in folders if name not in _NOT_SEARCHED)
        folder = Path(parent)
        recorded = {name[1 : -len(_RECORD)] for name in names if name.endswith(_RECORD)}
        for name in sorted(recorded.union(names)):
            for matches, app in patterns:
                if matches(name):
                    path = folder / name
                    yield _listed(path.resolve() if os.path.islink(path) else path, app)
                    break
    if len(apps) == 1:  # Under a named folder, the search for stores reports these.
        yield from (Transcript(Path(e.filename), apps[0].name, 0, float("inf")) for e in unlisted)
