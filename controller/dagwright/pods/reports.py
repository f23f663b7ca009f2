"""Reads the runner's report of a success, which gets to the controller sooner than the kubelet's."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.task import Task
from dagwright.engine.definition.compile import Definition
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended
from dagwright.pods.delivery import with_main
from dagwright.pods.observe import main_container
from dagwright.pods.resources import with_requests
from dagwright.runner.protocol import CONTROLLER_VARIABLE, MESSAGE_BYTES, TOKEN_FILE, Report
from dagwright.tasks.results import Exit, result_of

# The API server accepts no token that was made for it.
AUDIENCE = "dagwright"
_VOLUME = "dagwright-report"
_POD_UID = "authentication.kubernetes.io/pod-uid"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    certificate_hash: str

    def __str__(self) -> str:
        return f"{self.host} {self.port} {self.certificate_hash}"


class Posted(BaseModel, strict=True, extra="forbid", defer_build=True):
    # A runner sends 99 for any skip, whatever its exit code.
    code: Literal[0, 99]
    message: str = Field(max_length=MESSAGE_BYTES)
    frame: str
    started: int = Field(ge=0, lt=2**33)
    finished: int = Field(ge=0, lt=2**33)


def is_worth_a_report(definition: Definition, instance: Instance, task: Task) -> bool:
    """Tells whether another task or pipeline waits for this one. Only then is the token's volume worth its 0.3 s.

    A run's last tasks so end with the kubelet's word, and with it their logs can be read.
    """
    is_awaited = instance.is_preparation or bool(task.produces) or instance.node in definition.followed_by_work
    return task.has_python and not task.sensor and not instance.is_item and is_awaited


def with_token(variable: str, value: str) -> Json:
    """Returns a part of a pod's spec with the projected token, and a variable that says where to send it."""
    folder, _, file = TOKEN_FILE.rpartition("/")
    token = {"serviceAccountToken": {"audience": AUDIENCE, "path": file}}
    return with_main(
        env=[{"name": variable, "value": value}],
        volumeMounts=[{"name": _VOLUME, "mountPath": folder, "readOnly": True}],
    ) | {"volumes": [{"name": _VOLUME, "projected": {"sources": [token]}}]}


def report_parts(address: Address, namespace: str, pod: str) -> Json:
    """Returns what to merge into the pod's spec."""
    return with_token(CONTROLLER_VARIABLE, f"{address} {namespace} {pod}")


def reports_to(pod: Json) -> str:
    """Returns where the pod reports to, or nothing if it was not asked for a report."""
    variables = main_container(pod).get("env", ())
    return next((each.get("value", "") for each in variables if each["name"] == CONTROLLER_VARIABLE), "")


def is_token_of(review: Json, pod: Json) -> bool:
    told = review.get("status", {})
    ours = told.get("authenticated") is True and AUDIENCE in told.get("audiences", ())
    return ours and told["user"].get("extra", {}).get(_POD_UID) == [pod["metadata"]["uid"]]


def reported(pod: Json, task: Task, posted: Posted) -> Ended | None:
    """Returns None unless it tells of work that is complete, with its output whole."""
    ended = result_of(task, Exit(posted.code, posted.message, log_tail=posted.frame.encode()))
    if not ended.vouched or Report(posted.message).out_of_memory:
        return None
    return replace(
        ended,
        started_at=datetime.fromtimestamp(posted.started, UTC),
        finished_at=datetime.fromtimestamp(posted.finished, UTC),
        usage=with_requests(ended.usage, main_container(pod)),
        branch=pod["metadata"].get("annotations", {}).get(names.BRANCH),
    )
