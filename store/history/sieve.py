"""Let SQLite pass over the rows that cannot hold a text, whether they keep it plain or in JSON."""

from __future__ import annotations

import re

import apsw

from ..apps.app import Sieve

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 .,:;!?()@#$*=+-]+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f\ud800-\udfff]+")
_TELLING, _LONGEST = 3, 200


def sieve_for(text: str) -> Sieve:
    plain, foreign = (
        max(run.findall(text), key=len, default="")[:_LONGEST]
        for run in (_NEVER_ESCAPED, _NOT_ASCII)
    )
    if len(plain) >= _TELLING or not foreign:
        tests = [f"LIKE {apsw.format_sql_value(f'%{plain}%')}"]
    else:  # LIKE ignores case in ASCII alone.
        cases = "".join(f"[{c}{c.lower()[0]}{c.upper()[0]}]" for c in foreign)
        tests = [f"GLOB {apsw.format_sql_value(f'*{cases}*')}", r"GLOB '*\u*'"]

    def sieve(*columns: str) -> str:
        each = [f"CAST({column} AS TEXT) {test}" for column in columns for test in tests]
        return _any_of(each)

    return sieve


def _any_of(conditions: list[str]) -> str:
    """As a balanced tree, since SQLite limits an expression's depth."""
    if len(conditions) <= 2:
        return f"({' OR '.join(conditions) or 0})"
    half = len(conditions) // 2
    return f"({_any_of(conditions[:half])} OR {_any_of(conditions[half:])})"
