"""Tables come back from Parquet the same, as the libraries' own comparisons judge, or are refused by name."""

import datetime as dt
import decimal
import io
import uuid
import warnings
from decimal import Decimal
from zoneinfo import ZoneInfo

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from polars.testing.parametric import dataframes

from dagwright.runner.masking import Secrets
from dagwright.runner.outputs import arrow_tables, tables
from dagwright.runner.outputs.checking import Check
from dagwright.runner.protocol import Fail

TYPES = {
    pd.DataFrame: "pandas",
    pd.Series: "pandas.Series",
    pl.DataFrame: "polars",
    pl.Series: "polars.Series",
    pa.Table: "arrow",
}
PARIS = ZoneInfo("Europe/Paris")
generated = settings(max_examples=60)


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("tables") / "table")

    def through_a_file(table, secrets=None):
        check = Check(secrets or Secrets([], []), is_trusted=False)
        tables.write(TYPES[type(table)], table, path, check, "the output")
        return tables.read(TYPES[type(table)], path, "the input")

    through_a_file.path = path
    return through_a_file


def assert_same_frame(back, frame):
    exact = {"check_exact": True, "check_index_type": True}
    if isinstance(frame, pd.Series):
        pd.testing.assert_series_equal(back, frame, **exact)
        back, frame = back.to_frame(), frame.to_frame()
    pd.testing.assert_frame_equal(lists_as_text(back), lists_as_text(frame), check_column_type=True, **exact)
    assert back.attrs == frame.attrs
    # pandas takes 1 for True and 1.50 for 1.5.
    for (_, ours), (_, theirs) in zip(back.items(), frame.items(), strict=True):
        assert repr(ours.to_list()) == repr(theirs.to_list())


def lists_as_text(frame):
    """pandas finds that two lists differ if they hold NaN."""
    frame = frame.copy()
    for position in np.flatnonzero([dtype is np.dtype(object) for dtype in frame.dtypes]):
        for row in np.flatnonzero([type(cell) is list for cell in frame.iloc[:, position]]):
            frame.iat[row, position] = repr(frame.iat[row, position])
    return frame


def objects(*values):
    array = np.empty(len(values), object)
    for position, value in enumerate(values):
        array[position] = value
    return pd.Series(array, dtype=object)


def times(zone=None, unit="us"):
    return (
        pd.Series(pd.to_datetime(["2024-10-27 00:30", "2024-10-27 01:30", None], utc=True))
        .dt.tz_convert(zone)
        .dt.as_unit(unit)
    )


