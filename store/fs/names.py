"""The one reader of file names: which store a file belongs to, and what was done to it."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

SIDECARS = ("-wal", "-shm", "-journal")
DATABASE_ENDINGS = (".db", ".sqlite", ".sqlite3", ".vscdb")
BACKUP_SUFFIXES = (".zst", ".base")
FOLDER_ELSEWHERE = re.compile("storemend-[0-9a-f]{8}")
"""Where `repair --to` keeps the quarantines of a store that lives on another disk."""

Kind = Literal["live", "quarantine", "copy", "salvaged", "aside", "replaced", "undone"]
_DAMAGED = "corrupt(?:ed)?|malformed|broken|damaged|quarantined?|notadb|zeroed"
_MARKS: dict[Kind, str] = {
    "quarantine": _DAMAGED,
    "copy": "bak|backup|old|orig|copy|retired|pre",
    "salvaged": "salvaged",
    "replaced": "replaced",
    "undone": "undone",
}
_MARK = "|".join(f"(?P<{kind}>{words})" for kind, words in _MARKS.items())
_DATABASE = "|".join(map(re.escape, DATABASE_ENDINGS))
_SIDECAR = f"(?P<ending>{'|'.join(SIDECARS)})?"
_STAMP = r"(?![a-z])[._-]?(?P<stamp>.*)"
# A word marks a file only where no app would have it in the name of a live store.
_FORMS = (
    # state.db-wal.corrupt-17, state.db.1769.bak
    rf"(?P<store>.+?(?:{_DATABASE})){_SIDECAR}"
    rf"(?P<suffix>(?:[._-]\d[\dTZ._-]*)?[._-](?:{_MARK}){_STAMP})",
    # sessions.corrupt-17, of a store with no ending
    rf"(?!.*(?:{_DATABASE})$)(?P<store>.+?){_SIDECAR}(?P<suffix>\.(?:{_MARK}){_STAMP})",
    # state.corrupt.5.db, state_corrupt_20260101.db
    rf"(?P<store>.+?)(?:\.|[_-](?=[a-z]+[._-]\d{{6}}))(?P<quarantine>{_DAMAGED}){_STAMP}"
    rf"(?P<extension>{_DATABASE})",
)
_ANY_MARK = re.compile("|".join(_MARKS.values()))


class Name(NamedTuple):
    store: str
    """The name of the live store."""
    ending: str = ""
    """That of a sidecar."""
    kind: Kind = "live"
    stamp: str = ""
    suffix: str = ""
    """What a rename added at the end, to the database and to each sidecar."""


def parse(name: str) -> Name:
    last = next((ending for ending in SIDECARS if name.endswith(ending) and name != ending), "")
    name = name.removesuffix(last)
    for form in _FORMS if _ANY_MARK.search(name.lower()) else ():  # Few names need them compiled.
        if match := re.fullmatch(form, name, re.S | re.I):
            part = match.groupdict("")
            kind = next(kind for kind in _MARKS if part.get(kind))
            return Name(
                part["store"] + part.get("extension", ""),
                part.get("ending") or last,
                "aside" if re.search(r"\.aside(\.\d+)?$", name) else kind,
                part["stamp"],
                part.get("suffix", ""),
            )
    return Name(name, last)
