"""A need is something that `decide` lacks. Its caller supplies it, and calls `decide` again."""

from collections.abc import Callable
from dataclasses import dataclass


class Need(Exception):
    """The engine raises a need to break off a decision, and `decide` returns it."""


@dataclass
class NeedsPin(Need):
    """The Pipeline as it is now must be pinned, and given as `Facts.latest`."""

    # This is false if only a callback will run from it.
    to_run: bool


class NeedsWorkspace(Need):
    """A claim must be made in place of the one that was freed, and given as `Facts.new_workspace`."""


@dataclass
class NeedsConfigMaps(Need):
    """These must be read into `Facts.stored`."""

    names: list[str]


@dataclass
class NeedsTime(Need):
    """This pure work is too slow for an event loop. It leaves its result in the cache, or raises another need."""

    work: Callable[[], object]


@dataclass
class NeedsOutline(Need):
    """`World` raises this for a Pipeline that is too large to check at once. It can answer once that has been done."""

    pipeline: str
    namespace: str
