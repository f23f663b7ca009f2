"""`import-airflow --check` passes what was imported, and finds each way in which that is then spoilt."""

import json
import os
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from dagwright.airflow.check.check import check
from dagwright.airflow.check.differences import Difference, Mask, differences
from dagwright.airflow.check.findings import Kind
from dagwright.airflow.loading import Layout
from dagwright.local.environment import Sources
from hack.airflow import python_of
from tests.support import ROOT
from tests.support.local import dagwright

on_airflow = [pytest.mark.stack, pytest.mark.xdist_group("airflow-check")]


def found_in(*rounds):
    return list(differences([({"f": theirs}, {"f": ours}) for theirs, ours in rounds]))


@pytest.mark.parametrize(
    "rounds",
    [
        [("at 10:00:01", "at 10:00:04"), ("at 10:00:09", "at 10:00:12")],
        [("at 10:00", "at 10:01"), ("at 10:01", "at 10:01")],
        [("a_12_x7f", "a_13_b21"), ("a_13_9cc", "a_13_04d")],
    ],
)
def test_what_the_clock_or_chance_changes_on_both_sides_is_no_difference(rounds):
    assert found_in(*rounds) == []


def test_a_value_from_the_clock_hides_no_difference_beside_it_and_must_not_stand_still():
    assert found_in(("day_1 at 01", "day_2 at 04"), ("day_1 at 09", "day_2 at 12"))
    assert found_in(("at 01", "at 04 x"), ("at 09", "at 12 x"))
    assert found_in(("at 01", "at 00"), ("at 09", "at 00")) == [Difference("f", "'at 01'", "'at 00'", is_frozen=True)]


@pytest.mark.parametrize(("theirs", "ours"), [(1, "1"), (1, True), ([], None), ([1, 2], [1]), ({"a": 1}, {"b": 1})])
def test_types_and_missing_parts_count(theirs, ours):
    assert len(found_in((theirs, ours))) == 1


def test_an_example_shows_no_value_of_a_variable():
    mask = Mask(['{"login": {"word": "open sesame"}}', "line\nbreak"])
    example = mask.example(Difference("f", repr("use open sesame, line\nbreak"), repr("use it")))
    assert example == "Airflow has 'use ***, ***' and the Pipeline 'use it'"


def task_of(pipeline, name):
    return next(task for task in pipeline["spec"]["tasks"] if task["name"] == name)


def replace_in(pipeline, name, old, new):
    task = task_of(pipeline, name)
    text = json.dumps(task)
    assert old in text
    task.update(json.loads(text.replace(old, new)))


def stand_in(pipeline):
    del task_of(pipeline, "day")["bash"]
    task_of(pipeline, "day")["approval"] = {"message": "Do it by hand."}


def call_of(pipeline):
    return pipeline["spec"]["templates"]["airflow"]["python"]["kwargs"]


def break_the_functions(pipeline):
    files = pipeline["spec"]["files"]
    files.update({name: f"{text}\nimport not_installed\n" for name, text in files.items()})


