"""Says what the archiver needs of a place that it copies to."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from dagwright.api.fields import Json
from dagwright.api.logs import LogPart, Progress
from dagwright.api.store import StoredRun


class Unavailable(Exception):
    """Reports a failure that may pass, so that the same is sent again later."""


class Refused(Exception):
    """Reports that something in a batch will never be taken."""


class NamespaceGone(Refused):
    """Reports that something in a batch is of a namespace that has been deleted."""


class PodPart(NamedTuple):
    metadata: Json
    # This is the main container's `terminated` state, or empty.
    terminated: Json
    part: LogPart


class Destination(Protocol):
    name: str
    # This annotation on a run says that the destination has the run and its logs.
    mark: str
    # Parts of logs gather for this many seconds, unless someone waits for them.
    linger: float
    # It has the same readers as the pods, so it gets logs that are not masked, and the data of ConfigMaps.
    is_private: bool
    # It wants to hear of a pod even if that has no log for it.
    lists_attempts: bool

    @property
    def is_on(self) -> bool:
        """Tells whether it has ever started. Until then nothing is copied, and nothing waits."""

    @property
    def trouble(self) -> str | None:
        """Says why it cannot be used, if that is known without trying."""

    async def progress(self, namespace: str, pods: Sequence[Json]) -> list[Progress]:
        """Takes the metadata of pods, and returns how much of each log is there."""

    async def write_logs(self, namespace: str, parts: Sequence[PodPart]) -> list[str]:
        """Returns the names of the pods whose part does not start where their log ends."""

    async def write_runs(self, namespace: str, runs: Sequence[StoredRun]) -> None: ...
