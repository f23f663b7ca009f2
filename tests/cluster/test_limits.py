"""The real controller, on an API server of its own, with resources at and past the limits."""

import pytest

from hack.bench import extremes
from tests.support import kind, manifest
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import own_controller
from tests.support.memory import memory_over_runs
from tests.support.stack import eventually

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("limits")]


TOO_DEEP = "nested more than 128 deep, which is the limit"


def ready(ns, name):
    return eventually(lambda: ns.get("pipelines", name).get("status", {}).get("conditions"))[0]


def test_what_is_too_deep_or_no_text_fails_by_name(ns, tmp_path):
    deep = extremes.nested(250)
    ns.create(manifest("Pipeline", "deep", params={"x": {"default": deep}}, tasks=[kind("a", "empty")]))
    ns.create(manifest("PipelineRun", "deep", pipeline="missing", params={"x": deep}))
    ns.create(manifest("PipelineRun", "cancelled", pipeline="missing", params={"x": deep}))
    ns.patch("pipelineruns", "cancelled", {"spec": {"requests": [{"id": "1", "action": "Cancel"}]}})
    ns.create(manifest("Backfill", "deep", pipeline="missing", params={"x": deep}, to="2025-01-02", **{"from": "2025"}))
    with own_controller(ns, tmp_path):
        assert TOO_DEEP in ready(ns, "deep")["message"]
        assert TOO_DEEP in ns.finished("deep")["message"]
        assert TOO_DEEP in eventually(lambda: ns.get("backfills", "deep").get("status"))["message"]
        assert TOO_DEEP in ns.cli("trigger", "deep", code=1)
        assert ns.finished("cancelled")["phase"] == "Cancelled"
        ns.delete("pipelineruns", "deep")
        eventually(lambda: ns.get("pipelineruns", "deep") is None)
        status = ns.run(kind("a", "approval", message="""{{ '"\\\\ud800"' | fromjson }}"""))
        assert "half of a surrogate pair" in status["tasks"]["a"]["message"]


def test_a_large_pipeline_is_run_backfilled_and_awaited_as_a_small_one_is(ns, tmp_path):
    """Its definition, its parameters and its range of dates are each too much for the event loop."""
    params = {f"p{n}": {"default": "a", "pattern": r"\w{1,255}"} for n in range(300)}
    given = dict.fromkeys(params, "b")
    ns.create(manifest("Pipeline", "base", params=params, tasks=[kind("a", "empty")]))
    ns.create(manifest("Pipeline", "large", extends="base", paused=True, schedule={"cron": "@daily"}))
    dates = {"from": "2025-01-01", "to": "2025-01-02"}
    ns.create(manifest("Backfill", "fill", pipeline="large", params=given, **dates))
    ns.create(manifest("PipelineRun", "wrong", pipeline="large", params=given | {"p299": "-"}))
    wait = kind("wait", "waitFor", pipeline="large", task="a", logicalDate="2025-01-02")
    ns.start(wait, kind("child", "runPipeline", pipeline="large", params=given))
    with own_controller(ns, tmp_path):
        assert ns.finished()["phase"] == "Succeeded"
        assert "spec.params.p299: '-' does not match" in ns.finished("wrong")["message"]
        eventually(lambda: ns.get("backfills", "fill")["status"]["phase"] == "Succeeded")
        ns.patch("pipelines", "base", {"spec": {"params": {"p299": {"default": "-"}}}})
        eventually(lambda: "p299.default" in ready(ns, "large")["message"])


@pytest.mark.soak
def test_memory_is_flat_over_runs_whose_variables_change(ns, tmp_path):
    with own_controller(ns, tmp_path) as (process, _):
        memory = list(memory_over_runs(ns, process, 20))
    assert memory[-1] < memory[4] + 40
