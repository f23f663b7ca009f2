"""Deletes the finished runs that a Pipeline's `history` has no room for."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta
from itertools import chain

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.schedule import History
from dagwright.engine.schedule.retention import runs_to_prune
from dagwright.engine.triggers.events import event_in
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import RUNS
from dagwright.operator.caches.cluster import annotations, is_unfinished, labels, needs_work
from dagwright.operator.reconcilers.scheduler import Standing
from dagwright.operator.reconcilers.triggers import EventIds, webhooks_let_go_at
from dagwright.operator.services import Services

_PRUNED_PER_PASS = 50
# One at a time would fall behind a backfill, which makes them as fast as that.
_PRUNED_AT_ONCE = 10
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
# A relative in another pipeline can end without this one being told, so a run that is kept for it is looked at again.
_RELATIVES_RECHECK = timedelta(seconds=30)


def _date_of(run: Json) -> datetime:
    """Returns the date of a scheduled or backfilled run. Its status has none if it was cancelled at once."""
    with contextlib.suppress(ValueError):
        date = datetime.fromisoformat(run["status"].get("logicalDate") or run["spec"].get("logicalDate", ""))
        return date if date.tzinfo else _LONG_AGO
    # Someone else has made this run, with Dagwright's marks.
    return _LONG_AGO


def _is_ahead(run: Json, standing: Standing | None) -> bool:
    """Tells whether a crash left this scheduled run ahead of the position. Once pruned, it would be made again."""
    is_scheduled = labels(run).get(names.TRIGGER) == "schedule"
    return bool(is_scheduled and standing and not standing.has_passed(_date_of(run)))


class Pruning:
    def __init__(self, services: Services, event_ids: EventIds) -> None:
        self._services, self._cluster, self._event_ids = services, services.cluster, event_ids

    def _is_counted(self, run: Json) -> bool:
        """Tells whether a run's callbacks have ended, it is archived, and what made it has seen how it ended."""
        if needs_work(run) or ((parent := self._cluster.parent_of(run)) and is_unfinished(parent)):
            return False
        if self._services.archiver.holds_back(run) or self._event_ids.must_keep(run):
            return False
        if (backfill := self._cluster.backfill_of(run)) is None:
            return True
        status = backfill.get("status", {})
        reached = "nextDate" not in status or _date_of(run) < datetime.fromisoformat(status["nextDate"])
        return reached and "total" in status and run["metadata"]["name"] not in status.get("active", ())

    def _has_open_relatives(self, run: Json) -> bool:
        root = annotations(run).get(names.ROOT_UID)
        return root is not None and self._cluster.open_families.count((run["metadata"]["namespace"], root)) > 0

    async def _delete(self, run: Json) -> None:
        # The version keeps a run that has come back to life from being pruned.
        await self._cluster.client.delete(RUNS, *key_of(run), resourceVersion=run["metadata"]["resourceVersion"])
        self._cluster.runs.remove(run)

    async def prune(self, key: Key, history: History, standing: Standing | None, now: datetime) -> datetime | None:
        """Deletes the runs that `history` has no room for, and returns when to look again."""
        surplus = runs_to_prune(self._cluster.prunable_runs[key], history)
        free = [run for run in surplus if not self._has_open_relatives(run)]
        doomed = [run for run in free if self._is_counted(run) and not _is_ahead(run, standing)]
        others = chain(self._cluster.prunable_runs[key], self._cluster.open_runs[key])
        posted = webhooks_let_go_at(others, now) if any(names.EVENT in annotations(run) for run in doomed) else {}
        kept_until = [posted[event] for event in map(event_in, doomed) if event in posted]
        doomed = [run for run in doomed if event_in(run) not in posted]
        for start in range(0, min(len(doomed), _PRUNED_PER_PASS), _PRUNED_AT_ONCE):
            batch = map(self._delete, doomed[start : start + _PRUNED_AT_ONCE])
            for error in filter(None, await asyncio.gather(*batch, return_exceptions=True)):
                raise error
        if len(doomed) > _PRUNED_PER_PASS:
            return now
        return min([*kept_until, *[now + _RELATIVES_RECHECK] * (len(free) < len(surplus))], default=None)
