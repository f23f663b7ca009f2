import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dagwright.cli.options import EXISTING_PATH, local_run_options, pairs


@click.command()
@click.argument("file", type=EXISTING_PATH)
@click.argument("task")
@local_run_options
@click.option("--output", "outputs", metavar="TASK=JSON", multiple=True, callback=pairs, help="An upstream output.")
@click.option("--index", type=click.IntRange(0), default=0, help="Which item of a forEach. Default: the first.")
@click.option("--pod", "as_pod", is_flag=True, help="Print the pod that the controller would create.")
def render(file: Path, task: str, outputs: dict[str, str], index: int, as_pod: bool, **options: Any) -> None:
    """Print a task with its defaults merged in and its templates filled.

    An upstream output that is not given with --output stays as its template.
    """
    from dagwright.api.problems import Invalid
    from dagwright.api.run import Phase, TaskStatus
    from dagwright.authoring.writing import to_yaml
    from dagwright.cli.local_setup import json_options, set_up
    from dagwright.engine.scopes import task_to_start
    from dagwright.engine.task.attempts import changed, opened
    from dagwright.engine.task.path import Instance
    from dagwright.pods.manifest import launch_for
    from dagwright.runner.protocol import TaskError

    setup = set_up(file, **options)
    setup.check_names(task, *outputs)
    facts, written = setup.facts, setup.facts.definition.tasks[task]
    if as_pod and not written.has_pod:
        raise click.ClickException(f"{task} is of the kind {written.kinds[0]}, which has no pod")
    instance = Instance.of_item(task, index) if written.for_each else Instance.of_task(task)
    missing = {
        name: json.dumps(f"{{{{ outputs.{name} }}}}") for name in facts.definition.reads[task] if name not in outputs
    }
    given = missing | json_options("--output", outputs)
    update: dict[str, Any] = {
        "tasks": {name: TaskStatus(phase=Phase.SUCCEEDED, output=text) for name, text in given.items()},
        "items": {},
        "revision": "dagwright-REVISION",
        "workspace": "WORKSPACE",
    }
    update[instance.group][instance.key] = changed(
        opened(TaskStatus.waiting(), instance.pod_name(facts.run.name, facts.run.uid, 1)), pool=written.pool
    )
    facts = replace(facts, status=facts.status.model_copy(update=update))
    try:
        if as_pod:
            shown = launch_for(facts, instance, "dagwright", {}).pod
        else:
            shown = {"name": task} | task_to_start(facts, instance).model_dump(by_alias=True, exclude_defaults=True)
    except IndexError:
        raise click.ClickException(f"the list of {task} has no item {index}") from None
    except (Invalid, TaskError) as error:
        hint = f"give the output of {', '.join(missing)} with --output; without it: " if missing else ""
        raise click.ClickException(f"{hint}{error}") from None
    click.echo(to_yaml(shown), nl=False)
