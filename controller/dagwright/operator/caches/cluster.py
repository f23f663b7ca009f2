"""Holds what the reconcilers share: the client, and the caches with their indexes."""

import contextlib
import logging
import re
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.engine.datasets.mentions import may_read, may_write
from dagwright.engine.requests.listing import unanswered
from dagwright.engine.requests.restore import is_restored
from dagwright.engine.schedule.retention import is_calling
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.kube.cache import Cache, key_of
from dagwright.kube.client import (
    BACKFILLS,
    DATASET_STATES,
    DATASETS,
    PIPELINES,
    PODS,
    POOLS,
    RUNS,
    STATES,
    ApiError,
    Client,
    Resource,
)
from dagwright.kube.events import Events
from dagwright.operator.caches.watches import Watches
from dagwright.operator.settings import Settings

log = logging.getLogger(__name__)


def labels(body: Json) -> dict[str, str]:
    found: dict[str, str] = body["metadata"].get("labels", {})
    return found


def annotations(body: Json) -> dict[str, str]:
    found: dict[str, str] = body["metadata"].get("annotations", {})
    return found


def is_active(pod: Json) -> bool:
    return names.ACTIVE in labels(pod)


def has_teardown_finalizer(body: Json) -> bool:
    return names.TEARDOWN_FINALIZER in body["metadata"].get("finalizers", ())


def is_unfinished(body: Json) -> bool:
    """Tells whether a run or a backfill has yet to end. A deleted run has, while its teardown is running."""
    gone = "deletionTimestamp" in body["metadata"] and not has_teardown_finalizer(body)
    return not gone and "finishedAt" not in body.get("status", {})


def is_open(run: Json) -> bool:
    """Tells whether a run is unfinished and will go on by itself, which a copy from a backup does not."""
    return is_unfinished(run) and not is_restored(run)


def has_outbox(run: Json) -> bool:
    """Tells whether a run has changes that its datasets may lack. Those of a copy from a backup do not count."""
    return "outbox" in run.get("status", {}) and not is_restored(run)


def needs_work(run: Json) -> bool:
    """Tells whether a run must be reconciled. One that has ended may still have callbacks or requests, say."""
    status = run.get("status", {})
    busy = "finishedAt" not in status or is_calling(run) or bool(unanswered(run["spec"], status.get("requests", {})))
    busy = busy or "outbox" in status
    return has_teardown_finalizer(run) or (busy and "deletionTimestamp" not in run["metadata"])


def pipeline_key(body: Json) -> tuple[str, str]:
    return body["metadata"]["namespace"], body["spec"]["pipeline"]


@contextlib.contextmanager
def alone(metadata: Json) -> Iterator[None]:
    """Keeps the failure of a chore on one object from ending the pass over all the others."""
    about = {"namespace": metadata["namespace"], "object": metadata["name"]}
    try:
        yield
    except ApiError as error:
        if error.code in (0, 429):
            raise
        log.warning("housekeeping leaves out %s/%s: %s", *about.values(), error, extra=about)
    except Exception:
        log.exception("housekeeping failed on %s/%s", *about.values(), extra=about)


def _root_of_descendant(run: Json) -> str | None:
    depth = annotations(run).get(names.DEPTH, "")
    return annotations(run).get(names.ROOT_UID) if re.fullmatch(r"[0-9]{1,9}", depth) and int(depth) >= 2 else None


class Cluster:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
        *,
        only: Resource | None = None,
    ) -> None:
        """With `only`, that kind alone is watched."""
        self.client, self.settings, self.now = client, settings, now
        # None stands for all of them.
        self.namespaces: tuple[str | None, ...] = tuple(dict.fromkeys(settings.namespaces)) or (None,)
        self.events = Events(client)
        self.pipelines, self.states, self.backfills, self.pools, self.runs, self.pods = (Cache() for _ in range(6))
        self.datasets, self.dataset_states = Cache(), Cache()
        kinds = (
            (PIPELINES, self.pipelines, ""),
            (STATES, self.states, ""),
            (BACKFILLS, self.backfills, ""),
            (POOLS, self.pools, ""),
            (DATASETS, self.datasets, ""),
            (DATASET_STATES, self.dataset_states, ""),
            (RUNS, self.runs, ""),
            (PODS, self.pods, names.ACTIVE),
        )
        self.watches = Watches(self.namespaces, (each for each in kinds if only in (None, each[0])))
        self._caches = {resource: cache for resource, cache, _ in kinds}

        self.heirs = self.pipelines.index(lambda pipeline: pipeline["spec"].get("extends"))
        self.pollers = self.pipelines.index(lambda pipeline: pipeline["spec"].get("pollsFor"))
        self.writers, self.readers = self.pipelines.mentions(may_write), self.pipelines.mentions(may_read)
        self.open_backfills = self.backfills.index(lambda b: b["spec"]["pipeline"] if is_unfinished(b) else None)
        self.open_runs = self.runs.index(lambda run: run["spec"]["pipeline"] if is_open(run) else None)
        # The finished runs that Dagwright made, which are the only ones that it prunes.
        self.prunable_runs = self.runs.index(
            lambda run: run["spec"]["pipeline"] if names.TRIGGER in labels(run) and not is_unfinished(run) else None
        )
        self.runs_with_outbox = self.runs.index(lambda run: run["spec"]["pipeline"] if has_outbox(run) else None)
        self.runs_for_updates = self.runs.index(
            lambda run: run["spec"]["pipeline"] if names.UPDATES in annotations(run) else None
        )
        # Grandchildren and deeper, by the UID of their first ancestor.
        self.descendants = self.runs.index(_root_of_descendant)
        # Unfinished runs by the UID of their first ancestor, or by their own if they have none.
        self.open_families = self.runs.index(
            lambda run: annotations(run).get(names.ROOT_UID, run["metadata"]["uid"]) if is_open(run) else None
        )
        self.backfill_runs = self.runs.index(lambda run: annotations(run).get(names.BACKFILL))
        self.child_runs = self.runs.index(lambda run: annotations(run).get(names.PARENT))
        # A released pod stays cached until the watch drops it, so that a late event cannot bring it back.
        self.run_pods = self.pods.index(lambda pod: annotations(pod).get(names.RUN) if is_active(pod) else None)

    async def in_each_namespace(self, chore: Callable[[str | None], Awaitable[None]]) -> None:
        """Does a chore wherever the caches are current. Its failure in one namespace does not keep it from the next."""
        for namespace in filter(self.watches.are_current, self.namespaces):
            where, about = namespace or "all namespaces", {"namespace": namespace}
            try:
                await chore(namespace)
            except ApiError as error:
                log.warning("housekeeping in %s is put off: %s", where, error, extra=about)
            except Exception:
                log.exception("housekeeping in %s failed", where, extra=about)

    async def stamped(self, resource: Resource, body: Json, wanted_labels: Json | None = None) -> Json:
        """Annotates an object with its own UID, which tells it from a copy that comes back from a backup."""
        uid, version = body["metadata"]["uid"], body["metadata"]["resourceVersion"]
        if annotations(body).get(names.OWN_UID) == uid and (wanted_labels or {}).items() <= labels(body).items():
            return body
        metadata = {"labels": wanted_labels or {}, "annotations": {names.OWN_UID: uid}, "resourceVersion": version}
        if (patched := await self.client.patch(resource, *key_of(body), {"metadata": metadata})) is None:
            raise ApiError(409, "it was deleted meanwhile")
        self._caches[resource].refresh(patched)
        return patched

    def backfill_of(self, run: Json) -> Json | None:
        """Returns the backfill that made the run, if it is unfinished."""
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
