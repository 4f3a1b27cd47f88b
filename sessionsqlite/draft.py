"""One target's report while its work is under way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..store.errors import StoreCorruptError, StoremendError, explained
from ..store.jsonl import limits
from .layout import Target
from .report import Issue, TargetReport


class RefusedError(Exception):
    """Stops the work on one target, with an issue of its own code."""

    def __init__(self, code: str, message: str, next_action: str, **where: Any) -> None:
        super().__init__(message)
        self.issue = Issue(code, message, blocking=True, next_action=next_action, **where)


class Draft:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.issues: list[Issue] = []
        self.notices: list[Issue] = []
        self._fields = TargetReport(target.agent, target.index, target.database)
        self._per_file: Counter[tuple[Path, str]] = Counter()

    @property
    def ok(self) -> bool:
        return not any(issue.blocking for issue in self.issues)

    def set(self, **fields: Any) -> None:
        self._fields = replace(self._fields, **fields)

    def count(self, **amounts: int) -> None:
        self.set(**{name: getattr(self._fields, name) + n for name, n in amounts.items()})

    def block(self, code: str, message: str, next_action: str, **where: Any) -> None:
        self.issues.append(Issue(code, message, blocking=True, next_action=next_action, **where))

    def warn(self, code: str, message: str, **where: Any) -> None:
        self._list(self.issues, code, message, where)

    def notice(self, code: str, message: str, **where: Any) -> None:
        self._list(self.notices, code, message, where)

    def _list(self, into: list[Issue], code: str, message: str, where: dict[str, Any]) -> None:
        if where.get("line"):
            self._per_file[where["file"], code] += 1
            if self._per_file[where["file"], code] > limits.LISTED_ISSUES:
                return
        into.append(Issue(code, message, **where))

    @contextmanager
    def guard(self, code: str) -> Iterator[None]:
        """A failure becomes a blocking issue, and the other targets still get their turn."""
        try:
            with explained():
                yield
        except RefusedError as refusal:
            self.issues.append(refusal.issue)
        except StoreCorruptError as error:
            self.block("sqlite_corrupt", str(error), self.target.command("recover"))
        except UnicodeDecodeError:  # From apsw: every file is decoded where it is read.
            message = "the database holds text that is not UTF-8"
            self.block("sqlite_corrupt", message, self.target.command("recover"))
        except StoremendError as error:
            self.block(code, str(error), error.next_action)

    def finish(self) -> TargetReport:
        issues, notices = list(self.issues), list(self.notices)
        for (file, code), number in self._per_file.items():
            if (more := number - limits.LISTED_ISSUES) > 0:
                into = issues if any(issue.code == code for issue in self.issues) else notices
                message = f"{more:,} more such changes are not listed"
                into.append(Issue(code, message, kind="not_listed", file=file))
        return replace(self._fields, issues=tuple(issues), notices=tuple(notices))
