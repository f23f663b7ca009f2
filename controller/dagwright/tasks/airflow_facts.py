"""Tells the task of an imported DAG what Airflow would have looked up about its run."""

from collections.abc import Sequence

from dagwright.api.fields import Json
from dagwright.api.run import Spent
from dagwright.engine.run.view import RunView
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.instance import Instance, of_node
from dagwright.engine.task.outputs import saved_value
from dagwright.engine.task.parts import first_part
from dagwright.engine.task.path import Path

_OF_THE_RUN = {"phase", "reason", "trigger", "logical_date", "data_interval", "stands_until", "started_at"}
_OF_THE_RUN |= {"finished_at", "past_runs", "previous_success"}
_OF_A_TASK: Json = dict.fromkeys(("phase", "attempt", "deferrals", "started_at", "finished_at"), True)
_OF_A_TASK["for_each"] = {"count", "succeeded", "skipped", "failed"}


def _unlisted_outputs(view: RunView, instance: Instance, beside: Sequence[str], *, upstream: bool) -> Json:
    """Returns the outputs so far of the tasks that no template names, and which of them lie in the store."""
    graph, own = view.definition.graph, instance.task.name
    before = (name for name in graph.nodes if upstream and (instance.is_callback or graph.is_upstream(name, own)))
    values = {name: view.output(of_node(graph.nodes[name])) for name in (*beside, *before) if name in graph.nodes}
    stored = [name for name, value in values.items() if first_part(value) is not None]
    given = {name: value for name, value in values.items() if name in beside or value is not None}
    return {
        "unlisted": {name: given[name] for name in given.keys() - stored},
        "inStore": stored,
        "hasUpstream": upstream,
    }


def facts_for(
    view: RunView, instance: Instance, *, with_states: bool, beside: Sequence[str] = (), upstream: bool = False
) -> Json:
    """The states of all tasks cost as much as the run is large, so only those that ask get them.

    `beside` names tasks that it does not wait for, and whose outputs it gets if they have ended.
    With `upstream` it gets those of all tasks upstream. Raises a Need.
    """
    entry, run, status = view[instance], view.run, view.status
    owner = view.get(Path.of_task(entry.about.task)) if entry.about else entry
    attempt, spent = entry.about.attempt if entry.about else entry.attempt, entry.spent or Spent()
    states = status.tasks if with_states or instance.is_callback else {}
    return status.model_dump(mode="json", by_alias=True, include=_OF_THE_RUN) | {
        "name": run.name,
        "pipeline": run.pipeline,
        "airflowId": run.airflow_id,
        "createdAt": run.created_at.isoformat(),
        "conf": run.conf,
        "try": max(1, attempt - (owner.deferrals if owner else 0) - spent.replacements),
        "willRetry": spent.retries < instance.task.retries,
        "checks": entry.checks,
        "items": fan.count if instance.is_item and (fan := view[instance.whole].for_each) else None,
        "resume": entry.resume and saved_value(entry.resume, view.stored, f"what {instance} resumes from"),
        **_unlisted_outputs(view, instance, beside, upstream=upstream),
        "couldNotRun": [key for key, each in status.items.items() if states and each.reason == Reason.UPSTREAM_FAILED],
        "states": {
            name: each.model_dump(mode="json", by_alias=True, include=_OF_A_TASK, exclude_defaults=True)
            for name, each in states.items()
        },
    }
