"""Turns a DAG's runs in Airflow into a PipelineState, and tells which runs are owed since Airflow was paused."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from dagwright.airflow.cut_over.variables import ROOM, Keys, size_of
from dagwright.api.fields import Json
from dagwright.api.run import DataInterval, PastRun, Phase, PipelineRunStatus, RunPhase, TaskStatus, Trigger
from dagwright.api.state import PipelineStateSpec, Position
from dagwright.engine.run.past_runs import with_run
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.position import adopted, advanced, moved, next_interval
from dagwright.engine.schedule.run_dates import dated, run_for
from dagwright.engine.schedule.timetable import Interval, Timetable
from dagwright.runner.airflow.records import Record, changes_for

_PHASES = {"success": RunPhase.SUCCEEDED, "failed": RunPhase.FAILED}
_TRIGGERS = {"scheduled": Trigger.SCHEDULE, "backfill": Trigger.BACKFILL}
_TRIGGERS |= dict.fromkeys(("dataset_triggered", "asset_triggered"), Trigger.DATASET)
_BY_SCHEDULE = ("scheduled", "backfill")
# A mapped task gets the first of these that one of its instances has. None stands for any that did not end.
_TASK_PHASES = {
    "failed": Phase.FAILED,
    "upstream_failed": Phase.UPSTREAM_FAILED,
    None: Phase.CANCELLED,
    "success": Phase.SUCCEEDED,
    "skipped": Phase.SKIPPED,
}


def moment(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _second(text: str) -> datetime:
    return moment(text).replace(microsecond=0)


def ended(runs: Sequence[Json]) -> list[Json]:
    return [run for run in runs if run["state"] in _PHASES]


def _task_phases(tasks: Mapping[str, Sequence[str | None]]) -> Iterator[tuple[str, TaskStatus]]:
    for name, states in tasks.items():
        had = {state if state in _TASK_PHASES else None for state in states if state != "removed"}
        if phase := next((phase for state, phase in _TASK_PHASES.items() if state in had), None):
            yield name, TaskStatus(phase=phase)


def _interval(run: Json, timetable: Timetable | None) -> Interval:
    date = _second(run["date"])
    if run["end"] is None:
        return timetable.interval_from(date) if timetable else Interval(date, date)
    end = _second(run["end"])
    return Interval(end if timetable and timetable.by_tick and run["kind"] in _BY_SCHEDULE else date, max(date, end))


def _with_run(state: PipelineStateSpec, run: Json, timetable: Timetable | None) -> PipelineStateSpec:
    trigger, phase, date = _TRIGGERS.get(run["kind"], Trigger.MANUAL), _PHASES[run["state"]], moment(run["date"])
    # An asset's run has no interval of a schedule, and in Airflow 3 a manual run need not have a date.
    if run["is_dated"] and trigger is not Trigger.DATASET:
        body = run_for("", "", _interval(run, timetable), trigger)
        status = PipelineRunStatus(phase=phase, tasks=dict(_task_phases(run["tasks"])))
        state = coverage.with_outcome(state, dated(status, body, timetable), body)
    past = PastRun(
        name=run["id"],
        trigger=trigger,
        phase=phase,
        logical_date=date,
        data_interval=DataInterval(start=moment(run["start"] or run["date"]), end=moment(run["end"] or run["date"])),
        started_at=moment(run["started_at"] or run["ended_at"] or run["date"]),
        finished_at=moment(run["ended_at"] or run["date"]),
    )
    return with_run(state, past)


def last_tick(history: Json, timetable: Timetable) -> datetime | None:
    """As in Airflow, the schedule goes on after its latest run or backfill, and passes dates that were run by hand."""
    runs = ended(history["runs"])
    ticks = [_interval(run, timetable).end for run in runs if run["kind"] in _BY_SCHEDULE]
    if not ticks:
        return None
    by_hand, last = {moment(run["date"]) for run in runs if run["is_dated"]}, max(ticks)
    while ((following := timetable.ticks.after(last)) if timetable.by_tick else last) in by_hand:
        last = following if timetable.by_tick else timetable.ticks.after(last)
    return last


def state_of(history: Json, timetable: Timetable | None, state: PipelineStateSpec) -> PipelineStateSpec:
    """Adds Airflow's runs to a state that has had none of its own."""
    if history["known_from"]:
        state = coverage.forgotten_before(state, _second(history["known_from"]))
    for run in ended(history["runs"]):
        state = _with_run(state, run, timetable)
    if timetable and (last := last_tick(history, timetable)):
        position = Position(schedule=timetable.identity, last_tick=last, next_tick=timetable.ticks.after(last))
        return moved(state, timetable, position, [])
    return state


def dates_run_ahead(history: Json, timetable: Timetable) -> list[datetime]:
    """Returns the dates that Airflow has run by hand, and that the schedule has yet to reach."""
    last = last_tick(history, timetable)
    dates = [moment(run["date"]) for run in ended(history["runs"]) if run["is_dated"] and run["kind"] == "manual"]
    ahead = [date for date in dates if last is None or date > last or (date == last and not timetable.by_tick)]
    return [date for date in ahead if timetable.first_tick_from(date) == date]


def owed(history: Json, timetable: Timetable, state: PipelineStateSpec, now: datetime) -> Iterator[Interval]:
    """Yields the due intervals that Airflow would have run, had it not been paused, if catchup would not make them.

    They begin with a run that Airflow had made and not begun, or else with the first that fell due after the pause.
    """
    if timetable.catchup or not history["paused_here_at"]:
        return
    waiting = [_interval(run, timetable).end for run in history["runs"] if run["state"] not in _PHASES]
    position = adopted(timetable, state.position, now)
    interval = next_interval(timetable, position, min([moment(history["paused_here_at"]), *waiting]))
    one_by_one = replace(timetable, catchup=True)
    while interval and interval.end <= now:
        yield interval
        interval = next_interval(one_by_one, Position(schedule=timetable.identity, last_tick=interval.end), now)


def having_made(
    state: PipelineStateSpec, timetable: Timetable, made: list[Interval], now: datetime
) -> PipelineStateSpec:
    position = adopted(timetable, state.position, now)
    for interval in made:
        position = advanced(timetable, position, interval, now)
    return moved(state, timetable, position, made)


def xcom_keys(xcoms: Sequence[Json]) -> tuple[Keys, set[str]]:
    """Returns the keys of the DAG's Secret, and the tasks of which a latest XCom is not among them."""
    records = [Record(**each)._replace(date=moment(each["date"]).isoformat()) for each in xcoms]
    keys = {key: text for key, text in changes_for({}, records).items() if text}
    room, latest = ROOM, dict[tuple[str, int], bool]()
    for record in sorted(records, key=lambda each: each.date, reverse=True):
        if record.key in keys and (room := room - size_of({record.key: record.text})) < 0:
            del keys[record.key]
        is_whole = record.key in keys and Record(*json.loads(keys[record.key])).xcoms is not None
        latest.setdefault((record.task, record.map_index), is_whole)
    return keys, {task for (task, _), is_whole in latest.items() if not is_whole}


def last_end(history: Json) -> str:
    """Returns when Airflow last ended a run, as text that sorts by time."""
    ends = (moment(run["ended_at"]) for run in ended(history["runs"]) if run["ended_at"])
    return max(ends, default=datetime.fromtimestamp(0, UTC)).isoformat(timespec="microseconds")
