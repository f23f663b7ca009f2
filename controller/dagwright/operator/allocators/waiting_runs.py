"""Finds the queued runs whose data has come, and puts them in line together, so that they start in order of date."""

from datetime import datetime

from dagwright.api.fields import Json
from dagwright.api.timeline import seconds
from dagwright.engine.definition.outline import is_paused
from dagwright.engine.status.reasons import Reason
from dagwright.kube.cache import Key, key_of
from dagwright.operator.services import Services


def _has_come(services: Services, pipeline: Json, status: Json) -> bool:
    if status.get("reason") != Reason.WAITING_FOR_DATASET:
        return status.get("reason") == Reason.PAUSED and not is_paused(pipeline)
    awaited = status["waitsFor"]
    found = services.datasets.coverage(pipeline["metadata"]["namespace"], awaited["dataset"])
    return bool(found and found.covered.at(seconds(datetime.fromisoformat(awaited["date"]))))


def line_up(services: Services, key: Key) -> None:
    """Raises NeedsOutline."""
    if (pipeline := services.cluster.pipelines.get(key)) and services.run_slots.queue(key).has_any_out_of_line():
        for run in services.cluster.open_runs[key]:
            if _has_come(services, pipeline, run.get("status", {})) and services.run_slots.put_in_line(run):
                services.run_queue.add(key_of(run))
