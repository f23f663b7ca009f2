"""Decides what needs a person, from the rows of kubectl's tables of Pipelines, runs, Backfills and Datasets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from dagwright.api import names
from dagwright.api.fields import Json, Key
from dagwright.api.run import Trigger
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.dates import SECOND
from dagwright.engine.status.reasons import Reason
from dagwright.web.formats import date, zone_in

FAILED, STUCK, LATE, STALE, APPROVAL = KINDS = ("Failed", "Stuck", "Late", "Stale", "Awaiting approval")
# A date that has failed is shown for this long, although later dates have succeeded.
_FAILURE_SHOWN = timedelta(days=7)
# A controller that is well has seen an object, and made a run that is due, within this time.
_PATIENCE = timedelta(minutes=2)
# A run that has waited this long for data or for other runs counts as stuck.
_LONGEST_WAIT = timedelta(days=1)
# No other run does the work of a run with one of these triggers.
_FOR_ONE_EVENT = (Trigger.WEBHOOK.label, Trigger.POLL.label)
_FOR_OTHERS = (Reason.WAITING_FOR_DATASET, Reason.WAITING_FOR_PAST, Reason.WAITING_FOR_PIPELINE)


class Concern(NamedTuple):
    kind: str
    namespace: str
    # This is the part of the address that says what the name is of: runs, backfills, pipelines or datasets.
    section: str
    name: str
    pipeline: str | None
    message: str
    since: str | None
    # This counts the other runs of the pipeline that have the same kind of trouble.
    others: int = 0


def _is_before(moment: str | None, limit: datetime) -> bool:
    return moment is not None and datetime.fromisoformat(moment) < limit


def ending_order(run: Json) -> tuple[str, str, str]:
    return run.get("Finished") or "", run["creationTimestamp"], run["Date"] or ""


def _last_success(runs: Iterable[Json]) -> tuple[str, str, str]:
    return max((ending_order(run) for run in runs if run["Phase"] == "Succeeded"), default=("", "", ""))


def needs_its_state(runs: Sequence[Json], now: datetime) -> bool:
    """Tells whether only the pipeline's outcomes can show that one of its failures has been put right."""
    recent = (
        run for run in runs if run["Phase"] == "Failed" and not _is_before(run.get("Finished"), now - _FAILURE_SHOWN)
    )
    last_success = _last_success(runs)
    return any(run["Date"] and ending_order(run) < last_success for run in recent)


def open_failures(runs: Sequence[Json], state: PipelineStateSpec, now: datetime) -> list[Json]:
    """Returns a pipeline's failed runs that no success has followed, or whose dates still stand as failed."""
    last_success = _last_success(runs)

    def is_open(run: Json) -> bool:
        if ending_order(run) >= last_success:
            return True
        if not run["Date"] or _is_before(run.get("Finished"), now - _FAILURE_SHOWN):
            return False
        if run.get("labels", {}).get(names.TRIGGER) in _FOR_ONE_EVENT:
            return True
        [(_, _, span)] = coverage.pieces(state, date := datetime.fromisoformat(run["Date"]), date + SECOND)
        return span is not None and span.phase == "Failed"

    return sorted((run for run in runs if run["Phase"] == "Failed" and is_open(run)), key=ending_order, reverse=True)


def _of_run(kind: str, run: Json, message: str | None) -> Concern:
    since = run.get("Finished") or run["creationTimestamp"]
    return Concern(kind, run["namespace"], "runs", run["name"], run["Pipeline"], message or "", since)


def _of_unfinished(run: Json, now: datetime) -> Iterator[Concern]:
    if failing := run.get("Failing"):
        yield _of_run(FAILED, run, f"{failing}; the run goes on")
    if trouble := run.get("Error") or run.get("Stuck"):
        yield _of_run(STUCK, run, trouble)
    elif not run["Phase"] and _is_before(run["creationTimestamp"], now - _PATIENCE):
        yield _of_run(STUCK, run, "no controller has seen it")
    elif run["Reason"] in _FOR_OTHERS and _is_before(run["creationTimestamp"], now - _LONGEST_WAIT):
        yield _of_run(STUCK, run, run["Message"])
    if run.get("Late") or run.get("Late task"):
        yield _of_run(
            LATE, run, f"{'it' if run.get('Late') else run['Late task']} has not ended in time; {run['Message']}"
        )
    if count := run.get("Approvals"):
        is_told = count == 1 and run["Reason"] == Reason.WAITING_FOR_APPROVAL
        yield _of_run(APPROVAL, run, run["Message"] if is_told else f"{count:,} to answer")


def _of_pipeline(row: Json, now: datetime) -> Iterator[Concern]:
    def concern(kind: str, message: str, since: str | None = None) -> Concern:
        return Concern(kind, row["namespace"], "pipelines", row["name"], row["name"], message, since)

    if row["Ready"] == "False" or row.get("Error"):
        yield concern(STUCK, row.get("Error") or f"it is not valid: {row['Message']}")
    elif not row["Ready"] and _is_before(row["creationTimestamp"], now - _PATIENCE):
        yield concern(STUCK, "no controller has seen it", row["creationTimestamp"])
    elif _is_before(row["Next run"], now - _PATIENCE):
        cause = "" if row["Message"] == "scheduled" else f": {row['Message']}"
        yield concern(LATE, f"its next run is due, and has not been made{cause}", row["Next run"])
    if since := row.get("Stale from"):
        yield concern(
            STALE, f"the data that it read has been written again, first for {date(since, zone_in(row['Schedule']))}"
        )


def concerns_of(
    pipelines: Sequence[Json],
    runs: Sequence[Json],
    failures: Mapping[Key, Sequence[Json]],
    datasets: Iterable[Json],
    backfills: Iterable[Json],
    now: datetime,
) -> list[Concern]:
    """Returns them by kind, the latest first. The runs of one pipeline with the same kind of trouble share one."""
    found = [_of_run(FAILED, run, run["Message"]) for of_pipeline in failures.values() for run in of_pipeline]
    unfinished = sorted((run for run in runs if run["Phase"] in (None, "Queued", "Running")), key=ending_order)
    found += (concern for run in unfinished for concern in _of_unfinished(run, now))
    found += (_of_run(STUCK, run, run["Stuck"]) for run in runs if run.get("Finished") and run.get("Stuck"))
    found += (
        Concern(STUCK, row["namespace"], "backfills", row["name"], row["Pipeline"], trouble, row["creationTimestamp"])
        for row in backfills
        if row["Phase"] in (None, "Queued", "Running")
        if (trouble := row.get("Error") or (row.get("Stalled") == "True" and row["Message"]))
    )
    found += (concern for row in pipelines for concern in _of_pipeline(row, now))
    found += (
        Concern(LATE, row["namespace"], "datasets", row["name"], None, f"the dataset {row['Message']}", None)
        for row in datasets
        if row["Freshness"] == "Overdue"
    )
    joined: dict[tuple[str, ...], Concern] = {}
    for each in found:
        first = joined.get(key := (each.kind, each.namespace, each.section, each.pipeline or each.name))
        joined[key] = first._replace(others=first.others + 1) if first else each
    latest_first = sorted(joined.values(), key=lambda each: each.since or "", reverse=True)
    return sorted(latest_first, key=lambda each: KINDS.index(each.kind))
