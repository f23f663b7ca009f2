"""Runs a `sql` task. What is particular to a server is in `postgres/` and `mysql/`."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from dagwright.runner.kinds.sql.address import Address
from dagwright.runner.kinds.sql.database import Database, Row, Rows
from dagwright.runner.kinds.sql.statements import Names, Statement
from dagwright.runner.kinds.support import Connection
from dagwright.runner.outputs.sending import Sender
from dagwright.runner.protocol import Fail, TaskError

_CHANGES_THE_READING = re.compile(r"sql_mode|standard_conforming_strings|^use\b", re.IGNORECASE)


class _Values:
    """Holds a task's `params` and `rows`, and says which of them a statement runs with."""

    def __init__(self, params: Row, rows: Any) -> None:
        if rows is not None and not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise Fail("rows must be a list of maps")
        self._params = params
        self._rows: list[Row] | None = rows
        self._of_rows = {key for row in rows or () for key in row}
        self.names: Names = self._of_rows | params.keys()

    def check(self, statement: Statement) -> None:
        for name in statement.binds:
            # With no rows there is no telling which names they would have had.
            if name not in self.names and self._rows != []:
                raise Fail(f":{name} is not in params or rows")
            rows = self._rows if self._rows and name in self._of_rows else []
            if name not in self._params:
                if any(name not in row for row in rows):
                    raise Fail(f"a row has no key {name}")
            elif any(row.get(name, self._params[name]) != self._params[name] for row in rows):
                raise Fail(f":{name} has one value in params and another in rows; rename the one in params")

    def bindings(self, statement: Statement) -> list[Row]:
        """Returns the values for each time that the statement runs."""
        names = statement.binds
        once = all(name in self._params and name not in self._of_rows for name in names)
        rows = [{}] if once else self._rows or []
        return [{name: row[name] if name in row else self._params[name] for name in names} for row in rows]


def _statements(database: Database, query: str, values: _Values) -> Iterator[Statement]:
    """Yields the statements to run. They are read and checked ahead, so that a mistake is found before any has run.

    That stops at a statement that may change how the server reads the rest, such as what a backslash means.
    """
    usual, last = database.quoting, None
    while True:
        quoting, ahead = database.quoting, []
        for statement in database.statements(query, last, values.names):
            values.check(statement)
            ahead.append(statement)
            if quoting != usual or _CHANGES_THE_READING.search(statement.text):
                break
        if not ahead:
            return
        for last in ahead:
            yield last
            if database.quoting != quoting:
                break


def _execute(database: Database, statement: Statement, bindings: list[Row], must_fit: bool) -> tuple[Rows | None, str]:
    """Runs a statement. Returns its rows, if it is one that gives rows, and a line for the log."""
    if not bindings:
        return None, "not run, as it binds a name that is not in params and rows is empty"
    found, changed = None, 0
    for result in database.execute(statement, bindings, must_fit):
        if isinstance(result, Rows):
            found = found.joined(result) if found else result
        else:
            changed += max(result, 0)
    if found:
        return found, f"{found.count} rows"
    return None, f"run for {len(bindings)} rows" if len(bindings) > 1 else f"{changed} rows"


def _database(address: Address) -> Database:
    # Only one driver is loaded, as each takes a good part of a short task's time.
    if address.dialect == "mysql":
        from dagwright.runner.kinds.sql.mysql import MySql

        return MySql(address)
    from dagwright.runner.kinds.sql.postgres import Postgres

    return Postgres(address)


def run(keys: Connection, query: str, params: Row, rows: Any, transaction: bool, sender: Sender | None = None) -> Any:
    values, database = _Values(params, rows), _database(Address(keys))
    query = query.removeprefix("\ufeff").replace("\r\n", "\n")
    step, output = f"cannot connect to {database.host}", Rows([], [])
    try:
        with contextlib.closing(database):
            database.connect(transaction)
            step = "the query could not be read"
            for number, statement in enumerate(_statements(database, query, values), 1):
                step = f"statement {number} failed"
                found, told = _execute(
                    database, statement, values.bindings(statement), statement.is_last and not sender
                )
                output = found or output
                print(f"statement {number}: {told}")
            # The output is checked and sent before the commit, so that a task which fails has changed nothing.
            result = output.as_output(sender)
            step = "the commit failed"
            database.commit()
    except UnicodeError as error:
        raise Fail(f"{step}: some text does not fit the connection's character set ({type(error).__name__})") from None
    except database.errors as error:
        text, is_final = database.explain(error)
        raise (Fail if is_final else TaskError)(f"{step}: {keys.excerpt(text, 1000)}") from None
    return result
