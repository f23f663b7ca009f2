import pytest

from tests.support import ROOT, manifest, output, phases, secret
from tests.support.stack import eventually, setting

pytestmark = pytest.mark.stack


def run_ratings(ns, **params):
    ns.create(secret("elastic", hosts=setting("STACK_SEARCH_POD_URL")))
    # Paused, as the schedule would start a run of its own.
    ns.kubectl("apply", "-f", "-", stdin=(ROOT / "dags/update-ratings-movies.yaml").read_text() + "  paused: true\n")
    ns.create(manifest("PipelineRun", "r", pipeline="update-ratings-movies", logicalDate="2025-01-05", params=params))
    ns.kubectl("wait", "dwr/r", "--for=condition=Ready", "--timeout=120s")
    pods = {pod["metadata"]["labels"]["dagwright.dev/task"]: pod for pod in ns.released()}
    return ns.status("r"), pods


def test_ratings_are_indexed_and_each_film_keeps_its_other_fields(ns, movies):
    status, pods = run_ratings(ns, index=movies.name)
    assert phases(status) == {
        "get_movie_ratings": "Succeeded",
        "validate_result": "Succeeded",
        "index_movie_ratings": "Succeeded",
        "no_ratings": "Skipped",
    }
    fetched, films = output(status, "get_movie_ratings"), movies.documents()
    assert len(fetched) == 99
    assert {int(film): fields["rating"] for film, fields in films.items()} == {r["id"]: r["rating"] for r in fetched}
    assert films["2"]["title"] == "Rashomon"
    assert output(status, "index_movie_ratings") == {"created": 96, "updated": 3, "unchanged": 0}

    assert pods["validate_result"]["metadata"]["annotations"]["dagwright.dev/branch"] == "index_movie_ratings"
    assert len(pods) == 3
    for pod in pods.values():
        assert len(pod["spec"]["containers"]) == 1
        assert "initContainers" not in pod["spec"]
        assert {volume["name"] for volume in pod["spec"].get("volumes", ())} <= {"dagwright-report"}
    assert ns.kubectl("logs", "-l", "dagwright.dev/run=r,dagwright.dev/task=validate_result").stdout == "99 ratings\n"
    row = ns.kubectl("get", "dwr", "-l", "dagwright.dev/pipeline=update-ratings-movies", "--no-headers").stdout
    assert row.split()[:5] == ["r", "update-ratings-movies", "Succeeded", "4/4", "2025-01-05T00:00:00Z"]
    events = {"fieldSelector": "involvedObject.kind=PipelineRun"}
    eventually(lambda: {event["reason"] for event in ns.list("events", **events)} == {"Started", "Succeeded"})


def test_with_no_ratings_the_other_branch_runs(ns, movies):
    status, pods = run_ratings(ns, index=movies.name, empty=True)
    assert status["tasks"]["index_movie_ratings"] == {
        "phase": "Skipped",
        "reason": "BranchNotTaken",
        "message": "validate_result chose no_ratings",
    }
    assert pods["validate_result"]["metadata"]["annotations"]["dagwright.dev/branch"] == "no_ratings"
    assert ns.kubectl("logs", status["tasks"]["no_ratings"]["pod"]).stdout == "no ratings for 2025-01-05\n"
    assert [film["rating"] for film in movies.documents().values()] == [0, 0, 0]
