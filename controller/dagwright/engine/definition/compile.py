"""Checks a Pipeline's spec in full, and makes it ready to run."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from functools import cached_property
from itertools import chain, count, islice

from pydantic.alias_generators import to_camel

from dagwright.api import limits
from dagwright.api.fields import VALIDATING, Json, compact_json
from dagwright.api.names import digest
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import MOST_PROBLEMS, FieldPath, Invalid, Problem, check_nesting, json_bytes
from dagwright.api.task import POD_KINDS, POD_SETTINGS, Task
from dagwright.engine import effort
from dagwright.engine.code.nodes import builder_of, checkout_of, code_problems
from dagwright.engine.definition.extends import Layers
from dagwright.engine.definition.graph import Graph, Node, take_apart
from dagwright.engine.definition.links import link_problems
from dagwright.engine.definition.parsing import TASK_STEPS, Parsed, Problems, TaskParser, parse_spec
from dagwright.engine.definition.poller import POLL_TASK, as_a_poll_problem, poll_body_problems, poller_spec
from dagwright.engine.definition.sharing import Once
from dagwright.engine.definition.steps import within_the_limit
from dagwright.engine.definition.validate import TaskChecks, spec_problems
from dagwright.engine.schedule.timetable import Timetable, timetable_of, zone_of
from dagwright.engine.templating.checks import SharedTemplates, TemplateChecks
from dagwright.runner.protocol import AIRFLOW_CALLABLE

_POD_SETTINGS = frozenset(map(to_camel, POD_SETTINGS))
_SPEC_STEPS = 150


@dataclass(frozen=True, eq=False)
class Definition:
    spec: PipelineSpec
    graph: Graph
    # This has every task by its whole name, in the order written, with each group before its tasks.
    nodes: Mapping[str, Node]
    timetable: Timetable | None
    zone: tzinfo
    # These are by task and event. The task is empty for the Pipeline's own.
    callbacks: Mapping[tuple[str, str], Node]
    # These tell its size in memory: the values in its spec, and the work that went into merging and parsing them.
    values: int
    steps: int
    # These are the names that its templates read, unless it was pinned.
    names_read: Collection[str] = ()

    @cached_property
    def tasks(self) -> Mapping[str, Task]:
        """Returns the tasks that `status.tasks` has, which leaves out those within a `forEach`."""
        return {name: node.task for name, node in self.nodes.items() if not node.is_in_an_item}

    @cached_property
    def produces(self) -> Mapping[str, Sequence[str]]:
        """Returns the tasks that write each dataset."""
        found: dict[str, list[str]] = {}
        for name, task in self.tasks.items():
            for dataset in dict.fromkeys(task.produces):
                found.setdefault(dataset, []).append(name)
        return found

    @cached_property
    def remembers(self) -> Mapping[str, str]:
        """Returns the name in `state` of each task that has one."""
        return {name: task.remember for name, task in self.tasks.items() if task.remember}

    @cached_property
    def checkout(self) -> Node | None:
        return checkout_of(self.spec, self.graph)

    @cached_property
    def builder(self) -> Node:
        return builder_of(self.spec, self.graph)

    @cached_property
    def has_preparations(self) -> bool:
        calls = (node.task.python for node in (*self.nodes.values(), *self.callbacks.values()))
        return self.spec.code is not None or any(call and call.requirements for call in calls)

    @cached_property
    def runs_airflow(self) -> bool:
        calls = (node.task.python for node in (*self.nodes.values(), *self.callbacks.values()))
        return any(call and call.callable == AIRFLOW_CALLABLE for call in calls)

    @cached_property
    def late_after(self) -> Mapping[str, timedelta]:
        return {name: task.late_after for name, task in self.tasks.items() if task.late_after}

    @cached_property
    def fan_outs(self) -> list[Node]:
        return [self.nodes[name] for name, task in self.tasks.items() if task.for_each]

    @cached_property
    def has_teardowns(self) -> bool:
        return any(node.task.teardown for node in self.nodes.values())

    @cached_property
    def outlasts_deletion(self) -> bool:
        """Tells whether a run that is deleted may still need pods: to tear down, or to delete a task's object."""
        return self.has_teardowns or any(node.task.resource for node in self.nodes.values())

    @cached_property
    def followed_by_work(self) -> set[Node]:
        """Returns the tasks that have a pod or a child run somewhere downstream."""
        found: set[Node] = set()
        for node in sorted(self.nodes.values(), key=lambda each: -each.steps[3]):
            graph = node.graph
            if graph.group in found and not graph.group.task.for_each:
                found.add(node)
            if node in found or node.has_pod or node.members or node.task.run_pipeline:
                found.update(graph.nodes[parent] for parent in graph.parents[node.task.name])
        return found


