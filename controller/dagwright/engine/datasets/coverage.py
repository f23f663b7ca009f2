"""Keeps what a dataset covers, and the version of each of its intervals.

An interval gets its next version when a producer begins to write it. Versions count for each interval by itself, so
neighbours that were written equally often share one piece of the timeline.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import reduce

from dagwright.api import limits
from dagwright.api.dataset import DatasetStateSpec, Producer, Published
from dagwright.api.names import digest
from dagwright.api.run import Change
from dagwright.api.timeline import ALWAYS, EARLIEST, LATEST, NOTHING, Timeline, latest_part, seconds
from dagwright.engine.datasets.windows import Stretch

# A producer whose Pipeline is deleted is waited for this long, as it may be about to be applied again.
GONE_AFTER = timedelta(minutes=1)
# This many runs are remembered beyond those whose outbox is still open.
_RUNS_REMEMBERED = 32
# This many former producers can come back and go on from what they had written.
_FORMER_PRODUCERS = 4
_NEW = Producer.model_construct()


@dataclass(frozen=True)
class Coverage:
    """This is all that a consumer learns of a dataset."""

    covered: Timeline
    versions: Timeline
    # This grows with each update.
    version: int = 0
    # This is false if nothing has ever produced it or been meant to.
    has_producer: bool = True
    updated_at: datetime | None = None


EVERYTHING = Coverage(ALWAYS, NOTHING)


def new_state(now: datetime) -> DatasetStateSpec:
    return DatasetStateSpec(origin=seconds(now), first_version=seconds(now))


def written_time(state: DatasetStateSpec) -> Timeline:
    return _without_lacks(state, _all_written(state))


def _writers(state: DatasetStateSpec) -> list[Producer]:
    return [*state.producers.values(), *state.former.values()]


def _all_written(state: DatasetStateSpec) -> Timeline:
    return reduce(Timeline.__or__, (each.covered for each in _writers(state)), state.others)


def lack_of(producer: Producer) -> Timeline:
    """Returns the time that the dataset cannot cover because of this producer."""
    return (producer.owes - producer.covered) | producer.unfinished


def _without_lacks(state: DatasetStateSpec, time: Timeline) -> Timeline:
    return reduce(Timeline.__sub__, map(lack_of, _writers(state)), time)


def _before_all(state: DatasetStateSpec) -> Timeline:
    """Returns the time before the first schedule starts. A hole after anything was written is no part of it."""
    starts = [each.owes.bounds[0] for each in state.producers.values() if each.owes]
    return Timeline.of(EARLIEST, min([*starts, *state.versions.bounds[:1]])) if starts else NOTHING


def coverage_of(state: DatasetStateSpec) -> Coverage:
    """A second is covered if something has written it, and no producer lacks it. So is the time before all began."""
    covered = _without_lacks(state, _all_written(state) | _before_all(state))
    return Coverage(covered, state.versions, state.version, bool(state.producers or state.updates), state.updated_at)


def _producer(state: DatasetStateSpec, name: str) -> Producer:
    return state.producers.get(name) or state.former.get(name, _NEW)


def with_producers(
    state: DatasetStateSpec,
    owed: Mapping[str, Timeline],
    invalid: Collection[str],
    others: Collection[str],
    now: datetime,
) -> DatasetStateSpec:
    """Brings the state in line with the Pipelines as they are. What a former producer has written stays covered.

    `owed` has those that produce the dataset. Of the remaining ones that the state knows, the `invalid` stay as they
    were, the `others` are valid and no longer produce it, and the rest have been deleted.
    """
    producers, former = {}, {name: each for name, each in state.former.items() if name not in owed}
    for name in dict.fromkeys([*state.producers, *owed]):
        producer = _producer(state, name)
        if name in owed or name in invalid:
            producers[name] = producer.model_copy(update={"owes": owed.get(name, producer.owes), "gone_since": None})
        elif name not in others and now < (since := producer.gone_since or now.replace(microsecond=0)) + GONE_AFTER:
            producers[name] = producer.model_copy(update={"gone_since": since})
        elif producer.covered or producer.unfinished:
            former[name] = producer.model_copy(update={"owes": NOTHING, "gone_since": None})
    earlier = state.others
    for producer in map(former.pop, list(former)[:-_FORMER_PRODUCERS]):
        earlier = (earlier | producer.covered) - producer.unfinished
    return state.model_copy(update={"producers": producers, "former": former, "others": earlier})


def having_written(producers: Mapping[str, Producer], time: Timeline) -> dict[str, Producer]:
    return {
        name: each.model_copy(update={"covered": each.covered | time, "unfinished": each.unfinished - time})
        for name, each in producers.items()
    }


def with_next_version(state: DatasetStateSpec, time: Timeline) -> DatasetStateSpec:
    versions = state.versions
    for start, end in time.stretches():
        after = versions.within(start, end).combined(
            Timeline.of(start, end),
            lambda version, inside: inside and (version + 1 if version else state.first_version),
        )
        versions = versions.replaced(start, end, after)
    return state.model_copy(update={"versions": versions})


def with_update(state: DatasetStateSpec, time: Stretch | None, by: str, at: datetime) -> DatasetStateSpec:
    """Counts an update. One that only goes back over older intervals does not make the dataset fresh."""
    written = (state.others, *(each.covered for each in _writers(state)))
    is_newest = time is None or all(each.bounds[-1] <= time[1] for each in written if each)
    at = max(at.replace(microsecond=0), state.updated_at or at.replace(microsecond=0))
    update = {"updates": state.updates + 1, "updated_at": at, "updated_by": by}
    return state.model_copy(update=update | ({"refreshed_at": at} if is_newest else {}))


def _changed(state: DatasetStateSpec, pipeline: str, run: str, change: Change) -> DatasetStateSpec:
    time = (seconds(change.interval.start), seconds(change.interval.end)) if change.interval else None
    producer, whole = _producer(state, pipeline), Timeline.of(*time) if time else NOTHING
    former = {name: each for name, each in state.former.items() if name != pipeline}
    # A success gives a version too, if something else has covered the interval since the writing began.
    state = with_next_version(state, whole - producer.unfinished)
    if change.is_written:
        state, own = with_update(state, time, run, change.at), having_written({pipeline: producer}, whole)
        # This takes the place of what a former producer has left half written.
        former = {
            name: each.model_copy(update={"unfinished": each.unfinished - whole}) for name, each in former.items()
        }
    else:
        parts = {"covered": producer.covered - whole, "unfinished": producer.unfinished | whole}
        own = {pipeline: producer.model_copy(update=parts)}
    return state.model_copy(update={"producers": state.producers | own, "former": former})


@dataclass(frozen=True)
class Outbox:
    """Holds the changes that one run has recorded for one dataset."""

    pipeline: str
    run: str
    uid: str
    changes: Sequence[Change]


def last_published(state: DatasetStateSpec, run_uid: str) -> int:
    run = digest(run_uid)
    return next((each.number for each in state.published if each.run == run), 0)


def with_changes(state: DatasetStateSpec, outboxes: Collection[Outbox]) -> DatasetStateSpec:
    """Takes each change once, however often it is offered. Runs that began earlier go first."""
    numbers = {each.run: each.number for each in state.published}
    for outbox in sorted(outboxes, key=lambda each: each.changes[0].at):
        run = digest(outbox.uid)
        for change in (each for each in outbox.changes if each.number > numbers.get(run, 0)):
            state = _changed(state, outbox.pipeline, outbox.run, change)
            numbers.pop(run, None)
            numbers[run] = change.number
    if list(numbers.items()) == [(each.run, each.number) for each in state.published]:
        return state
    kept = {*list(numbers)[-_RUNS_REMEMBERED:], *(digest(each.uid) for each in outboxes)}
    published = [Published(run=run, number=number) for run, number in numbers.items() if run in kept]
    return within_limits(state.model_copy(update={"published": published}))


def within_limits(state: DatasetStateSpec) -> DatasetStateSpec:
    """Forgets the oldest intervals of a state that is too large. They are then no longer covered."""
    timelines = [state.versions, state.others, *(part for p in _writers(state) for part in (p.covered, p.unfinished))]
    room = limits.COVERAGE_BYTES // len(timelines)
    horizon = max((kept.bounds[0] for each in timelines if (kept := latest_part(each, room)) is not each), default=None)
    if horizon is None:
        return state
    recent = Timeline.of(horizon, LATEST)

    def cut(producers: Mapping[str, Producer]) -> dict[str, Producer]:
        return {
            name: each.model_copy(update={"covered": each.covered & recent, "unfinished": each.unfinished & recent})
            for name, each in producers.items()
        }

    update = {
        "versions": state.versions & recent,
        # A forgotten interval must get a version that no consumer has read.
        "first_version": max(state.versions.values) + 1,
        "others": state.others & recent,
        "producers": cut(state.producers),
        "former": cut(state.former),
    }
    return state.model_copy(update=update)