COLUMNS = {
    "floats": pd.Series([np.nan, -0.0, np.inf]),
    "halves": pd.Series([1.5, np.nan, 2], dtype="float16"),
    "unsigned": pd.Series([0, 1, 2**64 - 1], dtype="uint64"),
    **{f"times in {unit}": times(None, unit) for unit in ("s", "ms", "us", "ns")},
    "zoned": times(PARIS, "s"),
    "utc": times("UTC", "ns"),
    "offset": times(dt.timezone(dt.timedelta(hours=5, minutes=30))),
    "dateutil": times(dateutil.tz.gettz("Asia/Tokyo")),
    "durations": pd.Series(pd.to_timedelta([1, None, -5], unit="s")).dt.as_unit("s"),
    "periods": pd.Series(pd.PeriodIndex(["2024Q1", None, "1999Q4"], freq="Q-JUN")),
    "intervals": pd.Series(pd.IntervalIndex.from_breaks([0, 1, 5, 9], closed="left")),
    "spans": pd.Series(pd.interval_range(pd.Timestamp("2024-01-01", tz=PARIS), periods=3)),
    "masked": pd.Series([2**62 + 1, None, 0], dtype="Int64"),
    "masked truth": pd.Series([True, None, False], dtype="boolean"),
    "masked floats": pd.Series([0.5, None, 1], dtype="Float32"),
    "str": pd.Series(["é", None, ""], dtype="str"),
    **{each: pd.Series(["a\0", None, ""], dtype=each) for each in ("string[python]", "string[pyarrow]")},
    "arrow": pd.Series([[1], None, []], dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
    "arrow decimals": pd.Series([Decimal("1.50"), None, 0], dtype=pd.ArrowDtype(pa.decimal128(9, 2))),
    "ordered": pd.Series(pd.Categorical(["low", None, "high"], ["unused", "low", "high"], ordered=True)),
    "numbers as categories": pd.Series(pd.Categorical([2**62 + 1, None, 1], [2**62 + 1, 7, 1])),
    "bins": pd.cut(pd.Series([1, 5, 99]), [0, 2.5, 10]),
    "times as categories": times(PARIS, "s").astype("category"),
    "dates as categories": objects(dt.date(2024, 1, 1), None, dt.date.min).astype("category"),
    "mixed categories": objects(1, "1", None).astype("category"),
    "no categories": pd.Series(pd.Categorical([None] * 3)),
    "text with None": objects("a", None, ""),
    "text with NaN": objects("a", np.nan, ""),
    "text with both": objects("a", np.nan, None),
    "only None": objects(None, None, None),
    "whole numbers": objects(1, None, 2**63 - 1),
    "huge numbers": objects(1, pd.NA, 2**80),
    "truth": objects(True, None, False),
    "binary": objects(b"\xff", None, b""),
    "dates": objects(dt.date.min, pd.NaT, dt.date.max),
    "money": objects(Decimal("1.50"), None, Decimal("-0.01")),
    "decimals": objects(Decimal("1.5"), Decimal("1.50"), Decimal("1E+50")),
    "mixed": objects(1, "1", 1.0),
    "nested": objects([1, None], {"a": (1,), 2: {b"x"}}, {"float": "nan"}),
    "moments": objects(dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1), dt.time(1, 2), dt.timedelta(-1, 0, 1)),
    "scalars": objects(np.int8(1), pd.Timestamp("2024-01-01 00:00:00.000000001", tz=PARIS), uuid.UUID(int=1)),
    "arrays": objects(np.arange(4.0).reshape(2, 2), np.array(["a", None], object), np.array([], "int8")),
}
UNHASHABLE = {"halves", "arrow", "nested", "arrays"}


@pytest.mark.parametrize("name", COLUMNS)
def test_each_dtype_comes_back_as_a_column_an_index_a_level_and_labels(passed, name):
    column = COLUMNS[name].rename(name)
    frames = [column, column.to_frame(), column.to_frame().iloc[:0], column.to_frame().iloc[::-1]]
    if name not in UNHASHABLE:
        index, data = pd.Index(column, dtype=column.dtype), np.arange(9).reshape(3, 3)
        levels = pd.MultiIndex.from_arrays([index, ["b", "a", "b"]], names=[name, None])
        frames += [pd.DataFrame(data, index, index), pd.DataFrame(data, levels, levels).iloc[1:]]
    for frame in frames:
        assert_same_frame(passed(frame), frame)


def with_attrs():
    frame = pd.DataFrame({"a": [1]}).set_flags(allows_duplicate_labels=False)
    frame.attrs = {"source": ("db", 1), "day": dt.date(2024, 1, 1)}
    return frame


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(),
        pd.DataFrame(index=range(5, 20, 3)),
        pd.DataFrame(index=["a", "b"]),
        pd.DataFrame(columns=["a", "b"]),
        pd.DataFrame([[1, "x", 2.0, 3, 4, 5, 6]], columns=["a", "a", "", "a.b", "index", 1, None], index=["r"]),
        pd.DataFrame(np.eye(3)),
        pd.DataFrame({"a": 1}, pd.date_range("2024-03-30", periods=3, freq="D", tz=PARIS, name=("day", 1))),
        pd.DataFrame({"a": 1}, pd.timedelta_range(0, periods=3, freq="90min")),
        pd.DataFrame({"k": [1, None, 1], "j": list("aba"), "v": 1})
        .groupby(["k", "j"], dropna=False)
        .agg(["sum", "max"]),
        pd.Series([], dtype=object),
        pd.Series([1], name=("a", 1)),
        with_attrs(),
    ],
)
def test_labels_come_back(passed, frame):
    assert_same_frame(passed(frame), frame)


def test_a_frame_of_many_groups_of_rows_comes_back_and_can_be_changed(passed, monkeypatch):
    monkeypatch.setattr(arrow_tables, "_GROUP_ROWS", 1000)
    frame = pd.DataFrame({k: v for k, v in COLUMNS.items() if k != "arrays"}).iloc[np.arange(6001) % 3]
    assert_same_frame(back := passed(frame), frame)
    assert pq.ParquetFile(passed.path).num_row_groups == 3
    for position, name in enumerate(frame):
        if name not in UNHASHABLE:
            back.iloc[0, position] = frame.iloc[2, position]
    wide = passed(pd.DataFrame(np.zeros((2, 200))))
    with warnings.catch_warnings(action="error"):
        wide["more"] = 1


