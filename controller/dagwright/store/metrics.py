"""Collects the store's Prometheus metrics."""

from collections import Counter
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dagwright.store.access import Gate
from dagwright.store.retention import Retention
from dagwright.store.room import Room

_PREFIX = "dagwright_store"


class _Taken(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def _gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"{_PREFIX}_{name}", help_text, value)


async def _of_volume(room: Room) -> list[Metric]:
    size, free = await room.size_and_free()
    by_name = GaugeMetricFamily(f"{_PREFIX}_namespace_bytes", "What a namespace takes.", labels=["namespace"])
    for name, used in (await room.bytes_by_name()).items():
        by_name.add_metric([name], used)
    return [
        _gauge("volume_bytes", "The size of the volume.", size.bytes),
        _gauge("volume_free_bytes", "What is free of it.", max(free.bytes, 0)),
        _gauge("volume_inodes", "How many files and folders the volume can hold.", size.inodes),
        _gauge("volume_free_inodes", "How many more it can hold.", free.inodes),
        CounterMetricFamily(f"{_PREFIX}_dropped", "Runs, code and environments dropped for room.", room.dropped),
        by_name,
    ]


async def scraped(gate: Gate, retention: Retention, replies: Counter[int]) -> bytes:
    by_code = CounterMetricFamily(f"{_PREFIX}_replies", "Replies by their HTTP status.", labels=["code"])
    # These start from zero, or Prometheus would miss the first increase.
    for code, count in (dict.fromkeys((429, 500, 503, 507), 0) | replies).items():
        by_code.add_metric([str(code)], count)
    metrics = [
        by_code,
        _gauge("waiting_requests", "Requests that wait for their turn.", len(gate.turns.waiting)),
        _gauge("sweep_failures", "Namespaces whose old data the last sweep could not remove.", retention.failures),
        *(await _of_volume(gate.room) if gate.room else ()),
    ]
    ProcessCollector(registry=(registry := CollectorRegistry()))
    registry.register(_Taken(metrics))
    return generate_latest(registry)
