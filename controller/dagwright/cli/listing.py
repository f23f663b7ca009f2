"""Does the work of `get`."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

import click
from rich.text import Text

from dagwright.api.fields import Json
from dagwright.api.problems import suggestion
from dagwright.cli import run_list
from dagwright.cli.cluster import waiting
from dagwright.cli.display import Cell, console, phase_cell, subtree, table, task_tree, verdict
from dagwright.cli.documents import print_as
from dagwright.cli.run_list import Filters
from dagwright.engine.task.path import Path
from dagwright.kube.client import BACKFILLS, DATASETS, PIPELINES, POOLS, RUNS, Resource
from dagwright.remote.edges import edges_of
from dagwright.remote.history import Choice, Listed, Page, cells_of, page_of, run_in
from dagwright.remote.runs import FoundRun, find_run, note_on, stored_run
from dagwright.remote.session import Session, of_pipeline, table_of
from dagwright.remote.store import PATIENTLY

_KINDS = {
    word: resource
    for resource, words in (
        (PIPELINES, "pipelines pipeline dwp"),
        (RUNS, "runs run pipelineruns pipelinerun dwr"),
        (BACKFILLS, "backfills backfill dwb"),
        (POOLS, "pools pool"),
        (DATASETS, "datasets dataset dwd"),
    )
    for word in words.split()
}


_READS_AT_ONCE = 16
_ONLY_IF_SET = ("Stored as", "Error", "Approvals", "Late", "Late task", "Stale from", "By")
# These mostly repeat the message.
_LEFT_OUT = ("Stuck", "Failing", "Stalled")


@dataclass(frozen=True)
class Listing:
    """Stands for the objects of one kind. Runs may be those of one Pipeline, and another kind may have a name."""

    resource: Resource
    name: str | None = None
    pipeline: str | None = None

    @property
    def selectors(self) -> dict[str, str]:
        labels = of_pipeline(self.pipeline) if self.pipeline else ""
        return {"labelSelector": labels, "fieldSelector": f"metadata.name={self.name}" if self.name else ""}


@dataclass(frozen=True)
class OneRun:
    found: FoundRun
    # This is a path within the run.
    task: str | None = None


async def _run_or_pipeline(session: Session, name: str, is_kind_given: bool) -> Listing | OneRun:
    """Finds what a name means. Whatever is in the cluster comes before what only the store has."""
    if run := await session.client.get(RUNS, session.namespace, name):
        return OneRun(FoundRun(run, session))
    if await session.client.get(PIPELINES, session.namespace, name):
        return Listing(RUNS, pipeline=name)
    if found := await stored_run(session, name):
        return OneRun(found)
    if (await page_of(session, Choice(name), 1, (), silence=PATIENTLY)).runs:
        return Listing(RUNS, pipeline=name)
    if is_kind_given:
        return OneRun(FoundRun(await session.existing(RUNS, name), session))
    known = [*await session.names_of(PIPELINES), *await session.names_of(RUNS)][:2000]
    raise click.ClickException(
        f"there is no run or Pipeline {name!r} in the namespace {session.namespace}{suggestion(name, known)}"
    )


async def _subject(session: Session, words: tuple[str, ...], filters: Filters) -> Listing | OneRun:
    """`get runs NAME` and `get NAME` mean that run, or if there is none, the runs of that Pipeline."""
    first, *rest = [*words[0].split("/", 1), *words[1:]] if words else ["pipelines"]
    resource, name = (_KINDS[first], next(iter(rest), None)) if first in _KINDS else (RUNS, first)
    if len(more := rest[first in _KINDS :]) > (resource == RUNS):
        raise click.UsageError("get takes a kind, a name, or both, and for a run also the path of a task")
    subject: Listing | OneRun
    if more:
        subject = OneRun(await find_run(session, str(name)), more[0])
    elif name and resource == RUNS:
        subject = await _run_or_pipeline(session, name, first in _KINDS)
        # Only a list can be filtered, so a filter means the Pipeline even if one of its runs has the same name.
        if filters and isinstance(subject, OneRun) and subject.found.run["spec"]["pipeline"] == name:
            subject = Listing(RUNS, pipeline=name)
    else:
        subject = Listing(resource, name and (await session.existing(resource, name))["metadata"]["name"])
    if filters and (isinstance(subject, OneRun) or resource != RUNS):
        raise click.UsageError("--phase, --from, --to, --before and --limit are for a list: get runs [PIPELINE]")
    return subject


def _table(headings: list[str], rows: list[Json], plural: str, namespace: str | None) -> Text:
    """Sets rows, which are cells by heading."""
    if not rows:
        return Text(f"No {plural} in {f'the namespace {namespace}' if namespace else 'any namespace'}.")
    headings = [each for each in headings if each not in _ONLY_IF_SET or any(row.get(each) for row in rows)]
    headings = [each for each in headings if each not in _LEFT_OUT]
    headings = headings if namespace else ["Namespace", *headings]

    def cell(row: Json, heading: str) -> Cell:
        word = "" if row.get(heading) is None else str(row[heading])
        return (word, phase_cell(word)[1]) if heading == "Phase" else word

    return table(headings, ([cell(row, heading) for heading in headings] for row in rows))


def _stored_row(run: Json) -> Json:
    return cells_of(run) | {"Age": run_list.age_of(run), "Stored as": run["metadata"]["uid"]}


async def _entries_within(session: Session, status: Json, task: str) -> tuple[Path, dict[Path, Json]]:
    # A plain listing is quicker without the models of a run's status.
    from dagwright.remote.entries import entries_within

    return await entries_within(session, status, task)


async def _of_task(session: Session, status: Json, edges: dict[str, list[str]], task: str) -> Text:
    top, entries = await _entries_within(session, status, task)
    return subtree(status, edges, top, {path: entry for path, entry in entries.items() if path.section == "items"})


@dataclass
class _Screen:
    output: str | None
    watch: bool
    last: Text | None = None

    def show(self, view: Text) -> None:
        if view != self.last and (screen := console()).is_terminal:
            if self.watch:
                screen.clear()
            screen.print(view)
        elif view != self.last:
            click.echo(view.plain + "\n" * self.watch)
        self.last = view

    def dump(self, body: Json) -> None:
        for each in body.get("items", [body]):
            each["metadata"].pop("managedFields", None)
        print_as(body, str(self.output), "---\n" * self.watch)


async def _versions(found: FoundRun, watch: bool) -> AsyncIterator[Json]:
    """Yields the run as it is, and with `watch` after each change until it has ended."""
    if not watch or found.is_stored:
        yield found.run
        return
    async for run in found.session.client.follow(RUNS, found.run):
        yield run
        if "finishedAt" in run["status"]:
            return


def _acts(run: Json) -> Text:
    """Sets the run's timeline, if anyone has put their name to the run or asked anything of it."""
    if not (acts := run["status"].get("timeline")):
        return Text()
    rows = (
        [f"{act['at'][:19]}Z", act.get("by", "(no name)"), act.get("answer", "triggered"), act.get("comment", "")]
        for act in acts
    )
    return Text.assemble(table(["When", "Who", "What", "Comment"], rows), "\n\n")


