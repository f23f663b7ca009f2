"""Each DAG in tests/data/airflow-cases has the same states, XComs and effects once imported as under `dag.test()`."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hack.airflow import python_of
from hack.airflow.trial import Case, Trial
from tests.support import ROOT

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("airflow-cases")]
FOLDER = ROOT / "tests/data/airflow-cases"
VARIABLES = {
    "target_schema": "production",
    "warehouse": "etl/Hunter2xyz@dwh",
    "sizes": '{"n": 3, "names": ["a", "b"]}',
    "flags": "--name 'New York'",
    "watermark": "none",
}
TWO_MONTHS = ["2025-02-01T00:00:00+00:00", "2025-03-01T00:00:00+00:00"]
QUICK = [Case("conf_default", conf={"mode": "full"}), Case("task_bash"), Case("shared_module_again")]
PLAIN = [
    *QUICK,
    Case("berlin", ["2025-03-29T12:00:00+00:00", "2025-03-30T12:00:00+00:00"]),
    Case("earlier_runs", TWO_MONTHS),
    Case("kept_values", TWO_MONTHS),
    *map(Case, ("bash_data", "clock", "computed_names", "failed_push", "folder_factory", "http_extra")),
    *map(Case, ("mapped_group", "sensors", "shared_module", "taskflow")),
]
CUSTOMISED = [Case("plugin_macro"), Case("policy")]


@contextmanager
def api(effects):
    """Yields the port of a server that writes each request down as an effect."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            with effects.open("a") as file:
                print(self.command, self.path, self.headers["X-Api-Key"], self.headers["Content-Type"], body, file=file)
            self.send_response(200)
            self.end_headers()

        do_GET = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextmanager
def trial_of(major, project, home, cases):
    with api(home / "effects") as port:
        connections = {
            "api": {"conn_type": "http", "host": f"http://127.0.0.1:{port}/base", "extra": '{"X-Api-Key": "k1"}'},
            "http_default": {"conn_type": "http", "host": "127.0.0.1", "login": "reader", "password": "mock-pw"},
        }
        trial = Trial(python_of(major), FOLDER / project / "dags", home, VARIABLES, connections)
        yield trial, trial.under_airflow(cases)


def assert_alike(trial, runs, case):
    assert len(runs[case.dag]) == len(case.dates)
    assert all(run["effects"] for run in runs[case.dag])
    assert list(trial.differences(case, runs[case.dag])) == []


def test_a_few_cases_and_that_no_value_is_written_and_one_bad_dag_ends_nothing(tmp_path):
    with trial_of(2, "plain", tmp_path, QUICK) as (trial, runs):
        for case in QUICK:
            assert_alike(trial, runs, case)
    assert "Hunter2xyz" not in trial.imported.stdout + trial.imported.stderr
    assert "production" not in json.dumps(trial.pipelines)
    assert "not_set_anywhere" in trial.imported.stderr
    assert {case.dag for case in PLAIN} <= trial.pipelines.keys()


@pytest.fixture(scope="module", params=[2, 3])
def plain(request, tmp_path_factory):
    with trial_of(request.param, "plain", tmp_path_factory.mktemp("plain"), PLAIN) as found:
        yield found


@pytest.mark.soak
@pytest.mark.parametrize("case", PLAIN, ids=lambda case: case.dag)
def test_a_case_has_the_effects_that_it_has_under_airflow(plain, case):
    assert_alike(*plain, case)


@pytest.mark.soak
def test_the_check_passes_them_with_the_variables_of_a_database_that_it_leaves_as_it_is(plain):
    trial, _ = plain

    def contents():
        with closing(sqlite3.connect(trial.home / "airflow.db")) as database:
            return list(database.iterdump())

    before = contents()
    report = trial.dagwright("import-airflow", trial.dags, "--python", trial.python, "--check").stderr
    assert f"Check: {len(PLAIN)} of {len(trial.pipelines)} DAGs pass." in report
    assert contents() == before


@pytest.mark.soak
@pytest.mark.parametrize("major", [2, 3])
def test_the_plugins_and_the_policy_of_airflows_home_apply(major, tmp_path):
    shutil.copytree(FOLDER / "customised-home", tmp_path, dirs_exist_ok=True)
    with trial_of(major, "customised", tmp_path, CUSTOMISED) as (trial, runs):
        for case in CUSTOMISED:
            assert_alike(trial, runs, case)
    assert runs["policy"][0]["effects"] == ["plain finance", "retries 1", "statement finance"]
