"""An instance is a path together with the task that the definition has there."""

from collections.abc import Iterator

from dagwright.api.run import PipelineRunStatus
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.graph import Graph, Node
from dagwright.engine.task.path import CODE, INDEX, Path, entries_of


class Instance:
    """Tasks, items, the tasks of groups, callbacks and preparations are instances. All go through the same states."""

    __slots__ = ("ancestors", "indexes", "is_item", "node", "order", "parent", "path", "task")

    def __init__(self, path: Path, node: Node, parent: "Instance | None" = None, index: int | None = None) -> None:
        self.path, self.node, self.task, self.is_item = path, node, node.task, index is not None
        # The parent of an item is its `forEach`, and that of a group's task is the group or the group's item.
        self.parent = parent
        self.ancestors: tuple[Instance, ...] = (parent, *parent.ancestors) if parent else ()
        self.indexes: tuple[int, ...] = (parent.indexes if parent else ()) + (() if index is None else (index,))
        # This sorts instances as they are written, with all of one item before the next.
        self.order: tuple[int, ...] = (*(parent.order if parent else ()), node.index if index is None else index)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_callback(self) -> bool:
        return self.path.section == "callbacks"

    @property
    def is_preparation(self) -> bool:
        return self.path.section == "preparations"

    @property
    def is_outside_graph(self) -> bool:
        """Tells whether it is a callback or a preparation, which have no edges and no part in the run's verdict."""
        return self.path.section in ("callbacks", "preparations")

    @property
    def is_for_each(self) -> bool:
        return self.task.for_each is not None and not self.is_item

    @property
    def is_group(self) -> bool:
        """Tells whether a graph lies directly within it. With `forEach`, that is true of each item."""
        return self.node.members is not None and not self.is_for_each

    @property
    def is_container(self) -> bool:
        return self.node.members is not None or self.is_for_each

    @property
    def is_teardown(self) -> bool:
        return self.task.teardown is not None and not self.is_item

    @property
    def whole(self) -> "Instance":
        """Returns the `forEach` of an item, and any other instance itself."""
        return self.parent if self.is_item and self.parent else self

    def item(self, index: int) -> "Instance":
        return Instance(self.path.item(index), self.node, self, index)

    def member(self, name: str) -> "Instance":
        assert self.node.members
        return Instance(self.path.member(name), self.node.members.nodes[name], self)

    def members(self) -> Iterator["Instance"]:
        return map(self.member, self.node.members.nodes if self.node.members and self.is_group else ())

    def near(self, node: Node) -> "Instance":
        """Returns the instance of a task of this one's graph, or of a graph around it."""
        group = next((each for each in self.ancestors if each.is_group and each.node.members is node.graph), None)
        return group.member(node.task.name) if group else of_node(node)

    def sibling(self, name: str) -> "Instance":
        return within(self.whole.parent, self.node.graph, name)


def within(group: Instance | None, graph: Graph, name: str) -> Instance:
    """Returns a task of the group, or of the run itself if there is none."""
    return group.member(name) if group else Instance(Path("tasks", name), graph.nodes[name])


def of_node(node: Node) -> Instance:
    """Returns the one instance of a task that is not within a `forEach`."""
    return Instance(Path("tasks", node.name), node, of_node(node.graph.group) if node.graph.group else None)


def preparation_of(definition: Definition, name: str) -> Instance:
    return Instance(Path("preparations", name), (definition.checkout if name == CODE else None) or definition.builder)


def instance_at(definition: Definition, path: Path) -> Instance | None:
    """Returns None if the definition has nothing at that path."""
    if path.section == "callbacks":
        owner = path.task if path.task in definition.nodes else INDEX.sub("", path.task)
        callback = definition.callbacks.get((owner, path.event))
        return Instance(path, callback) if callback else None
    if path.section == "preparations":
        return preparation_of(definition, path.key)
    name, steps = path.steps()
    if name not in definition.tasks:
        return None
    found = of_node(definition.nodes[name])
    for step in steps:
        if isinstance(step, int) and found.is_for_each:
            found = found.item(step)
        elif found.is_group and found.node.members and step in found.node.members.nodes:
            found = found.member(str(step))
        else:
            return None
    return found


def open_attempts(definition: Definition, status: PipelineRunStatus) -> list[Instance]:
    """Returns the instances that have an open or a waiting pod. A decision gives the same without a search."""
    paths = (path for path, entry in entries_of(status) if entry.has_open_pod or entry.waiting_pod)
    return list(filter(None, (instance_at(definition, path) for path in paths)))
