"""Describes what to start for an attempt, wherever it runs."""

from dataclasses import dataclass, field

from dagwright.api.fields import Json
from dagwright.api.task import EnvVar


@dataclass(frozen=True)
class Process:
    """Holds either a command or a job for the runner."""

    env: list[EnvVar]
    # This maps each Secret to the prefix that its keys get in the environment.
    connections: dict[str, str]
    command: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    job: Json | None = None
