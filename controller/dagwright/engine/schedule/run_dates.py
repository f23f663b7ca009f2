"""Works out the dates of a run, and builds the run for an interval."""

from datetime import UTC, datetime, tzinfo

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import FieldPath
from dagwright.api.run import DataInterval, PipelineRunStatus, Trigger
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.dates import SECOND, end_of_day, is_whole_day, parse_date, refuse_rewritten
from dagwright.engine.schedule.timetable import Interval, Timetable

_LOGICAL_DATE = ("spec", "logicalDate")
_TRIGGERS = {trigger.label: trigger for trigger in Trigger}


def _run(pipeline: str, name: str, trigger: Trigger, annotations: Json, **spec: str) -> Json:
    labels = {
        names.PIPELINE: names.label_value(pipeline),
        names.RUN: names.label_value(name),
        names.TRIGGER: trigger.label,
    }
    return {
        "apiVersion": names.API_VERSION,
        "kind": "PipelineRun",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {"pipeline": pipeline} | spec,
    }


def run_for(pipeline: str, name: str, interval: Interval, trigger: Trigger) -> Json:
    return _run(pipeline, name, trigger, {names.INTERVAL: str(interval)}, logicalDate=interval.start.isoformat())


def undated_run(pipeline: str, cause: str, trigger: Trigger, annotations: Json) -> Json:
    """Returns a run whose name follows from its cause."""
    name = f"{names.shortened(pipeline)}-{names.digest(pipeline, cause, length=16)}"
    return _run(pipeline, name, trigger, annotations)


def given_date(text: str, timetable: Timetable | None, zone: tzinfo, at: FieldPath = _LOGICAL_DATE) -> datetime:
    date = parse_date(text, at, zone)
    tick = timetable.first_tick_from(date) if timetable else None
    if tick != date and text.endswith("T00:00:00Z"):
        refuse_rewritten(text, at, zone)
    # Whoever names a day means that day's run.
    return tick if tick and is_whole_day(text) and tick <= end_of_day(date, zone) else date


def _scheduled_interval(run: Json, date: datetime) -> Interval | None:
    """Returns the interval that the run was made for, which an edit of the schedule does not change."""
    try:
        start, end = map(datetime.fromisoformat, run["metadata"]["annotations"][names.INTERVAL].split("/"))
        return Interval(start, end) if start == date <= end else None
    except (KeyError, ValueError, TypeError):
        return None


def dated(status: PipelineRunStatus, run: Json, timetable: Timetable | None, zone: tzinfo = UTC) -> PipelineRunStatus:
    """Returns the status with the run's trigger and dates. Raises Invalid."""
    trigger = _TRIGGERS.get(run["metadata"].get("labels", {}).get(names.TRIGGER), Trigger.MANUAL)
    until: datetime | None = None
    if (text := run["spec"].get("logicalDate")) is None:
        date = datetime.fromisoformat(run["metadata"]["creationTimestamp"])
        interval = timetable.latest_due(date) if timetable else Interval(date, date)
    else:
        date = given_date(text, timetable, zone)
        own = _scheduled_interval(run, date) if trigger is not Trigger.MANUAL else None
        if timetable is None:
            interval = own or Interval(date, date)
            until = max(interval.end, date + SECOND)
        else:
            tick = timetable.ticks.at_or_before(date)
            interval = own or timetable.interval_from(date if timetable.by_tick else tick)
            # A run between two ticks is not the run of either.
            until = timetable.stands_until(interval) if own or tick == date else None
    span = DataInterval(start=interval.start, end=interval.end)
    return status.model_copy(
        update={"trigger": trigger, "logical_date": date, "data_interval": span, "stands_until": until}
    )


def previous_success(state: PipelineStateSpec, date: datetime, timetable: Timetable | None) -> DataInterval | None:
    """Returns the latest interval before the date that succeeded and did not skip every task."""
    for span in coverage.spans_before(state, date):
        if span.phase == "Succeeded" and not coverage.skipped_every_task(span):
            last = min(span.end, date) - SECOND
            interval = (
                timetable.interval_from(timetable.ticks.at_or_before(last)) if timetable else Interval(last, last)
            )
            # After an edit of the schedule, today's interval can reach past what was run.
            start = max(interval.start, span.start)
            return DataInterval(start=start, end=max(start, min(interval.end, span.end)))
    return None
