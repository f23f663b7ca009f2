"""Follows what holds a run up to its first cause, and say what would put that right."""

import contextlib
import re
import shlex
from collections.abc import AsyncIterator
from datetime import datetime
from typing import NamedTuple

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.packing import unpacked
from dagwright.engine.task.path import Instance
from dagwright.kube.client import POOLS, RUNS
from dagwright.remote.logs import Wanted, last_lines, open_log
from dagwright.remote.session import Refusal, Session
from dagwright.remote.wording import ROUTINE_REASONS, is_held

_TAIL_LINES = 12
_LONGEST_CHAIN = 50
_MOST_TASKS = 5
_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class Fix(NamedTuple):
    command: str
    note: str = ""


class Verdict(NamedTuple):
    run: str
    status: Json


class Culprit(NamedTuple):
    wanted: Wanted
    title: str
    phase: str
    reason: str | None
    message: str | None


class Tail(NamedTuple):
    lines: list[str]


Finding = str | Verdict | Culprit | Tail | Fix


def _culprits(status: Json) -> list[tuple[str, Json]]:
    """The tasks that failed or are held up, first the one that the run names. If there are none, one at work."""
    tasks = sorted(
        status.get("tasks", {}).items(),
        key=lambda each: not status["message"].startswith((f"{each[0]}:", f"{each[0]} ")),
    )
    failed = [each for each in tasks if each[1]["phase"] == "Failed" and status["phase"] != "Succeeded"]
    held = [each for each in tasks if is_held(each[1])]
    return (held + failed)[:_MOST_TASKS] or [each for each in tasks if each[1]["phase"] in ("Pending", "Running")][:1]