async def _show_run(subject: OneRun, screen: _Screen) -> None:
    found, session, revision, edges = subject.found, subject.found.session, None, {}
    if found.is_stored:
        click.echo(f"({note_on(found)})", err=True)
    if screen.output and subject.task:
        if screen.watch:
            raise click.UsageError("--watch with --output is for whole resources; leave out the task")
        _, entries = await _entries_within(session, found.run["status"], subject.task)
        print_as({str(path): entry for path, entry in entries.items()}, screen.output)
        return
    async for run in _versions(found, screen.watch):
        if screen.output:
            screen.dump(run)
            continue
        if (status := run["status"]).get("revision") != revision:
            revision, edges = status.get("revision"), await edges_of(session, run)
        facts = f"pipeline {run['spec']['pipeline']}, date {status.get('logicalDate', 'not set yet')}\n\n"
        tasks: list[Text | str] = []
        if subject.task:
            tasks = [await _of_task(session, status, edges, subject.task), "\n\n"]
        elif "progress" in status:
            tasks = [task_tree(status, edges), "\n\n"]
        screen.show(Text.assemble(facts, *tasks, _acts(run), verdict(run["metadata"]["name"], status)))


@dataclass(frozen=True)
class _Lister:
    session: Session
    listing: Listing
    # None stands for all namespaces.
    namespace: str | None
    choice: Choice
    filters: Filters
    screen: _Screen

    async def _runs(self, live: list[Json]) -> Page:
        """Adds the stored runs, except to a watch, to all namespaces, and to a plain dump of the cluster's objects."""
        if self.namespace and not self.screen.watch and (self.filters or not self.screen.output):
            return await run_list.live_and_stored_runs(self.session, self.choice, self.filters, live)
        return Page(run_list.live_runs(self.choice, self.filters, live), None, None)

    async def _whole(self, runs: list[Listed]) -> list[Json]:
        async def read(each: Listed) -> Json | None:
            found = await stored_run(self.session, each.handle) if each.is_stored else each
            return found.run if found else None

        whole: list[Json] = []
        for start in range(0, len(runs), _READS_AT_ONCE):
            whole += filter(None, await asyncio.gather(*map(read, runs[start : start + _READS_AT_ONCE])))
        return whole

    async def show_table(self) -> str:
        """Returns the version that it has shown."""
        resource, page = self.listing.resource, None
        served = await table_of(self.session.client, resource, self.namespace, **self.listing.selectors)
        headings, rows = [column["name"] for column in served["columnDefinitions"]], {}
        for row in served["rows"]:
            more = {"metadata": (metadata := row["object"]["metadata"]), "Namespace": metadata["namespace"]}
            rows[metadata["uid"]] = dict(zip(headings, row["cells"], strict=True)) | more
        shown = list(rows.values())
        if resource == RUNS:
            page = await self._runs([run_in(row, row["metadata"]) for row in shown])
            shown = [_stored_row(run) if is_stored else rows[run["metadata"]["uid"]] for run, is_stored in page.runs]
            headings.insert(headings.index("Age") + 1, "Stored as")
        self.screen.show(_table(headings, shown, "such runs" if self.filters else resource.plural, self.namespace))
        if page:
            run_list.tell_what_is_left_out(page, self.filters)
        return str(served["metadata"]["resourceVersion"])

    async def dump(self) -> str:
        """Returns the version that it has printed."""
        path = self.listing.resource.path(self.namespace)
        listed = await self.session.client.call("GET", path, None, None, **self.listing.selectors)
        page = await self._runs(listed["items"]) if self.filters else None
        items = await self._whole(page.runs) if page else listed["items"]
        self.screen.dump(
            items[0] if self.listing.name and items else {"apiVersion": "v1", "kind": "List", "items": items}
        )
        if page:
            run_list.tell_what_is_left_out(page, self.filters)
        return str(listed["metadata"]["resourceVersion"])

    async def show(self) -> None:
        client, resource, selectors = self.session.client, self.listing.resource, self.listing.selectors
        while True:
            version = await (self.dump() if self.screen.output else self.show_table())
            if not self.screen.watch:
                return
            if self.screen.output:
                async for event in client.watch(resource, self.namespace, version, **selectors):
                    if not self.filters or self.choice.takes(event["object"]):
                        self.screen.dump(event["object"])
                await asyncio.sleep(1)
            else:
                await client.next_change(resource, self.namespace, version, **selectors)
                await asyncio.sleep(0.3)  # so that a burst of changes counts as one


async def get(
    session: Session, words: tuple[str, ...], output: str | None, watch: bool, everywhere: bool, filters: Filters
) -> None:
    session, screen = waiting(session) if watch else session, _Screen(output, watch)
    if isinstance(subject := await _subject(session, words, filters), OneRun):
        await _show_run(subject, screen)
        return
    namespace = None if everywhere and not subject.name else session.namespace
    if filters and (watch or not namespace):
        click.echo("With --watch or --all-namespaces, runs that have left the cluster are not listed.", err=True)
    choice = await run_list.choice_of(session, subject.pipeline, filters)
    await _Lister(session, subject, namespace, choice, filters, screen).show()
