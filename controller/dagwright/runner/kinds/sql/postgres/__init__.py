"""Runs statements in PostgreSQL."""

import re
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg.types.json import JsonbDumper

from dagwright.runner.kinds.sql.address import Address, tls_files
from dagwright.runner.kinds.sql.database import Row, Rows
from dagwright.runner.kinds.sql.postgres import binding, connecting, reading, script
from dagwright.runner.kinds.sql.statements import Names, Statement

_SYNTAX_ERROR = "42601"
# These are mistakes in a statement, missing rights, refused logins, and what cannot run in a transaction.
_FINAL_STATES = ("42", "28", "0A", "25001", "2D000")
# These say that a table, column, function or the like is missing or is still there, which another job may change.
_PASSING_STATES = ("42P01", "42703", "42883", "42704", "42P04", "42P06", "42P07", "42701", "42710", "42723")
# libpq gives no SQLSTATE for a failure to connect.
_FINAL_ON_CONNECTING = (
    r"authentication (failed|method)|no password supplied|pg_hba\.conf|role \".*\" (does not exist|is not permitted)"
    r"|permission denied|certificate|private key|does not support SSL|SSL error: .*(alert|protocol)|channel binding"
    r"|invalid (\S+ )?(value|port|command-line)|invalid SSL|unrecognized configuration|requires a value|weak sslmode"
    r"|unsupported startup|could not (match|parse)|service \".*\" not found|service file|cannot be changed"
)


def _result(cursor: psycopg.Cursor[Any], must_fit: bool) -> Rows | int:
    if cursor.description is None:
        return cursor.rowcount
    return Rows([column.name for column in cursor.description], cursor, must_fit=must_fit)


class Postgres:
    errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __init__(self, address: Address) -> None:
        self._address, self._settings = address, connecting.settings_for(address)
        self._is_connected = False
        # The numbered parameters of the latest statement stand for these names.
        self._names: list[str] = []
        self.host = self._settings.get("host") or self._settings.get("hostaddr") or "the service"

    def connect(self, transaction: bool) -> None:
        with tls_files(connecting.with_anchors(self._settings)) as settings:
            connecting.check_files(self._address, settings)
            conninfo = psycopg.conninfo.make_conninfo(**settings)
            self._connection = psycopg.connect(conninfo, autocommit=True, cursor_factory=psycopg.RawCursor)
        self._is_connected = True
        reading.register_loaders(self._connection)
        self._connection.adapters.register_dumper(dict, JsonbDumper)
        self._connection.add_notice_handler(lambda notice: print(f"{notice.severity}: {notice.message_primary}"))
        if not (self._connection.info.parameter_status("DateStyle") or "ISO").startswith("ISO"):
            self._connection.execute("SET DateStyle = ISO")
        self._connection.autocommit = not transaction

    @property
    def quoting(self) -> bool:
        return self._connection.info.parameter_status("standard_conforming_strings") != "off"

    def statements(self, query: str, after: Statement | None, names: Names) -> Iterator[Statement]:
        return script.statements(query, after.end if after else 0, names, standard_strings=self.quoting)

    def execute(self, statement: Statement, bindings: list[Row], must_fit: bool) -> Iterator[Rows | int]:
        text, self._names = binding.numbered(self._connection, statement, bindings)
        rows = binding.parameters(self._connection, text, self._names, bindings)
        with self._connection.cursor() as cursor:
            if statement.data is not None:
                with cursor.copy(text) as copy:
                    copy.write(statement.data)
                yield cursor.rowcount
            # executemany does not wait for each answer, but a procedure could not commit within it.
            elif len(rows) > 1 and statement.tokens[0].key != "CALL":
                cursor.executemany(text, rows, returning=True)
                yield _result(cursor, must_fit)
                while cursor.nextset():
                    yield _result(cursor, must_fit)
            else:
                for row in rows:
                    yield _result(cursor.execute(text, row, prepare=False), must_fit)

    def explain(self, error: Exception) -> tuple[str, bool]:
        assert isinstance(error, psycopg.Error)
        if state := error.sqlstate:
            told = error.diag
            details = {"DETAIL": told.message_detail, "HINT": told.message_hint, "CONTEXT": told.context}
            text = " ".join([told.message_primary or "", *(f"{name}: {it}" for name, it in details.items() if it)])
            for number, name in enumerate(self._names, 1):
                text = re.sub(rf"\${number}\b", f":{name}", text)
            if state == _SYNTAX_ERROR and any(f'":{name}"' in text for name in self._names):
                text += (
                    "; a parameter can stand only for a value, as in :name::interval or set_config('x', :name, true)"
                )
            return text, state.startswith(_FINAL_STATES) and state not in _PASSING_STATES
        text = re.sub(r"\n\s+Is the server running.*", "", str(error))
        is_misuse = isinstance(error, psycopg.ProgrammingError | psycopg.DataError)
        return text, is_misuse or (not self._is_connected and bool(re.search(_FINAL_ON_CONNECTING, text)))

    def commit(self) -> None:
        self._connection.commit()

    def close(self) -> None:
        if self._is_connected:
            self._connection.close()