class Inquiry:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._visited: set[str] = set()

    def _ours(self, *words: str, note: str = "") -> Fix:
        return Fix(shlex.join(["dagwright", *words]) + self._session.flags, note)

    def _kubectl(self, *words: str, note: str = "") -> Fix:
        return Fix(shlex.join(["kubectl", *words]) + self._session.flags, note)

    async def of_run(self, run: Json) -> AsyncIterator[Finding]:
        name, status = run["metadata"]["name"], unpacked(run["status"])
        if name in self._visited or len(self._visited) >= _LONGEST_CHAIN:
            return
        self._visited.add(name)
        yield Verdict(name, status)
        if "phase" not in status:
            yield Fix(
                "kubectl get pods -A -l app.kubernetes.io/name=dagwright",
                "see that the controller runs and serves this namespace",
            )
        elif status["phase"] == "Queued" or (status["phase"] == "Failed" and "tasks" not in status):
            async for finding in self._not_started(run):
                yield finding
        elif "stopping" in status and "finishedAt" in status and status["phase"] != "Succeeded":
            yield self._ours("clear", name, "--failed", note="go on from where it was stopped")
        elif status["phase"] == "Cancelled":
            yield self._ours("clear", name, "--all", note="queue it again")
        else:
            for culprit in _culprits(status):
                async for finding in self._of_task(run, *culprit):
                    yield finding

    async def of_backfill(self, backfill: Json) -> AsyncIterator[Finding]:
        """Follows its earliest run that is under way, or else its earliest that failed."""
        metadata, status = backfill["metadata"], backfill["status"]
        yield Verdict(f"backfill/{metadata['name']}", status)
        runs = [
            run
            for run in await self._session.runs_of(backfill["spec"]["pipeline"])
            if run["metadata"].get("annotations", {}).get(names.BACKFILL_UID) == metadata["uid"]
            and run["status"]["phase"] != "Succeeded"
        ]
        if runs:
            async for finding in self.of_run(min(runs, key=lambda run: "finishedAt" in run["status"])):
                yield finding

    async def _of_other(self, name: str) -> AsyncIterator[Finding]:
        if other := await self._session.client.get(RUNS, self._session.namespace, name):
            async for finding in self.of_run(other):
                yield finding

    async def _not_started(self, run: Json) -> AsyncIterator[Finding]:
        pipeline, status = run["spec"]["pipeline"], run["status"]
        if status["reason"] in ("WaitingForRunSlot", "WaitingForSameDate"):
            running = [each for each in await self._session.runs_of(pipeline) if each["status"]["phase"] == "Running"]
            running.sort(key=lambda each: each["metadata"]["name"] not in status["message"])
            yield f"running now: {', '.join(each['metadata']['name'] for each in running[:10])}"
            for holder in running[:1]:
                async for finding in self.of_run(holder):
                    yield finding
        elif missing := re.search(r"ConfigMap (\S+), which is missing", status["message"]):
            yield self._kubectl(
                "create", "configmap", missing[1], "--from-literal=KEY=VALUE", note="the run then starts by itself"
            )
        elif status["reason"] == "Restored":
            yield self._kubectl("delete", f"dwr/{run['metadata']['name']}", note="if it has run, or need not")
            yield self._ours("clear", run["metadata"]["name"], "--all", note="to run it from the start")
        elif status["reason"] == "InvalidSpec":
            yield self._ours("trigger", pipeline, note="with the date and parameters put right; a run cannot be edited")
        else:
            yield self._kubectl("apply", "-f", "FILE", note="put the Pipeline right; the run then starts by itself")

    async def _of_task(self, run: Json, name: str, task: Json) -> AsyncIterator[Finding]:
        status, run_name, index = run["status"], run["metadata"]["name"], None
        items = [(Instance("items", key), item) for key, item in status.get("items", {}).items()]
        for instance, item in items:
            if instance.task == name and item.get("reason") not in ROUTINE_REASONS:
                index, task = instance.position, item
                break
        title = name if index is None else f"{name}[{index}]"
        wanted = Wanted(run_name, name, index=index)
        yield Culprit(wanted, title, task["phase"], task.get("reason"), task.get("message"))
        if "pod" in task and task["phase"] != "Pending":
            with contextlib.suppress(Refusal):
                log = await open_log(self._session, run, wanted, tail=_TAIL_LINES)
                if lines := (await last_lines(log, 20_000)).splitlines()[-_TAIL_LINES:]:
                    yield Tail(lines)
        async for finding in self._remedy(run, name, task):
            yield finding

    async def _remedy(self, run: Json, name: str, task: Json) -> AsyncIterator[Finding]:
        run_name, reason, message = run["metadata"]["name"], task.get("reason"), task.get("message", "")
        again = self._ours("clear", run_name, "--failed", note="add --latest if you have changed the Pipeline")
        further: AsyncIterator[Finding] | None = None
        if reason == "WaitingForPast":
            further = self._of_past(run, message)
        elif reason in ("WaitingForChild", "ChildFailed"):
            further = self._of_other(task["child"])
        elif reason == "WaitingForPipeline" and (other := re.search(r"the run of (\S+) for (\S+),", message)):
            further = self._of_date(*other.groups())
        elif reason == "WaitingForPool" and (pool := re.search(r"the pool (\S+), which has (\d+)", message)):
            held = (await self._session.existing(POOLS, pool[1]))["status"].get("holders", [])
            yield f"its slots are held by {', '.join(held) or 'nobody, but it has none'}"
            patch = f'{{"spec": {{"slots": {int(pool[2]) + 1}}}}}'
            yield self._kubectl(
                "patch", f"dwpool/{pool[1]}", "--type=merge", "-p", patch, note="or wait, or cancel a holder"
            )
        elif reason == "PoolNotFound":
            yield self._kubectl("apply", "-f", "FILE", note="with that Pool in it")
        elif reason == "WaitingForApproval":
            yield self._ours("approve", run_name, name, note="or add --reject")
        elif quota := re.search(r"exceeded quota: ([^,]+)", message):
            yield self._kubectl("edit", f"resourcequota/{quota[1]}", note="raise it, or wait for other pods to end")
        elif secret := re.search(r'secret "([^"]+)" not found', message):
            yield self._kubectl("create", "secret", "generic", secret[1], "--from-literal=KEY=VALUE")
        elif reason in _CANNOT_PULL:
            yield self._ours("cancel", run_name, note="unless you can push the image or grant access to it")
            yield self._ours("clear", run_name, "--failed", "--latest", note="once the Pipeline names the right image")
        elif task["phase"] == "Pending":
            yield self._kubectl("describe", f"pod/{task['pod']}")
        elif task["phase"] != "Failed":
            yield self._ours("mark", run_name, name, "failed", note="only if it should not be waited for")
        if further:
            async for finding in further:
                yield finding
        if reason == "ChildFailed":
            note = "once that run has succeeded; clearing this task would start another"
            yield self._ours("mark", run_name, name, "succeeded", note=note)
        elif task["phase"] == "Failed":
            yield again

    def _of_past(self, run: Json, message: str) -> AsyncIterator[Finding]:
        date = re.search(r"the run of (\d\S+Z)", message)
        return (
            self._of_date(run["spec"]["pipeline"], date[1])
            if date
            else self._not_started(run | {"status": run["status"] | {"reason": "WaitingForRunSlot"}})
        )

    async def _of_date(self, pipeline: str, date: str) -> AsyncIterator[Finding]:
        runs = [run for run in await self._session.runs_of(pipeline) if _same_time(run["status"]["logicalDate"], date)]
        if not runs:
            yield f"{pipeline} has no run for {date} now"
            yield self._ours("trigger", pipeline, "--date", date)
            return
        async for finding in self.of_run(max(runs, key=lambda run: run["metadata"]["creationTimestamp"])):
            yield finding


def _same_time(one: str, other: str) -> bool:
    return datetime.fromisoformat(one) == datetime.fromisoformat(other)
