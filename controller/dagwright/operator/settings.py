"""Holds the settings that the controller was started with."""

from dataclasses import dataclass, field

from dagwright.api.fields import Json
from dagwright.archive import is_configured


@dataclass(frozen=True)
class Settings:
    task_image: str
    task_pod_template: Json = field(default_factory=dict)
    # An empty tuple means all namespaces.
    namespaces: tuple[str, ...] = ()
    context: str | None = None
    run_url: str | None = None
    lease: str | None = None
    # This names the RoleBinding that gives the controller its rights in each of its namespaces.
    role_binding: str | None = None
    listen: tuple[str, int] | None = None
    # Pods send their reports here. An empty host is detected, and port 0 means any free port.
    reports: tuple[str, int] | None = None
    # This names the store's Secret, in the controller's own namespace.
    store: str | None = None
    archive: bool = field(default_factory=is_configured)
