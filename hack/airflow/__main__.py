"""`make airflow`: import the example DAGs that ship with Airflow, run them, and compare with `dag.test()`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import click

from hack.airflow import VERSIONS, python_of
from hack.airflow.trial import Case, Trial

# These examples need Airflow's example plugins to load, or are about partitions.
_OUT_OF_SCOPE = re.compile(r"example_dags\.plugins|partition", re.IGNORECASE)
# These are imported but not run.
_NOT_RUN = {
    "an outside service": "example_dag_decorator tutorial_objectstorage",
    "a package index": "example_python_operator example_python_decorator tutorial_taskflow_api_virtualenv "
    "example_branch_operator example_branch_python_operator_decorator",
    "a scheduler or a person": "example_external_task_marker_child example_external_task example_hitl_operator "
    "example_hitl_request_input example_trigger_controller_dag example_asset_sensor example_sensors",
}


def _examples(python: Path, folder: Path) -> None:
    packages = next(python.parent.parent.glob("lib/*/site-packages"))
    for source in ("airflow/providers/standard/example_dags", "airflow/example_dags"):
        if (packages / source).is_dir():
            shutil.copytree(packages / source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in folder.glob("*.py"):
        if _OUT_OF_SCOPE.search(" ".join(re.findall(r"(?ms)^from .*?import (?:\(.*?\)|.*?$)", file.read_text()))):
            file.unlink()


def _compare(major: int, folder: Path, only: tuple[str, ...]) -> None:
    trial = Trial(python_of(major), folder / "examples", folder / "home")
    trial.home.mkdir()
    os.environ["AIRFLOW_HOME"] = str(trial.home)
    _examples(trial.python, trial.dags)
    failures, names = re.findall(r".*(?:did not load|all of it).*", trial.imported.stderr), list(trial.pipelines)
    (printed := folder / "all.yaml").write_text(trial.imported.stdout)
    lint = subprocess.run([sys.executable, "-m", "dagwright", "lint", printed], capture_output=True)
    assert lint.returncode == 0, lint.stdout.decode()
    print(
        f"Airflow {VERSIONS[major]}: {len(names)} of {len(names) + len(failures)} import and lint",
        *failures,
        sep="\n  ",
    )
    left_out = {name: why for why, each in _NOT_RUN.items() for name in each.split()}
    cases = [Case(name) for name in names if name not in left_out and (not only or name in only)]
    runs, fields = trial.under_airflow(cases), defaultdict[str, list[str]](list)
    for dag, difference in trial.field_differences([first for first, *_ in runs.values()]):
        fields[dag].append(difference)
    count = Counter(f"need {left_out[name]}" for name in names if name in left_out)
    for case in (each for each in cases if each.dag in runs):
        differences = [*trial.differences(case, runs[case.dag]), *fields[case.dag]]
        count["differ" if differences else "are alike in states, XComs and fields"] += 1
        print(f"  {case.dag}: {'; '.join(differences[:3]) or 'alike'}", flush=True)
    print(f"  {dict(count)}; dag.test() itself did not end for {[each.dag for each in cases if each.dag not in runs]}")


@click.command()
@click.option("--major", type=click.Choice(["2", "3"]), multiple=True, default=["2", "3"])
@click.argument("only", nargs=-1)
def main(major: tuple[str, ...], only: tuple[str, ...]) -> None:
    for each in major:
        with tempfile.TemporaryDirectory() as folder:
            _compare(int(each), Path(folder), only)


main()
