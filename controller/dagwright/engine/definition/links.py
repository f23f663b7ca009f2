"""Checks how a Pipeline is linked to the world: its needs, its triggers, and what its tasks produce and remember."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dagwright.api import limits
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import Problem
from dagwright.api.task import Task
from dagwright.engine import effort
from dagwright.engine.triggers.webhook import mapping_problems


def link_problems(spec: PipelineSpec, tasks: Sequence[Task]) -> Iterator[Problem]:
    if spec.needs and tasks and not (spec.schedule.cron or spec.schedule.every):
        remedy = "to run after each update, use triggers: [{datasets: {any: [NAME]}}]"
        yield Problem(("spec", "needs"), f"requires a schedule, which says what interval is needed; {remedy}")
    if spec.when_stale == "Rerun" and tasks and not spec.needs:
        yield Problem(("spec", "whenStale"), "has no meaning without needs, as nothing can make a run stale")
    for (dataset, _), count in Counter((need.dataset, need.offset) for need in spec.needs).items():
        if count > 1:
            yield Problem(("spec", "needs"), f"has {dataset} {count} times with the same offset")
    effort.spend(named := sum(len(task.produces) for task in tasks))
    if named > limits.DATASETS:
        yield Problem(("spec", "tasks"), f"have {named:,} entries in produces, and the limit is {limits.DATASETS:,}")
    if sum(task.remember is not None for task in tasks) > limits.REMEMBERED_NAMES:
        yield Problem(("spec", "tasks"), f"more than {limits.REMEMBERED_NAMES} have remember, which is the limit")
    titles = [trigger.title for trigger in spec.triggers]
    for index, trigger in enumerate(spec.triggers):
        if trigger.title in titles[:index]:
            yield Problem(("spec", "triggers", index), f"another trigger is named {trigger.title}; give each a name")
        if trigger.webhook and tasks:
            yield from mapping_problems(trigger.webhook, spec.params, ("spec", "triggers", index, "webhook"))
