"""Tasks that defer, are rescheduled or wait for another DAG, with real Airflow 2 and 3."""

import base64
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from dagwright.api.packing import page_of
from dagwright.runner.airflow.names import DAG_ID, SECRETS
from dagwright.runner.airflow.namespace import Folder
from dagwright.runner.airflow.other_runs import GROUPS, PIPELINE, from_manifest, from_state, moment
from dagwright.runner.airflow.pauses import pause_for
from dagwright.runner.airflow.sleeps import Sleep, kind_of
from dagwright.runner.airflow.triggering import params_for
from dagwright.runner.protocol import OBJECTS_VARIABLE
from hack.airflow import python_of
from tests.support import ROOT

pytestmark = pytest.mark.xdist_group("airflow-waits")
DATE = "2025-01-05T00:00:00+00:00"
PASSWORD = "Zx81-kq0Pw7"
DONE = {"phase": "Succeeded"}
TASKS = {
    "done": DONE,
    "busy": {"phase": "Running"},
    "gone": {"phase": "Skipped"},
    "each": DONE | {"forEach": {"count": 3, "succeeded": "0-2"}},
    "some": {"phase": "Running", "forEach": {"count": 3, "succeeded": "0", "failed": "2"}},
    "load.one": DONE,
    "load.two.count": {"phase": "Skipped"},
    "load.two": DONE,
}
# Each task has how it ends, and how many pods it has unless the machine's speed decides that. Deferred still waits.
ENDINGS = {
    "polls": ("Succeeded", 3),
    "quick": ("Succeeded", 1),
    "twice": ("Succeeded", None),
    "too_late": ("TaskDeferral", None),
    "times_out": ("TaskDeferral", None),
    "overdue": ("TaskError", None),
    "named_secret": ("Succeeded", 1),
    "read_secret": ("Succeeded", 1),
    "sleepsfirst": ("Succeeded", None),
    "compares": ("Succeeded", 1),
    "counts": ("Succeeded", 1),
    "breaks": ("TaskDeferralError", 1),
    "ends_success": ("Succeeded", 1),
    "ends_skipped": ("Skip", 1),
    "starts_deferred": ("Succeeded", 2),
    "pokes": ("Succeeded", 3),
    "gives_up": ("Fail", None),
    "soft": ("Skip", None),
    "reschedules": ("Succeeded", 2),
    "run": ("Deferred", 1),
    "done": ("Succeeded", 1),
    "one_running": ("Deferred", 1),
    "skip_waits": ("Deferred", 1),
    "skip_passes": ("Succeeded", 1),
    "skip_skips": ("Skip", 1),
    "mapped": ("Succeeded", 1),
    "group": ("Succeeded", 1),
    "listed_group": ("Deferred", 1),
    "pruned": ("Succeeded", 1),
    "between_ticks": ("Deferred", 1),
    "deferred": ("Succeeded", 1),
    "deferred_waits": ("Deferred", 1),
    "waits_too_long": ("Fail", None),
    "waits_overdue": ("TaskError", None),
    "old_v1": ("Succeeded", 1),
    "old_v2": ("Succeeded", 1),
    "old_down": ("Deferred", 1),
    "old_refuses": ("TaskError", 1),
    "old_none": ("Deferred", 1),
}
OTHERS = ("an_hour", "sleeps_an_hour", "ends_failed", "backs_off", "newest", "skip_fails", "item_failed", "no_task")


