"""Folds the groups that an address names in `fold`, so that each stands for all of its tasks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from dagwright.web.graph import MOST_TASKS
from dagwright.web.visit import Visit

# No group can have these names.
_ALL, _NONE = "*", "."


def _prefixes(name: str) -> Iterator[str]:
    return (name[:place] for place, letter in enumerate(name) if letter == ".")


@dataclass(frozen=True)
class Folding:
    visit: Visit
    groups: frozenset[str]
    folded: frozenset[str]

    @classmethod
    def of(cls, visit: Visit, tasks: Collection[str]) -> "Folding":
        """A task of a group has the group's name before its own. A graph too large to draw begins folded."""
        names = set(tasks)
        groups = frozenset(
            prefix for name in names for prefix in _prefixes(name) if prefix in names and "," not in prefix
        )
        asked = visit.query.get("fold", _ALL if len(names) > MOST_TASKS else _NONE)
        return cls(visit, groups, groups if asked == _ALL else groups & set(asked.split(",")))

    def around(self, name: str) -> list[str]:
        """Returns the groups that a task is in, the outermost first."""
        return [prefix for prefix in _prefixes(name) if prefix in self.groups]

    def shows(self, name: str) -> bool:
        return self.folded.isdisjoint(_prefixes(name)) if self.folded else True

    def in_order(self, tasks: Collection[str]) -> list[str]:
        """Returns the tasks that show, with those of each group right after it."""
        places = {name: place for place, name in enumerate(tasks)}
        return sorted(filter(self.shows, tasks), key=lambda name: [places[each] for each in (*self.around(name), name)])

    def edges(self, parents: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return {name: list(filter(self.shows, own)) for name, own in parents.items() if self.shows(name)}

    def link(self, group: str) -> str:
        """Returns the address at which this group is folded if it is open now, and the other way round."""
        return self.visit.with_query(fold=",".join(sorted(self.folded ^ {group})) or _NONE)

    def link_for_all(self, *, folds: bool) -> str:
        return self.visit.with_query(fold=_ALL if folds else _NONE, page=None)
