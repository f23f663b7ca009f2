"""Collects the Prometheus metrics. No label names a run or a task, and a Pipeline's series go when it does."""

from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dagwright.api.fields import Json
from dagwright.api.run import FINAL, PipelineRunStatus
from dagwright.engine.status.diff import changed_entries
from dagwright.engine.status.reasons import Reason
from dagwright.kube.cache import Key, key_of
from dagwright.kube.queue import WorkQueue
from dagwright.operator.allocators.pool_slots import Pools
from dagwright.operator.caches.cluster import Cluster, pipeline_key
from dagwright.operator.caches.store import StoreLink
from dagwright.operator.handovers import Handovers
from dagwright.operator.reconcilers.errors import RecurringErrors
from dagwright.operator.reports import Reports

_LONG = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
_SHORT = (0.01, 0.02, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_PIPELINE = ("namespace", "pipeline")
_ENDINGS = ("Succeeded", "Failed", "Cancelled")


def _gauge(name: str, help_text: str, labels: Iterable[str], samples: Iterable[tuple[Iterable[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"dagwright_{name}", help_text, labels=list(labels))
    for values, value in samples:
        family.add_metric(list(values), value)
    return family


def _counter(name: str, help_text: str, label: str, counts: Mapping[Any, int]) -> Metric:
    family = CounterMetricFamily(f"dagwright_{name}", help_text, labels=[label])
    for value, count in counts.items():
        family.add_metric([str(value)], count)
    return family


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class Metrics(Collector):
    def __init__(
        self,
        cluster: Cluster,
        pools: Pools,
        reports: Reports,
        handovers: Handovers,
        errors: RecurringErrors,
        queues: Iterable[WorkQueue],
        store: StoreLink,
    ) -> None:
        self._cluster, self._pools, self._reports, self._queues = cluster, pools, reports, list(queues)
        self._errors, self._handovers = errors, handovers
        self._runs: defaultdict[Key, Tally[str]] = defaultdict(Tally)
        self._tasks: defaultdict[Key, Tally[str]] = defaultdict(Tally)
        # This is when a run last ended in each phase. It is kept here as that run may be pruned.
        self._last: defaultdict[Key, dict[str, float]] = defaultdict(dict)
        self.leading = False
        self.archive_backlog: Callable[[], int] | None = None
        self._store = store
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def histogram(name: str, help_text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"dagwright_{name}_seconds", help_text, labels, buckets=buckets, registry=registry)

        self._run_duration = histogram("run_duration", "From a run's start to its end.", _LONG, "phase")
        self._task_duration = histogram("task_duration", "How long a task's last attempt ran.", _LONG, "phase")
        for phase in _ENDINGS:  # from zero, or Prometheus would miss the first increase
            self._run_duration.labels(phase)
            self._task_duration.labels(phase)
        self.start_delay = histogram(
            "task_start_delay", "From the news that made a task ready to its pod existing.", _SHORT
        )
        self.schedule_lag = histogram("schedule_lag", "From a tick to its run existing, backlogs left out.", _SHORT)
        self.lost_logs = Counter(
            "dagwright_archive_lost_logs", "Pods deleted before the archive had their log.", registry=registry
        )
        self.lost_runs = Counter(
            "dagwright_archive_lost_runs", "Finished runs that the archive will never get.", registry=registry
        )
        registry.register(self)
        cluster.runs.listeners.append(self._run_changed)
        cluster.pipelines.listeners.append(self._pipeline_changed)

    def _run_changed(self, _: Json | None, run: Json | None, __: bool) -> None:
        status = (run or {}).get("status", {})
        if run and "finishedAt" in status and self._cluster.pipelines.get(pipeline_key(run)):
            last = self._last[pipeline_key(run)]
            last[status["phase"]] = max(last.get(status["phase"], 0), _seconds(status["finishedAt"]))

    def _pipeline_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and not new:
            for series in (self._runs, self._tasks, self._last):
                series.pop(key_of(old), None)

    def recorded(self, pipeline: Key, old: PipelineRunStatus, new: PipelineRunStatus) -> None:
        exists = self._cluster.pipelines.get(pipeline) is not None
        for path, before, task in changed_entries(old, new):
            if path.section == "tasks" and task.phase in FINAL and before.phase != task.phase:
                if exists:
                    self._tasks[pipeline][task.phase] += 1
                if task.started_at and task.finished_at:
                    self._task_duration.labels(task.phase).observe((task.finished_at - task.started_at).total_seconds())
        if new.finished_at and new.phase != old.phase:
            if exists:
                self._runs[pipeline][str(new.phase)] += 1
            if new.started_at:
                self._run_duration.labels(new.phase).observe(max(0, (new.finished_at - new.started_at).total_seconds()))

    def _pipeline_metrics(self) -> Iterator[Metric]:
        cluster = self._cluster
        statuses = {key_of(pipeline): pipeline.get("status", {}) for pipeline in cluster.pipelines.all()}
        for name, tallies, always in (("runs", self._runs, _ENDINGS), ("tasks", self._tasks, ("Succeeded", "Failed"))):
            family = CounterMetricFamily(
                f"dagwright_{name}", f"{name.title()} that have ended.", labels=[*_PIPELINE, "phase"]
            )
            for key in statuses:
                for phase, count in (dict.fromkeys(always, 0) | tallies.get(key, {})).items():
                    family.add_metric([*key, phase], count)
            yield family
        for word, phase in (("success", "Succeeded"), ("failure", "Failed")):
            last = ((key, times[phase]) for key, times in self._last.items() if phase in times)
            yield _gauge(
                f"pipeline_last_{word}_timestamp_seconds", f"When a run last {phase.lower()}.", _PIPELINE, last
            )
        upcoming = ((key, _seconds(status["nextRun"])) for key, status in statuses.items() if "nextRun" in status)
        yield _gauge("pipeline_next_run_timestamp_seconds", "When the next scheduled run is due.", _PIPELINE, upcoming)
        valid = (
            (key, status["conditions"][0]["status"] == "True")
            for key, status in statuses.items()
            if "conditions" in status
        )
        yield _gauge("pipeline_valid", "Whether the definition is valid.", _PIPELINE, valid)
        live = {key: runs for key in statuses if (runs := cluster.open_runs[key])}
        active = Tally(
            (*key, run.get("status", {}).get("phase", "Queued")) for key, runs in live.items() for run in runs
        )
        yield _gauge("active_runs", "Runs that are queued or running.", (*_PIPELINE, "phase"), active.items())
        late = (
            (key, sum(bool({"late", "lateTasks"} & set(run.get("status", ()))) for run in runs))
            for key, runs in live.items()
        )
        yield _gauge("late_runs", "Unfinished runs that have passed a lateAfter.", _PIPELINE, late)
        waiting = ((key, sum(map(_waits_for_data, runs))) for key, runs in live.items())
        yield _gauge("runs_waiting_for_data", "Queued runs whose datasets do not cover them.", _PIPELINE, waiting)
        stalled = ((key, sum(map(_is_stalled, runs))) for key, runs in live.items())
        yield _gauge("stalled_runs", "Runs that cannot start until something is put right.", _PIPELINE, stalled)

    def _dataset_metrics(self) -> Iterator[Metric]:
        statuses = {key_of(dataset): dataset.get("status", {}) for dataset in self._cluster.datasets.all()}

        def gauge(name: str, help_text: str, field: str, measure: Callable[[Any], float]) -> Metric:
            samples = ((key, measure(status[field])) for key, status in statuses.items() if field in status)
            return _gauge(f"dataset_{name}", help_text, ("namespace", "dataset"), samples)

        yield gauge("last_update_timestamp_seconds", "When it was last updated.", "lastUpdate", _seconds)
        yield gauge("fresh", "Whether its newest data is within freshWithin.", "freshness", "Fresh".__eq__)
        yield gauge(
            "covered_until_timestamp_seconds",
            "Where its coverage ends.",
            "covered",
            lambda each: _seconds(each[-1]["end"]),
        )
        yield gauge(
            "stale_from_timestamp_seconds",
            "Where its first stale interval starts.",
            "stale",
            lambda each: _seconds(each[0]["start"]),
        )

    def collect(self) -> Iterator[Metric]:
        yield _gauge("leader", "Whether this replica is the one at work.", (), [((), self.leading)])
        client = self._cluster.client
        yield _counter("api_calls", "Kubernetes API calls, watches left out.", "method", client.calls)
        yield _counter("api_errors", "Failed ones; code 0 is no answer.", "code", {0: 0} | client.errors)
        yield _counter("runner_reports", "Reports of a success from a task's pod.", "result", self._reports.counts)
        yield _counter(
            "pods_ahead", "Pods that were started ahead, by what came of them.", "result", self._handovers.counts
        )
        if not self.leading:
            return
        yield from self._pipeline_metrics()
        yield from self._dataset_metrics()
        failing = self._errors.counts().items()
        yield _gauge("recurring_errors", "Objects that keep failing to reconcile.", ("namespace", "resource"), failing)
        pools = {key_of(pool): pool["spec"].get("slots") for pool in self._cluster.pools.all()}
        for name, help_text, measure in (
            ("slots", "A pool's size.", pools.__getitem__),
            ("used_slots", "Slots in use.", lambda pool: len(self._pools.holders(pool))),
            ("waiting_tasks", "Tasks that wait only for a slot.", lambda pool: len(self._pools.waiting(pool))),
        ):
            known = ((pool, value) for pool in pools if (value := measure(pool)) is not None)
            yield _gauge(f"pool_{name}", help_text, ("namespace", "pool"), known)
        yield _gauge(
            "queue_depth", "Objects that wait to be reconciled.", ["queue"], (([q.name], len(q)) for q in self._queues)
        )
        waits = (([queue.name], queue.longest_wait) for queue in self._queues)
        yield _gauge(
            "queue_longest_wait_seconds", "How long the oldest has waited or been worked on.", ["queue"], waits
        )
        age = self._cluster.watches.seconds_unheard()
        yield _gauge("last_sync_age_seconds", "Since every watch of some namespace last worked.", (), [((), age)])
        working = (
            ((watch.namespace or "", watch.resource.plural), watch.is_current and not watch.failures)
            for watch in self._cluster.watches
        )
        yield _gauge("watch_up", "Whether a kind is listed and its watch works.", ("namespace", "resource"), working)
        if self._cluster.settings.store:
            yield _gauge("store_up", "Whether the store can be used.", (), [((), not self._store.trouble)])
        if self.archive_backlog is not None:
            yield _gauge(
                "archive_backlog", "Pods and runs that wait for the archive.", (), [((), self.archive_backlog())]
            )


def _waits_for_data(run: Json) -> bool:
    return bool(run.get("status", {}).get("reason") == Reason.WAITING_FOR_DATASET)


def _is_stalled(run: Json) -> bool:
    return any(c["type"] == "Stalled" and c["status"] == "True" for c in run.get("status", {}).get("conditions", ()))
