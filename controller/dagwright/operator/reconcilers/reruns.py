"""Makes the runs of stale intervals, for a Pipeline that has `whenStale: Rerun`."""

from datetime import datetime
from functools import partial

from dagwright.api import names
from dagwright.api.needs import Read
from dagwright.api.run import Trigger
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.datasets.inputs import with_start
from dagwright.engine.datasets.needs import reads_of
from dagwright.engine.datasets.windows import intervals_in, time_of
from dagwright.engine.definition.outline import Outline
from dagwright.engine.schedule.run_dates import run_for
from dagwright.engine.schedule.timetable import Interval, Timetable
from dagwright.kube.cache import Key
from dagwright.operator.reconcilers.scheduler import make_run
from dagwright.operator.services import Services


def _tried(reads: list[Read], state: PipelineStateSpec) -> PipelineStateSpec:
    """Notes a rerun as soon as it exists, so that one which is cancelled or deleted is not made again."""
    return with_start(state, reads).model_copy(update={"reruns": state.reruns + 1})


class Reruns:
    def __init__(self, services: Services) -> None:
        self._services = services

    def _next(self, key: Key, timetable: Timetable, limit: int, now: datetime) -> Interval | None:
        if not (due := self._services.lineage.flow(key).due) or self._services.run_slots.count_active(key) >= limit:
            return None
        interval = next(intervals_in(timetable, due), None)
        return interval if interval and interval.end <= now else None

    async def catch_up(self, key: Key, outline: Outline, now: datetime) -> None:
        """Makes one. That changes the pipeline's flow, which wakes it for the next."""
        services, timetable, limit = self._services, outline.timetable, outline.max_active_runs
        if not (timetable and self._next(key, timetable, limit, now)):
            return
        async with services.making_runs(key):
            # From an outdated state, a rerun that has ended and been pruned would be made again.
            state = await services.states.fresh(key)
            if interval := self._next(key, timetable, limit, now):
                look_up = partial(services.datasets.coverage, key[0])
                reads = reads_of(outline.needs, timetable, time_of(timetable, interval), look_up)
                cause = names.digest(state.reruns, *(read.versions.text for read in reads))
                name = names.dated_name(key[1], interval.start, cause)
                await make_run(services.cluster, key[0], run_for(key[1], name, interval, Trigger.STALE))
                await services.states.change(key, partial(_tried, reads))
