"""Reports what an import could not keep, and what must exist before the Pipelines run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from dagwright.api.problems import listing


@dataclass
class Notes:
    """Collects the report's entries for one DAG. An empty task name stands for the DAG as a whole."""

    lost: list[tuple[str, str]] = field(default_factory=list)
    remarks: list[tuple[str, str]] = field(default_factory=list)
    # This maps the kind and name of each needed object to what it must hold.
    needs: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # This maps each task that runs as its own Airflow class to the reason.
    in_airflow: dict[str, str] = field(default_factory=dict)

    def take(self, other: "Notes") -> None:
        self.lost += other.lost
        self.remarks += other.remarks
        for what, keys in other.needs.items():
            self.needs[what] |= keys


def _grouped(entries: list[tuple[str, str]]) -> Iterator[str]:
    tasks: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for task, reason in entries:
        tasks[reason][task] = None
    for reason, names in tasks.items():
        yield f", task{'s' * (len(names) > 1)} {listing(names, 8)}: {reason}" if any(names) else f": {reason}"


@dataclass
class Report:
    # This maps each DAG's id to its Pipeline's name, its number of tasks and its notes.
    dags: dict[str, tuple[str, int, Notes]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return not self.failures and not any(notes.lost for *_, notes in self.dags.values())

    def lines(self) -> Iterator[str]:
        needs: defaultdict[str, set[str]] = defaultdict(set)
        count: Counter[str] = Counter()
        for dag, (name, tasks, notes) in self.dags.items():
            count.update(tasks=tasks, general=len(notes.in_airflow))
            yield f"{dag} -> {name}: {tasks} task{'s' * (tasks != 1)}"
            yield from (f"  in Airflow's image{line}" for line in _grouped(list(notes.in_airflow.items())))
            yield from (f"  note{line}" for line in _grouped(notes.remarks))
            for what, keys in notes.needs.items():
                needs[what] |= keys
        if needs:
            yield "\nCreate these in the namespace first:"
            yield from (f"  {what}: {', '.join(sorted(keys))}" for what, keys in sorted(needs.items()))
        if not self.is_whole:
            yield "\nNot kept:"
            yield from (f"  {failure}" for failure in self.failures)
            yield from (f"  DAG {dag}{line}" for dag, (*_, notes) in self.dags.items() for line in _grouped(notes.lost))
        yield ""
        yield from self.remarks
        yield (
            f"{len(self.dags)} Pipeline{'s' * (len(self.dags) != 1)}, paused, with "
            f"{count['tasks'] - count['general']} native tasks and "
            f"{count['general']} that run as their Airflow class."
        )
