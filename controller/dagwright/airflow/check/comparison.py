"""Compares one Pipeline with Airflow's answers about its DAG."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dagwright.airflow.check.differences import Mask, differences
from dagwright.airflow.check.findings import Finding, Kind
from dagwright.airflow.check.natives import side_by_side
from dagwright.airflow.check.runs import Sample, SampleRun, runs_of
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.task import Task
from dagwright.engine.ahead.fitness import loads_airflow
from dagwright.engine.schedule.timetable import Timetable
from dagwright.local.world import LocalWorld
from dagwright.runner.airflow.names import COUNT
from dagwright.runner.protocol import TaskError

_TO_LOAD = ("file", "dag", "paths", "project", "shape")
_INSTANCES = "the number of instances"
_ASKS_A_PERSON = "ApprovalOperator"


class _Place(NamedTuple):
    run: int
    task: str
    # None stands for the count of a mapped task.
    item: int | None


class Comparison:
    """Each round takes Airflow's answer, asks a pod, and takes its answer. Raises Invalid or TaskError."""

    def __init__(
        self, dag: str, pipeline: str, world: LocalWorld, samples: Callable[[Timetable | None], list[Sample]]
    ) -> None:
        self.dag, self.definition = dag, world.definition(pipeline)
        self._pipeline, self._world = pipeline, world
        self._samples = samples(self.definition.timetable)
        self._tasks = {name: node.task for name, node in self.definition.nodes.items()}
        self._classes: dict[str, str] = {}
        self._runs: list[SampleRun] = []
        self._found: dict[Finding, None] = {}
        self._rounds = defaultdict[_Place, list[tuple[Any, Any]]](list)
        self._calls: list[tuple[_Place, Json, Json]] = []

    @property
    def compared(self) -> int:
        return len({place.task for place in self._rounds})

    def note(self, kind: Kind, task: str, what: str, example: str = "") -> None:
        self._found[Finding(kind, self.dag, task, what, example)] = None

    def for_airflow(self) -> Json:
        general = [name for name, task in self._tasks.items() if loads_airflow(task)]
        return {"runs": [each.to_json() for each in self._samples], "general": general}

    def _ours(self, place: _Place, theirs: Json, xcoms: Json) -> None:
        """Renders a native task, or adds a question for the pod."""
        run, name, task = self._runs[place.run], place.task, self._tasks[place.task]
        sources = self.definition.nodes[name].list_reads
        if counter := next((each for each in sources if each.endswith(COUNT) and each not in self._classes), None):
            items = [0] * theirs["count"]
        else:
            items = run.items(name, xcoms) if task.for_each else []
        if place.item is None:
            wanted = {_INSTANCES: theirs["count"]}
            if counter:
                self._calls.append((place, wanted, run.arguments(counter, xcoms)))
            else:
                self._rounds[place].append((wanted, {_INSTANCES: len(items) if task.for_each else None}))
        elif place.item < len(items):
            item = {"item": items[place.item], "item_index": place.item} if place.item >= 0 else {}
            instance = dict(theirs["instances"])[place.item]
            if loads_airflow(task):
                self._calls.append((place, instance["fields"], run.arguments(name, xcoms, **item)))
            else:
                self._rounds[place].append(side_by_side(run.native(name, xcoms, **item), **instance))

    def _take_task(self, run: int, name: str, theirs: Json) -> None:
        if name not in self._tasks:
            self.note(Kind.DIFFERS, name, "the Pipeline has no such task")
        elif self._tasks[name].approval and self._classes[name] != _ASKS_A_PERSON:
            self.note(Kind.STAND_IN, name, f"an approval stands in for {self._classes[name]}")
        elif "error" in theirs:
            self.note(Kind.NOT_COMPARED, name, theirs["error"])
        else:
            is_mapped = theirs["count"] is not None or self._tasks[name].for_each
            for index in [None] * bool(is_mapped) + [index for index, _ in theirs["instances"]]:
                try:
                    self._ours(_Place(run, name, index), theirs, theirs.get("xcoms", {}))
                except (Invalid, TaskError) as error:
                    self.note(Kind.DIFFERS, name, f"it cannot be rendered: {error}")

    def take_from_airflow(self, answer: Json) -> None:
        self._calls = []
        if "error" in answer:
            self.note(Kind.NOT_COMPARED, "", answer["error"])
            return
        self._classes = answer["classes"]
        try:
            self._runs = self._runs or list(runs_of(self._world, self._pipeline, self._samples))
        except (Invalid, TaskError) as error:
            fails_too = all("error" in each for each in answer["runs"][0]["tasks"].values())
            self.note(Kind.NOT_COMPARED if fails_too else Kind.DIFFERS, "", f"a run does not start: {error}")
            return
        for number, (sample, run) in enumerate(zip(self._samples, answer["runs"], strict=True)):
            if run["dates"] != sample.dates:
                theirs, ours = (f"{date} for {start} to {end}" for date, start, end in (run["dates"], sample.dates))
                self.note(Kind.DIFFERS, "", "its schedule", f"Airflow runs {theirs}, and the Pipeline {ours}")
                return
            for name, rendered in run["tasks"].items():
                self._take_task(number, name, rendered)

    def for_a_pod(self) -> Json | None:
        """Returns None if no task or callback loads the DAG."""
        every: list[Task] = [*self._tasks.values(), *(node.task for node in self.definition.callbacks.values())]
        if (given := next((task.python.kwargs for task in every if task.python and loads_airflow(task)), None)) is None:
            return None
        set_up = {"paths": given.get("paths") or ["."], "project": given.get("project") or []}
        return {name: given.get(name) for name in ("file", "dag", "shape")} | {
            "setUp": set_up | {"fromGit": self.definition.spec.code is not None},
            "calls": [
                [place.task, {key: each for key, each in arguments.items() if key not in _TO_LOAD}]
                for place, _, arguments in self._calls
            ],
        }

    def take_from_a_pod(self, answer: Json) -> None:
        if "error" in answer:
            # Without its own name, a DAG shares a line with all that have the same cause.
            self.note(Kind.NOT_LOADED, "", answer["error"].rpartition(f" did not make the DAG {self.dag}: ")[2])
            return
        for (place, theirs, _), ours in zip(self._calls, answer["answers"], strict=True):
            if "error" in ours:
                self.note(Kind.DIFFERS, place.task, f"it cannot be rendered: {ours['error']}")
            else:
                fields = {_INSTANCES: len(ours["fields"])} if place.item is None else ours["fields"]
                self._rounds[place].append((theirs, fields))

    @property
    def differs(self) -> bool:
        return any(next(differences(rounds), None) for rounds in self._rounds.values())

    def findings(self, mask: Mask) -> Iterator[Finding]:
        yield from (Finding(each.kind, self.dag, each.task, mask(each.what), each.example) for each in self._found)
        seen = set[tuple[str, str]]()
        for place, rounds in self._rounds.items():
            for difference in differences(rounds):
                if (place.task, difference.field) not in seen:
                    seen.add((place.task, difference.field))
                    what = f"{difference.field} of {self._classes[place.task]}"
                    what += " changes with the clock or by chance, and is fixed here" * difference.is_frozen
                    example = f"for {self._samples[place.run].dates[0]}: {mask.example(difference)}"
                    yield Finding(Kind.DIFFERS, self.dag, place.task, what, example)
