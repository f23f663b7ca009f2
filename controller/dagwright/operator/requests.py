"""Carries out the cancel, clear and mark requests of a run."""

from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.requests import Request
from dagwright.api.run import PipelineRunStatus
from dagwright.engine.definition.compile import Definition
from dagwright.engine.requests.answers import answered, read_requests
from dagwright.engine.requests.clear import operate, redefined
from dagwright.operator.caches.catalog import Held
from dagwright.operator.reconcilers.pinning import Admission
from dagwright.operator.services import Services
from dagwright.runner.protocol import TaskError


class Requests:
    def __init__(self, services: Services, admission: Admission) -> None:
        self._services, self._admission = services, admission

    async def carry_out(self, run: Json, status: PipelineRunStatus) -> tuple[PipelineRunStatus, list[Request]]:
        """Also gives the approvals, which are for the plan."""
        requests, status = read_requests(run["spec"], status)
        for request in requests:
            if request.action not in ("Approve", "Reject"):
                try:
                    status, answer = await self._operate(run, status, request)
                except (Invalid, TaskError) as error:
                    answer = f"refused: {error}"
                except Held as held:
                    answer = f"refused: {held.message}"
                status = answered(status, request.id, answer)
        return status, [request for request in requests if request.id not in status.requests]

    async def _operate(self, run: Json, status: PipelineRunStatus, request: Request) -> tuple[PipelineRunStatus, str]:
        definition: Definition | None = None
        if request.latest and status.tasks:
            revision, pinned = await self._admission.pin_latest(run)
            definition = revision.definition
            status = redefined(status, definition, run["spec"].get("params", {})).model_copy(update=pinned)
        elif status.revision and status.tasks:
            if loaded := await self._services.revisions.load(run["metadata"]["namespace"], status.revision):
                definition = loaded.definition
            elif request.action == "Clear":
                raise TaskError("the pinned definition is gone; clear with latest")
        return operate(status, definition, request, run["metadata"]["uid"], self._services.cluster.now())
