import json

import pytest

from tests.support import ROOT, kind, messages, output, phases
from tests.support.local import dagwright


def run(example, *args):
    return json.loads(dagwright("run", ROOT / f"dags/{example}.yaml", "--json", *args).stdout)["status"]


@pytest.mark.parametrize(
    ("choice", "other"), [("no_ratings", "index_movie_ratings"), ("index_movie_ratings", "no_ratings")]
)
def test_a_graphs_branches_can_be_tested_without_running_anything(choice, other):
    status = run("update-ratings-movies", "--mock", "*=null", "--mock", f'validate_result="{choice}"')
    assert (phases(status)[choice], phases(status)[other]) == ("Succeeded", "Skipped")
    assert not any("attempt" in task for task in status["tasks"].values())


def test_a_mocked_output_reaches_a_real_task_and_a_mocked_failure_fires_callbacks():
    assert output(run("fan-out", "--mock", "count=[20, 22]"), "total") == 42
    status = run("trading", "--mock", "*=null", "--fail", "transform")
    assert (phases(status)["load"], list(status["callbacks"])) == ("UpstreamFailed", ["failure/0/transform"])


def test_a_child_runs_locally_and_what_cannot_says_so(run_locally):
    assert run("release", "--with", ROOT / "dags/hello.yaml", "--approve", "sign_off")["phase"] == "Succeeded"
    told = messages(
        run_locally(kind("a", "approval"), kind("b", "waitFor", pipeline="x"), kind("c", "runPipeline", pipeline="x"))
    )
    assert "--approve a" in told["a"]
    assert "only on a cluster" in told["b"]
    assert "--with" in told["c"]


def test_one_task_of_one_item_can_be_made_to_fail():
    status = run("customers", "--mock", "*=null", "--mock", "customers=[{}, {}, {}]", "--fail", "customer[1].load")
    assert status["tasks"]["customer"]["forEach"].items() >= {"succeeded": "0,2", "failed": "1"}.items()
