"""Follows what holds a run up to its first cause, and says what would put that right. It parses no message."""

import contextlib
import shlex
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from dagwright.api import names
from dagwright.api.fields import Json, compact_json
from dagwright.api.needs import key_in
from dagwright.api.packing import tasks_in, unpacked
from dagwright.api.positions import END, digits_of
from dagwright.api.run import FINAL, Awaited, Phase, PipelineRunStatus, RunPhase, TaskStatus
from dagwright.api.timeline import EARLIEST, LATEST
from dagwright.engine.schedule.dates import shown
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.path import Path
from dagwright.kube.client import PIPELINES, POOLS, RUNS, ApiError
from dagwright.remote import missing_data, stale_data
from dagwright.remote.attempts import Wanted
from dagwright.remote.edges import edges_of
from dagwright.remote.entries import entry_at, path_of
from dagwright.remote.errors import with_error
from dagwright.remote.history import Choice, failure_of_backfill, page_of
from dagwright.remote.logs import MayHoldSecret, Quoter
from dagwright.remote.runs import FoundRun, note_on_date, stored_run, trigger_words
from dagwright.remote.session import Refusal, Session
from dagwright.remote.store import BRIEFLY, StoreAway
from dagwright.remote.suspects import failed_teardowns, is_plain_success, outermost, troubled, troubled_within

_TAIL_LINES = 12
_LONGEST_CHAIN = 50
_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CANNOT_START = (Reason.WORKSPACE_REFUSED, Reason.REVISION_REFUSED, Reason.VARS_NOT_FOUND, Reason.FILES_NOT_FOUND)


class Fix(NamedTuple):
    command: str
    note: str = ""


class Verdict(NamedTuple):
    run: str
    status: Json
    # This finds the run again, as in `FoundRun`.
    handle: str
    namespace: str


class Culprit(NamedTuple):
    handle: str
    path: str
    entry: TaskStatus
    namespace: str


class Tail(NamedTuple):
    lines: list[str]


Finding = str | Verdict | Culprit | Tail | Fix
Findings = AsyncIterator[Finding]


def _to_clear(status: PipelineRunStatus) -> str:
    """Once the workspace is freed, what has succeeded must write its files again."""
    return "--failed" if status.tasks and not status.workspace_freed_at else "--all"


def _counting_for(date: datetime, runs: list[Json]) -> list[Json]:
    """Returns the runs that count as that date's."""
    return [
        each
        for each in runs
        if "standsUntil" in each["status"] and datetime.fromisoformat(each["status"]["logicalDate"]) == date
    ]


