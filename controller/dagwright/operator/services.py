"""Builds the parts of the controller that more than one reconciler uses."""

import asyncio
from weakref import WeakValueDictionary

from dagwright.kube.cache import Key
from dagwright.kube.queue import WorkQueue
from dagwright.operator.allocators.pool_slots import Pools
from dagwright.operator.allocators.preparations import Preparations
from dagwright.operator.allocators.run_slots import RunSlots
from dagwright.operator.allocators.threads import Threads
from dagwright.operator.archiver.archiver import Archiver
from dagwright.operator.archiver.background import Background
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.caches.datasets import Datasets
from dagwright.operator.caches.lineage import Lineage
from dagwright.operator.caches.platforms import Platforms
from dagwright.operator.caches.revisions import Revisions
from dagwright.operator.caches.states import States
from dagwright.operator.caches.store import StoreLink
from dagwright.operator.handovers import Handovers
from dagwright.operator.housekeeping.finished_pods import FinishedPods
from dagwright.operator.housekeeping.quotas import Quotas
from dagwright.operator.housekeeping.workspaces import Workspaces
from dagwright.operator.metrics import Metrics
from dagwright.operator.reconcilers.deletion import Finalizers
from dagwright.operator.reconcilers.errors import RecurringErrors
from dagwright.operator.reconcilers.publishing import Publisher
from dagwright.operator.reports import Reports


class Services:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.threads = Threads()
        self.store = StoreLink(cluster.client, cluster.settings.store)
        self.catalog = Catalog(cluster, self.threads)
        self.states = States(cluster)
        self.run_slots = RunSlots(cluster, self.catalog, self.states)
        self.datasets = Datasets(cluster, self.catalog)
        self.lineage = Lineage(cluster, self.catalog, self.datasets, self.states, self.run_slots)
        self.publisher = Publisher(cluster, self.catalog, self.datasets)
        self.preparations = Preparations(cluster)
        self.revisions = Revisions(cluster, self.threads)
        self.platforms = Platforms(cluster)
        self.errors = RecurringErrors(cluster)
        self.pipeline_queue = WorkQueue("Pipeline", cluster.now)
        self.backfill_queue = WorkQueue("Backfill", cluster.now)
        self.run_queue = WorkQueue("PipelineRun", cluster.now)
        self.background = Background(self.run_queue)
        self._making: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()
        self.pool_queue = WorkQueue("Pool", cluster.now)
        self.dataset_queue = WorkQueue("Dataset", cluster.now)
        self.pools = Pools(cluster, self.run_queue.add, self.pool_queue.add)
        self.reports = Reports(cluster, self.run_queue.add)
        self.handovers = Handovers(cluster, self.reports, self.run_queue.add)
        queues = self.pipeline_queue, self.backfill_queue, self.run_queue, self.pool_queue, self.dataset_queue
        self.metrics = Metrics(cluster, self.pools, self.reports, self.handovers, self.errors, queues, self.store)
        self.archiver = Archiver(cluster, self.store, self.catalog, self.revisions, self.run_queue, self.metrics)
        self.finished_pods = FinishedPods(cluster, self.archiver)
        self.workspaces = Workspaces(cluster, self.finished_pods, self.archiver)
        self.quotas = Quotas(cluster, self.finished_pods, self.workspaces)
        self.finalizers = Finalizers(cluster, self.quotas)

    def making_runs(self, key: Key) -> asyncio.Lock:
        """Returns the lock to hold from counting the runs of a pipeline or a family until another has been made."""
        return self._making.setdefault(key, asyncio.Lock())
