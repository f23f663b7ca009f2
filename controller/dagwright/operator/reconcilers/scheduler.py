"""Makes the runs that a schedule has due: create the run, then advance the position."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.run import Trigger
from dagwright.api.state import PipelineStateSpec, Position
from dagwright.engine.definition.outline import is_paused
from dagwright.engine.requests.restore import WHY_HELD, is_restored
from dagwright.engine.schedule.dates import shown
from dagwright.engine.schedule.position import adopted, advanced, lost_tick, moved, next_interval, resumed, uneven_start
from dagwright.engine.schedule.run_dates import run_for
from dagwright.engine.schedule.timetable import Interval, Timetable
from dagwright.kube.cache import Key, key_of, version_of
from dagwright.kube.client import PIPELINES, RUNS, ApiError
from dagwright.operator.allocators.crowds import Crowd, Crowds
from dagwright.operator.caches.cluster import Cluster, annotations
from dagwright.operator.services import Services

_RUNS_PER_PASS = 32
# A Pipeline is stamped this long before its first tick, so that the tick has only the run to write.
_STAMP_AHEAD = timedelta(seconds=15)
AFTER_REFUSAL = timedelta(seconds=10)


@dataclass(frozen=True)
class Standing:
    """Says where a schedule stands, and which run comes next."""

    position: Position
    next: Interval | None
    # Why the next run was not made although it is due.
    obstacle: str | None = None
    refused: bool = False
    # Whether the schedule is held because its PipelineState was deleted.
    state_deleted: bool = False

    def has_passed(self, date: datetime) -> bool:
        # With an obstacle and no next interval, the position is not known yet.
        return date < self.next.start if self.next else self.obstacle is None

    def can_make(self, now: datetime) -> bool:
        return self.next is not None and self.next.end <= now and self.obstacle is None

    def is_about_to_begin(self, now: datetime) -> bool:
        return self.next is not None and now < self.next.end <= now + _STAMP_AHEAD

    def wake_at(self, now: datetime) -> datetime | None:
        """What is due and held back has no time. It is looked at again when a run ends or the Pipeline changes."""
        if self.next is None or self.obstacle:
            return None
        stamp_at = self.next.end - _STAMP_AHEAD
        return stamp_at if now < stamp_at and not self.position.last_tick else self.next.end


def _is_same(run: Json, wanted: Json) -> bool:
    marks = {key: value for key, value in annotations(wanted).items() if key not in (names.SINCE, names.UPDATES)}
    return run["spec"]["pipeline"] == wanted["spec"]["pipeline"] and marks.items() <= annotations(run).items()


async def ensure_run(cluster: Cluster, namespace: str, wanted: Json) -> Json | None:
    """Creates the run unless it exists, and returns it. Returns None if another run has its name."""
    run = cluster.runs.get((namespace, wanted["metadata"]["name"]))
    if run is None:
        try:
            run = await cluster.client.create(RUNS, namespace, wanted)
        except ApiError as error:
            if error.code != 409 or not (run := await cluster.client.get(RUNS, namespace, wanted["metadata"]["name"])):
                raise
        cluster.runs.put(run)
    return run if _is_same(run, wanted) else None


async def make_run(cluster: Cluster, namespace: str, wanted: Json) -> Json:
    """Raises ApiError, also if another run has its name."""
    if not (run := await ensure_run(cluster, namespace, wanted)):
        raise ApiError(403, f"another run is named {wanted['metadata']['name']}")
    return run


def _candidates(pipeline: str, interval: Interval) -> list[Json]:
    """Returns the interval's run under two names. The second is for when a user's run has taken the first."""
    return [
        run_for(pipeline, names.dated_name(pipeline, interval.start, salt), interval, Trigger.SCHEDULE)
        for salt in ("", str(interval))
    ]


def _how_to_resume(pipeline: Json, tick: datetime) -> str:
    namespace, name = key_of(pipeline)
    given = annotations(pipeline).get(names.RESUME_AFTER)
    other = f" ({names.RESUME_AFTER} is {given!r:.40}, which is not the last tick)" if given else ""
    return (
        f"the schedule is held, as its PipelineState was deleted{other}. To go on from where it was, run "
        f"`kubectl annotate --overwrite -n {namespace} dwp/{name} {names.RESUME_AFTER}={shown(tick)}`. "
        "To start afresh, delete the Pipeline and its runs, and apply it again"
    )


class Scheduler:
    def __init__(self, services: Services) -> None:
        self._cluster, self._states, self._metrics = services.cluster, services.states, services.metrics
        self._run_slots = services.run_slots
        self._crowds = Crowds(services.cluster, services.pipeline_queue, services.run_queue)

    def _obstacle(self, pipeline: Json, interval: Interval, limit: int) -> str | None:
        cluster, (namespace, name) = self._cluster, key_of(pipeline)
        for wanted in _candidates(name, interval):
            # Made just before a crash. The position must catch up with it whatever else holds.
            if (run := cluster.runs.get((namespace, wanted["metadata"]["name"]))) and _is_same(run, wanted):
                return None
        if is_paused(pipeline):
            return "paused"
        if self._run_slots.queue((namespace, name)).count_out_of_line() >= limits.RUNS_WAITING_FOR_DATA:
            return f"the next run is due, and waits as {limits.RUNS_WAITING_FOR_DATA} runs wait for data"
        is_full = self._run_slots.count_active((namespace, name)) >= limit
        return f"the next run is due, and waits as maxActiveRuns is {limit}" if is_full else None

    def _standing(
        self, pipeline: Json, timetable: Timetable, limit: int, position: Position, now: datetime
    ) -> Standing:
        interval = next_interval(timetable, position, now)
        due = interval is not None and interval.end <= now
        return Standing(position, interval, self._obstacle(pipeline, interval, limit) if interval and due else None)

    async def catch_up(self, pipeline: Json, timetable: Timetable, limit: int, now: datetime) -> tuple[Json, Standing]:
        """Makes the runs that are due. Returns the Pipeline, which it may have annotated, and where it now stands."""
        key = key_of(pipeline)
        position = adopted(timetable, self._states.cached(key).position, now)
        is_due = self._standing(pipeline, timetable, limit, position, now).can_make(now)
        if not (is_due and (crowd := self._crowds.gathering(key[0]))):
            return await self._catch_up(pipeline, timetable, limit, now, None)
        async with crowd.joined(key):
            self._refuse_if_changed(pipeline)
            pipeline, standing = await self._catch_up(pipeline, timetable, limit, now, crowd)
        self._refuse_if_changed(pipeline)
        return pipeline, standing

    def _refuse_if_changed(self, pipeline: Json) -> None:
        """Starts the pass again if the Pipeline was paused, edited or deleted while it waited in a crowd."""
        if (cached := self._cluster.pipelines.get(key_of(pipeline))) is None or version_of(cached) != version_of(
            pipeline
        ):
            raise ApiError(409, "it was changed meanwhile")

    async def _catch_up(
        self, pipeline: Json, timetable: Timetable, limit: int, now: datetime, crowd: Crowd | None
    ) -> tuple[Json, Standing]:
        key, can_make = key_of(pipeline), partial(Standing.can_make, now=now)

        def standing_from(state: PipelineStateSpec) -> Standing:
            return self._standing(pipeline, timetable, limit, adopted(timetable, state.position, now), now)

        state, is_fresh = self._states.cached(key), crowd is not None and crowd.confirms(key)
        # From a stale position, a run that has ended and been deleted would be made again.
        if not is_fresh and (is_restored(pipeline) or lost_tick(state, pipeline) or can_make(standing_from(state))):
            state = await self._states.fresh(key)
        standing, lost = standing_from(state), lost_tick(state, pipeline)
        if is_restored(pipeline) and state.position is None:
            held = f"waiting for its PipelineState: {WHY_HELD}; remove that annotation to start the schedule afresh"
            return pipeline, Standing(standing.position, None, held)
        begins = state.position is None and (lost or can_make(standing))
        if begins and not is_fresh and not await self._is_current(pipeline):
            return pipeline, replace(standing, obstacle="it is being deleted")
        if lost:
            # The annotation must name the very tick, so that one left from an earlier loss cannot rewind the schedule.
            if annotations(pipeline).get(names.RESUME_AFTER) != shown(lost):
                return pipeline, Standing(standing.position, None, _how_to_resume(pipeline, lost), state_deleted=True)
            await self._states.change(key, lambda current: resumed(current, timetable, lost))
            standing = standing_from(state := await self._states.fresh(key))
            if state.position is None:
                raise ApiError(409, "the PipelineState was deleted again")
        # Before its first run, as a restore may bring it back before its state, which it then has to wait for.
        is_near = standing.is_about_to_begin(now) and not is_paused(pipeline)
        if can_make(standing) or standing.position.last_tick or is_near:
            pipeline = await self._cluster.stamped(PIPELINES, pipeline)
        made: list[Interval] = []
        while can_make(standing) and standing.next and len(made) < _RUNS_PER_PASS:
            interval = standing.next
            position = advanced(timetable, standing.position, interval, now)
            since = uneven_start(timetable, standing.position, position)
            if refusal := await self._make(key, interval, since, crowd):
                standing = Standing(
                    standing.position, interval, f"the next run could not be made: {refusal}", refused=True
                )
                break
            if timetable.ticks.after(interval.end) > now and standing.position.last_tick:
                self._metrics.schedule_lag.observe((self._cluster.now() - interval.end).total_seconds())
            made.append(interval)
            standing = self._standing(pipeline, timetable, limit, position, now)

        def move(current: PipelineStateSpec) -> PipelineStateSpec:
            # A state that was deleted during this pass gets no position, so the next pass holds the schedule.
            deleted = state.position and not current.position
            return current if deleted else moved(current, timetable, standing.position, made)

        if crowd:
            await crowd.wait_for_others(key)
        if standing.position.last_tick and standing.position != state.position:
            await self._states.change(key, move)
        return pipeline, standing

    async def _is_current(self, pipeline: Json) -> bool:
        """Tells whether the Pipeline still exists. The watch may not yet show that it went with its state."""
        found = await self._cluster.client.get(PIPELINES, *key_of(pipeline))
        return found is not None and found["metadata"]["uid"] == pipeline["metadata"]["uid"]

    async def _make(self, key: Key, interval: Interval, since: datetime | None, crowd: Crowd | None) -> str | None:
        try:
            for wanted in _candidates(key[1], interval):
                wanted["metadata"]["annotations"] |= {names.SINCE: shown(since)} if since else {}
                if crowd:
                    crowd.hold_back(key, wanted["metadata"]["name"])
                if await ensure_run(self._cluster, key[0], wanted):
                    return None
        except ApiError as error:
            if not error.refused:
                raise
            return str(error)
        return "other runs have taken its name"
