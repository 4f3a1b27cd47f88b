"""Turn an app's folder templates into this machine's folders."""

from __future__ import annotations

import os
from pathlib import Path

from ..fs import system
from .app import App


def folders_of(app: App) -> list[Path]:
    """The usual one comes first. They need not exist."""
    for template in app.overrides:
        variable, _, rest = template.removeprefix("$").partition("/")
        if base := os.environ.get(variable):
            return _below(Path(os.path.expanduser(base)), rest)
    return [folder for template in app.folders for folder in expand(template)]


def expand(template: str) -> list[Path]:
    start, _, rest = template.partition("/")
    if start == "$WORKSPACE":
        return [_workspace(rest) / rest]
    if start == "$CONFIG":
        return _below(system.config_folder(), rest)
    return _below(Path.home() if start == "~" else system.standard_folder(start[1:]), rest)


def _below(base: Path, rest: str) -> list[Path]:
    return sorted(base.absolute().glob(rest)) if "*" in rest else [base.absolute() / rest]


def _workspace(marker: str) -> Path:
    """The nearest folder, from here up to the top of the repository, that the app has used."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if os.path.isdir(folder / marker):
            return folder
        if os.path.exists(folder / ".git"):
            break
    return here
