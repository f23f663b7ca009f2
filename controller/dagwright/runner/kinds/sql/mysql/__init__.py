"""Runs statements in MySQL or MariaDB."""

import re
import ssl
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pymysql
from pymysql.constants import ER, SERVER_STATUS
from pymysql.cursors import SSCursor

from dagwright.runner.kinds.sql.address import Address
from dagwright.runner.kinds.sql.database import Row, Rows
from dagwright.runner.kinds.sql.mysql import connecting, reading, script
from dagwright.runner.kinds.sql.mysql.binding import REMEDY_FOR_OFFSET, TIME_WITH_OFFSET, Column, Writer
from dagwright.runner.kinds.sql.statements import Names, Statement
from dagwright.runner.protocol import IDENT_MARK, Fail

# MariaDB sets this bit of the session's status.
_ANSI_QUOTES = 1 << 15
# These are mistakes in a statement, missing rights and refused logins.
_FINAL_STATES = ("42000", "28000", "0A000", "21S01")
# These have a general state: a barred host, account or transport, an old password, TLS, and mistakes in a statement.
_FINAL_NUMBERS = {1130, 1251, 3118, 3159, 4151, 1820, 1862, 2026, 2059, 2061, 1052, 1111, 1193, 1273, 4161}
# These have a final state, but say that something is missing or still there, or that there are too many connections.
_PASSING_NUMBERS = {1049, 1061, 1091, 1203, 1226, 1304, 1305}
# Preparing a statement first would change what these say about the one before it.
_ABOUT_THE_LAST = {"ROW_COUNT", "FOUND_ROWS", "WARNING_COUNT", "ERROR_COUNT"}
_LOOKS_BACK = re.compile(r"\b(ROW_COUNT|FOUND_ROWS|LAST_INSERT_ID)\b", re.IGNORECASE)
_MOST_WARNINGS = 10


def _state(error: Any) -> str | None:
    state: str | None = error.sqlstate
    return state


@lru_cache(maxsize=1)
def _with_backticks(query: str) -> str:
    """Quotes the names that `| ident` wrote in MySQL's way."""
    return re.sub(re.escape(IDENT_MARK) + r'"([^"]*)"', r"`\1`", query)


def _reads_a_table(statement: Statement) -> bool:
    keys = {token.key for token in statement.tokens}
    is_query = statement.tokens[0].key in ("SELECT", "WITH", "TABLE", "(") and bool(keys & {"FROM", "TABLE"})
    return (is_query or "RETURNING" in keys) and not keys & _ABOUT_THE_LAST


