"""The work of `get`."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

import click
from rich.text import Text

from dagwright.api.fields import Json
from dagwright.api.problems import suggestion
from dagwright.cli.display import Cell, console, phase_cell, table, task_tree, verdict
from dagwright.kube.client import BACKFILLS, PIPELINES, POOLS, RUNS, Resource
from dagwright.remote.session import Session, of_pipeline, table_of

_KINDS = {
    word: resource
    for resource, words in (
        (PIPELINES, "pipelines pipeline dwp"),
        (RUNS, "runs run pipelineruns pipelinerun dwr"),
        (BACKFILLS, "backfills backfill dwb"),
        (POOLS, "pools pool"),
    )
    for word in words.split()
}


@dataclass(frozen=True)
class Subject:
    resource: Resource
    name: str | None = None
    labels: str = ""

    @property
    def selectors(self) -> dict[str, str]:
        return {"labelSelector": self.labels, "fieldSelector": f"metadata.name={self.name}" if self.name else ""}


def _runs_of(pipeline: str) -> Subject:
    return Subject(RUNS, labels=of_pipeline(pipeline))


async def _subject(session: Session, words: tuple[str, ...]) -> Subject:
    """`get runs NAME` and `get NAME` mean that run, or if there is none, the runs of that Pipeline."""
    first, *rest = [part for word in words for part in word.split("/", 1)] or ["pipelines"]
    resource, name = (_KINDS[first], next(iter(rest), None)) if first in _KINDS else (RUNS, first)
    if len(rest) > (first in _KINDS):
        raise click.UsageError("get takes one kind, one name, or both")
    if name and not await session.client.get(resource, session.namespace, name):
        if resource == RUNS and await session.client.get(PIPELINES, session.namespace, name):
            return _runs_of(name)
        if first not in _KINDS:
            known = [*await session.names_of(PIPELINES), *await session.names_of(RUNS)][:2000]
            raise click.ClickException(
                f"there is no run or Pipeline {name!r} in the namespace {session.namespace}{suggestion(name, known)}"
            )
        await session.existing(resource, name)
    return Subject(resource, name)


async def _table(session: Session, subject: Subject, namespace: str | None) -> tuple[Text, str]:
    served = await table_of(session.client, subject.resource, namespace, **subject.selectors)
    headings, rows = [column["name"] for column in served["columnDefinitions"]], served["rows"]
    if subject.resource == RUNS:
        rows.sort(key=lambda row: row["object"]["metadata"]["creationTimestamp"])

    def cells(row: Json) -> list[Cell]:
        words = ["" if cell is None else str(cell) for cell in row["cells"]]
        own: list[Cell] = [
            (word, phase_cell(word)[1]) if heading == "Phase" else word
            for heading, word in zip(headings, words, strict=True)
        ]
        return own if namespace else [row["object"]["metadata"]["namespace"], *own]

    shown = table(headings if namespace else ["Namespace", *headings], map(cells, rows))
    nothing = Text(f"No {subject.resource.plural} in {f'the namespace {namespace}' if namespace else 'any namespace'}.")
    return shown if rows else nothing, served["metadata"]["resourceVersion"]


async def _views(session: Session, subject: Subject, namespace: str | None) -> AsyncIterator[Text]:
    """What to show now, and after each change. For one run, until it has ended."""
    if subject.resource == RUNS and subject.name:
        revision, edges = None, {}
        async for run in session.client.follow(RUNS, await session.existing(RUNS, subject.name)):
            if (status := run["status"]).get("revision") != revision:
                revision, edges = status.get("revision"), await session.edges_of(run)
            facts = f"pipeline {run['spec']['pipeline']}, date {status.get('logicalDate', 'not set yet')}\n\n"
            tasks: list[Text | str] = [task_tree(status, edges), "\n\n"] if "progress" in status else []
            yield Text.assemble(facts, *tasks, verdict(subject.name, status))
            if "finishedAt" in status:
                return
        return
    while True:
        shown, version = await _table(session, subject, namespace)
        yield shown
        await session.client.next_change(subject.resource, namespace, version, **subject.selectors)
        await asyncio.sleep(0.3)  # so that a burst of changes counts as one


async def _dump(session: Session, subject: Subject, namespace: str | None, output: str, watch: bool) -> None:
    def show(body: Json) -> None:
        for each in body.get("items", [body]):
            each["metadata"].pop("managedFields", None)
        if output == "json":
            click.echo(json.dumps(body, indent=2, ensure_ascii=False))
        else:
            from dagwright.authoring.writing import to_yaml

            click.echo("---\n" * watch + to_yaml(body), nl=False)

    if watch and subject.resource == RUNS and subject.name:
        async for run in session.client.follow(RUNS, await session.existing(RUNS, subject.name)):
            show(run)
            if "finishedAt" in run["status"]:
                break
        return
    while True:
        listed = json.loads(
            await session.client.request("GET", subject.resource.path(namespace), None, None, **subject.selectors)
        )
        show(
            listed["items"][0]
            if subject.name and listed["items"]
            else {"apiVersion": "v1", "kind": "List", "items": listed["items"]}
        )
        if not watch:
            return
        async for event in session.client.watch(
            subject.resource, namespace, listed["metadata"]["resourceVersion"], **subject.selectors
        ):
            show(event["object"])


async def get(session: Session, words: tuple[str, ...], output: str | None, watch: bool, everywhere: bool) -> None:
    subject, screen, last = await _subject(session, words), console(), None
    namespace = None if everywhere and not subject.name else session.namespace
    if output:
        await _dump(session, subject, namespace, output, watch)
        return
    async for view in _views(session, subject, namespace):
        if view != last:
            if watch and screen.is_terminal:
                screen.clear()
            if screen.is_terminal:
                screen.print(view)
            else:
                click.echo(view.plain + "\n" * watch)
        if not watch:
            return
        last = view
