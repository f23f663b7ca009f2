"""Finds queued runs that can never start, because the runs in their way wait for them or for others like them."""

from collections.abc import Callable, Container
from dataclasses import dataclass


@dataclass(frozen=True)
class Obstacles:
    """Names the running runs that a queued run depends on."""

    # It waits while any of these is running.
    same_date: list[str]
    # It waits while `limit` of these are running.
    rivals: list[str]
    limit: int

    def needs(self) -> list[str]:
        return [*self.same_date, *self.rivals]

    def held_by(self, stuck: Container[str]) -> list[str]:
        rivals = [name for name in self.rivals if name in stuck]
        same_date = [name for name in self.same_date if name in stuck]
        return list(dict.fromkeys([*same_date, *(rivals if len(rivals) >= self.limit else ())]))


@dataclass(frozen=True)
class Awaited:
    """Names the unfinished children that a running run waits for."""

    children: list[str]

    def needs(self) -> list[str]:
        return self.children

    def held_by(self, stuck: Container[str]) -> list[str]:
        return [name for name in self.children if name in stuck]


def deadlock(run: str, waits_of: Callable[[str], Obstacles | Awaited]) -> list[str]:
    """Returns the runs that hold this one for ever, or none if it can still start.

    Every run that it depends on is first taken to be stuck. Then each one that stuck runs alone do not hold is let
    go, until none is left to let go.
    """
    stuck = {run: waits_of(run)}
    dependants: dict[str, list[str]] = {}
    for name in (unchecked := [run]):
        for needed in stuck[name].needs():
            dependants.setdefault(needed, []).append(name)
            if needed not in stuck:
                stuck[needed] = waits_of(needed)
                unchecked.append(needed)
    while unchecked and run in stuck:
        freed = [name for name in unchecked if name in stuck and not stuck[name].held_by(stuck)]
        for name in freed:
            del stuck[name]
        unchecked = list({dependant for name in freed for dependant in dependants.get(name, ())})
    return stuck[run].held_by(stuck) if run in stuck else []
