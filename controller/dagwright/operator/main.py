"""Wires the controller together and runs it."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Collection, Coroutine
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from dagwright.api.pipeline import PipelineSpec
from dagwright.api.run import PipelineRunSpec, PipelineRunStatus, TaskStatus
from dagwright.api.state import PipelineStateSpec
from dagwright.api.task import Task
from dagwright.kube.cache import Key
from dagwright.kube.client import BACKFILLS, DATASETS, PIPELINES, POOLS, RUNS, ApiError, Client
from dagwright.kube.lease import Lease
from dagwright.kube.queue import Handler, WorkQueue
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.caches.feed import start_feeding
from dagwright.operator.endpoints import serving_metrics, serving_reports
from dagwright.operator.liveness import Liveness
from dagwright.operator.reconcilers.backfills import BackfillReconciler
from dagwright.operator.reconcilers.datasets import DatasetReconciler
from dagwright.operator.reconcilers.pipelines import PipelineReconciler
from dagwright.operator.reconcilers.pools import PoolReconciler
from dagwright.operator.reconcilers.runs import RunReconciler
from dagwright.operator.routing import Routing
from dagwright.operator.services import Services
from dagwright.operator.settings import Settings

log = logging.getLogger(__name__)

_HOUSEKEEPING_SECONDS = 120


async def _now_and_then(chore: Callable[[], Awaitable[None]], sooner: asyncio.Event | None = None) -> None:
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HOUSEKEEPING_SECONDS):
                await (sooner or asyncio.Event()).wait()
        try:
            await chore()
        except ApiError as error:
            log.warning("housekeeping is put off: %s", error)
        except Exception:
            log.exception("housekeeping failed")


async def until_one_ends(tasks: Collection[asyncio.Task[Any]]) -> NoReturn:
    """Raises as soon as a task has ended, in whatever way. It does not wait for the others, which might hang."""
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    ended = done.pop()
    raise RuntimeError(f"{ended.get_name()} has ended") from None if ended.cancelled() else ended.exception()


class Controller:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.services = cluster, Services(cluster)
        Routing(self.services)
        self.liveness = Liveness(cluster.watches)

    def _serve(self, queue: WorkQueue, reconcile: Handler, workers: int) -> Coroutine[Any, Any, None]:
        watches = self._cluster.watches

        async def handle(key: Key) -> datetime | None:
            try:
                if watches.are_current(key[0]):
                    return await reconcile(key)
                watches.put_off(key, queue.add)
                return None
            finally:
                self.liveness.note_progress(queue)

        self.liveness.note_progress(queue)
        return queue.serve(handle, workers)

    async def work(self) -> NoReturn:
        """Runs the reconcilers and the housekeeping, in each namespace for as long as its caches are current."""
        cluster, services, shown = self._cluster, self.services, self.services.errors.shown_for
        jobs = [
            self._serve(services.run_queue, shown(RUNS, cluster.runs, RunReconciler(services)), 64),
            self._serve(services.pipeline_queue, shown(PIPELINES, cluster.pipelines, PipelineReconciler(services)), 64),
            self._serve(services.backfill_queue, shown(BACKFILLS, cluster.backfills, BackfillReconciler(services)), 16),
            self._serve(services.pool_queue, shown(POOLS, cluster.pools, PoolReconciler(cluster, services.pools)), 16),
            self._serve(services.dataset_queue, shown(DATASETS, cluster.datasets, DatasetReconciler(services)), 16),
            cluster.events.send_forever(),
            _now_and_then(partial(cluster.in_each_namespace, partial(cluster.watches.drop_vanished, cluster.client))),
            _now_and_then(partial(cluster.in_each_namespace, services.revisions.clean_up)),
            _now_and_then(partial(cluster.in_each_namespace, services.finalizers.clean_up)),
            *map(services.revisions.watch_deletions, cluster.namespaces),
            _now_and_then(services.finished_pods.delete_old, services.finished_pods.crowded),
            _now_and_then(services.workspaces.clean_up, services.workspaces.due),
            *([services.store.keep_checking()] if cluster.settings.store else ()),
        ]
        services.archiver.begin()
        services.metrics.leading = True
        await until_one_ends([asyncio.create_task(job, name=repr(job)) for job in jobs])


def _build_models() -> None:
    """Builds the models that every run needs. The first run would otherwise wait for that."""
    for model in (PipelineSpec, Task, PipelineRunSpec, PipelineRunStatus, TaskStatus, PipelineStateSpec):
        model.model_rebuild()


def _leave(lease: Lease | None, code: int) -> NoReturn:
    """Ends the process without waiting for any task or thread. All state is in the cluster, so nothing is lost."""
    try:
        if lease:
            lease.release()
    finally:
        os._exit(code)


def _leave_on_signals(lease: Lease | None) -> None:
    """Sets handlers that run even while the event loop is blocked."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: _leave(lease, 0))


async def _lead(cluster: Cluster, controller: Controller, lease: Lease | None) -> NoReturn:
    if lease:
        lease.start()
        await lease.acquire(cluster.client)
    controller.liveness.begin()
    await controller.services.store.read_secret()
    feeding = await start_feeding(cluster.client, cluster.watches)
    # kopf has just put its own handlers in their place.
    _leave_on_signals(lease)
    await until_one_ends([*feeding, asyncio.create_task(controller.work(), name="the work")])


async def serve(client: Client, settings: Settings) -> None:
    controller = Controller(cluster := Cluster(client, settings))
    services, liveness = controller.services, controller.liveness
    # In a pod both parts survive a restart of the container, which so gets its own Lease back at once.
    holder = f"{socket.gethostname()}-{os.getpid()}"
    lease = Lease(settings.context, settings.lease, holder, liveness) if settings.lease else None
    _leave_on_signals(lease)
    async with contextlib.AsyncExitStack() as stack:
        if settings.listen:
            await stack.enter_async_context(serving_metrics(settings.listen, services.metrics, liveness))
        if settings.reports:
            await stack.enter_async_context(
                serving_reports(settings.reports, client.server, services.reports, services.handovers)
            )
        _build_models()
        try:
            await _lead(cluster, controller, lease)
        except BaseException:
            log.exception("the controller cannot go on")
            _leave(lease, 1)
