"""DAGs move one at a time from an Airflow whose scheduler is running. Every date runs once between the two."""

import json
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from hack.airflow import image_of, python_of
from hack.bench.airflow_server import running_airflow
from tests.support import ROOT
from tests.support.stack import eventually, setting

pytestmark = [pytest.mark.stack, pytest.mark.soak]
TICK = timedelta(seconds=40)


def api_settings(major, host, port, folder):
    """Has the REST API listen where pods reach it, for the user `mover`."""
    if major == 2:
        return {"AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth"}
    (folder / "passwords.json").write_text(json.dumps({"mover": "mover-password"}))
    return {
        "AIRFLOW__API__HOST": host,
        "AIRFLOW__API__PORT": port,
        "AIRFLOW__API__BASE_URL": f"http://{host}:{port}",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "mover:viewer",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(folder / "passwords.json"),
    }


@pytest.mark.parametrize("major", [3, 2])
def test_every_date_runs_exactly_once(major, ns, tmp_path):
    host, python, image = setting("STACK_HOST"), python_of(major), image_of(major)
    with socket.create_server((host, 0)) as free:
        port = str(free.getsockname()[1])
    start = datetime.fromtimestamp(time.time() // TICK.seconds * TICK.seconds, UTC)
    source = (ROOT / "tests/data/cut-over/chain.py").read_text().replace("START", start.isoformat())
    settings = api_settings(major, host, port, tmp_path) | {"AIRFLOW__CORE__PARALLELISM": "6"}
    web = [("webserver", "--hostname", host, "--port", port, "--workers", "1")] * (major == 2)
    with running_airflow(source, 3, major, settings, web) as airflow:
        database, environment = airflow.database, airflow.process_options["env"]

        def in_airflow(*words):
            subprocess.run(["airflow", *words], check=True, **airflow.process_options)

        def words_of(*words):
            return [sys.executable, "-m", "dagwright", *map(str, words), "--python", python]

        def dagwright(*words, code=0):
            result = subprocess.run(words_of(*words), env=environment, capture_output=True, text=True, check=False)
            assert result.returncode == code, result.stdout[-2000:] + result.stderr
            return result.stdout

        def rows(dag):
            query = "SELECT date, place, mark, previous FROM ran WHERE dag = %s ORDER BY date"
            return database.execute(query, [dag]).fetchall()

        def runs_here(dag):
            runs = (run["status"] for run in ns.runs() if run["spec"]["pipeline"] == dag)
            statuses = {datetime.fromisoformat(status["logicalDate"]): status for status in runs}
            assert not [status for status in statuses.values() if status.get("phase") == "Failed"]
            return [date for date, status in statuses.items() if status.get("phase") == "Succeeded"]

        def has_finished(dag):
            made = [run for run in ns.runs() if run["spec"]["pipeline"] == dag]
            return last in (succeeded := runs_here(dag)) and len(succeeded) == len(made)

        def wait_for_a_run_in_airflow(dag):
            airflow.awaited("SELECT count(*) FROM dag_run WHERE dag_id = %s AND state = 'running'", dag)

        database.execute("CREATE TABLE ran (dag text, date timestamptz, place text, mark text, previous timestamptz)")
        url = f"postgres://tester:test-password@{setting('STACK_POSTGRES')}/{database.info.dbname}"
        in_airflow("connections", "add", "warehouse", "--conn-uri", url)
        in_airflow("connections", "add", "airflow_api", "--conn-uri", f"http://mover:mover-password@{host}:{port}")
        in_airflow("variables", "set", "watermark", start.isoformat())
        if major == 2:
            user = "-u", "mover", "-p", "mover-password", "-r", "Viewer", "-f", "A", "-l", "B", "-e", "a@example.com"
            in_airflow("users", "create", *user)
        database.execute("UPDATE dag SET is_paused = false")

        dags = f"{environment['AIRFLOW_HOME']}/dags"
        ns.kubectl("apply", "-f", "-", stdin=dagwright("import-airflow", dags, "--image", image))
        dagwright("cut-over", "--out", tmp_path / "git", "-n", ns.name)
        ns.kubectl("apply", "--server-side", "-f", tmp_path / "git")
        airflow.awaited("SELECT count(*) >= 2 FROM ran WHERE dag = 'report'")

        assert "Move it first: report" in dagwright("cut-over", "extract", "-n", ns.name, code=1)
        wait_for_a_run_in_airflow("report")
        dagwright("cut-over", "report", "-n", ns.name)

        # This command is killed as soon as it has paused its DAG, and is run again only when two ticks have passed.
        with subprocess.Popen(words_of("cut-over", "audit", "-n", ns.name), env=environment) as stopped:
            while not database.execute("SELECT is_paused FROM dag WHERE dag_id = 'audit'").fetchone()[0]:
                assert stopped.poll() is None
            stopped.kill()
        assert ns.get("pipelines", "audit")["spec"]["paused"]
        time.sleep(2 * TICK.seconds)
        dagwright("cut-over", "audit", "-n", ns.name)

        eventually(lambda: time.sleep(1) or runs_here("report"), 400)
        wait_for_a_run_in_airflow("extract")
        dagwright("cut-over", "extract", "-n", ns.name)
        last = airflow.awaited("SELECT max(data_interval_start) FROM dag_run WHERE dag_id = 'extract'") + 2 * TICK
        for dag in ("extract", "report", "audit"):
            end = {"spec": {"schedule": {"endDate": last.astimezone(UTC).isoformat()}}}
            ns.patch("pipelines", dag, end)
        eventually(lambda: time.sleep(1) or all(map(has_finished, ("extract", "report", "audit"))), 600)

        for dag in ("extract", "report", "audit"):
            dates = [date for date, *_ in rows(dag) if date <= last]
            query = "SELECT data_interval_start FROM dag_run WHERE dag_id = %s AND state = 'success' ORDER BY 1"
            there, here = [date for (date,) in database.execute(query, [dag])], runs_here(dag)
            print(f"Airflow {major}, {dag}: {len(there)} dates there, {len(dates) - len(there)} here")
            assert {later - earlier for earlier, later in pairwise(dates)} == {TICK}
            assert dates == there + [date for date in here if date <= last]
            assert 0 < len(there) < len(dates)
            assert dag == "audit" or dates[0] == start
        extracts, reports = rows("extract"), rows("report")
        assert [datetime.fromisoformat(mark) for _, _, mark, _ in extracts] == [date for date, *_ in extracts]
        assert all(previous for *_, previous in extracts[1:])
        places = {(one[1], other[1]) for one, other in zip(extracts, reports, strict=False)}
        assert places == {("airflow", "airflow"), ("airflow", "cluster"), ("cluster", "cluster")}
