"""Decides which finished runs and pods have been kept long enough."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.run import Trigger
from dagwright.api.schedule import History

_POD_LIFE = {"succeeded": timedelta(days=1), "failed": timedelta(days=7)}


def archive_mark(run: Json) -> str:
    """Returns a mark of how the run ended, which changes if it is reopened and ends again."""
    status = run["status"]
    return f"{status.get('finishedAt')}/{status.get('reopened', 0)}/{status.get('phase')}"


def is_archived(run: Json) -> bool:
    return bool(run["metadata"].get("annotations", {}).get(names.ARCHIVED) == archive_mark(run))


def _latest_finished_first(runs: Iterable[Json]) -> list[Json]:
    def order(run: Json) -> tuple[str, str, str]:
        return run["status"]["finishedAt"], _date(run), run["metadata"].get("creationTimestamp", "")

    return sorted(runs, key=order, reverse=True)


def _date(run: Json) -> str:
    return str(run["status"].get("logicalDate", ""))


def _latest_date_first(runs: Iterable[Json]) -> list[Json]:
    """Sorts the newest run of each date by that date, and after them the runs that they superseded."""
    ordered = _latest_finished_first(runs)
    newest = {_date(run): run for run in reversed(ordered)}
    return sorted(ordered, key=lambda run: (newest[_date(run)] is run, _date(run)), reverse=True)


def runs_to_prune(runs: Iterable[Json], history: History) -> list[Json]:
    """Returns the finished runs that `history` has no room for.

    Only runs that Dagwright made are pruned: one that is kept in Git would come back and run again. Runs of the
    schedule and of backfills are counted together, and those of each other trigger apart.
    """
    by_trigger: defaultdict[str, list[Json]] = defaultdict(list)
    for run in runs:
        if (trigger := run["metadata"].get("labels", {}).get(names.TRIGGER)) and "finishedAt" in run.get("status", {}):
            by_trigger[trigger].append(run)
    dated = _latest_date_first(
        [*by_trigger.pop(Trigger.SCHEDULE.label, ()), *by_trigger.pop(Trigger.BACKFILL.label, ())]
    )
    surplus: list[Json] = []
    for ordered in (dated, *map(_latest_finished_first, by_trigger.values())):
        surplus += [run for run in ordered if run["status"]["phase"] == "Succeeded"][history.succeeded :]
        surplus += [run for run in ordered if run["status"]["phase"] != "Succeeded"][history.failed :]
    return surplus


def pods_to_delete(
    pods: Iterable[Json], now: datetime, most: int = limits.FINISHED_PODS, *, archiving: bool = False
) -> list[Json]:
    """Returns the metadata of the finished pods that are too old or too many.

    Past the cap, the namespace with the most loses pods first, starting with its oldest successes. A pod whose log
    the archive has yet to get is deleted only for the cap, and last.
    """
    doomed: list[Json] = []
    kept: defaultdict[str, list[tuple[bool, bool, datetime, str, Json]]] = defaultdict(list)
    for pod in pods:
        outcome, awaited = pod["labels"][names.OUTCOME], archiving and names.ARCHIVED not in pod["labels"]
        since = datetime.fromisoformat(pod.get("annotations", {}).get(names.RELEASED_AT, pod["creationTimestamp"]))
        if since + _POD_LIFE.get(outcome, _POD_LIFE["failed"]) <= now and not awaited:
            doomed.append(pod)
        else:
            heapq.heappush(kept[pod["namespace"]], (awaited, outcome != "succeeded", since, pod["name"], pod))
    for _ in range(sum(map(len, kept.values())) - most):
        doomed.append(heapq.heappop(max(kept.values(), key=len))[-1])
    return doomed