class OldAirflow(BaseHTTPRequestHandler):
    """The first part of a path says how it behaves."""

    def answer(self, code, body=None):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        login = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(201 if login["password"] == PASSWORD else 401, {"access_token": "issued"})

    def do_GET(self):
        address = urlsplit(self.path)
        (_, kind, _, version, *path), query = address.path.split("/"), parse_qs(address.query)
        basic = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if kind in ("down", "refuses"):
            return self.answer(503 if kind == "down" else 403)
        if version != kind or path == ["version"]:
            return self.answer(200 if version == kind else 404, {"version": "3"})
        if self.headers["Authorization"] != (basic if kind == "v1" else "Bearer issued"):
            return self.answer(401)
        is_that_date = query.get("execution_date_gte" if kind == "v1" else "logical_date_gte") == [DATE]
        first = int(query.get("offset", [0])[0])
        found = {
            "dagRuns": {"dag_runs": [{"dag_run_id": f"scheduled__{DATE}", "state": "running"}] * is_that_date},
            "tasks": {"tasks": [{"task_id": "done"}, {"task_id": "each"}]},
            "done": {"state": "success"},
            "listMapped": {"task_instances": [{"map_index": n, "state": "success"} for n in range(3)][first:][:2]},
        }.get(path[-1])
        return self.answer(200 if found else 404, found)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def old_airflow():
    with ThreadingHTTPServer(("127.0.0.1", 0), OldAirflow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def write_objects(folder):
    objects, annotations = Folder(str(folder)), {DAG_ID: "up", GROUPS: '{"loose": ["done", "busy"]}'}
    spec = {"schedule": {"cron": "0 0 * * *"}, "tasks": [{"name": name} for name in TASKS]}
    objects.put("pipelines", {"metadata": {"name": "up", "annotations": annotations}, "spec": spec})
    status = {"phase": "Running", "logicalDate": DATE, "tasks": TASKS, "packedTasks": [page_of({"packed": DONE})]}
    metadata = {"name": "up-5", "labels": {PIPELINE: "up"}}
    objects.put("pipelineruns", {"metadata": metadata, "spec": {}, "status": status})
    span = {"start": "2025-01-01T00:00:00Z", "end": DATE, "phase": "Succeeded", "tasks": {}, "had": "0"}
    objects.put("pipelinestates", {"metadata": {"name": "up"}, "spec": {"outcomes": [span], "taskNames": ["done"]}})
    objects.set_keys(SECRETS, {"db_password": PASSWORD})


def run_tasks(folder, major, wanted):
    write_objects(folder / "objects")
    (work := folder / "work").mkdir()
    variables = {OBJECTS_VARIABLE: str(folder / "objects"), "PYTHONPATH": str(ROOT / "controller"), "no_proxy": "*"}
    result = subprocess.run(
        [python_of(major), "-P", ROOT / "tests/airflow/pod_after_pod.py", ROOT / "tests/data/airflow-waits/waits.py"],
        input=json.dumps(wanted),
        env=os.environ | variables | {"AIRFLOW_HOME": str(folder), "PYTHONDONTWRITEBYTECODE": "1"},
        cwd=work,
        capture_output=True,
        text=True,
    )
    (folder / "log").write_text(result.stdout + result.stderr)
    assert all((work / name / "pods").exists() for name in wanted), result.stderr[-5000:]

    def of(name):
        pods, notes = json.loads((work / name / "pods").read_text()), work / name / "notes"
        return SimpleNamespace(pods=pods, notes=notes.read_text().split() if notes.exists() else [], **pods[-1])

    return SimpleNamespace(major=major, **{name: of(name) for name in wanted})


@pytest.fixture(scope="module")
def both(tmp_path_factory, old_airflow):
    wanted = {name: ({}, 1 if name == "deferred_waits" else 10) for name in (*ENDINGS, *OTHERS)}
    for kind in ("v1", "v2", "down", "refuses"):
        connection = {"conn_type": "http", "host": f"{old_airflow}/{kind}", "login": "me", "password": PASSWORD}
        wanted[f"old_{kind}"] = {"AIRFLOW_CONN_AIRFLOW_API": json.dumps(connection)}, 0
    folders = {major: tmp_path_factory.mktemp("waits") for major in (2, 3)}
    with ThreadPoolExecutor() as pool:
        return {each.major: each for each in pool.map(lambda major: run_tasks(folders[major], major, wanted), folders)}


@pytest.fixture(params=[2, 3])
def ran(request, both):
    return both[request.param]


@pytest.mark.stack
class TestInAirflow:
    def test_each_task_ends_as_in_airflow(self, ran):
        for name, (end, pods) in ENDINGS.items():
            task = getattr(ran, name)
            assert task.end.startswith(end), (name, task)
            assert pods in (None, len(task.pods)), (name, task)

    def test_a_wait_for_a_time_needs_no_pod_until_then(self, ran):
        assert 3500 < ran.an_hour.pause <= 3600
        assert 3500 < ran.sleeps_an_hour.pause <= 3600

    def test_a_task_is_executed_once_and_its_work_is_not_cancelled_by_a_pause(self, ran):
        assert ran.polls.notes == ["before", "execute", "look", "look", "look", "cleanup", "before", "done"]
        assert ran.polls.xcoms == {"job": 7, "return_value": [True, "found"]}
        assert ran.starts_deferred.notes == ["look", "look", "cleanup", "done"]

    def test_a_timeout_cancels_the_trigger(self, ran):
        assert ran.times_out.notes[-2:] == ["cancel", "cleanup"]
        assert "done" not in ran.too_late.notes
        assert "AirflowTaskTimeout" in ran.overdue.message

    def test_a_trigger_that_compares_two_moments_has_real_time_between_them(self, ran):
        assert ran.compares.xcoms["return_value"] == [True, True]

    def test_a_trigger_ends_its_task_or_says_why_it_broke(self, ran):
        assert ran.ends_success.xcoms == {"job": 7, "left": 1}
        assert ran.ends_failed.end == ("Fail" if ran.major == 2 else "AirflowException")
        assert "no such job" in ran.breaks.message

    def test_a_sensor_backs_off_as_airflow_works_it_out(self, ran):
        assert 500 <= ran.backs_off.pause < 1000
        assert ran.backs_off.left["resume"]["sensor"]["pokes"] == 1

    def test_a_subclass_of_latest_only_skips_an_old_run(self, ran):
        assert (ran.newest.end, ran.newest.followed) == ("Succeeded", [])

    def test_a_failure_in_the_other_dag_fails_the_sensor(self, ran):
        assert "failed" in ran.skip_fails.message
        assert "failed" in ran.item_failed.message
        assert "Deferred" not in (ran.skip_fails.end, ran.item_failed.end)
        # Airflow 3 ignores check_existence.
        assert ("does not exist" if ran.major == 2 else "(missing in the run up-5)") in ran.no_task.message

    def test_a_sensor_says_what_it_waits_for_and_where(self, ran, old_airflow):
        expected = f"waiting for done, busy of the DAG up for {DATE} (running, success in the run up-5)"
        assert (ran.one_running.message, ran.one_running.pause) == (expected, 600)
        assert "busy of the DAG up" in ran.deferred_waits.message
        assert ran.old_none.message.endswith("(no Pipeline here, no connection airflow_api)")
        assert f"Airflow at {old_airflow}/down answers 503" in ran.old_down.message

    @pytest.mark.soak
    def test_a_trigger_that_needs_unbroken_time_gets_it_in_the_end(self, tmp_path):
        ran = run_tasks(tmp_path, 2, {"remembers": ({}, 60)}).remembers
        assert (ran.end, ran.notes.count("execute")) == ("Succeeded", 1)


@pytest.mark.parametrize(
    ("interval", "in_pod", "waited", "pause"), [(1, 2, 2, None), (1, 6, 6, 5), (1, 6, 9000, 30), (60, 0, 9000, 60)]
)
def test_only_short_waits_are_spent_in_the_pod(interval, in_pod, waited, pause):
    assert pause_for(interval, in_pod, waited) == pause


@pytest.mark.parametrize(
    ("before", "loop", "kind"),
    [
        ("self.log.info('start')", "while True", Sleep.OPENING),
        ("state = await look()", "while state != 'done'", Sleep.BETWEEN_LOOKS),
        ("done = False", "while not (done or look())", Sleep.BETWEEN_LOOKS),
        ("last = None", "while last != (last := look())", Sleep.MIDWAY),
        ("end = time.time() + 60", "while not look() and time.time() < end", Sleep.MIDWAY),
        ("look()", "for _ in range(3)", Sleep.MIDWAY),
        ("look()", "if True", Sleep.MIDWAY),
    ],
)
def test_a_trigger_is_left_only_where_a_new_start_loses_nothing(tmp_path, before, loop, kind):
    (file := tmp_path / "trigger.py").write_text(f"async def run(self):\n {before}\n {loop}:\n  await sleep(60)\n")
    assert kind_of([(str(file), 4)], is_first=True) is kind


def test_a_run_that_is_about_to_be_cleared_has_not_ended():
    run = {"metadata": {"name": "up-5"}, "spec": {"requests": [{"id": "a"}]}, "status": DONE | {"tasks": TASKS}}
    assert from_manifest(run)[1:3] == ("queued", {})


def test_only_the_ticks_of_a_stretch_had_a_run():
    state = {"outcomes": [{"start": "2025-01-01T00:00:00Z", "end": DATE, "phase": "Failed"}]}
    runs = [from_state(state, {"every": "1h30m"}, moment(f"2025-01-01T{at}:00Z")) for at in ("03:00", "04:00")]
    assert [run and run.state for run in runs] == ["failed", None]


def test_conf_goes_into_the_declared_parameters_and_the_rest_into_conf():
    conf, declared = {"region": "north", "conf": 1, "more": 2}, {"region": {}}
    assert params_for(conf, declared) == ({"region": "north"}, ["conf", "more"])
    whole = {"region": "north", "conf": {"conf": 1, "more": 2}}
    assert params_for(conf, declared | {"conf": {"default": {}}}) == (whole, [])
