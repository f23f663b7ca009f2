"""Finds a run by its name: in the cluster, or else in the store."""

import json
import re
import shlex
from dataclasses import dataclass, replace

from dagwright.api.fields import Json, compact_json
from dagwright.kube.client import RUNS
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.remote.store import PATIENTLY, StoreAway, read_store

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


@dataclass(frozen=True)
class FoundRun:
    run: Json
    # Its `config_map` reads the run's definition, outputs and gathered items, wherever the run is.
    session: Session
    # This is set if the run has left the cluster. It is what the run was found by: its name, or its UID.
    stored_as: str | None = None

    @property
    def is_stored(self) -> bool:
        return self.stored_as is not None

    @property
    def handle(self) -> str:
        """Returns what finds this very run again. A later run may have taken the name of a stored one."""
        return self.stored_as or str(self.run["metadata"]["name"])


async def stored_run(session: Session, name: str, silence: int = PATIENTLY) -> FoundRun | None:
    """Returns the latest stored run with this name or UID, as the cluster has it if it is still there."""
    if not _NAME.fullmatch(name):
        return None
    try:
        stored = json.loads(await read_store(session, "/v1/run", silence, name=name))
    except Missing:
        return None
    except StoreAway as away:
        raise StoreAway(f"there is no run {name!r} in the namespace {session.namespace} now, and {away}") from None
    metadata = stored["run"]["metadata"]
    live = metadata["name"] != name and await session.client.get(RUNS, session.namespace, metadata["name"])
    if live and live["metadata"]["uid"] == metadata["uid"]:
        return FoundRun(live, session)
    return FoundRun(stored["run"], replace(session, stored_maps={**session.stored_maps, **stored["configMaps"]}), name)


async def find_run(session: Session, name: str) -> FoundRun:
    """Returns the run of this name that is in the cluster, or else the latest that was. Raises Missing or StoreAway."""
    if run := await session.client.get(RUNS, session.namespace, name):
        return FoundRun(run, session)
    return await stored_run(session, name) or FoundRun(await session.existing(RUNS, name), session)


def trigger_words(run: Json) -> list[str]:
    """Returns the arguments of the command that starts a new run with the same date and parameters."""
    spec = run["spec"]
    date = ["--date", run["status"].get("logicalDate", spec["logicalDate"])] if "logicalDate" in spec else []
    params = (
        (name, each if isinstance(each, str) else compact_json(each)) for name, each in spec.get("params", {}).items()
    )
    return [
        "trigger",
        spec["pipeline"],
        *date,
        *(word for name, text in params for word in ("--param", f"{name}={text}")),
    ]


def note_on_date(run: Json) -> str:
    """A run that was given no date took the time at which it was made, and so would a new one."""
    date = "logicalDate" not in run["spec"] and run["status"].get("logicalDate")
    return f"; add --date {date} for the date that this one had" if date else ""


async def run_to_change(session: Session, name: str) -> Json:
    """Returns a run that is in the cluster, and refuses one that only the store has."""
    if not (found := await find_run(session, name)).is_stored:
        return found.run
    run, command = found.run, shlex.join(["dagwright", *trigger_words(found.run)]) + session.flags
    raise Refusal(
        f"{run['metadata']['name']} ended as {run['status']['phase']} and has left the cluster, so it can be read "
        f"but not changed. To run it again, start a new run{note_on_date(run)}: {command}"
    )


def note_on(found: FoundRun) -> str:
    """Says which stored run this is, as several may have had its name."""
    metadata = found.run["metadata"]
    return f"{metadata['name']} has left the cluster; this is the stored run created at {metadata['creationTimestamp']}"
