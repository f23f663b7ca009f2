"""What the reconcilers share: the client, and the caches with their indexes."""

from collections.abc import Callable
from datetime import UTC, datetime

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import FINAL
from dagwright.engine.requests.answers import unanswered
from dagwright.engine.requests.restore import is_restored
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.kube.cache import Cache, key_of
from dagwright.kube.client import BACKFILLS, PIPELINES, RUNS, ApiError, Client, Resource
from dagwright.kube.events import Events
from dagwright.operator.settings import Settings


def labels(body: Json) -> dict[str, str]:
    found: dict[str, str] = body["metadata"].get("labels", {})
    return found


def annotations(body: Json) -> dict[str, str]:
    found: dict[str, str] = body["metadata"].get("annotations", {})
    return found


def is_active(pod: Json) -> bool:
    return names.ACTIVE in labels(pod)


def is_unfinished(body: Json) -> bool:
    return "deletionTimestamp" not in body["metadata"] and "finishedAt" not in body.get("status", {})


def needs_work(run: Json) -> bool:
    """A run that has ended may still have callbacks to see through, or requests to answer."""
    status = run.get("status", {})
    calling = any(entry["phase"] not in FINAL for entry in status.get("callbacks", {}).values())
    busy = "finishedAt" not in status or calling or bool(unanswered(run["spec"], status.get("requests", {})))
    return busy and "deletionTimestamp" not in run["metadata"]


def pipeline_key(body: Json) -> tuple[str, str]:
    return body["metadata"]["namespace"], body["spec"]["pipeline"]


class Cluster:
    def __init__(
        self, client: Client, settings: Settings, now: Callable[[], datetime] = lambda: datetime.now(UTC)
    ) -> None:
        self.client, self.settings, self.now = client, settings, now
        # None stands for all of them.
        self.namespaces: tuple[str | None, ...] = settings.namespaces or (None,)
        self.events = Events(client)
        self.pipelines, self.states, self.backfills, self.pools, self.runs, self.pods = (Cache() for _ in range(6))

        self.heirs = self.pipelines.index(lambda pipeline: pipeline["spec"].get("extends"))
        self.open_backfills = self.backfills.index(lambda b: b["spec"]["pipeline"] if is_unfinished(b) else None)
        self.open_runs = self.runs.index(
            lambda run: run["spec"]["pipeline"] if is_unfinished(run) and not is_restored(run) else None
        )
        self.made_runs = self.runs.index(lambda run: run["spec"]["pipeline"] if names.TRIGGER in labels(run) else None)
        self.backfill_runs = self.runs.index(lambda run: annotations(run).get(names.BACKFILL))
        self.child_runs = self.runs.index(lambda run: annotations(run).get(names.PARENT))
        # A released pod stays cached until the watch drops it, so that a late event cannot bring it back.
        self.run_pods = self.pods.index(lambda pod: annotations(pod).get(names.RUN) if is_active(pod) else None)

    async def stamped(self, resource: Resource, body: Json, wanted_labels: Json | None = None) -> Json:
        """With its own UID as an annotation, which tells it from a copy that comes back from a backup."""
        uid, version = body["metadata"]["uid"], body["metadata"]["resourceVersion"]
        if annotations(body).get(names.OWN_UID) == uid and (wanted_labels or {}).items() <= labels(body).items():
            return body
        metadata = {"labels": wanted_labels or {}, "annotations": {names.OWN_UID: uid}, "resourceVersion": version}
        if (patched := await self.client.patch(resource, *key_of(body), {"metadata": metadata})) is None:
            raise ApiError(409, "it was deleted meanwhile")
        {RUNS: self.runs, PIPELINES: self.pipelines, BACKFILLS: self.backfills}[resource].refresh(patched)
        return patched

    def backfill_of(self, run: Json) -> Json | None:
        """The unfinished backfill that made the run."""
        key = self.backfill_runs.key_for(run)
        backfill = self.backfills.get(key) if key else None
        if backfill is None or not is_unfinished(backfill) or pipeline_key(backfill) != pipeline_key(run):
            return None
        return backfill if backfill["metadata"]["uid"] == annotations(run).get(names.BACKFILL_UID) else None

    def parent_of(self, run: Json) -> Json | None:
        key = self.child_runs.key_for(run)
        parent = self.runs.get(key) if key else None
        return parent if parent and parent["metadata"]["uid"] == annotations(run).get(names.PARENT_UID) else None

    def identity_of(self, run: Json) -> RunIdentity:
        namespace, name = key_of(run)
        url = (self.settings.run_url or "").replace("{namespace}", namespace).replace("{name}", name)
        return RunIdentity.of(run, url or self.client.server + RUNS.path(namespace, name))
