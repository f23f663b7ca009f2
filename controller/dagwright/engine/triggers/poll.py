"""Builds the checks of a poll, and reads the events that one has listed."""

from typing import Any, NamedTuple

from dagwright.api import limits, names
from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import Invalid, Problem, check_nesting, json_bytes, listing
from dagwright.api.run import Trigger
from dagwright.api.state import TriggerState
from dagwright.engine.schedule.run_dates import undated_run
from dagwright.engine.triggers.events import Event, event_of

_AT = ("output",)


class Listing(NamedTuple):
    # These are by their keys, in the order listed.
    events: dict[str, Event]
    # This is JSON text, or None to leave the cursor as it is.
    cursor: str | None


def next_check(poller: Json, known: TriggerState) -> Json:
    """Returns the run of the poller that comes after the checks that have been dealt with."""
    metadata = poller["metadata"]
    cause = f"{metadata['uid']}/{known.checks}/{known.cursor}"
    run = undated_run(metadata["name"], cause, Trigger.POLL, {names.CURSOR: known.cursor or "null"})
    owner = {"apiVersion": names.API_VERSION, "kind": "Pipeline", "name": metadata["name"], "uid": metadata["uid"]}
    run["metadata"]["ownerReferences"] = [owner]
    run["metadata"]["labels"][names.NO_BACKUP] = "true"
    return run


def _event(item: Any, index: int) -> Event:
    if not isinstance(item, dict):
        raise Invalid([Problem((*_AT, index), f"must be a map of id and params, not {compact_json(item):.60}")])
    if others := [key for key in item if key not in ("id", "params")]:
        raise Invalid([Problem((*_AT, index), f"has only id and params; put {listing(others)} under params")])
    return event_of(item.get("id"), item.get("params"), (*_AT, index))


def listing_in(output: Any) -> Listing:
    """Takes a list of events, whose last id is the next cursor, or a map of `events` and `cursor`. Raises Invalid."""
    check_nesting(output, _AT)
    json_bytes(output, _AT)
    is_a_map = isinstance(output, dict) and "events" in output and output.keys() <= {"events", "cursor"}
    if not isinstance(items := output["events"] if is_a_map else output, list):
        message = (
            f"must be a list of events, which may be [], or a map of events and cursor, not {compact_json(output):.60}"
        )
        raise Invalid([Problem(_AT, message)])
    events: dict[str, Event] = {}
    for index, item in enumerate(items):
        event = _event(item, index)
        events.setdefault(event.key, event)
    cursor = output.get("cursor") if is_a_map else items[-1]["id"] if items else None
    if json_bytes(cursor, _AT) > limits.CURSOR_BYTES:
        raise Invalid([Problem((*_AT, "cursor"), f"is larger than the limit of {limits.CURSOR_BYTES // 1024} KiB")])
    return Listing(events, None if cursor is None else compact_json(cursor))
