"""Turns a task's XComs into its output, and finds those of other tasks, earlier runs and other DAGs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from dagwright.runner.airflow.expansion import expansion_of
from dagwright.runner.airflow.names import xcoms_name
from dagwright.runner.airflow.namespace import Refused, namespace
from dagwright.runner.airflow.records import Record, changes_for, records_in
from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.protocol import TaskError, encode_output

RETURN_VALUE = "return_value"
# An output is the return value. If there are other XComs, or it is not plain JSON, they all go under this key.
XCOMS = "__xcoms__"
# These are XComs by key, each as Airflow serialises it.
Pushed = dict[str, Any]


def serialised(value: Any) -> Any:
    if is_airflow_2():
        return json.loads(json.dumps(value, cls=find("airflow.utils.json:XComEncoder")))
    return json.loads(json.dumps(find("airflow.sdk.serde:serialize", "airflow.serialization.serde:serialize")(value)))


def deserialised(value: Any) -> Any:
    if is_airflow_2():
        return json.loads(json.dumps(value), cls=find("airflow.utils.json:XComDecoder"))
    return find("airflow.sdk.serde:deserialize", "airflow.serialization.serde:deserialize")(value)


def wrapped(pushed: Pushed) -> dict[str, Any]:
    """An output cannot hold NaN, so XComs that do are kept as text."""
    try:
        encode_output(pushed, any_size=True)
    except TaskError:
        return {XCOMS: json.dumps(pushed)}
    return {XCOMS: pushed}


def as_output(pushed: Pushed) -> Any:
    output = wrapped(pushed)
    is_plain = set(pushed) <= {RETURN_VALUE} and output[XCOMS] is pushed
    is_plain = is_plain and not any(mark in json.dumps(pushed) for mark in ("__classname__", XCOMS))
    return pushed.get(RETURN_VALUE) if is_plain else output


def pushed_in(output: Any) -> Pushed:
    if isinstance(output, dict) and XCOMS in output:
        return dict(json.loads(output[XCOMS]) if isinstance(output[XCOMS], str) else output[XCOMS])
    return {} if output is None else {RETURN_VALUE: output}


def with_outputs_by_key(pushed: Pushed, task: Any) -> Pushed:
    """Adds the XComs that `multiple_outputs` makes of a return value."""
    several = getattr(task, "multiple_outputs", False) and isinstance(pushed.get(RETURN_VALUE), dict)
    return {**pushed[RETURN_VALUE], **pushed} if several else pushed


def under(key: str | None, pushed: Pushed) -> list[Any]:
    """Returns the XCom of that key, or with no key all of them, the latest first."""
    return [pushed[each] for each in reversed(pushed) if key in (None, each)]


class Found(NamedTuple):
    task: str
    map_index: int
    run: str
    value: Any


def in_output(task: Any, output: Any) -> Iterator[tuple[int, Pushed]]:
    """Yields the XComs of each instance of a task."""
    each = [(-1, output)] if expansion_of(task) is None else enumerate(output or ())
    return ((index, with_outputs_by_key(pushed_in(one), task)) for index, one in each)


def _kept(dag: str) -> dict[str, str]:
    try:
        return namespace().keys("secrets", xcoms_name(dag)) or {}
    except Refused:
        raise TaskError(f"the XComs of {dag} are not kept; import it together with the DAG that pulls them") from None


def check_has_moved(dag: str) -> None:
    """Fails for a DAG that still runs in Airflow, whose XComs would all look missing."""
    if namespace().is_local or _kept(dag):
        return
    from dagwright.runner.airflow.other_runs import pipeline_of

    if (pipeline := pipeline_of(dag)) is None or pipeline["spec"].get("paused"):
        raise TaskError(f"the XComs of {dag} are not here, as it has not moved; move it together with this DAG")


def in_records(dag: str, key: str | None, run: str, until: datetime | None) -> Iterator[Found]:
    """Yields the kept XComs of that run, or with `until` of all runs up to that date, newest first."""
    for record in records_in(_kept(dag)):
        if (datetime.fromisoformat(record.date) <= until) if until else record.run == run:
            if record.xcoms is None:
                yield Found(record.task, record.map_index, record.run, _TooLarge(record))
            else:
                yield from (Found(record.task, record.map_index, record.run, each) for each in under(key, record.xcoms))


class _TooLarge(NamedTuple):
    record: Record


def value_of(found: Found) -> Any:
    if isinstance(found.value, _TooLarge):
        raise TaskError(f"the XComs of {found.task} in the run {found.run} were too large to keep for other runs")
    return deserialised(found.value)


def keep(dag: str, record: Record) -> None:
    """Keeps a task's XComs for later runs. They replace those of an earlier try."""
    keys: Mapping[str, str] = _kept(dag)
    if (record.xcoms or record.key in keys) and (changes := changes_for(keys, [record])):
        namespace().set_keys(xcoms_name(dag), changes)
