"""Does the work of `render`."""

import json
from collections.abc import Mapping

import click

from dagwright.api import names
from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import Invalid, suggestion
from dagwright.api.run import ForEachStatus, Phase, Saved, TaskStatus
from dagwright.engine.definition.graph import Node
from dagwright.engine.run.view import RunView
from dagwright.engine.task.attempts import changed, opened
from dagwright.engine.task.instance import Instance, of_node
from dagwright.engine.task.parts import FILE_NAME, Part, text_of
from dagwright.engine.task.path import Path
from dagwright.pods.manifest import PodSetting, launch_for
from dagwright.pods.store import StoreAddress
from dagwright.runner.protocol import TaskError

_WAITING = TaskStatus.model_construct(phase=Phase.WAITING)
_STORE = StoreAddress("STORE", "CERTIFICATE", b"")


class _MadeUpRun:
    """Makes up just enough of a run for one task to be rendered."""

    def __init__(self, view: RunView, outputs: Mapping[str, str]) -> None:
        self._outputs, self.missing = outputs, list[str]()
        self.entries: dict[Path, TaskStatus] = {}
        status = view.status.model_copy(update={"revision": "dagwright-REVISION", "workspace": "WORKSPACE"})
        self.view = RunView(view.run, view.revision, status, {}, entries=self.entries.get)

    def _give_inputs(self, instance: Instance) -> None:
        for name, source in (instance.node.list_reads if instance.is_for_each else instance.node.reads).items():
            if (text := self._outputs.get(source.name, self._outputs.get(name))) is None:
                self.missing.append(name)
            entry = TaskStatus(phase=Phase.SUCCEEDED, output=text or json.dumps(f"{{{{ outputs.{name} }}}}"))
            if text is None and source.task.outputs_a_file and not source.task.for_each:
                self.missing.pop()
                file = Part("file", source.name, names.slug(source.name, 50), 0, 0, name=FILE_NAME)
                entry = changed(entry, output=text_of(file)[0], output_in_store=str(file))
            self.entries[instance.near(source).path] = entry

    def instance_of(self, node: Node, index: int) -> Instance:
        """Takes the item with this index of each `forEach` on the way."""
        group = node.graph.group
        instance = self.instance_of(group, index).member(node.task.name) if group else of_node(node)
        self.entries[instance.path] = _WAITING
        if instance.is_for_each:
            self._give_inputs(instance)
            if index >= len(items := self.view.current_list(instance)):
                raise click.ClickException(f"the list of {instance} has no item {index}")
            fan = ForEachStatus(count=len(items), items=Saved(text=compact_json(items)))
            self.entries[instance.path] = changed(_WAITING, for_each=fan)
            self.entries[(instance := instance.item(index)).path] = _WAITING
        self._give_inputs(instance)
        return instance


def rendered(view: RunView, name: str, outputs: Mapping[str, str], index: int, *, as_pod: bool) -> Json:
    nodes, run = view.definition.nodes, _MadeUpRun(view, outputs)
    for given in outputs.keys() - nodes.keys() - {node.task.name for node in nodes.values()}:
        raise click.ClickException(f"there is no task named {given!r}{suggestion(given, nodes)}")
    if as_pod and not nodes[name].has_pod:
        raise click.ClickException(f"{name} is of the kind {nodes[name].task.kinds[0]}, which has no pod")
    try:
        instance = run.instance_of(nodes[name], index)
        pod = instance.path.pod_name(view.run.name, view.run.uid, 1)
        run.entries[instance.path] = changed(opened(_WAITING, pod), pool=instance.task.pool)
        if as_pod:
            return launch_for(run.view, instance, PodSetting("dagwright", store=_STORE)).pod
        return {"name": name} | run.view.rendered(instance).model_dump(by_alias=True, exclude_defaults=True)
    except (Invalid, TaskError) as error:
        hint = (
            f"give the output of {', '.join(dict.fromkeys(run.missing))} with --output; without it: "
            if run.missing
            else ""
        )
        raise click.ClickException(f"{hint}{error}") from None
