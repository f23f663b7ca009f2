"""`make airflow`: import the example DAGs that ship with Airflow, run them, and compare with `dag.test()`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click
import yaml

from dagwright.api.fields import Json
from hack.airflow import VERSIONS, python_of

_OUT_OF_SCOPE = re.compile(r"asset|dataset|timetable|outlet|inlet|partition", re.IGNORECASE)
# Of those that are in scope, the ones that are imported but not run.
_NOT_RUN = {
    "an outside service": "example_dag_decorator tutorial_objectstorage",
    "a package index": "example_python_operator example_python_decorator tutorial_taskflow_api_virtualenv "
    "example_branch_operator example_branch_python_operator_decorator",
    "a plugin": "example_custom_weight",
    "a scheduler or a person": "example_external_task_marker_child example_external_task example_hitl_operator "
    "example_hitl_request_input example_trigger_controller_dag example_asset_sensor example_sensors",
}
_STATES = {"Succeeded": "success", "UpstreamFailed": "upstream_failed"}
_PATIENCE = 400


def _examples(python: Path, folder: Path) -> None:
    packages = next(python.parent.parent.glob("lib/*/site-packages"))
    for source in ("airflow/providers/standard/example_dags", "airflow/example_dags"):
        if (packages / source).is_dir():
            shutil.copytree(packages / source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))


def _is_in_scope(file: Path) -> bool:
    return not _OUT_OF_SCOPE.search(" ".join(re.findall(r"(?ms)^from .*?import (?:\(.*?\)|.*?$)", file.read_text())))


def _ours(file: Path, python: Path) -> Json:
    command = [sys.executable, "-m", "dagwright", "run", file, "--date=2025-01-05", "--json", "--python", python]
    result = subprocess.run(["timeout", str(_PATIENCE), *map(str, command)], capture_output=True, text=True)
    tasks: Json = json.loads(result.stdout)["status"]["tasks"] if result.stdout else {}
    return tasks


def _overall(states: list[str]) -> str:
    """A mapped task is one task here."""
    return next((state for state in ("failed", "upstream_failed", "success") if state in states), states[0])


def _differences(theirs: Json, ours: Json) -> list[str]:
    states = {name: _STATES.get(task["phase"], task["phase"].lower()) for name, task in ours.items()}
    return [
        f"{name} {states.get(name)}, not {wanted} ({ours.get(name, {}).get('message')})"
        for name, each in theirs.items()
        if states.get(name) != (wanted := _overall(each))
    ]


def _compare(major: int, home: Path, only: tuple[str, ...]) -> None:
    python, dags, count = python_of(major), home / "examples", Counter[str]()
    os.environ.update(
        AIRFLOW_HOME=str(home), AIRFLOW__CORE__DAGS_FOLDER=str(dags), AIRFLOW__CORE__LOAD_EXAMPLES="False"
    )
    _examples(python, dags)
    for file in dags.glob("*.py"):
        if not _is_in_scope(file):
            file.unlink()
    subprocess.run([python, "-m", "airflow", "db", "migrate"], capture_output=True, check=True)
    command = [sys.executable, "-m", "dagwright", "import-airflow", str(dags), "--python", str(python)]
    imported = subprocess.run(command, capture_output=True, text=True)
    failures = re.findall(r".*(?:did not load|all of it).*", imported.stderr)
    files = {}
    for manifest in yaml.load_all(imported.stdout, yaml.CSafeLoader):
        dag = manifest["metadata"]["annotations"]["dagwright.dev/airflow-dag"]
        (file := home / f"{dag}.yaml").write_text(json.dumps(manifest, ensure_ascii=False))
        files[dag] = file
    lint = subprocess.run([sys.executable, "-m", "dagwright", "lint", *map(str, files.values())], capture_output=True)
    assert lint.returncode == 0, lint.stdout.decode()
    print(
        f"Airflow {VERSIONS[major]}: {len(files)} of {len(files) + len(failures)} import and lint",
        *failures,
        sep="\n  ",
    )
    left_out = {name: why for why, names in _NOT_RUN.items() for name in names.split()}
    chosen = [name for name in files if name not in left_out and (not only or name in only)]
    (dags / "example_custom_weight.py").unlink(missing_ok=True)  # without its plugin, it stops every dag.test()
    reference = [str(python), "-P", str(Path(__file__).with_name("reference.py")), str(dags), *chosen]
    with subprocess.Popen(reference, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as airflow:
        for result in map(json.loads, airflow.stdout or ()):
            chosen.remove(result["dag"])
            differences = _differences(result["states"], _ours(files[result["dag"]], python))
            count["differ" if differences else "end alike"] += 1
            print(f"  {result['dag']}: {'; '.join(differences[:3]) or 'alike'}", flush=True)
    count.update(f"need {left_out[name]}" for name in files if name in left_out)
    print(f"  {dict(count)}; dag.test() itself did not end for {chosen}", flush=True)


@click.command()
@click.option("--major", type=click.Choice(["2", "3"]), multiple=True, default=["2", "3"])
@click.argument("only", nargs=-1)
def main(major: tuple[str, ...], only: tuple[str, ...]) -> None:
    for each in major:
        with tempfile.TemporaryDirectory() as home:
            _compare(int(each), Path(home), only)


main()
