"""Holds what the check found, and words it for the report."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from dagwright.api.problems import listing

_MOST_NAMES = 8


class Kind(Enum):
    NOT_LOADED = "Do not load from what a pod has"
    DIFFERS = "Differ from Airflow"
    STAND_IN = "Have a stand-in"
    NOT_COMPARED = "Not compared, as Airflow itself fails on them here"


@dataclass(frozen=True)
class Finding:
    """Findings with the same `what` share a line. An empty task stands for the DAG as a whole."""

    kind: Kind
    dag: str
    task: str
    what: str
    example: str = ""


def _group(what: str, alike: list[Finding]) -> Iterator[str]:
    tasks = {(each.dag, each.task) for each in alike if each.task}
    dags, first = list(dict.fromkeys(each.dag for each in alike)), alike[0]
    if len(dags) > 1:
        place = f"{len(tasks)} tasks of " * bool(tasks) + f"the DAGs {listing(dags, _MOST_NAMES)}"
    else:
        names = sorted(task for _, task in tasks)
        place = f"DAG {first.dag}" + f", task{'s' * (len(names) > 1)} {listing(names, _MOST_NAMES)}" * bool(names)
    yield f"  {place}: {what}"
    if first.example:
        yield f"    {f'in {first.dag}, {first.task}, ' * (len(tasks) > 1)}{first.example}"


@dataclass
class Findings:
    dags: list[str] = field(default_factory=list)
    found: list[Finding] = field(default_factory=list)
    # This many tasks were rendered on both sides.
    compared: int = 0

    @property
    def is_clean(self) -> bool:
        return not self.found

    def lines(self) -> Iterator[str]:
        for kind in Kind:
            groups = defaultdict[str, list[Finding]](list)
            for each in self.found:
                groups[each.what] += [each] * (each.kind is kind)
            if any(groups.values()):
                yield f"\n{kind.value}:"
                yield from (line for what, alike in groups.items() if alike for line in _group(what, alike))
        listed = {each.dag for each in self.found}
        unsure = listed - {each.dag for each in self.found if each.kind is not Kind.NOT_COMPARED}
        passed = len(self.dags) - len(listed)
        rest = f", and {len(unsure)} more as far as they could be compared" * bool(unsure)
        yield f"\nCheck: {passed} of {len(self.dags)} DAGs pass{rest}. {self.compared} tasks were compared."
