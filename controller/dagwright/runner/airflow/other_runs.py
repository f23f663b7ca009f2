"""Reads how the runs of another DAG went from what Dagwright keeps, and puts it in Airflow's words."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from dagwright.runner.airflow.dag_run import positions_in
from dagwright.runner.airflow.names import COUNT, DAG_ID, GROUP, GROUPS, RUN_ID, object_name, unique_name
from dagwright.runner.airflow.namespace import Json, namespace
from dagwright.runner.naming import label_value

PIPELINE = f"{GROUP}/pipeline"
_STATES = {
    "Queued": "queued",
    "Pending": "queued",
    "Running": "running",
    "Succeeded": "success",
    "Failed": "failed",
    "Cancelled": "failed",
    "Skipped": "skipped",
    "UpstreamFailed": "upstream_failed",
}


class Run(NamedTuple):
    id: str
    state: str
    # Each task has the state of each of its instances, by map index.
    tasks: dict[str, dict[int, str | None]]
    where: str


def moment(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def to_the_second(date: datetime) -> datetime:
    """Returns a date as Dagwright keeps it."""
    return datetime.fromtimestamp(date.timestamp() // 1, timezone.utc)


def annotation(manifest: Json | None, name: str) -> str | None:
    found: str | None = manifest["metadata"].get("annotations", {}).get(name) if manifest else None
    return found


def pipeline_of(dag_id: str) -> Json | None:
    found = (namespace().get("pipelines", name) for name in (object_name(dag_id), unique_name(dag_id)))
    return next((each for each in found if annotation(each, DAG_ID) == dag_id), None)


def members(group: str, tasks: Iterable[str], pipeline: Json | None) -> list[str]:
    listed = json.loads(annotation(pipeline, GROUPS) or "{}").get(group)
    return [name for name in tasks if (name.startswith(f"{group}.") if listed is None else name in listed)]


def without_helpers(tasks: Collection[str]) -> list[str]:
    return [name for name in tasks if not (name.endswith(COUNT) and name.removesuffix(COUNT) in tasks)]


def _instances(entry: Json) -> dict[int, str | None]:
    state = _STATES.get(entry["phase"])
    if not (count := entry.get("forEach", {}).get("count")):
        return {-1: "up_for_retry" if state is None and "retryAt" in entry else state}
    # Whoever marks the whole task decides for all of its items.
    items = ("succeeded", "skipped", "failed") if state != "success" else ("skipped",)
    ended = {n: _STATES[how.title()] for how in items for n in positions_in(entry["forEach"].get(how, ""))}
    return {n: ended.get(n, state) for n in range(count)}


def date_of(run: Json) -> datetime | None:
    """Returns a PipelineRun's logical date. One that a task has just created has it before it has a status."""
    if text := run.get("status", {}).get("logicalDate"):
        return moment(text)
    return (
        moment(run["spec"].get("logicalDate") or run["metadata"]["creationTimestamp"])
        if annotation(run, RUN_ID)
        else None
    )


def _made_id(trigger: str | None, date: datetime | None) -> str:
    kind = {"Schedule": "scheduled", "Backfill": "backfill"}.get(trigger or "", "manual")
    return f"{kind}__{date and date.isoformat()}"


def from_manifest(run: Json) -> Run:
    status, entries = run.get("status", {}), {}
    # A request that has no answer yet may be about to clear what the status shows.
    if any(each["id"] not in status.get("requests", ()) for each in run["spec"].get("requests", ())):
        status = {"trigger": status.get("trigger")}
    for page in status.get("packedTasks", ()):
        entries.update(json.loads(zlib.decompress(base64.b64decode(page))))
    entries.update(status.get("tasks", {}))
    return Run(
        annotation(run, RUN_ID) or _made_id(status.get("trigger"), date_of(run)),
        _STATES[status.get("phase", "Queued")],
        {name: _instances(entries[name]) for name in without_helpers(entries)},
        f"the run {run['metadata']['name']}",
    )


def _is_tick(schedule: Json, date: datetime, earlier_tick: datetime) -> bool:
    """Tells whether a date within a stretch of outcomes had a run of its own."""
    import pendulum

    if date == earlier_tick:
        return True
    if every := schedule.get("every"):
        return (date - earlier_tick).total_seconds() % _seconds(every) == 0
    from airflow.timetables.interval import CronDataIntervalTimetable

    crons, zone = schedule.get("cron") or [], pendulum.timezone(schedule.get("timeZone", "UTC"))
    tables = (CronDataIntervalTimetable(cron, zone) for cron in ([crons] if isinstance(crons, str) else crons))
    return any(table._get_next(pendulum.instance(date).subtract(seconds=1)) == date for table in tables)


def _seconds(duration: str) -> float:
    units = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)\s*([wdhms])", duration))


def from_state(state: Json, schedule: Json, date: datetime) -> Run | None:
    """Returns what the spec of a PipelineState remembers of the run for a date."""
    where, names = "a past run", state.get("taskNames", [])
    for span in state.get("outcomes", ()):
        start = moment(span["start"])
        if start <= date < moment(span["end"]) and span["phase"] in _STATES and _is_tick(schedule, date, start):
            had = [names[n] for n in positions_in(span.get("had", ""))] if "tasks" in span else []
            phases = dict.fromkeys(had, "Succeeded") | span.get("tasks", {})
            tasks = {name: {-1: _STATES.get(phases[name])} for name in without_helpers(phases)}
            return Run(_made_id("Schedule" if schedule else None, date), _STATES[span["phase"]], tasks, where)
    past = (each for each in state.get("pastRuns", ()) if moment(each["logicalDate"]) == date)
    return next((Run(_made_id(each["trigger"], date), _STATES[each["phase"]], {}, where) for each in past), None)


def runs_of(pipeline: Json) -> list[Json]:
    """Returns the PipelineRuns, newest first."""
    runs = namespace().find("pipelineruns", PIPELINE, label_value(pipeline["metadata"]["name"]))
    return sorted(runs, key=lambda run: run["metadata"].get("creationTimestamp", ""), reverse=True)


def runs_for(pipeline: Json, dates: Sequence[datetime]) -> list[Run | None]:
    """Returns the latest run for each date, or None where Dagwright knows of none."""
    runs, dates = {date_of(run): run for run in reversed(runs_of(pipeline))}, list(map(to_the_second, dates))
    state = None if set(dates) <= set(runs) else namespace().get("pipelinestates", pipeline["metadata"]["name"])
    past, schedule = state["spec"] if state else {}, pipeline["spec"].get("schedule", {})
    return [from_manifest(runs[date]) if date in runs else from_state(past, schedule, date) for date in dates]
