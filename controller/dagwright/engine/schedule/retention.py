"""Decides which finished runs and pods have been kept long enough, and which may go sooner."""

import contextlib
import heapq
from collections import defaultdict
from collections.abc import Container, Iterable
from datetime import datetime, timedelta

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.run import BY_INTERVAL, FINAL
from dagwright.api.schedule import History

# This is the outcome of a sensor's check that found nothing. Its pod stays only until its log has been copied.
CHECKED = "checked"
_POD_LIFE = {CHECKED: timedelta(0), "succeeded": timedelta(days=1), "failed": timedelta(days=7)}
# What was deleted and is still there after this long is held by something, and so takes up room.
_TIME_TO_LEAVE = timedelta(minutes=1)


def archive_mark(run: Json) -> str:
    """Returns a mark of how the run ended, which changes if it is reopened and ends again."""
    status = run["status"]
    return f"{status.get('finishedAt')}/{status.get('reopened', 0)}/{status.get('phase')}"


def is_marked(run: Json, annotation: str) -> bool:
    return "status" in run and run["metadata"].get("annotations", {}).get(annotation) == archive_mark(run)


def is_calling(run: Json) -> bool:
    """Tells whether a callback or a preparation has yet to end, which it may after its run."""
    status = run.get("status", {})
    outside = (*status.get("callbacks", {}).values(), *status.get("preparations", {}).values())
    return any(entry["phase"] not in FINAL for entry in outside)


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
    schedule, of backfills and of stale intervals are counted together. Each other trigger's are counted apart.
    """
    by_trigger: defaultdict[str, list[Json]] = defaultdict(list)
    for run in runs:
        if (trigger := run["metadata"].get("labels", {}).get(names.TRIGGER)) and "finishedAt" in run.get("status", {}):
            by_trigger[trigger].append(run)
    dated = _latest_date_first([run for each in BY_INTERVAL for run in by_trigger.pop(each.label, ())])
    surplus: list[Json] = []
    for ordered in (dated, *map(_latest_finished_first, by_trigger.values())):
        surplus += [run for run in ordered if run["status"]["phase"] == "Succeeded"][history.succeeded :]
        surplus += [run for run in ordered if run["status"]["phase"] != "Succeeded"][history.failed :]
    return surplus


def is_older(moment: str, age: timedelta, now: datetime) -> bool:
    return datetime.fromisoformat(moment) + age <= now


def stamp_of(metadata: Json, annotation: str) -> str:
    """Returns the time in an annotation. Anyone can write one, so the time of creation stands in for anything else."""
    with contextlib.suppress(KeyError, ValueError):
        moment = datetime.fromisoformat(written := metadata["annotations"][annotation])
        if moment.tzinfo and 1970 <= moment.year < 9000:
            return str(written)
    return str(metadata["creationTimestamp"])


def _released_at(metadata: Json) -> str:
    return stamp_of(metadata, names.RELEASED_AT)


def _life_of(metadata: Json) -> timedelta:
    return _POD_LIFE.get(metadata["labels"].get(names.OUTCOME), _POD_LIFE["failed"])


def _order_of_going(metadata: Json, lacking: Container[str] = ()) -> tuple[bool, timedelta, str, str, str]:
    """Old successes go first, and last whatever the archive has yet to get."""
    age = _released_at(metadata), metadata["creationTimestamp"], metadata["name"]
    return metadata["uid"] in lacking, _life_of(metadata), *age


def pods_to_delete(
    pods: Iterable[Json], now: datetime, most: int = limits.FINISHED_PODS, *, lacking: Container[str] = ()
) -> list[Json]:
    """Returns the metadata of the finished pods that are too old or too many.

    Past the cap, the namespace with the most loses pods first, starting with its oldest successes. `lacking` has the
    UIDs of pods whose log the archive has yet to get. Those are deleted only for the cap, and last.
    """
    doomed: list[Json] = []
    kept: defaultdict[str, list[tuple[tuple[bool, timedelta, str, str, str], Json]]] = defaultdict(list)
    for pod in pods:
        if is_older(_released_at(pod), _life_of(pod), now) and pod["uid"] not in lacking:
            doomed.append(pod)
        else:
            heapq.heappush(kept[pod["namespace"]], (_order_of_going(pod, lacking), pod))
    for _ in range(sum(map(len, kept.values())) - most):
        doomed.append(heapq.heappop(max(kept.values(), key=len))[-1])
    return doomed


def spare_pods(pods: Iterable[Json], now: datetime, *, lacking: Container[str], awaited: Container[str]) -> list[str]:
    """Takes the metadata of any pods, and names those that may give way to a quota. The first goes first.

    Those among the `lacking` whose logs are being copied right now are `awaited` for a while.
    """
    ours = (
        pod for pod in pods if names.OUTCOME in pod.get("labels", {}) and names.RUN_UID in pod.get("annotations", {})
    )
    spare = (
        pod for pod in ours if pod["uid"] not in awaited or is_older(_released_at(pod), limits.ARCHIVE_PATIENCE, now)
    )
    return [pod["name"] for pod in sorted(spare, key=lambda pod: _order_of_going(pod, lacking))]


def spare_log_tails(config_maps: Iterable[Json]) -> list[str]:
    """Does the same for ConfigMaps. All of Dagwright's others are needed to go on with a run, or to clear it."""
    tails = (each for each in config_maps if names.ATTEMPT in each.get("labels", {}) and each["name"].endswith("-log"))
    return [each["name"] for each in sorted(tails, key=_order_of_going)]


def is_leaving(metadata: Json, now: datetime) -> bool:
    """Tells whether this is something finished that has been deleted, and can be expected to be gone in a moment."""
    since, marks = metadata.get("deletionTimestamp"), metadata.get("labels", {})
    return (
        since is not None
        and names.RUN in marks
        and names.ACTIVE not in marks
        and not is_older(since, _TIME_TO_LEAVE, now)
    )