class MySql:
    errors: tuple[type[Exception], ...] = (pymysql.MySQLError,)

    def __init__(self, address: Address) -> None:
        self._connection = connecting.unopened_connection(address, cursorclass=SSCursor, conv=reading.CONVERSIONS)
        self._is_connected = self._looks_back = False
        self.reads_offsets = True
        self._is_local: dict[tuple[str, str], bool] = {}
        self.host: str = self._connection.unix_socket or self._connection.host

    def connect(self, transaction: bool) -> None:
        self._connection.connect()
        self._is_connected = True
        self.reads_offsets = "MariaDB" not in self._connection.get_server_info()
        # The answer to this also tells the driver how the session quotes.
        self._connection.query(f"SET autocommit = {int(not transaction)}")

    @property
    def quoting(self) -> script.Quoting:
        status = self._connection.server_status
        return script.Quoting(
            not status & SERVER_STATUS.SERVER_STATUS_NO_BACKSLASH_ESCAPES, bool(status & _ANSI_QUOTES)
        )

    def _is_unfinished(self, text: str) -> bool:
        """Has the server parse a statement without running it, and returns whether it found the end too early."""
        try:
            self._connection.query(f"PREPARE dagwright_probe FROM {self._connection.escape(text)}")
        except pymysql.MySQLError as error:
            if not self._connection.open:
                raise
            # In every language, the message quotes the text that is left at the mistake.
            return error.args[0] == ER.PARSE_ERROR and bool(re.search(r" ''[^']*$", error.args[1]))
        self._connection.query("DEALLOCATE PREPARE dagwright_probe")
        return False

    def statements(self, query: str, after: Statement | None, names: Names) -> Iterator[Statement]:
        self._looks_back = _LOOKS_BACK.search(query) is not None
        return script.statements(_with_backticks(query), after, names, self.quoting, self._is_unfinished)

    def columns_of(self, table: str) -> list[Column]:
        """Returns a table's columns, or none if there is no such table."""
        with self._connection.cursor() as cursor:
            try:
                cursor.execute(f"SHOW COLUMNS FROM {table}")
            except pymysql.MySQLError as error:
                if error.args[0] in (ER.NO_SUCH_TABLE, ER.NO_DB_ERROR) or _state(error) == "42000":
                    return []
                raise
            rows = [[cell.decode() if isinstance(cell, bytes) else cell for cell in row] for row in cursor.fetchall()]
        return [Column(row[0].lower(), row[1], "INVISIBLE" not in row[5]) for row in rows]

    def escape(self, value: Any) -> str:
        return str(self._connection.escape(value))

    def _asked(self, text: str) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(text)
            return list(cursor.fetchall())

    def is_local(self, time: str, offset: str) -> bool:
        if (hour := (time[:13], offset)) not in self._is_local:
            self._is_local[hour] = bool(
                self._asked(f"SELECT CONVERT_TZ('{time}', '{offset}', @@time_zone) = '{time}'")[0][0]
            )
        return self._is_local[hour]

    def may_join_rows(self, table: str) -> bool:
        modes = str(self._asked("SELECT @@sql_mode")[0][0])
        if self._looks_back or "STRICT_" not in modes:
            return False
        try:
            return "STRICT_ALL_TABLES" in modes or "ENGINE=InnoDB" in str(self._asked(f"SHOW CREATE TABLE {table}"))
        except pymysql.MySQLError:
            if not self._connection.open:
                raise
            return False

    def _tell_warnings(self) -> None:
        """Logs the latest statement's warnings. One that says that a time's offset was dropped fails the task."""
        if not (count := self._connection._result.warning_count):
            return
        if self._looks_back:
            # Asking for them would change what ROW_COUNT() gives.
            print(f"{count} warnings")
            return
        warnings = self._asked("SHOW WARNINGS")
        for level, number, text in warnings[:_MOST_WARNINGS]:
            print(f"{level} {number}: {text}")
        for _, number, text in warnings:
            time = TIME_WITH_OFFSET.search(text) if number == ER.TRUNCATED_WRONG_VALUE else None
            if time and not self.is_local(time[1], time[2].replace("Z", "+00:00")):
                raise Fail(f"the server has dropped the offset of {time[0]}; {REMEDY_FOR_OFFSET}")

    def _query(self, text: str, must_fit: bool) -> Rows | int:
        with self._connection.cursor() as cursor:
            cursor.execute(text)
            result = reading.rows_of(cursor, must_fit) if cursor.description else cursor.rowcount
            # A procedure can give several results, and then still fail.
            while cursor.nextset():
                result = reading.rows_of(cursor, must_fit) if cursor.description else result
            return result

    def execute(self, statement: Statement, bindings: list[Row], must_fit: bool) -> Iterator[Rows | int]:
        self._is_local.clear()
        may_give_floats = _reads_a_table(statement)
        must_fit = must_fit and statement.tokens[0].key in ("SELECT", "WITH")
        for text in Writer(statement, self).texts(bindings):
            rows = reading.rows_with_floats(self._connection, text, must_fit) if may_give_floats else None
            may_give_floats = rows is not None
            result = rows or self._query(text, must_fit)
            self._tell_warnings()
            yield result

    def explain(self, error: Exception) -> tuple[str, bool]:
        assert isinstance(error, pymysql.MySQLError)
        number, text = error.args if len(error.args) == 2 else (0, str(error) or type(error).__name__)
        # The driver reports whatever went wrong with the socket under its own numbers.
        cause = None if self._is_connected else error.__context__
        is_refused_tls = isinstance(cause, ssl.SSLError) and not isinstance(
            cause, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError
        )
        has_final_state = _state(error) in _FINAL_STATES and number not in _PASSING_NUMBERS
        return str(text), is_refused_tls or has_final_state or number in _FINAL_NUMBERS

    def commit(self) -> None:
        self._connection.commit()

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()