def test_other_programs_read_the_file_as_a_plain_table(passed):
    passed(pd.DataFrame({name: COLUMNS[name] for name in ("ordered", "bins", "money")}).set_axis(list("xyz")))
    row = {"ordered": "low", "bins": "(0.0, 2.5]", "money": Decimal("1.50"), "index": "x"}
    assert pl.read_parquet(passed.path).row(0, named=True) == row


@pytest.mark.parametrize("index", ["tokyo", "offset", "month", "big", ["tokyo", "text"], None])
def test_pandas_reads_the_file_as_it_would_one_of_its_own(passed, index):
    days = pd.date_range("2025-01-01", periods=2, unit="us")
    frame = pd.DataFrame({"tokyo": days.tz_localize("Asia/Tokyo"), "offset": days.tz_localize("-03:30")})
    frame = frame.assign(month=days.to_period("M"), big=pd.array([2**53 + 1, None]), text=["a", "b"])
    frame = frame.set_index(index) if index else frame[1:]
    passed(frame)
    frame.to_parquet(own := io.BytesIO())
    ours, theirs = pd.read_parquet(passed.path), pd.read_parquet(own)
    if index in ("month", "big"):
        ours, theirs = ours.set_index(index), frame
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_objects_are_in_the_file_as_their_usual_text(passed):
    frame = pd.DataFrame({"money": objects(Decimal("1.5"), Decimal("2.25")), "doc": objects({"a": [1]}, None)})
    assert_same_frame(passed(frame), frame)
    assert pl.read_parquet(passed.path).rows() == [("1.5", '{"a": [1]}'), ("2.25", None)]


def test_a_nullable_float_keeps_nan_apart_from_na(passed):
    values = pd.arrays.FloatingArray(np.array([np.nan, 0, 1], "float32"), np.array([False, True, False]))
    assert repr(passed(pd.Series(values)).to_list()) == repr(pd.Series(values).to_list())


MOMENTS = st.datetimes(timezones=st.sampled_from([None, PARIS]))
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates() | st.uuids()
    | st.decimals(allow_nan=False) | st.decimals(-999, 999, places=2) | MOMENTS
)  # fmt: skip
NUMPY = st.sampled_from(["bool", "int8", "uint32", "int64", "float32", "float64", "M8[ns]", "m8[us]"])


@st.composite
def pandas_frames(draw):
    length = draw(st.integers(0, 12))

    def column():
        if draw(st.booleans()):
            return pd.Series(draw(numpy_st.arrays(draw(NUMPY), length)))
        values = draw(
            st.sampled_from([LEAVES, st.lists(LEAVES, max_size=2), st.text() | st.none(), st.decimals(allow_nan=False)])
        )
        return objects(*draw(st.lists(values, min_size=length, max_size=length)))

    frame = pd.DataFrame({number: column() for number in range(draw(st.integers(1, 4)))})
    labels = st.lists(st.text() | st.integers(), min_size=frame.shape[1], max_size=frame.shape[1])
    index = pd.Index(draw(numpy_st.arrays(draw(NUMPY), length)), name=draw(st.none() | st.text()))
    return frame.set_axis(draw(labels), axis=1).set_axis(index)


@generated
@given(pandas_frames())
def test_generated_pandas_frames_come_back(passed, frame):
    with decimal.localcontext(prec=10):
        assert_same_frame(passed(frame), frame)


@generated
@given(dataframes(max_size=6, max_cols=4))
def test_generated_polars_frames_come_back(passed, frame):
    polars.testing.assert_frame_equal(passed(frame), frame, check_exact=True)


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame(),
        pl.DataFrame(schema={"a": pl.Enum(["z", "a"]), "": pl.Datetime("ms", "Asia/Tokyo")}),
        pl.DataFrame({"^a.*$": [Decimal("1.50")], "*": pl.Series(["b"], dtype=pl.Categorical), "n": [None]}),
        pl.Series("s", [[1], None]),
    ],
)
def test_odd_polars_frames_come_back(passed, frame):
    back = passed(frame)
    assert type(back) is type(frame)
    assert back.equals(frame)
    assert pl.DataFrame(back).schema == pl.DataFrame(frame).schema


