"""Runs `import-airflow --check`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from dagwright.airflow.check.comparison import Comparison
from dagwright.airflow.check.differences import Mask
from dagwright.airflow.check.findings import Finding, Findings, Kind
from dagwright.airflow.check.runs import samples_of
from dagwright.airflow.check.sides import FROM_THE_ENVIRONMENT, Sides
from dagwright.airflow.loading import Layout
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.engine.ahead.fitness import loads_airflow
from dagwright.local.environment import Sources
from dagwright.local.world import LocalWorld
from dagwright.runner.airflow.names import DAG_ID, SECRETS, VARIABLES, object_name, unique_name, variable_key
from dagwright.runner.protocol import TaskError


def as_objects(stored: Json) -> Sources:
    """Returns Airflow's variables and connections as a namespace would have them."""
    secrets: dict[str, dict[str, str]] = {}
    for conn_id, fields in stored["connections"].items():
        keys = {name.removeprefix("conn_"): str(value) for name, value in fields.items() if value is not None}
        secrets[unique_name(conn_id) if object_name(conn_id) in secrets else object_name(conn_id)] = keys | {
            "id": conn_id
        }
    return Sources(secrets, {VARIABLES: {variable_key(name): text for name, text in stored["variables"].items()}})


def _namespace(printed: Sources, given: Sources, taken: Mapping[str, str]) -> Sources:
    secrets = {**given.secrets, SECRETS: {**taken, **given.secrets.get(SECRETS, {})}}
    return Sources(secrets, {**given.config_maps, **printed.config_maps})


def _values(*every: Sources) -> Iterator[str]:
    for sources in every:
        for keys in (*sources.secrets.values(), sources.config_maps.get(VARIABLES, {})):
            yield from (value for key, value in keys.items() if key not in ("id", "type"))
    yield from (value for name, value in os.environ.items() if name.startswith(FROM_THE_ENVIRONMENT))


def _load_functions(comparison: Comparison, sides: Sides) -> None:
    tasks = (node.task for node in comparison.definition.nodes.values())
    modules = sorted(
        {task.python.callable.partition(":")[0] for task in tasks if task.python and not loads_airflow(task)}
    )
    if modules and (error := sides.import_error(comparison.definition.spec.files, modules)):
        comparison.note(Kind.NOT_LOADED, "", error)


def check(
    manifests: Sequence[Json],
    layout: Layout,
    files: Mapping[str, Path],
    python: str,
    given: Sources | None,
    taken: Mapping[str, str],
) -> Findings:
    """Compares each Pipeline with its DAG, which is in `files`. No task is executed. Raises CannotLoad.

    Pods get the variables and connections that are `given`, or else Airflow's, and the secrets `taken` from the source.
    """
    printed = Sources({}, {m["metadata"]["name"]: m.get("data", {}) for m in manifests if m["kind"] == "ConfigMap"})
    findings, sides, samples = Findings(), Sides(layout, python), partial(samples_of, now=datetime.now(UTC))
    comparisons: list[Comparison] = []
    for manifest in (each for each in manifests if each["kind"] == "Pipeline"):
        name, dag = manifest["metadata"]["name"], manifest["metadata"]["annotations"][DAG_ID]
        findings.dags.append(dag)
        try:
            # A sample run waits for no dataset.
            spec = {key: value for key, value in manifest["spec"].items() if key != "needs"}
            comparisons.append(Comparison(dag, name, LocalWorld(printed, {name: spec}, {}), samples))
        except (Invalid, TaskError) as error:
            findings.found.append(Finding(Kind.NOT_LOADED, dag, "", str(error)))

    def take_turns(chosen: list[Comparison]) -> Sources:
        by_file = defaultdict[str, Json](dict)
        for each in chosen:
            by_file[str(files[each.dag])][each.dag] = each.for_airflow()
        stored, answers = sides.of_airflow(by_file)
        for each in chosen:
            each.take_from_airflow(answers[each.dag])
        asked, own = {each.dag: job for each in chosen if (job := each.for_a_pod())}, as_objects(stored)
        answers = sides.of_a_pod(asked, _namespace(printed, given or own, taken), is_all=given is not None)
        for each in chosen:
            if each.dag in asked:
                each.take_from_a_pod(answers[each.dag])
        return own

    mask = Mask([*_values(take_turns(comparisons), given or Sources()), *taken.values()])
    # A second round shows which differences come from the clock or from chance.
    if doubtful := [each for each in comparisons if each.differs]:
        take_turns(doubtful)
    for each in comparisons:
        _load_functions(each, sides)
        findings.found += each.findings(mask)
        findings.compared += each.compared
    return findings
