"""The healthy stores that lend a salvage their schema or their rows."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import apsw

from ..backup import backups
from ..errors import StoremendError, explained
from ..fs.isolation import StrPath
from ..sql import integrity
from ..sql.donor import Donor, read_donor
from ..sql.reading import reading


class Lenders(NamedTuple):
    donors: list[Donor]
    backups: list[apsw.Connection]
    notes: list[str]


def open_lenders(
    stack: ExitStack,
    store: Path,
    folder: Path,
    donors: Sequence[StrPath],
    copies: Sequence[StrPath],
    lenient: bool,
) -> Lenders:
    lenders = Lenders([], [], [])
    for path in dict.fromkeys((*donors, *copies)):
        role = "a backup" if path in copies else "a donor"
        try:
            with explained():
                plain = stack.enter_context(backups.unpacked(Path(path), folder))
                lenders.donors.append(replace(read_donor(plain), path=Path(path).absolute()))
                if path in copies:
                    lenders.backups.append(stack.enter_context(reading(plain)))
        except (StoremendError, UnicodeDecodeError) as error:
            cause = f"{path} cannot be read as {role}: {integrity.describe(error)}"
            if not lenient:
                way_on = "Name a healthy database of the same app, or a backup."
                raise StoremendError(cause, way_on) from error
            lenders.notes.append(cause)
    if newest := backups.newest_schema(store):
        lenders.donors.append(newest)
    return lenders
