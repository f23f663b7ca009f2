"""Gathers what tasks have used from live and stored runs, and says what the figures leave out."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from dagwright.api.fields import Json, format_duration, is_object_name, parse_duration
from dagwright.api.problems import listing
from dagwright.engine.cost import Sums, tallies_of
from dagwright.kube.client import PIPELINES, RUNS
from dagwright.remote.session import Missing, Refusal, Session, of_pipeline
from dagwright.remote.store import PATIENTLY, NoStore, StoreAway, read_store

# Their UIDs must fit in an address.
_MOST_LEFT_OUT = 100
_NAMESPACES_AT_ONCE = 4


@dataclass
class Report:
    since: datetime
    by_namespace: dict[str, Sums] = field(default_factory=dict)
    from_store: int = 0
    # Each says how the figures cover less than was asked for.
    warnings: list[str] = field(default_factory=list)
    is_store_away: bool = False

    @property
    def runs(self) -> int:
        return sum(len(sums.uids) for sums in self.by_namespace.values())

    @property
    def earliest(self) -> str | None:
        return min(filter(None, (sums.earliest for sums in self.by_namespace.values())), default=None)


def parse_since(text: str, named: str) -> timedelta:
    try:
        if length := parse_duration(text):
            return length
    except ValueError as error:
        raise Refusal(f"{named}: {error}") from None
    raise Refusal(f"{named}: must be longer than zero")


async def _stored(session: Session, since: datetime, pipeline: str | None, live: Sequence[Json]) -> Sums:
    """A run that has gone on after its end may be ahead of its stored copy, so that copy is left out."""
    reopened = [run["metadata"]["uid"] for run in live if run["status"].get("reopened")][:_MOST_LEFT_OUT]
    query = {"since": str(max(0, int(since.timestamp()))), "pipeline": pipeline or "", "except": " ".join(reopened)}
    sums = Sums()
    for line in (await read_store(session, "/v1/cost", PATIENTLY, **query)).splitlines():
        sums.include(Sums(**json.loads(line)))
    return sums


def _add_live(sums: Sums, live: Sequence[Json], since: datetime) -> None:
    counted = set(sums.uids)
    for run in live:
        status = run["status"]
        is_recent = "finishedAt" not in status or datetime.fromisoformat(status["finishedAt"]) >= since
        if is_recent and "tasks" in status and run["metadata"]["uid"] not in counted:
            sums.include(Sums.of_run(run, tallies_of(run)))


async def _live_runs(session: Session, pipeline: str | None, everywhere: bool) -> dict[str, list[Json]]:
    """Returns the runs of each namespace to look at. One with a Pipeline and no run may have stored ones."""
    live: defaultdict[str, list[Json]] = defaultdict(list, {} if everywhere else {session.namespace: []})
    scope, selector = None if everywhere else session.namespace, of_pipeline(pipeline) if pipeline else ""
    async for run in session.client.list(RUNS, scope, labelSelector=selector):
        live[run["metadata"]["namespace"]].append(run)
    if everywhere:
        async for each in session.client.list(PIPELINES, None, metadata_only=True):
            if pipeline in (None, each["metadata"]["name"]):
                live.setdefault(each["metadata"]["namespace"], [])
    return live


def _kept_too_briefly(report: Report, length: timedelta) -> list[str]:
    keeps = sorted((keep, name) for sums in report.by_namespace.values() for name, keep in sums.keeps.items())
    short = [f"{name} ({format_duration(kept)})" for keep, name in keeps if (kept := timedelta(seconds=keep)) < length]
    return [f"older runs are missing, as history.keep is shorter than that time for {listing(short)}"] if short else []


async def report_of(session: Session, length: timedelta, pipeline: str | None, *, everywhere: bool = False) -> Report:
    """Covers the runs that have ended within that time, and those under way.

    The cluster is read first, so a run that is pruned meanwhile is in the store by the time that is read.
    """
    if pipeline and not is_object_name(pipeline):
        raise Refusal(f"{pipeline!r} cannot be the name of a Pipeline")
    report = Report((datetime.now(UTC) - length).replace(microsecond=0))
    turns, troubles = asyncio.Semaphore(_NAMESPACES_AT_ONCE), defaultdict[str, list[str]](list)

    async def gather(namespace: str, live: list[Json]) -> None:
        sums = Sums()
        try:
            async with turns:
                sums = await _stored(session.elsewhere(namespace), report.since, pipeline, live)
        except (Missing, StoreAway) as error:
            is_old = not isinstance(error, NoStore | StoreAway)
            cause = "the store is of an earlier release" if is_old else str(error)
            troubles[cause.replace(f"the namespace {namespace}", "this namespace")].append(namespace)
            report.is_store_away |= not isinstance(error, NoStore)
        report.from_store += len(sums.uids)
        await asyncio.to_thread(_add_live, sums, live, report.since)
        report.by_namespace[namespace] = sums

    await asyncio.gather(*(gather(*each) for each in (await _live_runs(session, pipeline, everywhere)).items()))
    for cause, namespaces in sorted(troubles.items()):
        where = f"in {listing(sorted(namespaces))}, " * everywhere
        report.warnings.append(f"{where}runs that have left the cluster are missing, as {cause}")
    report.warnings += _kept_too_briefly(report, length)
    return report
