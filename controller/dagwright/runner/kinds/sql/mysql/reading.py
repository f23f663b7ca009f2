"""Turns MySQL's values into JSON data that binds as the same value again.

In a plain query's result the server rounds a FLOAT to six digits. Only a prepared statement's result has it whole,
and PyMySQL has no interface for those. So this module reads them, through the driver's own packet layer.
"""

import struct
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import pymysql
from pymysql.connections import MySQLResult
from pymysql.constants import COMMAND, ER, FIELD_TYPE, FLAG
from pymysql.converters import conversions
from pymysql.protocol import FieldDescriptorPacket

from dagwright.runner.kinds.sql.database import Rows, iso_time
from dagwright.runner.protocol import Fail, TaskError

CONVERSIONS: dict[Any, Any] = conversions | {
    FIELD_TYPE.DATE: str,
    FIELD_TYPE.TIME: str,
    FIELD_TYPE.DATETIME: iso_time,
    FIELD_TYPE.TIMESTAMP: iso_time,
}
_INTEGER_BYTES = {
    FIELD_TYPE.TINY: 1,
    FIELD_TYPE.SHORT: 2,
    FIELD_TYPE.YEAR: 2,
    FIELD_TYPE.INT24: 4,
    FIELD_TYPE.LONG: 4,
    FIELD_TYPE.LONGLONG: 8,
}
_LARGEST_FLOAT = 3.4028234663852886e38


def _bits(sent: bytes, field: Any) -> int:
    """Returns a BIT's number. For some functions the server sends decimal digits, which only MariaDB flags."""
    number = int.from_bytes(sent)
    if field.org_name or not sent.isdigit():
        return number
    if field.flags & FLAG.BINARY or len(sent) != (field.length + 7) // 8 or number >> field.length:
        return int(sent)
    raise Fail(f"the server does not say whether the column {field.name} is bits or digits; add + 0 to it")


def _plain(value: Any, field: Any) -> Any:
    if isinstance(value, bytes) and field.type_code == FIELD_TYPE.BIT:
        return _bits(value, field)
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    return format(value, "f") if isinstance(value, Decimal) else value


def _rows(fields: list[Any], rows: Iterable[Sequence[Any]], must_fit: bool) -> Rows:
    return Rows([field.name for field in fields], (list(map(_plain, row, fields)) for row in rows), must_fit=must_fit)


def rows_of(cursor: Any, must_fit: bool) -> Rows:
    try:
        return _rows(cursor._result.fields, cursor, must_fit)
    except TaskError:
        # The connection is about to close, and the driver would first read every row that is left.
        cursor._result.unbuffered_active = False
        raise


def _float(packed: bytes) -> float:
    """Returns the shortest number that is stored as this FLOAT."""
    exact: float = struct.unpack("<f", packed)[0]
    shorter = (float(f"{exact:.{digits}g}") for digits in range(1, 10))
    return next((it for it in shorter if abs(it) <= _LARGEST_FLOAT and struct.pack("<f", it) == packed), exact)


def _moment(packed: bytes, field: Any) -> str:
    """Returns a date or a time as a plain query gives it. The server leaves out the zeros at its end."""
    if field.type_code == FIELD_TYPE.TIME:
        negative, days, hour, minute, second, micro = struct.unpack("<BI3BI", packed.ljust(12, b"\0"))
        fraction = f".{micro:06}"[: field.scale + 1] if field.scale else ""
        return f"{'-' * negative}{days * 24 + hour:02}:{minute:02}:{second:02}{fraction}"
    text = "{:04}-{:02}-{:02} {:02}:{:02}:{:02}.{:06}".format(*struct.unpack("<H5BI", packed.ljust(11, b"\0")))
    return text[:10] if field.type_code == FIELD_TYPE.DATE else iso_time(text)


def _binary_row(packet: Any, result: Any) -> list[Any]:
    packet.advance(1)
    nulls = int.from_bytes(packet.read((len(result.fields) + 9) // 8), "little") >> 2
    row: list[Any] = []
    for place, (field, (encoding, convert)) in enumerate(zip(result.fields, result.converters, strict=True)):
        if nulls >> place & 1:
            row.append(None)
        elif size := _INTEGER_BYTES.get(field.type_code):
            row.append(int.from_bytes(packet.read(size), "little", signed=not field.flags & FLAG.UNSIGNED))
        elif field.type_code == FIELD_TYPE.FLOAT:
            row.append(_float(packet.read(4)))
        elif field.type_code == FIELD_TYPE.DOUBLE:
            row.append(packet.read_struct("<d")[0])
        elif field.type_code in (FIELD_TYPE.DATE, FIELD_TYPE.TIME, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
            row.append(_moment(packet.read_length_coded_string(), field))
        else:
            value = packet.read_length_coded_string()
            value = value.decode(encoding) if encoding else value
            row.append(convert(value) if convert else value)
    return row


def _definitions(connection: Any, count: int) -> list[Any]:
    fields = [connection._read_packet(FieldDescriptorPacket) for _ in range(count)]
    if fields:
        connection._read_packet()
    return fields


def rows_with_floats(connection: Any, text: str, must_fit: bool) -> Rows | None:
    """Runs a statement as a prepared one if it gives a FLOAT. Any other it does not run, and returns None."""
    try:
        connection._execute_command(COMMAND.COM_STMT_PREPARE, text)
        handle, columns, parameters = connection._read_packet().read_struct("<xIHH")
    except pymysql.MySQLError as error:
        # A lost connection, or a deadlock that has undone the transaction, would not show in a second try.
        if not connection.open or error.args[0] == ER.LOCK_DEADLOCK:
            raise
        return None
    _definitions(connection, parameters)
    result: Any = None
    rows = None
    if any(field.type_code == FIELD_TYPE.FLOAT for field in _definitions(connection, columns)) and not parameters:
        connection._execute_command(COMMAND.COM_STMT_EXECUTE, struct.pack("<IBI", handle, 0, 1))
        result = MySQLResult(connection)
        result.field_count = connection._read_packet().read_length_encoded_integer()
        result._get_descriptions()
        packets = iter(
            lambda: None if result._check_packet_is_eof(packet := connection._read_packet()) else packet, None
        )
        rows = _rows(result.fields, (_binary_row(packet, result) for packet in packets), must_fit)
    connection._execute_command(COMMAND.COM_STMT_CLOSE, struct.pack("<I", handle))
    # It holds the number of warnings.
    connection._result = result
    return rows
