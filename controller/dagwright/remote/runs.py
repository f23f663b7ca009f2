"""Finds a run by its name: in the cluster, or else in the store."""

import json
from dataclasses import dataclass, replace

from dagwright.api.fields import Json
from dagwright.kube.client import RUNS
from dagwright.remote.session import Missing, Session
from dagwright.remote.store import from_store


@dataclass(frozen=True)
class FoundRun:
    run: Json
    # Its `config_map` reads the run's definition, outputs and gathered items, wherever the run is.
    session: Session
    # This is set if the run has left the cluster.
    is_stored: bool = False


async def find_run(session: Session, name: str) -> FoundRun:
    """Returns the run of this name that is in the cluster, or else the latest that was. Raises Missing or Refusal."""
    if run := await session.client.get(RUNS, session.namespace, name):
        return FoundRun(run, session)
    try:
        stored = json.loads(b"".join([piece async for piece in from_store(session, "/v1/run", name=name)]))
    except Missing:
        return FoundRun(await session.existing(RUNS, name), session)
    return FoundRun(stored["run"], replace(session, stored_maps=stored["configMaps"]), is_stored=True)