# The keys are the ids of DAGs that are all alike. Each has what is done to its Pipeline, and what must be found.
SPOILT = {
    "date": (lambda p: replace_in(p, "day", "{{ ds }}", "{{ ds_nodash }}"), Kind.DIFFERS, "bash_command"),
    "argument": (lambda p: replace_in(p, "add", "41", "40"), Kind.DIFFERS, "op_args"),
    "container": (lambda p: replace_in(p, "box", "north", "south"), Kind.DIFFERS, "environment"),
    "schedule": (lambda p: p["spec"]["schedule"].update(cron="0 4 * * *"), Kind.DIFFERS, "its schedule"),
    "param": (lambda p: p["spec"]["params"]["size"].update(default=4), Kind.DIFFERS, "bash_command"),
    "xcom": (lambda p: task_of(p, "pull")["python"]["kwargs"].pop("xcoms"), Kind.DIFFERS, "push"),
    "index": (lambda p: replace_in(p, "each", '"{{ item_index }}"', "0"), Kind.DIFFERS, "bash_command"),
    "missing": (lambda p: p["spec"]["tasks"].remove(task_of(p, "day")), Kind.DIFFERS, "no such task"),
    "approval": (stand_in, Kind.STAND_IN, "BashOperator"),
    "shape": (lambda p: call_of(p).update(shape="other"), Kind.NOT_LOADED, "import it again"),
    "file": (lambda p: call_of(p).update(file="dags/gone.py"), Kind.NOT_LOADED, "dags/gone.py"),
    "function": (break_the_functions, Kind.NOT_LOADED, "not_installed"),
}


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.soak)])
def checked(request, tmp_path_factory):
    home, python = tmp_path_factory.mktemp("home"), str(python_of(request.param))
    dags = shutil.copytree(ROOT / "tests/data/airflow-cases/check", tmp_path_factory.mktemp("project") / "dags")
    (dags / "outside.py").write_text((dags / "outside.py").read_text().replace("FOLDER", str(dags)))
    environment = {"AIRFLOW_HOME": str(home), "AIRFLOW_VAR_REGION": "in-airflow", "EFFECTS": str(home / "effects")}
    with mock.patch.dict(os.environ, environment):
        imported = dagwright("import-airflow", dags, "--python", python)
        manifests = list(yaml.safe_load_all(imported.stdout))
        pipelines = {each["metadata"]["name"]: each for each in manifests if each["kind"] == "Pipeline"}
        for name, (spoil, *_) in SPOILT.items():
            spoil(pipelines[name])
        task_of(pipelines["frozen"], "stamp").update(bash={"script": "echo 1700000000000000"}, extends="image")
        task_of(pipelines["frozen"], "stamp").pop("python", None)
        files = {name: dags / f"{name}.py" for name in ("computed", "outside", "variable")}
        files |= dict.fromkeys(("clock", "frozen"), dags / "clock.py")
        files |= dict.fromkeys((*SPOILT, "intact"), dags / "alike.py")
        given = Sources({}, {"airflow-variables": {"region": "in-the-file"}})
        findings = check(manifests, Layout.of(dags), files, python, given, {})
    return SimpleNamespace(findings=findings, report="\n".join(findings.lines()), home=home, dags=dags, python=python)


def about(checked, dag):
    return [each for each in checked.findings.found if each.dag == dag]


class TestWithAirflow:
    pytestmark = on_airflow

    def test_xcoms_earlier_runs_and_the_clock_raise_no_alarm_and_nothing_runs(self, checked):
        assert about(checked, "intact") + about(checked, "clock") + about(checked, "computed") == []
        assert "Check: 3 of 18 DAGs pass." in checked.report
        assert not (checked.home / "effects").exists()

    @pytest.mark.parametrize("dag", SPOILT)
    def test_a_spoilt_pipeline_is_found(self, checked, dag):
        _, kind, words = SPOILT[dag]
        assert {each.kind for each in about(checked, dag)} == {kind}
        assert words in about(checked, dag)[0].what

    def test_a_fixed_time_is_found(self, checked):
        [found] = about(checked, "frozen")
        assert "changes with the clock" in found.what

    def test_a_pod_cannot_read_the_original_folder(self, checked):
        [found] = about(checked, "outside")
        assert found.kind is Kind.NOT_LOADED
        assert "A pod has no such file" in found.what

    def test_a_variable_with_another_value_is_found_and_not_shown(self, checked):
        [found] = about(checked, "variable")
        assert found.kind is Kind.DIFFERS
        assert "in-airflow" not in checked.report
        assert "in-the-file" not in checked.report

    @pytest.mark.soak
    def test_the_command_exits_3_only_if_something_is_found(self, checked):
        def run(file):
            environment = os.environ | {"AIRFLOW_HOME": str(checked.home), "AIRFLOW_VAR_REGION": "in-airflow"}
            options = "--check", "--python", checked.python
            return dagwright("import-airflow", checked.dags / file, *options, env=environment)

        good, bad = run("variable.py"), run("outside.py")
        assert (good.returncode, bad.returncode) == (0, 3)
        assert "Check: 1 of 1 DAGs pass." in good.stderr
        assert "Do not load from what a pod has:" in bad.stderr
