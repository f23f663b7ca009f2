"""Runs preparations: the pods that fetch a run's code and build its tasks' environments.

Each is an instance, with attempts like a task's. A task that needs one opens it and waits, and it is stopped once
nothing waits for it. Only the code is fetched unasked, so that a run pins its commit as it starts. A preparation that
fails costs each task that needs it an attempt, so the task's own retries, callbacks and trigger rules apply.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from dagwright.api import limits
from dagwright.api.fields import map_at
from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL, Awaited, Phase, Spent, TaskStatus
from dagwright.engine import effort
from dagwright.engine.code import recipes
from dagwright.engine.code.recipes import Recipe
from dagwright.engine.definition.graph import Node
from dagwright.engine.run.draft import Draft
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task import attempts, saving
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import Instance, preparation_of
from dagwright.engine.task.observations import Ended, Lack, Outcome
from dagwright.engine.task.path import CODE
from dagwright.engine.task.results import finish
from dagwright.engine.task.stopping import reopened
from dagwright.engine.templating.slots import SlotFinder
from dagwright.runner.code import UNSTORED
from dagwright.runner.protocol import TaskError

# For this long, a failure also stands for the tasks that were not waiting for it.
_FAILURE_STANDS = timedelta(minutes=1)
# A task's attempt is repeated for free this often, if its pod does not find in the store what was prepared for it.
_MOST_MISSES = 4
_NEW = TaskStatus.model_construct(phase=Phase.WAITING)


def _open(draft: Draft, name: str, recipe: Recipe | None = None) -> None:
    instance = preparation_of(draft.definition, name)
    before = draft.get(instance.path) or _NEW
    saved = saving.save(draft, recipe._asdict(), f"the recipe of {name}") if recipe else None
    spent = before.spent if before.reason == Reason.NOT_IN_STORE else None
    draft[instance] = changed(reopened(before), recipe=saved, spent=spent)


def start_fetching(draft: Draft) -> None:
    """Opens the fetching of the code for a run that has started, or has moved to a newer definition."""
    if draft.definition.checkout and draft.fetches_unasked and draft.status.code is None:
        entry = draft.get(preparation_of(draft.definition, CODE).path)
        if entry is None or entry.phase is Phase.CANCELLED:
            _open(draft, CODE)


def _await(draft: Draft, asker: Instance, name: str, recipe: Recipe | None = None) -> Hold | Ended | None:
    """Returns None once the preparation has succeeded."""
    entry, own = draft.get(preparation_of(draft.definition, name).path), draft[asker]
    if entry and entry.phase is Phase.SUCCEEDED:
        return None
    if entry and entry.phase is Phase.FAILED:
        is_recent = entry.finished_at is not None and draft.now < entry.finished_at + _FAILURE_STANDS
        if asker.path in draft.table.waiting_for.get(name, ()) or (is_recent and not own.retry_at):
            what = "the code could not be fetched" if name == CODE else "the environment could not be built"
            return Ended(Outcome.FAILED, Reason.PREPARATION_FAILED, f"{what}: {entry.message}")
    if entry is None or entry.phase in FINAL or (recipe and not entry.recipe):
        _open(draft, name, recipe)
    return Hold(Reason.WAITING_FOR_PREPARATION, f"waiting for {name}", Awaited(preparation=name))


def _installs_for_itself(draft: Draft, instance: Instance) -> bool:
    """A task can install its own requirements, so it neither waits for the store nor fails on their account."""
    spent = draft[instance].spent
    return bool(draft.watch(instance, "store", "") or (spent and spent.replacements >= _MOST_MISSES / 2))


def _environment_of(draft: Draft, node: Node, instance: Instance | None) -> Recipe | None:
    """With no instance, a task has no recipe if that depends on a template. Raises Invalid or TaskError."""
    task, code = node.task, draft.status.code if draft.definition.checkout else None
    has_lock = bool(code and code.lock)
    if not (recipes.gets_code(task) and task.has_python and (has_lock or (task.python and task.python.requirements))):
        return None
    setting = draft.world.pod_setting()
    if setting is None or (not has_lock and instance and _installs_for_itself(draft, instance)):
        return None
    effort.spend(100)
    part = recipes.installing_part(task)
    if any(SlotFinder().fields(part)):
        if instance is None:
            return None
        part = draft.with_inputs(instance, part).task
    recipe = recipes.for_environment(part, task, code, setting)
    if recipe is None or draft.get(preparation_of(draft.definition, recipe.environment_name).path):
        return recipe
    if draft.table.size("preparations") <= limits.ENVIRONMENTS:
        return recipe
    if has_lock:
        raise TaskError(f"the run has {limits.ENVIRONMENTS} environments already, which is the limit")
    return None


def _teardowns_after(instance: Instance) -> Iterator[Node]:
    for lifetime in () if instance.is_item else instance.node.graph.lifetimes_over(instance.task.name):
        if instance.task.name in lifetime.set_ups:
            yield from instance.node.graph.nodes[lifetime.teardown].with_members()


def _needs(draft: Draft, instance: Instance) -> Iterator[tuple[str, Recipe | None]]:
    """Yields the code first. Nothing is set up before its teardowns have what they need."""
    own = [instance.node] if instance.node.has_pod and not instance.is_for_each else []
    teardowns = [] if instance.is_callback else list(_teardowns_after(instance))
    if draft.definition.checkout and any(recipes.gets_code(node.task) for node in (*own, *teardowns)):
        yield CODE, None
    for node in teardowns if draft.status.code and draft.status.code.lock else ():
        if recipe := _environment_of(draft, node, None):
            yield recipe.environment_name, recipe


def _by_preparations(draft: Draft, instance: Instance) -> tuple[str, Hold | Ended] | None:
    """Returns a preparation that is not ready for the instance. Raises Invalid or TaskError."""
    for name, recipe in _needs(draft, instance):
        if found := _await(draft, instance, name, recipe):
            return name, found
    key = None
    if not instance.is_container and (recipe := _environment_of(draft, instance.node, instance)):
        if found := _await(draft, instance, name := recipe.environment_name, recipe):
            return name, found
        key = json.loads(str(draft[preparation_of(draft.definition, name)].output))["key"]
    draft.note(instance, environment=None if key is None or key.endswith(UNSTORED) else key)
    return None


def _for_code(draft: Draft) -> Recipe:
    instance, code = preparation_of(draft.definition, CODE), draft.definition.spec.code
    assert code
    task, fields = draft.with_inputs(instance, instance.task).task, code.model_dump(exclude={"git"})
    return recipes.for_code(task, fields, draft.status.code, draft.world.pod_setting() or "")


def _by_other_runs(draft: Draft, instance: Instance) -> Hold | Ended | None:
    """Returns what another run has made already, or is making. Raises Invalid or TaskError."""
    if draft[instance].recipe is None:
        if instance.node is not draft.definition.checkout:
            return Hold(Reason.WAITING_FOR_UPSTREAM, "waiting for a task to say what it needs")
        draft.note(instance, recipe=saving.save(draft, _for_code(draft)._asdict(), f"the recipe of {instance}"))
    entry, recipe = draft[instance], draft.recipe(instance)
    # What the other runs know of is what was missing.
    if recipe.shared_as is None or recipe.was_missing:
        return None
    shared = draft.watch(instance, "shared", recipe.shared_as)
    output, maker = shared.output, shared.made_by
    if recipe.work.get("unpinned"):
        # Open versions may have moved on since any build but the one that it has waited for.
        maker = entry.waits_for.run if entry.waits_for else None
        other = draft.watch(instance, "run", maker) if maker else None
        output = map_at(other, "status", "preparations", instance.path.key).get("output")
    if output:
        return Ended(Outcome.SUCCEEDED, Reason.REUSED, f"{maker} has the same", output=output)
    if shared.building:
        pipeline, run = shared.building
        draft.watch(instance, "pipeline", pipeline)
        return Hold(Reason.WAITING_FOR_BUILD, f"{run} is building the same", Awaited(run=run))
    return None


def holds_back(draft: Draft, instance: Instance) -> bool:
    """Makes an instance that is otherwise ready wait, or ends it, if it has to. Raises Invalid or TaskError."""
    if instance.is_preparation:
        name, found = None, _by_other_runs(draft, instance)
    else:
        name, found = _by_preparations(draft, instance) or (None, None)
    entry, keep_history = draft[instance], instance.task.sensor is None
    if isinstance(found, Hold):
        draft.hold(instance, found, attempts.archived(entry, keep_history=keep_history))
    elif found and instance.is_preparation:
        finish(draft, instance, found)
    elif found:
        draft.note(instance, attempts.opened(entry, None, keep_history=keep_history))
        finish(draft, instance, replace(found, final=instance.is_container))
        draft.note(instance, waits_for=Awaited(preparation=name))
    return found is not None


def try_again(draft: Draft, instance: Instance, ended: Ended, lack: Lack) -> bool:
    """Prepares again what the attempt's pod did not find. Returns False if that has not helped before."""
    before = draft[instance]
    if (spent := before.spent or Spent()).replacements >= _MOST_MISSES:
        return False
    recipe = None
    with contextlib.suppress(Invalid, TaskError):
        if lack.what == "code" and draft.definition.checkout:
            recipe = _for_code(draft)
        elif before.environment and (recipe := _environment_of(draft, instance.node, instance)):
            recipe = recipe.beside(lack)
    if recipe:
        name = CODE if lack.what == "code" else recipe.environment_name
        if (entry := draft.get(preparation_of(draft.definition, name).path)) is None or entry.phase in FINAL:
            _open(draft, name, recipe._replace(was_missing=True))
    # A build is opened again by the tasks that wait for it, once they have the code.
    draft[instance] = changed(
        attempts.closed(before, ended, draft.now),
        phase=Phase.CANCELLED if instance.is_preparation else Phase.WAITING,
        spent=spent.model_copy(update={"replacements": spent.replacements + 1}),
        first_check_at=before.first_check_at,
        checks=before.checks,
        resume=before.resume,
    )
    return True
