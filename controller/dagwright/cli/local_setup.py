"""Turns a command line into a local run that has just started."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, suggestion
from dagwright.authoring.project.checkouts import named_tree, working_tree
from dagwright.authoring.project.ignoring import CannotShip
from dagwright.authoring.writing import to_yaml
from dagwright.cli.files import choose_pipeline, read_files
from dagwright.cli.local_poll import poller_of
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.params import typed_params
from dagwright.engine.run.facts import Facts
from dagwright.engine.schedule.dates import in_utc
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.path import INDEX
from dagwright.local.environment import Sources
from dagwright.local.objects import written_by_tasks
from dagwright.local.outputs import LocalOutputs
from dagwright.local.world import LocalWorld
from dagwright.runner.protocol import TaskError, encode_output

if TYPE_CHECKING:
    from dagwright.cli.replaying import Replay


@dataclass(frozen=True)
class LocalSetup:
    spec: Json
    facts: Facts
    world: LocalWorld

    def save(self, file: Path) -> None:
        """Writes what the run has left for later ones. Only the user can read the file, as it has Secrets."""
        state = {"apiVersion": names.API_VERSION, "kind": "PipelineState", "metadata": {"name": self.spec["pipeline"]}}
        secrets = written_by_tasks(self.world.objects) if self.world.objects else []
        file.touch(0o600)
        file.write_text("---\n".join(map(to_yaml, [state | {"spec": self.world.past.to_json()}, *secrets])))

    def check_names(self, *names: str) -> None:
        for name in names:
            if name not in (known := self.facts.view.definition.nodes):
                raise click.ClickException(f"there is no task named {name!r}{suggestion(name, known)}")


def json_options(option: str, given: Mapping[str, str]) -> dict[str, str]:
    texts = {}
    for name, text in given.items():
        try:
            texts[name] = encode_output(json.loads(text))
        except (ValueError, TaskError):
            given_as, example = f"{option} {name}".strip(), f'{name}{"=" * bool(name)}"{text}"'
            raise click.ClickException(f"{given_as} is not JSON; write text as '{example}'") from None
    return texts


def mock_endings(mocks: Mapping[str, str], definition: Definition, outputs: LocalOutputs) -> dict[str, Ended]:
    """Each mock is JSON, or `TYPE@PATH` for what goes through the store."""
    endings = {}
    for name, text in mocks.items():
        node = definition.nodes.get(name) or definition.nodes.get(INDEX.sub("", name))
        gives_one = node is not None and not node.members and (not node.task.for_each or name.endswith("]"))
        is_a_file = gives_one and node is not None and node.task.outputs_a_file
        if not (given := re.fullmatch(r"([\w.]*)@(.+)", text, re.DOTALL)):
            endings[name] = Ended(Outcome.SUCCEEDED, "Mocked", output=json_options("--mock", {name: text})[name])
            if is_a_file and endings[name].output != "null":
                raise click.ClickException(f"--mock {name}: it outputs a file, so write {name}=@PATH")
        elif not gives_one:
            raise click.ClickException(f"--mock {name}: a file can stand in only for one task or item")
        else:
            try:
                endings[name] = outputs.mock(name, given[1], Path(given[2]), is_the_file=is_a_file)
            except (TaskError, OSError, ValueError) as error:
                raise click.ClickException(f"--mock {name}: {error}") from None
    return endings


def set_up(
    file: Path,
    *,
    date: str | None,
    params: Mapping[str, str],
    extras: Sequence[Path],
    pipeline: str | None,
    state: Mapping[str, str],
    poll: str | None = None,
    cursor: str | None = None,
    code: Path | None = None,
    adapt: Callable[[Definition], None] = lambda _: None,
    replay: "Replay | None" = None,
) -> LocalSetup:
    """Reads the files and starts the run. `adapt` may first change the definition."""
    bundle = read_files(file, extras)
    chosen = choose_pipeline(bundle, file, pipeline)
    if poll is not None:
        bundle.pipelines.append(chosen := poller_of(chosen, poll))
    for name in state.keys() - (remembered := set(chosen.definition.remembers.values())):
        raise click.ClickException(f"--state: no task remembers {name!r}{suggestion(name, remembered)}")
    world = LocalWorld(
        Sources(bundle.secrets, bundle.config_maps), {p.name: p.spec for p in bundle.pipelines}, bundle.pools
    )
    world.past = bundle.states.get(chosen.name, world.past)
    world.remembered = json_options("--state", state)
    marks = {names.CURSOR: json_options("--cursor", {"": cursor})[""]} if cursor is not None else {}
    runs = [
        run.model_dump(by_alias=True, exclude_defaults=True, exclude={"requests"})
        for run in bundle.runs
        if run.pipeline == chosen.name
    ]
    spec: Json = runs[0] if len(runs) == 1 and not replay else {"pipeline": chosen.name}
    if date:
        spec["logicalDate"] = in_utc(date)
    if params:
        spec["params"] = spec.get("params", {}) | typed_params(chosen.definition.spec.params, params)
    try:
        world.working_trees = {
            each.name: named_tree(code, given.git.path)
            if code
            else working_tree(each.document.file, given.git.url, given.git.path)
            for each in bundle.pipelines
            if (given := each.definition.spec.code)
        }
        if replay:
            return LocalSetup(spec, replay.start(world, spec, adapt), world)
        adapt(world.definition(chosen.name))
        return LocalSetup(spec, world.admitted({"metadata": {"annotations": marks}, "spec": spec}), world)
    except (Invalid, TaskError, CannotShip) as error:
        message = str(error).replace("spec.params.", "--param ").replace("spec.logicalDate", "--date")
        raise click.ClickException(message) from None
