"""Sums a dataset up for its status."""

from datetime import datetime
from itertools import islice

from dagwright.api.conditions import updated_conditions
from dagwright.api.dataset import DatasetSpec, DatasetStateSpec, DatasetStatus
from dagwright.api.fields import Json, format_duration
from dagwright.api.problems import Invalid, parse
from dagwright.api.run import DataInterval
from dagwright.api.timeline import Timeline, moment_at
from dagwright.engine.datasets.coverage import written_time
from dagwright.engine.datasets.updates import answers_to
from dagwright.engine.datasets.windows import in_words
from dagwright.engine.schedule.dates import parse_zone
from dagwright.engine.task.attempts import clipped

_LISTED = 20


def first_stretches(time: Timeline) -> list[DataInterval]:
    return [
        DataInterval(start=moment_at(start), end=moment_at(end)) for start, end in islice(time.stretches(), _LISTED)
    ]


def spec_of(dataset: Json) -> DatasetSpec:
    """Raises Invalid."""
    spec = parse(DatasetSpec, dataset.get("spec") or {})
    parse_zone(spec.time_zone, ("spec", "timeZone"))
    return spec


def _in_short(covered: Timeline) -> str:
    if not covered:
        return "none"
    gaps = len(covered.bounds) // 2 - 1
    return in_words(covered.bounds[0], covered.bounds[-1]) + f", {gaps:,} gap{'s' * (gaps > 1)}" * bool(gaps)


def status_of(
    dataset: Json,
    spec: DatasetSpec | Invalid,
    state: DatasetStateSpec,
    stale: Timeline,
    held: str | None,
    now: datetime,
) -> DatasetStatus:
    """`held` says why the controller leaves the dataset as it is, if it does."""
    previous, covered = DatasetStatus.model_validate(dataset.get("status", {})), written_time(state)
    problem, fresh_until, answers = held, None, {}
    reason, message = "Restored" if held else "Valid", ""
    if isinstance(spec, Invalid):
        reason, problem = "InvalidSpec", str(spec)
    else:
        answers, created_at = answers_to(spec, state), datetime.fromisoformat(dataset["metadata"]["creationTimestamp"])
        fresh_until = (state.refreshed_at or created_at) + spec.fresh_within if spec.fresh_within else None
        if spec.fresh_within and fresh_until and fresh_until <= now and not held:
            reason, message = "Overdue", f"has had no new data for {format_duration(spec.fresh_within)}"
        elif not (state.producers or state.updates):
            message = "nothing produces it yet"
    holds = {"Ready": not problem, "Stalled": bool(problem), "Fresh": reason != "Overdue"}
    return DatasetStatus(
        observed_generation=dataset["metadata"]["generation"],
        error=previous.error,
        conditions=updated_conditions(previous.conditions, holds, reason, str(clipped(problem or message)), now),
        producers=sorted(state.producers),
        coverage=_in_short(covered),
        covered=first_stretches(Timeline(covered.bounds[-2 * _LISTED :], covered.values[-2 * _LISTED :])),
        stale=first_stretches(stale),
        version=state.updates,
        last_update=state.updated_at,
        updated_by=state.updated_by,
        freshness=None if fresh_until is None else "Overdue" if fresh_until <= now else "Fresh",
        fresh_until=fresh_until,
        updates=answers,
    )
