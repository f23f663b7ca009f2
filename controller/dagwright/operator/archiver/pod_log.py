"""Holds what is known of one pod, and the part of its log that has been read and not yet saved."""

import asyncio
import math
from dataclasses import dataclass, field

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.logs import LogPart, LogState, Progress
from dagwright.kube.following import clock
from dagwright.kube.log_place import Place
from dagwright.operator.archiver.background import Pulse
from dagwright.operator.archiver.destination import PodPart
from dagwright.pods.logs import may_end_in_frame, missing_start, without_own_frame
from dagwright.pods.observe import disruption, main_state
from dagwright.pods.secrets import log_may_hold_secret
from dagwright.runner.protocol import Report

# This is more than any frame, with the text before it.
_MOST_WITHHELD = 4 * limits.MIB
_FRAME_SECONDS = 30


@dataclass(eq=False)
class PodLog:
    metadata: Json
    masked: bool
    node: str = ""
    # This is the main container's latest state, of which there is none before it has a log.
    state: Json = field(default_factory=dict)
    # These are the times at which it was seen to start, if it was, and to end.
    started_at: float = -math.inf
    ended_at: float = math.inf
    # The pod has left the watch, so nothing more will be heard of it.
    is_unwatched: bool = False
    is_being_stopped: bool = False
    changed: Pulse = field(default_factory=Pulse)

    # This is None until the destination has been asked.
    saved: Progress | None = None
    reading: asyncio.Task[None] | None = None
    has_stream: bool = False
    place: Place = field(default_factory=Place)
    unsent: bytearray = field(default_factory=bytearray)
    # This is set once all has been read that can be.
    ending: LogState | None = None
    # It stays the same until it is confirmed, as it may have arrived.
    in_flight: PodPart | None = None
    _withheld_until: float = 0

    @classmethod
    def of(cls, pod: Json) -> "PodLog":
        return cls(pod["metadata"], masked=not log_may_hold_secret(pod))

    def __str__(self) -> str:
        return f"the log of {self.namespace}/{self.name}"

    @property
    def namespace(self) -> str:
        return str(self.metadata["namespace"])

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def run_uid(self) -> str:
        return str(self.metadata["annotations"][names.RUN_UID])

    @property
    def terminated(self) -> Json:
        found: Json = self.state.get("terminated", {})
        return found

    @property
    def size(self) -> int:
        """Returns how many bytes have been read in all."""
        progress = self.in_flight.part.progress if self.in_flight else self.saved
        return (progress.size if progress else 0) + len(self.unsent)

    @property
    def bytes_held(self) -> int:
        return len(self.unsent) + (len(self.in_flight.part.text) if self.in_flight else 0)

    def see(self, pod: Json) -> None:
        state, self.node = main_state(pod), pod["spec"].get("nodeName", "")
        # The kubelet also says this of a pod that was deleted before it started.
        never_started = not self.state and state.get("terminated", {}).get("reason") == "ContainerStatusUnknown"
        if state.keys() & {"running", "terminated"} and not never_started:
            self.state = state
        if self.terminated:
            self.ended_at = min(self.ended_at, clock())
        else:
            self.is_being_stopped = bool(disruption(pod)) or pod["spec"].get("activeDeadlineSeconds") == 1
        self.changed.fire()

    def start_from(self, saved: Progress) -> None:
        self.saved, self.place = saved, Place(saved.place)
        self.unsent, self.ending, self.in_flight = bytearray(), None, None

    def append(self, text: bytes) -> None:
        was_withheld = self._withheld_until > 0
        self.unsent += text
        if len(self.unsent) > _MOST_WITHHELD or not may_end_in_frame(self.unsent):
            self._withheld_until = 0
        elif not was_withheld:
            self._withheld_until = clock() + _FRAME_SECONDS

    @property
    def is_withheld(self) -> bool:
        """Tells whether what is unsent may end in the runner's frame, which only the runner's report can tell."""
        return self.ending is None and clock() < self._withheld_until

    def next_part(self, *, has_text: bool) -> PodPart:
        """Moves all that is unsent into a part, unless one is still to be confirmed."""
        if self.in_flight:
            return self.in_flight
        offset, text, preface, missing = self.size - len(self.unsent), bytes(self.unsent), "", None
        if self.ending and has_text:
            report = Report(self.terminated.get("message", ""))
            text, seen = without_own_frame(text, report), self.place.seen
            lines = seen.lines - (self.unsent.count(b"\n") - text.count(b"\n"))
            if self.ending is LogState.COMPLETE:
                missing = None if report.log_lines is None else max(0, report.log_lines - lines)
                first = seen.first_stamp if seen.began_late else None
                preface = missing_start(self.terminated, missing, first, has_gaps=seen.gaps > 0)
        place = {} if self.ending else self.place.saved()
        part = LogPart(
            run=self.run_uid,
            pod=self.name,
            instance=self.metadata["annotations"].get(names.INSTANCE, ""),
            attempt=int(self.metadata["labels"][names.ATTEMPT]),
            created_at=self.metadata["creationTimestamp"],
            masked=self.masked,
            offset=offset,
            progress=Progress(size=offset + len(text), state=self.ending or LogState.OPEN, place=place),
            preface=preface,
            missing_lines=missing,
            text=text,
        )
        self.in_flight, self.unsent, self._withheld_until = (
            PodPart(self.metadata, self.terminated, part),
            bytearray(),
            0,
        )
        return self.in_flight
