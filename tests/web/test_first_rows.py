"""The first rows of a table are those that Arrow reads, and little more of the file is fetched."""

import asyncio
import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy
import pyarrow
import pyarrow.parquet
import pytest

from dagwright.remote.session import Refusal
from dagwright.web.first_rows import first_rows


def parquet(table, **options):
    pyarrow.parquet.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def shown(data, fetched=None):
    async def read_from(offset):
        for start in range(offset, len(data), 2**16):
            (fetched if fetched is not None else []).append(start)
            yield data[start : start + 2**16]

    return asyncio.run(first_rows(len(data), read_from))


def test_each_type_reads_as_in_arrow():
    values = {
        "<b>": ["é", "", None],
        "whole": [2**63 - 1, 0, None],
        "float": [float("nan"), -0.5, None],
        "flag": [True, False, None],
        "decimal": [Decimal("1.10"), Decimal("-12345678901234567890.01"), None],
        "day": [date(2025, 1, 5), date(1900, 1, 1), None],
        "naive": [datetime(2025, 1, 5, 6, 30), datetime(1969, 1, 1, 0, 0, 0, 5), None],  # noqa: DTZ001
        "moment": [datetime(2025, 1, 5, tzinfo=UTC), None, None],
        "time": [time(6, 30), None, None],
        "length": [timedelta(days=1, seconds=2), None, None],
        "bytes": [b"\xff", b"", None],
        "list": [[1, None], [], None],
        "struct": [{"a": 1}, {"a": None}, None],
        "nothing": [None] * 3,
        "category": pyarrow.array(["x", "x", None]).dictionary_encode(),
    }
    table = pyarrow.table(values)
    found = shown(parquet(table))
    expected = [[None if each is None else str(each) for each in row.values()] for row in table.to_pylist()]
    assert (found["columns"], found["rows"]) == (list(values), expected)
    assert shown(parquet(table.slice(0, 0))) == {"columns": list(values), "rows": [], "left_out": 0}


def test_a_large_table_is_not_fetched_whole():
    numbers = numpy.random.default_rng(1).random(3_000_000)
    data, fetched = parquet(pyarrow.table({"a": numbers, "b": numbers}), row_group_size=len(numbers)), []
    assert [row[0] for row in shown(data, fetched)["rows"]] == [str(each) for each in numbers[:20]]
    assert len(fetched) * 2**16 < len(data) / 5


@pytest.mark.parametrize(
    "data", [b"", b"not a table" * 100, parquet(pyarrow.table({"a": [1]}))[20:]], ids=["empty", "text", "cut"]
)
def test_a_file_that_is_no_table_is_refused(data):
    with pytest.raises(Refusal, match="cannot read it"):
        shown(data)
