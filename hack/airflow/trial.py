"""Runs DAGs under `dag.test()` and, once imported, with `dagwright run`, and says how the two differ."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dagwright.airflow.check.check import as_objects
from dagwright.airflow.check.comparison import Comparison
from dagwright.airflow.check.differences import Mask
from dagwright.airflow.check.runs import Sample
from dagwright.airflow.check.sides import Sides
from dagwright.airflow.loading import Layout
from dagwright.api.fields import Json
from dagwright.api.run import Trigger
from dagwright.authoring.writing import to_yaml
from dagwright.engine.ahead.fitness import loads_airflow
from dagwright.engine.schedule.timetable import Interval
from dagwright.local.environment import Sources
from dagwright.local.world import LocalWorld
from dagwright.runner.airflow.names import DAG_ID
from dagwright.runner.airflow.xcoms import RETURN_VALUE, pushed_in

_STATES = {"Succeeded": "success", "UpstreamFailed": "upstream_failed"}
# Airflow pushes these for its scheduler, its lineage and its web pages.
_AIRFLOWS_OWN = ("skipmixin_key", "_link_", "airflow.", "pipeline_inlets", "pipeline_outlets")
_PATIENCE = 400


class Case(NamedTuple):
    """Each run is for the first date of the DAG's schedule from that moment on."""

    dag: str
    dates: Sequence[str] = ("2025-01-05T00:00:00+00:00",)
    conf: Mapping[str, str] = {}


def _overall(states: list[str]) -> str:
    """A mapped task is one task here."""
    return next((state for state in ("failed", "upstream_failed", "success") if state in states), states[0])


def _states(theirs: Json, ours: Json) -> Iterator[str]:
    for name, instances in theirs["states"].items():
        entry = ours.get(name, {"phase": "missing"})
        state, wanted = _STATES.get(entry["phase"], entry["phase"].lower()), _overall([each for _, each in instances])
        # An item that cannot run for a failure upstream counts as failed.
        if state != wanted and not ("forEach" in entry and (state, wanted) == ("failed", "upstream_failed")):
            yield f"{name} ends as {state}, not {wanted} ({entry.get('message')})"


def _without_own(pushed: Json) -> Json:
    result = pushed.get(RETURN_VALUE)
    # With multiple_outputs, Airflow repeats each key of the result.
    repeated = {key for key in result if result[key] == pushed.get(key)} if isinstance(result, dict) else set()
    kept = (key for key in sorted(pushed) if key not in repeated and not key.startswith(_AIRFLOWS_OWN))
    return {key: pushed[key] for key in kept if pushed[key] is not None}


