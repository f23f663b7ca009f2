"""Keeps, from a run that has ended, how long its tasks took and how much memory they needed."""

from collections.abc import Iterator

from dagwright.api.run import Phase, PipelineRunStatus
from dagwright.api.state import PipelineStateSpec
from dagwright.api.usage import PastTask
from dagwright.engine.definition.compile import Definition
from dagwright.engine.task.usage import resources_digest

# Times are kept for this many tasks, which bounds the size of the state.
_MOST_TIMED = 1000
# A time that differs by no more than this many seconds is not worth a write.
_CLOSE_ENOUGH = 0.5


def _learnt(definition: Definition, status: PipelineRunStatus) -> Iterator[tuple[str, PastTask]]:
    for count, (name, entry) in enumerate(status.tasks.items()):
        sizes = entry.for_each.memory if entry.for_each else {}
        if entry.phase is Phase.SUCCEEDED and entry.usage and (node := definition.nodes.get(name)):
            sizes = {name: entry.memory} if entry.memory else {}
            is_timed = count < _MOST_TIMED and any(
                each.graph.parents[each.task.name] or each.graph.children[each.task.name] for each in node.with_groups()
            )
            if is_timed:
                yield name, PastTask(seconds=round(entry.usage.seconds, 1), start_seconds=entry.usage.start_seconds)
        for task, size in sizes.items():
            if task in definition.nodes:
                yield task, PastTask(memory=size, raised_from=resources_digest(definition.nodes[task].task))


def _is_news(old: PastTask | None, new: PastTask) -> bool:
    if old is None or (old.memory, old.raised_from) != (new.memory, new.raised_from):
        return True
    return max(abs((old.seconds or 0) - (new.seconds or 0)), abs(old.start_seconds - new.start_seconds)) > _CLOSE_ENOUGH


def with_experience(state: PipelineStateSpec, definition: Definition, status: PipelineRunStatus) -> PipelineStateSpec:
    """Returns the same object if the run has taught nothing new."""
    tasks = {name: past for name, past in state.tasks.items() if name in definition.nodes}
    for name, past in _learnt(definition, status):
        tasks[name] = tasks.get(name, past).model_copy(update=past.model_dump(exclude_unset=True))
    has_news = any(_is_news(state.tasks.get(name), past) for name, past in tasks.items())
    return state.model_copy(update={"tasks": tasks}) if has_news else state
