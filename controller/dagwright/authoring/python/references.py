"""Writes the expression by which a task reads an output or an item, which depends on where the task stands."""

from dataclasses import dataclass

from dagwright.api.problems import suggestion
from dagwright.authoring.python.edges import lifted
from dagwright.authoring.python.graph import BaseGroup, Output, Task
from dagwright.authoring.python.values import key_of


@dataclass(frozen=True)
class Reader:
    """Says where a value is used: in which field of which task. The pipeline's own fields have no task."""

    task: Task | None = None
    field: str = ""


def item_expression(item: Output, reader: Reader) -> str:
    """Raises ValueError if `item` would mean something else to the reader."""
    group, task = item.task, reader.task
    if task is None or group not in task.lineage[:-1]:
        raise ValueError(
            f"the item of {group.title} exists only inside that group; for the group's output, "
            "write `group = Group(...)` and `with group as item:`, and pass `group`"
        )
    inner = task.lineage[len(group.lineage) :]
    # A task's list of items is worked out before it has an item of its own.
    for each in inner[:-1] if reader.field in ("for_each", "forEach") else inner:
        if each.has_for_each:
            raise ValueError(
                f"the item of {group.title} is hidden here by the item of {each.title}; "
                f"return it from a task in {group.title}, and pass that task"
            )
    return "item" + "".join(map(key_of, item.path))


def source_of_output(output: Output) -> Output:
    """Turns `group["load"]` into the output of that task of the group."""
    task, path = output.task, output.path
    while isinstance(task, BaseGroup) and path and isinstance(name := path[0], str):
        if (member := task.members.find(name)) is None:
            known = (str(each.name) for each in task.members.tasks)
            raise ValueError(f"the group {task.title} has no task named {name!r}{suggestion(name, known)}")
        task, path = member, path[1:]
    return Output(task, path)


def _visible(source: Task, reader: Task | None) -> Task:
    """Returns the task that the reader must name: the source, or the outermost group that holds only the source."""
    if reader is None:
        return source.lineage[0]
    if (ends := lifted(source, reader)) is None:
        raise ValueError(f"{reader.title} cannot read the output of {source.title}, which has not ended by then")
    named = ends[0]
    for each in reader.lineage[len(named.lineage) :]:
        if (nearer := each.graph.find(named.name)) is not None:
            raise ValueError(
                f"the output of {named.title} is hidden here by {nearer.title}, which has the same name; "
                "rename one, for a @task with .options(name=...)"
            )
    return named


def output_expression(output: Output, reader: Reader) -> str:
    """Raises ValueError if no expression gives the reader that output."""
    source = output.task
    named = _visible(source, reader.task)
    *groups, _ = steps = source.lineage[len(named.lineage) - 1 :]
    repeated = [group for group in groups if group.has_for_each]
    names = [str(step.name) for step in steps]
    if not repeated:
        return "outputs" + "".join(map(key_of, (*names, *output.path)))
    group, split = repeated[0], steps.index(repeated[0]) + 1
    if output.path:
        raise ValueError(
            f"outside {group.title}, {source.title} gives a list with an output for each item; "
            "pass the whole list, and take the parts in the task that gets it"
        )
    # The `map` filter cannot go two lists deep, and it takes a name of digits for an index.
    if len(repeated) > 1 or any(name.isdigit() for name in names[split:]):
        raise ValueError(
            f"a template cannot collect the outputs of {source.title} from here; "
            f"pass the group {group.title}, whose output holds them"
        )
    # An item that failed or was skipped is null, and stays null so that the list lines up with the items.
    picks = (f" | map('default', {{{name!r}: none}}) | map(attribute={name!r})" for name in names[split:])
    return "outputs" + "".join(map(key_of, names[:split])) + "".join(picks) + " | list"
