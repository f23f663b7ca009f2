"""Lists live and stored runs together, a page at a time and in the order of their logical dates."""

import asyncio
import contextlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta
from typing import NamedTuple

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.positions import END, digits_of, position_of, uid_at
from dagwright.engine.schedule.dates import parse_start
from dagwright.remote.runs import FoundRun, stored_run
from dagwright.remote.session import Missing, Session
from dagwright.remote.store import BRIEFLY, StoreAway, read_store

FINAL_PHASES = ("Succeeded", "Failed", "Cancelled")
EVERY_TASK = "*"
_POSITIONS_AT_ONCE = 10_000
# Their UIDs must fit in an address.
_SUMMARIES_AT_ONCE = 100
_REQUESTS_AT_ONCE = 4
# These columns of kubectl's table of runs are fields of the status.
_COLUMNS = {"Phase": "phase", "Tasks": "progress", "Date": "logicalDate", "Reason": "reason", "Message": "message"}
_COLUMNS |= {"Finished": "finishedAt"}


@dataclass(frozen=True)
class Choice:
    """Says which runs are wanted."""

    pipeline: str | None = None
    # Empty stands for any.
    phases: Collection[str] = ()
    # Their positions lie between these two.
    after: str = ""
    before: str = END

    def takes(self, run: Json) -> bool:
        phase = run["status"].get("phase") or "Queued"
        is_within = self.after < position_of(run) < self.before
        return is_within and self.pipeline in (None, run["spec"]["pipeline"]) and phase in (self.phases or [phase])


class Listed(NamedTuple):
    # Of a stored run this is a summary, and its tasks have only `phase`, `seconds` and as a rule `byKind`.
    run: Json
    is_stored: bool

    @property
    def handle(self) -> str:
        """Returns what finds this very run. A later run may have taken the name of a stored one."""
        return str(self.run["metadata"]["uid" if self.is_stored else "name"])


class Page(NamedTuple):
    # The earliest is first.
    runs: list[Listed]
    # If there are more runs, this is the position beyond which they lie.
    edge: str | None
    # This says that the stored runs are missing, and why.
    trouble: str | None


def run_in(cells: Json, metadata: Json) -> Json:
    """Returns the summary of a run, given its row in kubectl's table."""
    status = {field: cells[heading] for heading, field in _COLUMNS.items() if cells.get(heading)}
    return {"metadata": metadata, "spec": {"pipeline": cells["Pipeline"]}, "status": status}


def cells_of(run: Json) -> Json:
    """Returns a run's cells as in kubectl's table, apart from its age."""
    named = {"Name": run["metadata"]["name"], "Pipeline": run["spec"]["pipeline"]}
    return named | {heading: run["status"].get(field) for heading, field in _COLUMNS.items()}


async def _positions(
    session: Session, choice: Choice, count: int, hidden: set[str], earliest: bool, silence: int
) -> list[str]:
    """Returns at least `count` positions of stored runs, or all that there are."""
    phases = " ".join(phase for phase in FINAL_PHASES if phase in (choice.phases or FINAL_PHASES))
    query = {"pipeline": choice.pipeline or "", "phases": phases, "after": choice.after, "before": choice.before}
    query |= {"earliest": ""} if earliest else {}
    found: dict[str, str] = {}
    while phases and len(found) < count:
        asked = min(count - len(found) + len(hidden), _POSITIONS_AT_ONCE)
        page = json.loads(await read_store(session, "/v1/runs", silence, count=str(asked), **query))
        found |= {uid: position for position in page if (uid := uid_at(position)) not in hidden}
        if len(page) < asked:
            break
        query["after" if earliest else "before"] = page[-1]
    return list(found.values())


async def _summaries(session: Session, uids: Sequence[str], task: str, silence: int) -> list[Json]:
    turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def some(start: int) -> bytes:
        async with turns:
            asked = " ".join(uids[start : start + _SUMMARIES_AT_ONCE])
            return await read_store(session, "/v1/summaries", silence, uids=asked, task=task)

    requests = [asyncio.create_task(some(start)) for start in range(0, len(uids), _SUMMARIES_AT_ONCE)]
    try:
        replies = await asyncio.gather(*requests)
    finally:
        for request in requests:
            request.cancel()
    runs = []
    for run, tasks in (json.loads(line) for reply in replies for line in reply.splitlines()):
        run["status"]["tasks"] = {
            name: dict(zip(("phase", "seconds", "byKind"), fields, strict=False)) for name, fields in tasks.items()
        }
        runs.append(run)
    return runs


async def page_of(
    session: Session,
    choice: Choice,
    count: int,
    live: Sequence[Json],
    *,
    hidden: Sequence[Json] = (),
    earliest: bool = False,
    task: str = "",
    silence: int = BRIEFLY,
) -> Page:
    """Returns the latest or the earliest of the chosen runs. If the store is away, it has only the `live` ones.

    No stored copy is listed of a run that is `live` or `hidden`. `task` names the one that a summary is to have.
    """
    own = {position_of(run): run for run in live if choice.takes(run)}

    def page(positions: list[str], stored: Sequence[Json], trouble: str | None = None) -> Page:
        runs = [Listed(own[each], False) for each in positions[:count] if each in own]
        runs += (Listed(run, True) for run in stored if choice.takes(run))
        edge = positions[count - 1] if positions[count:] else None
        return Page(sorted(runs, key=lambda each: position_of(each.run)), edge, trouble)

    try:
        in_cluster = {run["metadata"]["uid"] for run in (*live, *hidden)}
        kept = await _positions(session, choice, count + 1, in_cluster, earliest, silence)
        both = sorted([*own, *kept], reverse=not earliest)
        uids = [uid_at(each) for each in both[:count] if each not in own]
        return page(both, await _summaries(session, uids, task, silence))
    except (Missing, StoreAway) as error:
        trouble = f"runs that have left the cluster are missing, as {error}" if isinstance(error, StoreAway) else None
        return page(sorted(own, reverse=not earliest), (), trouble)


async def failure_of_backfill(session: Session, backfill: Json) -> FoundRun | None:
    """Returns the earliest of a Backfill's failed runs that the store has."""
    # The dates are in the Pipeline's zone, which is less than a day from UTC.
    first = parse_start(backfill["spec"]["from"], ("spec", "from"), UTC) - timedelta(days=1)
    page = await page_of(
        session, Choice(backfill["spec"]["pipeline"], ["Failed"], digits_of(first)), 100, (), earliest=True
    )
    since = backfill["metadata"]["creationTimestamp"]
    with contextlib.suppress(StoreAway):
        for each in (each for each in page.runs if each.run["metadata"]["creationTimestamp"] >= since):
            found = await stored_run(session, each.handle, BRIEFLY)
            annotations = found.run["metadata"].get("annotations", {}) if found else {}
            if annotations.get(names.BACKFILL_UID) == backfill["metadata"]["uid"]:
                return found
    return None
