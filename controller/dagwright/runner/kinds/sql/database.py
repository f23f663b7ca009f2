"""Defines what a `sql` task needs of a server, and the rows that it gets back."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from dagwright.runner.kinds.sql.statements import Names, Statement
from dagwright.runner.kinds.support import NEEDS_THE_STORE, list_output
from dagwright.runner.outputs.json_text import GrowingList
from dagwright.runner.outputs.sending import Sender
from dagwright.runner.protocol import Fail, TaskError

Row = dict[str, Any]
CONNECT_SECONDS = 15
_MOMENT = re.compile(r"(?:(\d{4}-\d\d-\d\d) )?(\d\d:\d\d:\d\d)(?:\.(\d+))?(?:([+-]\d\d)((?::\d\d)*))?")


def iso_time(text: str) -> str:
    """Returns a server's time or timestamp in ISO's form. What ISO lacks, such as `infinity`, stays as it is."""
    if not (parts := _MOMENT.fullmatch(text)):
        return text
    day, time, fraction, hours, minutes = parts.groups("")
    fraction = f".{fraction:0<6}" if fraction.strip("0") else ""
    return f"{day and day + 'T'}{time}{fraction}{hours and hours + (minutes or ':00')}"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class Rows:
    """Holds a statement's rows, on the disk if they are many. Only those that become the output must be fit for it."""

    def __init__(self, columns: Sequence[str], rows: Iterable[Sequence[Any]], *, must_fit: bool = False) -> None:
        """With `must_fit`, they will be the output, and that cannot go to the store."""
        self._kept, self.count = GrowingList(), 0
        twice = [name for name, times in Counter(columns).items() if times > 1]
        self._problem: TaskError | None = (
            Fail(f"two columns are named {twice[0]}; rename one with AS") if twice else None
        )
        for values in rows:
            self.count += 1
            try:
                self._kept.append(dict(zip(columns, values, strict=True)))
            except TaskError as error:
                self._problem = self._problem or error
            if must_fit and self._kept.is_large:
                # There is no point in reading the rest of a large table.
                self.as_output(None)

    def joined(self, more: "Rows") -> "Rows":
        self._kept.extend(more._kept)
        self._problem = self._problem or more._problem
        self.count += more.count
        return self

    def as_output(self, sender: Sender | None) -> Any:
        """Raises TaskError. Many rows are in the store once it returns."""
        if self._problem:
            raise self._problem
        if self._kept.is_large and not sender:
            raise TaskError(f"the rows pass {NEEDS_THE_STORE}; select fewer")
        return list_output(self._kept, sender)


class Database(Protocol):
    host: str
    # These are the driver's own exceptions, which `explain` understands.
    errors: tuple[type[Exception], ...]

    def connect(self, transaction: bool) -> None: ...

    @property
    def quoting(self) -> object:
        """Returns the session's settings that decide where a quoted text ends."""

    def statements(self, query: str, after: Statement | None, names: Names) -> Iterator[Statement]:
        """Yields the statements that follow `after`, read with the session's present settings."""

    def execute(self, statement: Statement, bindings: list[Row], must_fit: bool) -> Iterator[Rows | int]:
        """Runs a statement for each binding, and yields the rows that it gave or the number that it changed."""

    def explain(self, error: Exception) -> tuple[str, bool]:
        """Returns what an error says, and whether it is one that waiting cannot mend."""

    def commit(self) -> None: ...

    def close(self) -> None: ...