ARROW = {
    "seconds": pa.array([1, None, 3], pa.timestamp("s", "Europe/Paris")),
    "date64": pa.array([86_400_000, None, 0], pa.date64()),
    "time32": pa.array([1, None, 3], pa.time32("s")),
    "ordered": pa.DictionaryArray.from_arrays(pa.array([2, None, 1], pa.int8()), ["unused", "z", "a"], ordered=True),
    "numbers": pa.DictionaryArray.from_arrays([1, None, 0], [9, 5]),
    "view": pa.array(["a", None, "b" * 30], pa.string_view()),
    "lists": pa.array([[1], None, []], pa.large_list(pa.timestamp("s"))),
    "vectors": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.float32(), 2)),
    "map": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())),
    "struct": pa.array([{"a": 1}, None, {"a": None}]),
    "decimal": pa.array([Decimal("1.50"), None, 0], pa.decimal256(50, 2)),
    "uuid": pa.array([bytes(16), None, b"x" * 16], pa.uuid()),
    "nothing": pa.nulls(3),
}


@pytest.mark.parametrize("name", ARROW)
def test_arrow_tables_come_back(passed, name):
    fields = [pa.field("a.b", ARROW[name].type, metadata={"k": "v"}), pa.field("a.b", pa.int8(), nullable=False)]
    table = pa.table([ARROW[name], pa.array([1, 2, 3], pa.int8())], pa.schema(fields, {"made": "here"}))
    for each in (table, table.slice(0, 0), table.slice(1), pa.concat_tables([table, table]), table.select([])):
        assert (back := passed(each)).equals(each, check_metadata=True)
        assert back.num_rows == each.num_rows


@pytest.mark.parametrize(
    ("table", "told"),
    [
        (pd.DataFrame({"c": [1j]}), "the column 'c' has the dtype complex128"),
        (pd.DataFrame({"c": pd.arrays.SparseArray([0, 1])}), "the column 'c' has the dtype Sparse"),
        (pd.DataFrame({"c": [*range(9000), object()]}), "the column 'c' has a object"),
        (pd.DataFrame({"c": objects("\ud800")}), "the column 'c' has text that is not Unicode"),
        (pd.Series(1, pd.bdate_range("2024-01-01", periods=2, freq="C", weekmask="Mon")), "the index has the freq"),
        (pl.DataFrame({"c": pl.Series([object()], dtype=pl.Object)}), "the column 'c' is of the type Object"),
        (pa.table({"c": pa.array([1], pa.int64()).view(pa.date64())}), "'c' has a date64 with a time of day"),
        (pa.table({"c": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}), "'c' is of the type month_day_nano"),
        (
            pa.table({"c": pa.array([["a"]], pa.list_(pa.dictionary(pa.int8(), pa.string())))}),
            "'c' is of the type list",
        ),
    ],
)
def test_what_would_change_is_refused_by_name(passed, table, told):
    with pytest.raises(Fail, match=f"would not come back the same: .*{told}"):
        passed(table)


SECRET = "hunter2-Xq9/pw"


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": ["x"] * 9000 + [f"url?p={SECRET}"]}),
        pd.DataFrame({SECRET: [1]}),
        pd.Series([1], [SECRET]),
        pd.Series(pd.Categorical(["a"], ["a", SECRET])),
        objects(1, {"deep": [SECRET]}),
        objects(1, SECRET.encode()),
        pl.DataFrame({"a": [{"b": [SECRET]}]}),
        pl.Series([SECRET.encode()]),
        pl.Series(["a"], dtype=pl.Enum([*"abcdefghij", SECRET, *"klmnopq"])),
        pa.table({"a": [1]}, metadata={"login": SECRET}),
    ],
)
def test_a_secret_in_a_table_is_found(passed, monkeypatch, table):
    monkeypatch.setenv("DB_password", SECRET)
    with pytest.raises(Fail, match=r"holds a password .* \(under the key password\)"):
        passed(table, Secrets(["DB_"], []))
    monkeypatch.setenv("DB_password", "another-Zk3w8")
    passed(table, Secrets(["DB_"], []))
