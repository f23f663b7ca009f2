"""Reads and adds to the list of requests in a run's spec."""

from collections.abc import Container

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.runner.protocol import TaskError


def unanswered(spec: Json, answers: Container[str]) -> dict[str, Json]:
    keyed = [(written.get("id") or f"#{place}", written) for place, written in enumerate(spec.get("requests", ()))]
    return {key: written for key, written in keyed if key not in answers}


def with_request(run: Json, request: Json) -> list[Json]:
    """Returns the run's requests with one more. In a full list, the oldest that has its answer makes room."""
    requests, answers = [*run["spec"].get("requests", ()), request], run.get("status", {}).get("requests", {})
    if len(requests) > limits.REQUESTS:
        droppable = (each for each in requests if each.get("id") in answers or request["action"] == "Cancel")
        if (oldest := next(droppable, None)) is None:
            raise TaskError(f"it has {limits.REQUESTS} requests that no controller has answered yet")
        requests.remove(oldest)
    return requests