@dataclass
class Trial:
    """`home` is an empty folder, or one with Airflow's `config` and `plugins`."""

    python: Path
    dags: Path
    home: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    connections: Mapping[str, Json] = field(default_factory=dict)

    @property
    def effects(self) -> Path:
        """Tasks write lines to this file, which they know as EFFECTS."""
        return self.home / "effects"

    def _environment(self) -> dict[str, str]:
        return os.environ | {
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__FERNET_KEY": "",
            "PYTHONDONTWRITEBYTECODE": "1",
            "EFFECTS": str(self.effects),
            "STARTED": str(time.time_ns() // 1000),
        }

    def dagwright(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = ["timeout", _PATIENCE, sys.executable, "-m", "dagwright", *arguments]
        return subprocess.run([*map(str, command)], env=self._environment(), capture_output=True, text=True)

    def under_airflow(self, cases: Sequence[Case]) -> dict[str, list[Json]]:
        """Makes Airflow's database, and returns the runs of each DAG that `dag.test()` brought to an end."""
        runs = [(case.dag, date, case.conf) for case in cases for date in case.dates]
        job = {"folder": str(self.dags), "runs": runs, "variables": self.variables, "connections": self.connections}
        environment = self._environment() | {"PYTHONPATH": str(Path(__file__).parents[2] / "controller")}
        command = [self.python, Path("-P"), Path(__file__).with_name("reference.py")]
        with (self.home / "airflow.log").open("w") as log:
            lines = subprocess.check_output(command, input=json.dumps(job), env=environment, stderr=log, text=True)
        found = defaultdict[str, list[Json]](list)
        for run in map(json.loads, lines.splitlines()):
            found[run["dag"]].append(run)
        return dict(found)

    @cached_property
    def imported(self) -> subprocess.CompletedProcess[str]:
        return self.dagwright("import-airflow", self.dags, "--python", self.python)

    @cached_property
    def manifests(self) -> list[Json]:
        return list(yaml.load_all(self.imported.stdout, yaml.CSafeLoader))

    @cached_property
    def pipelines(self) -> dict[str, Json]:
        return {each["metadata"]["annotations"][DAG_ID]: each for each in self.manifests if each["kind"] == "Pipeline"}

    @cached_property
    def _sources(self) -> Sources:
        stored = as_objects({"variables": self.variables, "connections": self.connections})
        printed = {each["metadata"]["name"]: each["data"] for each in self.manifests if each["kind"] == "ConfigMap"}
        return Sources(stored.secrets, {**stored.config_maps, **printed})

    def _file_for(self, dag: str) -> Path:
        """Writes the DAG's Pipeline, with those that it triggers and the objects of its namespace."""
        text = json.dumps(self.pipelines[dag]["spec"]["tasks"])
        manifests = [
            each for name, each in self.pipelines.items() if name == dag or f'"{each["metadata"]["name"]}"' in text
        ]
        for kind, key, objects in (
            ("Secret", "stringData", self._sources.secrets),
            ("ConfigMap", "data", self._sources.config_maps),
        ):
            manifests += [{"apiVersion": "v1", "kind": kind, "metadata": {"name": n}, key: objects[n]} for n in objects]
        (file := self.home / f"{dag}.yaml").write_text("---\n".join(map(to_yaml, manifests)))
        return file

    def _comparison(self, run: Json) -> Comparison:
        date, start, end = map(datetime.fromisoformat, run["dates"])
        name, spec = self.pipelines[run["dag"]]["metadata"]["name"], self.pipelines[run["dag"]]["spec"]
        sample = Sample(Interval(start, end) if start == date else Interval(date, date), Trigger.MANUAL)
        return Comparison(run["dag"], name, LocalWorld(self._sources, {name: spec}, {}), lambda _: [sample])

    def _xcoms(self, theirs: Json, ours: Json) -> Iterator[str]:
        nodes = self._comparison(theirs).definition.nodes
        for name, instances in theirs["xcoms"].items():
            task, output = nodes[name].task, json.loads(ours[name].get("output") or "null")
            # The other native kinds have an output only if a task reads it, and a branch's is its choice.
            if loads_airflow(task) or (task.python and not task.sensor) or (task.bash and output is not None):
                outputs: list[Any] = (output or []) if task.for_each else [output]
                given = [_without_own(pushed_in(each)) for each in outputs]
                wanted = [_without_own(each) for _, each in instances]
                if any(given + wanted) and given != wanted and not task.short_circuit:
                    yield f"{name} has the XComs {given!s:.200}, not {wanted!s:.200}"

    def differences(self, case: Case, runs: list[Json]) -> Iterator[str]:
        """Makes the same runs with Dagwright, and yields how their states, XComs and effects differ."""
        name, left = self.pipelines[case.dag]["metadata"]["name"], self.home / f"{case.dag}.left.yaml"
        options = [self._file_for(case.dag), "--pipeline", name, "--python", self.python, "--json", "--save", left]
        options += [f"--param={key}={value}" for key, value in case.conf.items()]
        for number, theirs in enumerate(runs):
            self.effects.write_text("")
            result = self.dagwright("run", *options, "--date", theirs["dates"][0], *["--with", left] * bool(number))
            (self.home / f"{case.dag}.log").write_text(result.stderr)
            if not result.stdout:
                yield f"the run gave no result: {result.stderr[-500:]}"
                return
            ours = json.loads(result.stdout)["status"]["tasks"]
            yield from list(_states(theirs, ours)) or self._xcoms(theirs, ours)
            if (effects := sorted(self.effects.read_text().splitlines())) != theirs["effects"]:
                yield f"its effects are {effects}, not {theirs['effects']}"

    def field_differences(self, runs: Sequence[Json]) -> Iterator[tuple[str, str]]:
        """Yields a DAG and a difference for each field that Dagwright renders otherwise from the XComs of that run."""
        comparisons = [*map(self._comparison, runs)]
        for comparison, run in zip(comparisons, runs, strict=True):
            tasks = {
                name: {"count": len(run["states"][name]) if each[0][0] >= 0 else None, "instances": each}
                | {"xcoms": run["xcoms"]}
                for name, each in run["fields"].items()
            }
            comparison.take_from_airflow({"classes": run["classes"], "runs": [{"dates": run["dates"], "tasks": tasks}]})
        asked = {each.dag: job for each in comparisons if (job := each.for_a_pod())}
        answers = Sides(Layout.of(self.dags), str(self.python)).of_a_pod(asked, self._sources, is_all=True)
        for each in comparisons:
            if each.dag in asked:
                each.take_from_a_pod(answers[each.dag])
            yield from ((each.dag, f"{found.task}: {found.what} {found.example}") for found in each.findings(Mask(())))