class Inquiry:
    def __init__(self, session: Session) -> None:
        self._session, self._quoter = session, Quoter()
        self._visited: set[str] = set()
        self._explained: set[str] = set()
        # This has the handle of each stored run that was looked at, by its UID.
        self._stored: dict[str, str] = {}

    def _ours(self, *words: str, note: str = "") -> Fix:
        return Fix(shlex.join(["dagwright", *words]) + self._session.flags, note)

    def _kubectl(self, *words: str, note: str = "") -> Fix:
        return Fix(shlex.join(["kubectl", *words]) + self._session.flags, note)

    def _handle(self, run: Json) -> str:
        return self._stored.get(run["metadata"]["uid"]) or str(run["metadata"]["name"])

    def _clear(self, run: Json, *words: str, note: str) -> Fix:
        if run["metadata"]["uid"] in self._stored:
            note = f"a new run, as one that has left the cluster cannot be cleared{note_on_date(run)}"
            return self._ours(*trigger_words(run), note=note)
        return self._ours("clear", run["metadata"]["name"], *words, note=note)

    def of_found(self, found: FoundRun, task: str | None = None) -> Findings:
        """Explains a live or a stored run, or with a task's path only that task."""
        if found.is_stored:
            self._session, self._stored[found.run["metadata"]["uid"]] = found.session, found.handle
        return self._of_run(found.run, task)

    async def _of_run(self, run: Json, task: str | None = None) -> Findings:
        if (uid := run["metadata"]["uid"]) in self._visited or len(self._visited) >= _LONGEST_CHAIN:
            return
        self._visited.add(uid)
        name = self._handle(run)
        is_stored = run["metadata"]["uid"] in self._stored
        run = run if is_stored else await with_error(self._session, run)
        # Parsing all of a large run takes long.
        if is_plain_success(written := unpacked(run["status"])) and not task:
            yield Verdict(run["metadata"]["name"], run["status"], name, self._session.namespace)
            if "reads" in written:
                async for finding in self._of_leads(stale_data.of_success(self._session, run)):
                    yield finding
            return
        status = PipelineRunStatus.model_validate(written)
        paths = [(await entry_at(self._session, status, path_of(status, task))).path] if task else []
        yield Verdict(run["metadata"]["name"], run["status"], name, self._session.namespace)
        if status.error and not is_stored:
            yield self._kubectl("describe", f"dwr/{name}", note="it goes on by itself once that error is put right")
        if status.error and status.phase is None:
            return
        if status.phase is None:
            note = "see that the controller runs and serves this namespace"
            yield Fix("kubectl get pods -A -l app.kubernetes.io/name=dagwright", note)
        elif status.phase is RunPhase.QUEUED or (status.phase is RunPhase.FAILED and not status.tasks):
            async for finding in self._not_started(run, status):
                yield finding
        elif (
            not task
            and status.finished_at
            and status.phase is not RunPhase.SUCCEEDED
            and (status.stopping or not status.tasks)
        ):
            yield self._clear(run, _to_clear(status), note="go on from where it was stopped")
        elif not task and status.phase is not RunPhase.SUCCEEDED:
            paths = troubled(outermost(status), status.cause)
        if not task and status.finished_at:
            paths += failed_teardowns(status)
        for path in paths:
            async for finding in self._of_task(run, status, path):
                yield finding

    async def of_backfill(self, backfill: Json) -> Findings:
        """Follows its earliest run that is under way, or else its earliest that failed."""
        metadata, status = backfill["metadata"], (await with_error(self._session, backfill))["status"]
        yield Verdict(name := f"backfill/{metadata['name']}", status, name, self._session.namespace)
        runs = [
            run
            for run in await self._session.runs_of(backfill["spec"]["pipeline"])
            if run["metadata"].get("annotations", {}).get(names.BACKFILL_UID) == metadata["uid"]
            and run["status"]["phase"] != "Succeeded"
        ]
        if runs:
            async for finding in self._of_run(min(runs, key=lambda run: "finishedAt" in run["status"])):
                yield finding
        elif status.get("failed") and (found := await failure_of_backfill(self._session, backfill)):
            async for finding in self.of_found(found):
                yield finding
        if not runs and backfill["spec"].get("rerun") == "Stale" and "nextDate" in status:
            date = datetime.fromisoformat(status["nextDate"])
            async for finding in self._of_leads(stale_data.of_date(self._session, backfill["spec"]["pipeline"], date)):
                yield finding

    async def _of_other(self, name: str) -> Findings:
        if other := await self._session.client.get(RUNS, self._session.namespace, name):
            further = self._of_run(other)
        else:
            further = self._of_stored(name)
        async for finding in further:
            yield finding

    async def _of_stored(self, name: str) -> Findings:
        try:
            found = await stored_run(self._session, name, BRIEFLY)
        except StoreAway as away:
            yield str(away)
            return
        if found:
            async for finding in self.of_found(found):
                yield finding

    async def _of_slot_holders(self, run: Json, first: str | None) -> Findings:
        others = [
            each
            for each in await self._session.runs_of(run["spec"]["pipeline"])
            if each["metadata"]["uid"] != run["metadata"]["uid"]
        ]
        running = sorted(
            (each for each in others if each["status"]["phase"] == "Running"),
            key=lambda each: each["metadata"]["name"] != first,
        )
        if running:
            yield f"running now: {', '.join(each['metadata']['name'] for each in running[:10])}"
        # A run that has its turn and cannot start holds up the line too.
        stalled = [each for each in others if each["status"].get("reason") in _CANNOT_START]
        for holder in [*running, *stalled][:1]:
            async for finding in self._of_run(holder):
                yield finding

    async def _of_leads(self, leads: AsyncIterator[missing_data.Lead]) -> Findings:
        async for lead in leads:
            if isinstance(lead, missing_data.Command):
                yield Fix(shlex.join(lead.words) + self._session.flags, lead.note)
            elif isinstance(lead, missing_data.Owed):
                async for finding in self._of_runs_for(Awaited(pipeline=lead.pipeline, date=lead.date), is_owed=True):
                    yield finding
            elif isinstance(lead, missing_data.Stale):
                async for finding in self._of_rerun(lead):
                    yield finding
            elif isinstance(lead, missing_data.Further):
                async for finding in self._in_namespace(lead):
                    yield finding
            else:
                yield lead

    async def _of_rerun(self, stale: missing_data.Stale) -> Findings:
        """Follows the latest run of a stale date, unless all of its tasks have succeeded."""
        runs = _counting_for(stale.date, await self._session.runs_of(stale.pipeline))
        if not (run := max(runs, key=lambda each: each["status"].get("startedAt", "later"), default=None)):
            return
        if run["status"]["phase"] != RunPhase.SUCCEEDED:
            async for finding in self._of_run(run):
                yield finding
        elif any(each["phase"] == Phase.SKIPPED for each in tasks_in(run["status"]).values()):
            yield f"{run['metadata']['name']} skipped tasks; an interval stays stale until a run writes it again"

    async def of_dataset(self, name: str) -> Findings:
        session = self._session
        for leads in missing_data.of_dataset(session, name), stale_data.of_producers(session, name, (EARLIEST, LATEST)):
            async for finding in self._of_leads(leads):
                yield finding

    async def _in_namespace(self, further: missing_data.Further) -> Findings:
        if (key := f"{further.namespace}/{further.about}") in self._explained:
            return
        self._explained.add(key)
        there = Inquiry(self._session.elsewhere(further.namespace))
        there._visited, there._explained = self._visited, self._explained
        try:
            async for finding in there._of_leads(further.leads(there._session)):
                yield finding
        except ApiError as error:
            if error.code != 403 or further.namespace == self._session.namespace:
                raise
            yield f"you may not look further in {further.namespace}; ask its owners about {further.about}"

    def _of_missing_data(self, dataset: str, first: datetime) -> Findings:
        namespace, name = key_in(reader := self._session.namespace, dataset)
        leads = partial(missing_data.leads, name=name, reader=reader, first=first)
        return self._in_namespace(missing_data.Further(namespace, f"{name} at {shown(first)}", leads))

    async def _not_started(self, run: Json, status: PipelineRunStatus) -> Findings:
        name, pipeline, awaited = run["metadata"]["name"], run["spec"]["pipeline"], status.waits_for or Awaited()
        if status.reason in (Reason.WAITING_FOR_RUN_SLOT, Reason.WAITING_FOR_SAME_DATE):
            async for finding in self._of_slot_holders(run, awaited.run):
                yield finding
        elif awaited.dataset and awaited.date:
            async for finding in self._of_missing_data(awaited.dataset, awaited.date):
                yield finding
            if status.finished_at:
                yield self._clear(run, "--all", note="queue it again")
        elif status.reason == Reason.PAUSED:
            yield self._ours("resume", pipeline)
        elif awaited.config_map:
            note = "the run then starts by itself"
            yield self._kubectl("create", "configmap", awaited.config_map, "--from-literal=KEY=VALUE", note=note)
        elif awaited.quota:
            yield self._kubectl("edit", f"resourcequota/{awaited.quota}", note="raise it, or delete old runs")
        elif status.reason in (Reason.WORKSPACE_REFUSED, Reason.REVISION_REFUSED):
            yield "the run starts by itself once the Pipeline, or the rule that refuses it, is put right"
        elif status.reason == Reason.RESTORED:
            yield self._kubectl("delete", f"dwr/{name}", note="if it has run, or need not")
            yield self._ours("clear", name, "--all", note="to run it from the start")
        elif status.reason == Reason.INVALID_SPEC:
            yield self._ours("trigger", pipeline, note="with the date and parameters put right; a run cannot be edited")
        elif status.reason == Reason.DEADLOCK:
            yield self._kubectl("edit", f"dwp/{pipeline}", note="raise maxActiveRuns, or give the child another date")
        elif status.finished_at:
            yield self._clear(run, "--all", note="queue it again")
        elif status.reason != Reason.REOPENED:
            yield self._kubectl("apply", "-f", "FILE", note="put the Pipeline right; the run then starts by itself")

    async def _of_task(self, run: Json, status: PipelineRunStatus, path: Path) -> Findings:
        if (key := f"{run['metadata']['uid']}/{path}") in self._explained:
            return
        self._explained.add(key)
        found, name = await entry_at(self._session, status, path), self._handle(run)
        entry, is_own = (
            found.entry,
            found.entry.phase is Phase.WAITING or found.entry.reason in (Reason.TIMEOUT, Reason.MARKED_FAILED),
        )
        if inner := [] if is_own or entry.phase is Phase.SUCCEEDED else troubled_within(status, found):
            for each in inner:
                async for finding in self._of_task(run, status, each):
                    yield finding
            return
        yield Culprit(name, str(path), entry, self._session.namespace)
        if entry.phase not in (Phase.PENDING, Phase.SUCCEEDED) and (
            entry.pod or (path.indexes and entry.phase is Phase.FAILED)
        ):
            with contextlib.suppress(Refusal):
                if end := await self._end_of_log(run, Wanted(name, str(path))):
                    yield end
        async for finding in self._remedy(run, status, path, entry):
            yield finding

    async def _end_of_log(self, run: Json, wanted: Wanted) -> Finding | None:
        try:
            lines = await self._quoter.end_of(self._session, run, wanted, _TAIL_LINES)
        except MayHoldSecret:
            return self._ours("logs", wanted.run, wanted.task, note="not shown here, as it could hold a secret")
        return Tail(lines) if lines else None

    async def _remedy(self, run: Json, status: PipelineRunStatus, path: Path, entry: TaskStatus) -> Findings:
        name, reason, awaited = run["metadata"]["name"], entry.reason, entry.waits_for or Awaited()
        is_stored = run["metadata"]["uid"] in self._stored
        further: Findings | None = None
        if entry.is_under_way and entry.follow_up and entry.follow_up.deletes_since:
            yield "its object may still be at work, until a pod has deleted it or you have"
            yield self._kubectl("logs", str(entry.pod), note="shows what holds up the deletion")
        if is_stored and entry.phase not in FINAL:
            return
        if reason == Reason.WAITING_FOR_PAST and not awaited.date:
            further = self._of_slot_holders(run, awaited.run)
        elif reason in (Reason.WAITING_FOR_PAST, Reason.WAITING_FOR_PIPELINE):
            further = self._of_date(awaited, name, path)
        elif awaited.preparation:
            further = self._of_task(run, status, Path("preparations", awaited.preparation))
        elif reason == Reason.WAITING_FOR_BUILD and awaited.run:
            further = self._of_other(awaited.run)
        elif entry.child and entry.phase is not Phase.SUCCEEDED:
            further = self._of_other(entry.child)
        elif reason == Reason.WAITING_FOR_TEARDOWN and awaited.task:
            further = self._of_task(run, status, path_of(status, awaited.task))
        elif reason in (Reason.WAITING_FOR_UPSTREAM, Reason.UPSTREAM_FAILED, Reason.GROUP_NOT_RUN):
            further = self._of_upstream(run, status, path)
        elif reason == Reason.WAITING_FOR_POOL and awaited.pool:
            for line in self._of_pool(await self._session.existing(POOLS, awaited.pool)):
                yield line
        elif reason == Reason.POOL_NOT_FOUND:
            yield self._kubectl("apply", "-f", "FILE", note="with that Pool in it")
        elif reason == Reason.WAITING_FOR_APPROVAL:
            yield self._ours("approve", name, str(path), note="or add --reject")
        elif reason == Reason.WAITING_FOR_STORE:
            note = "see why the store is down; the task then starts by itself"
            yield Fix("kubectl get pods,pvc -A -l app.kubernetes.io/name=dagwright", note)
        elif awaited.quota:
            yield self._kubectl(
                "edit",
                f"resourcequota/{awaited.quota}",
                note="raise it, unless other work will soon leave enough of it",
            )
        elif awaited.secret:
            yield self._kubectl("create", "secret", "generic", awaited.secret, "--from-literal=KEY=VALUE")
        elif reason in _CANNOT_PULL:
            yield self._ours("cancel", name, note="unless you can push the image or grant access to it")
            yield self._ours("clear", name, "--failed", "--latest", note="once the Pipeline names the right image")
        elif reason == Reason.WAITING_FOR_API:
            yield "it goes on by itself once the API server, or the webhook that it names, answers"
        elif entry.phase is Phase.PENDING:
            yield self._kubectl("describe", f"pod/{entry.pod}")
        elif entry.phase not in FINAL and path.section != "preparations":
            yield self._ours("mark", name, str(path), "failed", note="only if it should not be waited for")
        if further:
            async for finding in further:
                yield finding
        if reason == Reason.CHILD_FAILED and not is_stored:
            note = "once that run has succeeded; clearing this task would start another"
            yield self._ours("mark", name, str(path), "succeeded", note=note)
        elif path.section == "preparations":
            return
        elif entry.phase is Phase.FAILED and (is_stored or "deletionTimestamp" not in run["metadata"]):
            pushed = f", or to move on from commit {status.code.commit[:12]}" if status.code else ""
            yield self._clear(run, _to_clear(status), note=f"add --latest if you have changed the Pipeline{pushed}")
            if entry.teardown and not is_stored:
                yield self._ours("mark", name, str(path), "succeeded", note="if there is nothing left to tear down")

    def _of_pool(self, pool: Json) -> Iterator[Finding]:
        spec, status, named = pool["spec"], pool["status"], f"dwpool/{pool['metadata']['name']}"
        if "slots" in spec and ("rate" not in spec or status.get("used", 0) >= spec["slots"]):
            yield f"its slots are held by {', '.join(status.get('holders', ())) or 'nobody, but it has none'}"
            patch = compact_json({"spec": {"slots": spec["slots"] + 1}})
            yield self._kubectl("patch", named, "--type=merge", "-p", patch, note="or wait, or cancel a holder")
        elif "rate" in spec:
            yield self._kubectl("edit", named, note="to raise spec.rate, or wait")

    async def _of_upstream(self, run: Json, status: PipelineRunStatus, path: Path) -> Findings:
        """Looks for trouble before the task in its own graph, and then before each group around it."""
        edges, (name, steps) = await edges_of(self._session, run), path.steps()
        around = list(accumulate(steps, Path.step, initial=Path.of_task(name)))
        around[:0] = [
            Path.of_task(each) for each, entry in status.tasks.items() if entry.members and name.startswith(f"{each}.")
        ]
        get = (await entry_at(self._session, status, path)).get
        for each in reversed(around):
            before = list(edges.get(each.task, ()))
            for task in before:
                before += (parent for parent in edges[task] if parent not in before)
            prefix = len(each.task) - len(each.task.rpartition(".")[2]) if each.section == "items" else 0
            paths = (
                Path(each.section, each.key.rpartition(".")[0] + "." + task[prefix:]) if prefix else Path.of_task(task)
                for task in before
            )
            if found := troubled([(one, entry) for one in paths if (entry := get(one))]):
                async for finding in self._of_task(run, status, found[0]):
                    yield finding
                return

    async def _of_date(self, awaited: Awaited, waiter: str, path: Path) -> Findings:
        session, pipeline, date = self._session, awaited.pipeline, awaited.date
        if not (pipeline and date):
            return
        if await session.client.get(PIPELINES, session.namespace, pipeline) is None:
            yield self._kubectl("apply", "-f", "FILE", note=f"with the Pipeline {pipeline} in it")
            yield self._ours("mark", waiter, str(path), "failed", note="if that name is wrong")
            return
        async for finding in self._of_runs_for(awaited):
            yield finding

    async def _of_runs_for(self, awaited: Awaited, *, is_owed: bool = False) -> Findings:
        """With `is_owed`, a dataset lacks what the run of that date was to write."""
        session, pipeline, date = self._session, awaited.pipeline, awaited.date
        if not (pipeline and date):
            return
        every = await session.runs_of(pipeline)
        runs = _counting_for(date, every)
        runs.sort(
            key=lambda each: (
                each["metadata"]["name"] == awaited.run,
                each["status"]["phase"] != "Succeeded" and names.PARENT in each["metadata"].get("annotations", {}),
                each["metadata"]["creationTimestamp"],
            )
        )
        if not runs or awaited.task:
            undated = [each["metadata"]["name"] for each in every if "logicalDate" not in each["spec"]][-3:]
            yield (
                f"{pipeline} has no run {f'with {awaited.task} ' * bool(awaited.task)}for {shown(date)} now"
                + f"; runs that were given no date do not count: {', '.join(undated)}" * bool(undated)
            )
            of_date = Choice(pipeline, after=digits_of(date), before=digits_of(date) + END)
            for last in () if awaited.task else (await page_of(session, of_date, 1, (), hidden=every)).runs:
                if last.run["status"]["phase"] != RunPhase.SUCCEEDED:
                    async for finding in self._of_stored(last.handle):
                        yield finding
            yield self._ours("trigger", pipeline, "--date", shown(date))
            return
        async for finding in self._of_run(runs[-1]):
            yield finding
        if is_owed and runs[-1]["status"]["phase"] == RunPhase.SUCCEEDED:
            yield (
                "that run covers nothing: its task was skipped, failed, ran before the interval had ended or did not "
                "produce the dataset then, or the DatasetState has been deleted since"
            )
            yield self._ours("trigger", pipeline, "--date", shown(date))
