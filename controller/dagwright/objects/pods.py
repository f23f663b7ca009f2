"""Follows the pods of a Job, or a Pod: it has their logs copied, and notes how they ended."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from dagwright.api.fields import Json
from dagwright.engine.templating.endings import conditions_of
from dagwright.kube.client import EVENTS, PODS, ApiError, Client
from dagwright.objects.logs import Logs, Source
from dagwright.pods.object_pods import container_statuses, interruption, is_at_work
from dagwright.pods.observe import has_ended, sidecars_of, why_not_started
from dagwright.runner.protocol import TaskError

_PAUSE_SECONDS = 1
_EXPLAIN_AFTER = 10
# After a pod has failed, a Job waits up to this many seconds before it makes the next.
_LONGEST_BACKOFF = 600
_RIGHTS = "to see its log here, let the service account list and watch pods and get pods/log"


def _selector(body: Json) -> dict[str, str]:
    if body["kind"] != "Job":
        return {"fieldSelector": f"metadata.name={body['metadata']['name']}"}
    labels = body["spec"]["selector"].get("matchLabels", {})
    return {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}


class ObjectPods:
    def __init__(self, client: Client, body: Json) -> None:
        self._client, self._selector = client, _selector(body)
        self._namespace: str = body["metadata"]["namespace"]
        self._uid: str = body["metadata"]["uid"]
        self._logs = Logs(client, self._namespace)
        self._is_refused, self._explain_at, self._explained = False, 0.0, ""
        # These are the pods that have not ended, by name.
        self._live: dict[str, Json] = {}
        # These are the phases of the pods that have ended by themselves, and what has interrupted the others.
        self._phases: dict[str, str] = {}
        self._interruptions: dict[str, str] = {}
        self._ended: set[Source] = set()
        # These are the `terminated` states of the containers that have failed by themselves, in that order.
        self._failures: dict[Source, Json] = {}

    def _note(self, pod: Json, *, is_gone: bool = False) -> None:
        metadata, name = pod["metadata"], pod["metadata"]["name"]
        if all(each["uid"] != self._uid for each in (metadata, *metadata.get("ownerReferences", ()))):
            return
        self._live[name] = pod
        if is_gone or has_ended(pod):
            del self._live[name]
        if name not in self._phases and (cause := interruption(pod)):
            self._interruptions.setdefault(name, cause)
        if name not in self._interruptions and has_ended(pod):
            self._phases[name] = pod["status"]["phase"]
        for status in container_statuses(pod):
            self._note_container(pod, status)

    def _note_container(self, pod: Json, status: Json) -> None:
        name, earlier = pod["metadata"]["name"], status.get("lastState", {})
        # A container that waits to be restarted still has the log of its last run.
        logged = earlier if "waiting" in status["state"] else status["state"]
        for state in filter(None, (earlier, logged)):
            ending = state.get("terminated", {})
            source = Source(name, status["name"], ending.get("containerID") or status.get("containerID", ""))
            if state is logged:
                may_restart = pod["spec"].get("restartPolicy") != "Never" or status["name"] in sidecars_of(pod)
                self._logs.copy(source, may_restart=may_restart)
            if ending:
                self._ended.add(source)
            if ending.get("exitCode") and name not in self._interruptions and status["name"] not in sidecars_of(pod):
                self._failures[source] = ending

    async def _list(self) -> None:
        try:
            pods = [
                pod async for pod in self._client.list(PODS, self._namespace, metadata_only=False, **self._selector)
            ]
        except ApiError as error:
            print(f"Its pods cannot be listed: {error}")
            self._is_refused = error.code == 403
            return
        self._live.clear()
        for pod in pods:
            self._note(pod)

    async def _watch(self) -> None:
        while not self._is_refused:
            with contextlib.suppress(ApiError):
                async for event in self._client.watch(PODS, self._namespace, "", **self._selector):
                    self._note(event["object"], is_gone=event["type"] == "DELETED")
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._list()

    async def _why_idle(self) -> str:
        if pod := next(iter(self._live.values()), None):
            return ": ".join(why_not_started(pod))
        # Only an Event tells of a pod that was refused, such as for a quota.
        selector = f"involvedObject.uid={self._uid},reason=FailedCreate"
        with contextlib.suppress(ApiError):
            if events := [each async for each in self._client.list(EVENTS, self._namespace, fieldSelector=selector)]:
                return str(max(events, key=lambda event: event.get("lastTimestamp") or "")["message"])
        return "it has no pod; a quota or an admission policy may refuse it"

    async def follow(self, is_suspended: Callable[[], bool], start_timeout: float) -> None:
        """Goes on until it is cancelled. Raises TaskError if no pod is at work for that long."""
        since, ended, watching = time.monotonic(), 0, asyncio.create_task(self._watch())
        try:
            while True:
                await asyncio.wait([watching], timeout=_PAUSE_SECONDS)
                if watching.done():
                    # This raises what has ended the watch, unless it was a lack of rights.
                    await watching
                    await asyncio.Future()
                # A quick pod can end without ever having been seen at work.
                if any(map(is_at_work, self._live.values())) or is_suspended() or len(self._phases) > ended:
                    since, ended = time.monotonic(), len(self._phases)
                is_backing_off = bool(self._failures or self._interruptions)
                if (idle := time.monotonic() - since) > start_timeout + _LONGEST_BACKOFF * is_backing_off:
                    raise TaskError(f"its pod did not start within startTimeout; {await self._why_idle()}")
                if idle > _EXPLAIN_AFTER and not is_backing_off:
                    await self._explain()
        finally:
            watching.cancel()

    async def _explain(self) -> None:
        if time.monotonic() > self._explain_at:
            self._explain_at, why = time.monotonic() + _EXPLAIN_AFTER, await self._why_idle()
            if why != self._explained:
                self._explained = why
                print(f"No pod is at work: {why}")

    async def drain(self) -> None:
        """Takes a last look at the pods, and waits for their logs."""
        if not self._is_refused:
            await self._list()
        await self._logs.drain(self._ended)

    def interruption_counted_as_success(self, job: Json) -> str | None:
        """Returns what interrupted a pod that then exited 0, if the Job has counted that as work done."""
        # Once its success policy is met, a Job deletes the other pods itself.
        if conditions_of(job).get("Complete", {}).get("reason") == "SuccessPolicy":
            return None
        done = sum(phase == "Succeeded" for phase in self._phases.values())
        return self.interruption() if done < job["status"].get("succeeded", 0) else None

    def interruption(self) -> str | None:
        return next(iter(self._interruptions.values()), None)

    @property
    def has_failure(self) -> bool:
        return bool(self._failures)

    def failure(self, *, quote: bool) -> str | None:
        """Describes the container that failed last."""
        rights = _RIGHTS if self._is_refused or self._logs.is_refused else None
        if not self._failures:
            return rights
        source, ending = max(self._failures.items(), key=lambda each: each[1].get("finishedAt") or "")
        code = f"exit code {ending['exitCode']}" + " (out of memory)" * (ending.get("reason") == "OOMKilled")
        if not quote:
            return f"{code}; its log is not quoted, as it could hold a secret"
        return ": ".join(filter(None, (code, self._logs.last_lines(source) or rights or ending.get("message"))))
