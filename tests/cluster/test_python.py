"""Python projects and code that cannot run, on real pods."""

import pytest

from dagwright.authoring.bundle import Bundle
from tests.support import bash, manifest, messages, output, phases, python
from tests.support.projects import PROJECTS
from tests.support.stack import setting

pytestmark = pytest.mark.stack


@pytest.fixture(params=[pytest.param("own image", marks=pytest.mark.soak), "plain Python"])
def image(request):
    return {} if request.param == "own image" else {"image": setting("STACK_PYTHON")}


def test_a_pod_gives_what_importing_the_file_and_calling_the_function_does(ns, image, tmp_path):
    expected = {}
    for number, project in enumerate(PROJECTS.values()):
        [pipeline] = Bundle.read([project.write(folder := tmp_path / (name := f"project-{number}"))]).pipelines
        expected[name] = project.expected(folder)
        ns.create(manifest("Pipeline", name, **pipeline.spec, defaults=image, maxActiveTasks=2))
        ns.create(manifest("PipelineRun", name, pipeline=name))
    for name, outputs in expected.items():
        status = ns.finished(name, seconds=300)
        assert status["phase"] == "Succeeded", messages(status)
        assert {task: output(status, task) for task in outputs} == outputs


def test_a_sensor_ends_at_once_on_what_waiting_cannot_mend(ns, image):
    jobs = """
import dagwright
def fail(): raise dagwright.Fail("for good")
def skip(): raise dagwright.Skip("not today")
def stop(): breakpoint()
"""
    told = {"broken:f": "SyntaxError", "jobs:fail": "for good", "jobs:skip": "not today", "jobs:stop": "no terminal"}
    status = ns.run(
        *(python(name, name) for name in told),
        bash("script", "if true; then"),
        files={"jobs.py": jobs, "broken.py": "def f(:"},
        defaults=image | {"sensor": {"interval": "1s", "timeout": "1h"}},
    )
    told["script"] = "bash cannot parse the script"
    assert phases(status) == dict.fromkeys(told, "Failed") | {"jobs:skip": "Skipped"}
    assert [name for name, words in told.items() if words not in messages(status)[name]] == []
    assert {task["attempt"] for task in status["tasks"].values()} == {1}
