"""Which finished runs and pods have been kept long enough."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.schedule import History

_POD_LIFE = {"succeeded": timedelta(days=1), "failed": timedelta(days=7)}


def archive_mark(run: Json) -> str:
    """Changes when a run that was archived ends again."""
    status = run["status"]
    return f"{status.get('finishedAt')}/{status.get('reopened', 0)}/{status.get('phase')}"


def is_archived(run: Json) -> bool:
    return bool(run["metadata"].get("annotations", {}).get(names.ARCHIVED) == archive_mark(run))


def runs_to_prune(runs: Iterable[Json], history: History) -> list[Json]:
    """Only runs that Dagwright made: one that is kept in Git would come back and run again."""
    finished = [
        r for r in runs if names.TRIGGER in r["metadata"].get("labels", {}) and "finishedAt" in r.get("status", {})
    ]
    finished.sort(key=lambda run: (run["status"]["finishedAt"], run["status"].get("logicalDate", "")), reverse=True)
    succeeded = [run for run in finished if run["status"]["phase"] == "Succeeded"]
    others = [run for run in finished if run["status"]["phase"] != "Succeeded"]
    return succeeded[history.succeeded :] + others[history.failed :]


def pods_to_delete(
    pods: Iterable[Json], now: datetime, most: int = limits.FINISHED_PODS, *, archiving: bool = False
) -> list[Json]:
    """Takes and gives metadata. Past the cap the largest namespace gives way, successes and the oldest first.

    A pod whose log the archive has yet to get goes only for the cap, and last.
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
