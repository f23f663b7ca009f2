"""Reports what an import could not keep, and what must exist before the Pipelines run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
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
    # An approval stands in for these tasks.
    stand_ins: set[str] = field(default_factory=set)
    # Its tasks need the rights to read these connections, and to start runs or pods.
    connections: set[str] = field(default_factory=set)
    starts_runs: bool = False
    starts_pods: bool = False

    def take(self, other: "Notes") -> None:
        self.lost += other.lost
        self.remarks += other.remarks
        for what, keys in other.needs.items():
            self.needs[what] |= keys


def _grouped(entries: Iterable[tuple[str, str, str]], most_dags: int) -> Iterator[str]:
    """Yields one line for each reason. Each entry is a DAG, a task and a reason."""
    places: defaultdict[str, defaultdict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for dag, task, reason in entries:
        places[reason][dag][task] = None
    for reason, dags in places.items():
        tasks = dict.fromkeys(task for each in dags.values() for task in each if task)
        where = f"DAG {listing(dags)}" if len(dags) == 1 else f"{len(dags)} DAGs ({listing(dags, most_dags)})"
        yield f"  {where}{f', task{_s(len(tasks))} {listing(tasks, 8)}' * bool(tasks)}: {reason}"


def _s(count: int) -> str:
    return "s" * (count != 1)


@dataclass
class Report:
    # This maps each DAG's id to its Pipeline's name, its number of tasks and its notes.
    dags: dict[str, tuple[str, int, Notes]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    # This has what all DAGs need.
    shared: Notes = field(default_factory=Notes)

    @property
    def is_whole(self) -> bool:
        return not self.failures and not any(notes.lost for *_, notes in self.dags.values())

    def _sections(self) -> dict[str, list[str]]:
        every = [(dag, notes) for dag, (*_, notes) in self.dags.items()]
        needs: defaultdict[str, set[str]] = defaultdict(set)
        for what, keys in (each for notes in (self.shared, *dict(every).values()) for each in notes.needs.items()):
            needs[what] |= keys
        general = ((dag, *each) for dag, notes in every for each in notes.in_airflow.items())
        return {
            "Pipelines:": [
                f"  {dag} -> {name}: {count} task{_s(count)}" for dag, (name, count, _) in self.dags.items()
            ],
            "These run as their Airflow class, in your image:": [*_grouped(general, 3)],
            "Notes:": [
                *(f"  {each}" for each in self.remarks),
                *_grouped(((dag, *each) for dag, notes in every for each in notes.remarks), 8),
            ],
            "Create these in the namespace first; dagwright cut-over can write most of them:": [
                f"  {what}: {', '.join(sorted(keys))}" for what, keys in sorted(needs.items())
            ],
            "Not kept:": [
                *(f"  {each}" for each in self.failures),
                *_grouped(((dag, *each) for dag, notes in every for each in notes.lost), len(every)),
            ],
        }

    def lines(self) -> Iterator[str]:
        for title, lines in self._sections().items():
            yield from (title, *lines, "") if lines else ()
        count: Counter[str] = Counter()
        for _, tasks, notes in self.dags.values():
            count.update(tasks=tasks, general=len(notes.in_airflow), stand_ins=len(notes.stand_ins))
        native, stand_ins = count["tasks"] - count["general"] - count["stand_ins"], count["stand_ins"]
        yield (
            f"{len(self.dags)} Pipeline{_s(len(self.dags))}, with {native} native task{_s(native)} and "
            f"{count['general']} in Airflow's own classes."
            + f" An approval stands in for {stand_ins}."
            * bool(stand_ins)
        )