def _with_members(parsed: Iterable[Parsed]) -> Iterator[Parsed]:
    for each in parsed:
        yield each
        yield from _with_members(each.members)


def _graph(parsed: Sequence[Parsed], at: FieldPath, group: Node | None, steps: Iterator[int]) -> Graph:
    graph, by_name = Graph([each.task for each in parsed], at, group), {each.task.name: each for each in parsed}
    for name in graph.order:
        node, start, item_start = graph.nodes[name], next(steps), next(steps)
        if members := by_name[name].members:
            node.members = _graph(members, by_name[name].members_at, node, steps)
        node.steps = start, item_start, next(steps), next(steps)
        node.has_pod = not node.task.model_fields_set.isdisjoint(POD_KINDS)
    return graph


def outside_reads(node: Node) -> list[Node]:
    """Returns the tasks outside this one whose outputs it reads, or one of its own tasks does."""
    within = dict.fromkeys(node.with_members())
    effort.spend(sum(1 + len(each.reads) + len(each.list_reads) for each in within))
    sources = (source for each in within for source in (*each.reads.values(), *each.list_reads.values()))
    return [source for source in dict.fromkeys(sources) if source not in within]


def _link(nodes: Iterable[Node]) -> None:
    """Sets what each task needs besides its parents."""
    needed_by: dict[Node, list[Node]] = {}
    for node in nodes:
        graph, name = node.graph, node.task.name
        needs = outside_reads(node) if node.task.teardown else [*node.reads.values(), *node.list_reads.values()]
        for lifetime in graph.lifetimes_over(name):
            effort.spend(1 + len(lifetime.users) // 2)
            needs += (graph.nodes[set_up] for set_up, users in lifetime.users.items() if name in users)
            # Nothing is set up while its teardown could not be told what to remove.
            if name in lifetime.set_ups:
                needs += (each for each in outside_reads(graph.nodes[lifetime.teardown]) if each.graph is not graph)
        node.needs = tuple(dict.fromkeys(needs))
        for source in node.needs:
            needed_by.setdefault(source, []).append(node)
    for source, readers in needed_by.items():
        source.needed_by = readers


def _identity(body: Json) -> str:
    effort.spend(len(text := compact_json(body)) // 100)
    return digest(text, length=32)


class _Compiler:
    """Compiles one spec. It remembers what it has done for the values that tasks share."""

    def __init__(self, raw: Json) -> None:
        self._raw, self._validating, self._problems, self._tasks = raw, VALIDATING.get(), Problems(), TaskParser()
        self._started_at = effort.spent()
        # Measuring comes first, as it counts its work while it goes.
        self._values = self._tasks.size(raw)
        effort.spend(_SPEC_STEPS + self._values // 2)
        if self._validating:
            self._check_size()
        self._spec, self._parsed = parse_spec(raw, self._tasks)
        remembered = {each.task.remember for each in _with_members(self._parsed) if each.task.remember}
        self._checks, self._templates = TaskChecks(self._spec), SharedTemplates(self._spec, remembered)

    def _check_size(self) -> None:
        # Each level is a value, so a spec with fewer cannot be too deep.
        if self._values >= limits.NESTING:
            check_nesting(self._raw, ("spec",))
        if (size := json_bytes(self._raw, ("spec",))) > limits.DEFINITION_BYTES:
            message = f"is {size // 1024} KiB, and the limit is {limits.DEFINITION_BYTES // 1024} KiB"
            raise Invalid([Problem(("spec",), f"{message}; put large files in Git, with spec.code")])

    def _callback(self, graph: Graph, body: Json, at: FieldPath) -> Node:
        effort.spend(2 * TASK_STEPS)
        inherited = {key: value for key, value in (self._raw.get("defaults") or {}).items() if key in _POD_SETTINGS}
        layers = Layers({"templates": self._raw.get("templates"), "defaults": inherited}, body, at)
        with (problems := Problems()).collected(layers):
            node = Node(self._tasks.parse(layers, "callback"), graph, "", 0, has_pod=True)
            node.reads = (checks := TemplateChecks(node, self._templates, is_callback=True)).reads
            if self._validating:
                found = chain(self._checks.of_callback(node.task), checks.problems)
                problems += map(layers.locate, islice(found, MOST_PROBLEMS))
        problems.stop_if_any()
        return node

    def _callbacks(self, top: Graph, layered: Mapping[Node, Layers]) -> dict[tuple[str, str], Node]:
        found: dict[tuple[str, str], Node] = {}
        # One in the defaults is the same for every task, so it is parsed once for each graph.
        parsed: dict[tuple[str, Graph], Node | None] = {}
        identity = Once(_identity)
        owners = ((node.name, node.graph, node.task.callbacks, layers) for node, layers in layered.items())
        for owner, graph, callbacks, layers in [("", top, self._spec.callbacks, None), *owners]:
            for event in sorted(callbacks.model_fields_set):
                effort.spend(3)
                if (key := (identity(body := getattr(callbacks, event)), graph)) not in parsed:
                    within = "callbacks", event
                    at = layers.locate(Problem(within, "")).path if layers else ("spec", *within)
                    parsed[key] = None
                    with self._problems.collected():
                        parsed[key] = self._callback(graph, body, at)
                if callback := parsed[key]:
                    found[owner, event] = callback
        return found

    def _connect(self, graph: Graph, nodes: list[Node]) -> dict[tuple[str, str], Node]:
        """Sets what each task reads and needs, and returns the callbacks."""
        layers = {id(each.task): each.layers for each in _with_members(self._parsed)}
        for place, node in enumerate(nodes):
            checks = TemplateChecks(node, self._templates)
            node.place, node.reads, node.list_reads = place, checks.reads, checks.list_reads
            node.when_sees_item = checks.when_sees_item
            if self._validating and checks.problems:
                self._problems.add_some(map(layers[id(node.task)].locate, checks.problems))
        callbacks = self._callbacks(graph, {node: layers[id(node.task)] for node in nodes})
        if self._validating and (checkout := checkout_of(self._spec, graph)):
            self._problems.add_some(code_problems(checkout, self._templates))
        self._problems.stop_if_any()
        _link(nodes)
        return callbacks

    def _poll_problems(self) -> Iterator[Problem]:
        for index, trigger in enumerate(self._spec.triggers):
            try:
                if trigger.poll:
                    poller = _Compiler(poller_spec(self._raw, "pipeline", trigger)).definition()
                    yield from poll_body_problems(poller.tasks[POLL_TASK], index)
                    take_apart(poller.nodes.values())
            except Invalid as invalid:
                yield from (as_a_poll_problem(problem, index) for problem in invalid.problems)

    def definition(self) -> Definition:
        spec, parsed, problems, graph = self._spec, self._parsed, self._problems, None
        if self._validating:
            problems.add_some(spec_problems(spec, parsed, self._checks))
            problems.add_some(link_problems(spec, [each.task for each in _with_members(parsed)]))
            problems.add_some(self._poll_problems())
        with problems.collected():
            timetable = timetable_of(spec.schedule)
        with problems.collected():
            graph = _graph(parsed, ("spec", "tasks"), None, count())
        if graph is None:
            raise Invalid(problems)
        nodes = [each for top in graph.nodes.values() for each in top.with_members()]
        try:
            callbacks = self._connect(graph, nodes)
        except BaseException:
            take_apart(nodes)
            raise
        by_name, sizes = {node.name: node for node in nodes}, (self._values, effort.spent() - self._started_at)
        return Definition(
            spec, graph, by_name, timetable, zone_of(spec.schedule), callbacks, *sizes, self._templates.names_read
        )


def define(raw: Json) -> Definition:
    """Takes a spec that has its bases merged in. Raises Invalid."""
    with within_the_limit():
        return _Compiler(raw).definition()


def define_pinned(raw: Json) -> Definition:
    """Reads a definition that a run has pinned, without validating it again. Raises Invalid."""
    token = VALIDATING.set(False)
    try:
        return define(raw)
    finally:
        VALIDATING.reset(token)
