"""Runs a `sql` task."""

import contextlib
import datetime
import json
import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from dagwright.runner.kinds.support import Connection
from dagwright.runner.protocol import IDENT_MARK, OUTPUT_BYTES, TaskError

_CONNECT_SECONDS = 15
_TYPES = {"postgres": "postgres", "postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql"}

# These patterns match what can hide a `;` or a `:name` in each dialect.
_HIDING = {
    "postgres": r"""\b[Ee]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\B\$(?P<tag>\w*)\$.*?\$(?P=tag)\$|::""",
    "mysql": r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|(?:--\s|\#)[^\n]*|/\*.*?\*/""",
}


def _unbound(text: str, dialect: str) -> list[str]:
    tokens = re.finditer(rf"{_HIDING[dialect]}|\B:(?P<name>[A-Za-z_]\w*)", text, re.DOTALL)
    return [token[0] for token in tokens if token["name"]]


def statements(query: str, dialect: str, names: set[str]) -> Iterator[tuple[str, set[str]]]:
    """Yields each statement in the driver's form, with the parameters that it binds."""
    if dialect == "mysql":
        query = re.sub(re.escape(IDENT_MARK) + r'"([^"]*)"', r"`\1`", query)
    text, bound, has_code = "", set[str](), False
    tokens = rf"(?P<hidden>{_HIDING[dialect]})|:(?P<name>[A-Za-z_]\w*)|\w+|."
    for token in re.finditer(tokens, query + "\n;", re.DOTALL):
        if token[0] == ";":
            if has_code:
                yield text.strip(), bound
            text, bound, has_code = "", set(), False
        elif token["name"] in names:
            text, has_code = f"{text}%({token['name']})s", True
            bound.add(token["name"])
        else:
            text += token[0].replace("%", "%%")
            has_code = has_code or not (token[0].isspace() or token[0].startswith(("--", "#", "/*")))
    if has_code:
        yield text.strip(), bound


def _settings(keys: Connection) -> tuple[str, dict[str, Any]]:
    url = urlsplit((keys.first("url", "uri") or "").strip().removeprefix("jdbc:"))
    options = dict(parse_qsl(url.query))
    try:
        port = int(keys.first("port") or url.port or 0) or None
    except ValueError:
        raise TaskError(f"the port in the Secret {keys.secret} is not a number") from None
    kind = (keys.first("type") or url.scheme or ("mysql" if port == 3306 else "postgres")).partition("+")[0].lower()
    if kind not in _TYPES:
        raise TaskError(f"the Secret {keys.secret} is for {kind!r}; use postgresql, mysql or mariadb")
    settings = {
        "host": keys.first("host") or url.hostname or keys["url or host"],
        "port": port,
        "user": keys.first("username", "user", "login")
        or unquote(url.username or "")
        or options.get("user")
        or keys["username"],
        "password": keys.first("password") or unquote(url.password or "") or options.get("password", ""),
        "database": keys.first("database", "dbname") or unquote(url.path[1:]) or keys.first("schema"),
        "sslmode": keys.first("sslmode") or options.get("sslmode") or ("verify-full" if "cacrt" in keys else None),
        "ca": keys.ca_file(),
    }
    return _TYPES[kind], settings


def _postgres(settings: dict[str, Any], transaction: bool) -> Any:
    import psycopg
    from psycopg.types.json import JsonbDumper
    from psycopg.types.string import TextLoader

    settings |= {"dbname": settings.pop("database"), "sslrootcert": settings.pop("ca")}
    database = psycopg.connect(**settings, connect_timeout=_CONNECT_SECONDS, autocommit=not transaction)
    database.adapters.register_dumper(dict, JsonbDumper)
    # Python's timedelta would turn a month into thirty days.
    database.adapters.register_loader("interval", TextLoader)
    database.add_notice_handler(lambda notice: print(f"{notice.severity}: {notice.message_primary}"))
    return database


def _mysql(settings: dict[str, Any], transaction: bool) -> Any:
    import pymysql
    from pymysql.constants import FIELD_TYPE
    from pymysql.converters import conversions

    mode, ca = settings.pop("sslmode"), settings.pop("ca")
    if mode in ("verify-ca", "verify-full"):
        settings |= {"ssl_ca": ca, "ssl_verify_cert": True, "ssl_verify_identity": mode == "verify-full"}
    elif mode == "require":
        settings["ssl"] = {"verify_mode": "none"}
    settings |= {"port": settings["port"] or 3306, "password": settings["password"].encode()}
    return pymysql.connect(
        **settings,
        ssl_disabled=mode == "disable",
        connect_timeout=_CONNECT_SECONDS,
        autocommit=not transaction,
        cursorclass=pymysql.cursors.SSCursor,
        conv=conversions | {FIELD_TYPE.TIME: str},
    )


def _plain(value: Any) -> Any:
    """Returns a column's value as JSON data. Dates and decimals, which JSON lacks, become text and lose nothing."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if hasattr(value, "as_tuple"):
        return format(value, "f")
    return value if value is None or isinstance(value, str | int | float | dict) else str(value)


def _rows(cursor: Any) -> Iterator[dict[str, Any]]:
    columns = [column[0] for column in cursor.description]
    if twice := [name for name in columns if columns.count(name) > 1]:
        raise TaskError(f"two columns are named {twice[0]}; rename one with AS")
    while batch := cursor.fetchmany(200):
        yield from (dict(zip(columns, map(_plain, row), strict=True)) for row in batch)


def _execute(cursor: Any, text: str, bindings: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """Runs a statement for each binding, and returns its rows, or None if it is not one that gives rows."""
    # executemany is faster, but drops results.
    if len(bindings) > 1 and not re.search(r"\b(returning|select|call)\b", text, re.IGNORECASE):
        cursor.executemany(text, bindings)
        return None
    found, size = [], 0
    for values in bindings:
        cursor.execute(text, values)
        for row in _rows(cursor) if cursor.description else ():
            found.append(row)
            # The size is checked before the commit, so that a task which fails has changed nothing.
            size += len(json.dumps(row, ensure_ascii=False, separators=(",", ":")).encode()) + 1
            if size >= OUTPUT_BYTES:
                raise TaskError(f"the rows pass the limit of {OUTPUT_BYTES // 1024} KiB for an output; select fewer")
    return found if cursor.description else None


def _bind(values: dict[str, Any], names: set[str], dialect: str) -> dict[str, Any]:
    if missing := names - values.keys():
        raise TaskError(f"a row has no key {min(missing)}")
    as_json = dialect == "mysql"
    return {
        name: json.dumps(values[name]) if as_json and isinstance(values[name], dict) else values[name] for name in names
    }


def _one_line(error: Exception) -> str:
    text = str(error.args[-1]) if error.args else type(error).__name__
    return " ".join(line.strip() for line in text.splitlines() if not re.match(r"LINE \d|\s*\^|\s+Is the server", line))


def run(keys: Connection, query: str, params: dict[str, Any], rows: Any, transaction: bool) -> list[dict[str, Any]]:
    if rows is not None and not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise TaskError("rows must be a list of maps")
    dialect, settings = _settings(keys)
    # With no rows there is no telling which names they would have had.
    of_rows = (
        {key for row in rows or () for key in row} if rows != [] else set(re.findall(r":(\w+)", query)) - set(params)
    )
    parts = list(statements(query, dialect, of_rows | set(params)))
    for name in sorted(params.keys() & {name for _, bound in parts for name in bound}):
        if any(row.get(name, params[name]) != params[name] for row in rows or ()):
            raise TaskError(f":{name} has one value in params and another in rows; rename the one in params")
    step = f"cannot connect to {settings['host']}"
    result: list[dict[str, Any]] = []
    try:
        with contextlib.closing((_mysql if dialect == "mysql" else _postgres)(settings, transaction)) as database:
            for number, (text, bound) in enumerate(parts, 1):
                unknown = "".join(f" ({name} is not in params or rows)" for name in _unbound(text, dialect)[:1])
                step, cursor = f"statement {number} failed{unknown}", database.cursor()
                bindings = [_bind(params | row, bound, dialect) for row in (rows or () if bound & of_rows else [{}])]
                found = _execute(cursor, text, bindings)
                result = result if found is None else found
                if not bindings:
                    print(f"statement {number}: not run, as :{min(bound & of_rows)} is not in params and rows is empty")
                elif found is None and len(bindings) > 1:
                    print(f"statement {number}: run for {len(bindings)} rows")
                else:
                    print(f"statement {number}: {max(cursor.rowcount, 0) if found is None else len(found)} rows")
            step = "the commit failed"
            database.commit()
    except Exception as error:
        if not type(error).__module__.startswith(("psycopg", "pymysql")):
            raise
        raise TaskError(f"{step}: {_one_line(error)}") from None
    return result
