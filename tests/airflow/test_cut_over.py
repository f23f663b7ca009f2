"""`cut-over` between the cluster and real Airflow 2 and 3, on SQLite and with no scheduler."""

import base64
import contextlib
import json
import os
import shutil
import sqlite3
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from dagwright.airflow.cut_over.settings import keys_in
from dagwright.runner.airflow.names import DAG_ID, KEEPS_XCOMS, SOURCES, unique_name, xcoms_name
from dagwright.runner.airflow.records import records_in
from dagwright.runner.naming import digest
from hack.airflow import python_of
from tests.support import ROOT, manifest, secret
from tests.support.stack import command, eventually, own_namespace

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("cut-over")]
TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
FERNET_KEY = base64.urlsafe_b64encode(b"k" * 32).decode()
PAUSED = "dagwright.dev/paused"


def day(ago):
    return (TODAY - timedelta(days=ago)).isoformat()


def stamp(ago):
    return day(ago).replace("+00:00", "Z")


GOOD = {"load": "success", "report": "success"}
PAST = {
    "connections": {
        "Sales_DB": {"conn_type": "postgres", "host": "db", "login": "etl", "password": "canary-1", "schema": "sales"},
        "taken": {"conn_type": "http", "host": "example.com"},
    },
    "variables": {"watermark": "1", "region": "north", "target": "postgresql://etl:canary-2@db/sales", "é": "canary-3"},
    "pools": {"Big_Jobs": 3, "open": -1},
    "runs": [
        ["sales", day(6), "success", GOOD],
        ["sales", day(5), "failed", {"load": "failed", "report": "upstream_failed"}],
        ["sales", day(4), "success", GOOD],
        ["sales", day(3), "queued", {"load": None, "report": None}],
        ["busy", day(1), "running", {"load": "running", "report": None}],
        *([dag, day(1), "success", {}] for dag in ("resting", "waiter", "parent", "child", "producer", "synced")),
    ],
}
ENVIRONMENT = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__CORE__FERNET_KEY": FERNET_KEY,
    "AIRFLOW__SMTP__SMTP_HOST": "mail.example.com",
    "AIRFLOW__SMTP__SMTP_USER": "robot",
    "AIRFLOW__SMTP__SMTP_PASSWORD": "canary-4",
    "AIRFLOW_CONN_CRM": "http://me:canary-5@crm.example.com:8080",
    "AIRFLOW_VAR_MODE": "canary-6",
    "TEAM_BUCKET": "team-bucket",
    "TEAM_MODE": "live",
    "TZ": "Europe/Berlin",
}
LINKED = ROOT / "tests/data/cut-over/linked.py"
OUTDATED = "edited", "weekly", "often", "by-hand"


def pipeline(dag, mode="Interval"):
    daily = {"schedule": {"cron": "0 0 * * *", "startDate": "2025-01-01", "mode": mode}}
    datasets = {"consumer": {"any": ["orders"]}, "joiner": {"all": ["orders", "rates"]}}.get(dag)
    starts = {"triggers": [{"datasets": datasets}]} if datasets else daily
    tasks = [{"name": "load", "empty": {}, "dependsOnPast": True}, {"name": "report", "empty": {}}]
    tasks[0] |= {"produces": ["orders"]} if dag == "producer" else {}
    body = manifest("Pipeline", dag, paused=True, tasks=tasks, **starts)
    body["metadata"]["annotations"] = {DAG_ID: dag} | ({KEEPS_XCOMS: "true"} if dag == "sales" else {})
    digests = {"dags/linked.py": digest(LINKED.read_bytes())} | ({"include/run.sh": "old"} if dag == "edited" else {})
    body["metadata"]["annotations"] |= {} if dag == "busy" else {SOURCES: json.dumps(digests)}
    return body


def watermark(ns):
    return json.loads(keys_in(ns.get("secrets", "airflow-set-variables"))["watermark"])


def under(report, words):
    """Returns what the report lists under the sentence that has these words."""
    lines = report.partition(words)[2].splitlines()[1:]
    return " ".join(line.strip() for line in lines[: next((i for i, x in enumerate(lines) if x[:3] != "   "), None)])


@pytest.fixture(scope="module", params=[2, 3])
def team(request, api, tmp_path_factory):
    """An Airflow with a past, and a namespace to which its settings have been copied."""
    home, python = tmp_path_factory.mktemp("airflow"), python_of(request.param)
    (home / "dags").mkdir()
    shutil.copy(LINKED, home / "dags")
    (home / "include").mkdir()
    (home / "include/run.sh").write_text("echo ${TEAM_MODE:-dry}")
    variables = ENVIRONMENT | {"AIRFLOW_HOME": str(home)}
    command(python, ROOT / "tests/data/cut-over/make_past.py", stdin=json.dumps(PAST), **variables)
    with (
        own_namespace(api) as ns,
        contextlib.closing(sqlite3.connect(home / "airflow.db", isolation_level=None)) as database,
    ):

        def cut_over(*arguments, code, **more):
            words = sys.executable, "-m", "dagwright", "cut-over", "--python", python, "-n", ns.name, *arguments
            result = command(*words, check=False, **variables | more)
            assert result.returncode == code, result.stdout + result.stderr
            assert "canary" not in result.stdout + result.stderr
            return result.stdout + result.stderr

        def paused():
            return {dag for (dag,) in database.execute("SELECT dag_id FROM dag WHERE is_paused")}

        ns.create(secret("taken", token="theirs"))
        report = cut_over("--out", home / "git", "--plain=[rtw]*", "--plain=TEAM_*", "--env=AIRFLOW__CORE__F*", code=3)
        ns.kubectl("apply", "--server-side", "-f", home / "git")
        dags = "sales", "busy", "resting", "awaited", "tried", "child", "waiter", "parent", "producer", "consumer"
        outdated = (pipeline(dag, "Interval" if request.param == 2 else "Tick") for dag in OUTDATED)
        listed = {"apiVersion": "v1", "kind": "List", "items": [*map(pipeline, (*dags, "joiner")), *outdated]}
        ns.kubectl("apply", "-f", "-", stdin=json.dumps(listed))
        ns.kubectl("apply", "--server-side", "--field-manager=argocd", "-f", "-", stdin=json.dumps(pipeline("synced")))
        ns.create(manifest("PipelineRun", "trial", pipeline="tried"))
        ns.finished("trial")
        yield SimpleNamespace(
            major=request.param, ns=ns, home=home, database=database, cut_over=cut_over, paused=paused, report=report
        )


def test_settings_are_copied_with_secrets_apart(team):
    def keys(name):
        return keys_in(team.ns.get("secrets", name))

    ns, text = team.ns, (team.home / "git/airflow-settings.yaml").read_text()
    assert "canary" not in text
    assert "kind: Secret\n" not in text
    assert ns.get("configmaps", "airflow-variables")["data"]["region"] == "north"
    assert keys("airflow-secrets")["target"] == PAST["variables"]["target"]
    assert keys("sales-db") == {
        "id": "Sales_DB",
        "type": "postgres",
        "host": "db",
        "login": "etl",
        "password": "canary-1",
        "schema": "sales",
    }
    assert (keys("crm")["url"], keys("crm")["username"]) == ("http://crm.example.com:8080", "me")
    mail = {"host": "mail.example.com", "port": "25", "tls": "starttls", "username": "robot", "password": "canary-4"}
    assert mail.items() <= keys("smtp-default").items()
    assert keys("airflow-environment") == {
        "AIRFLOW_VAR_MODE": "canary-6",
        "AIRFLOW__SMTP__SMTP_PASSWORD": "canary-4",
        "AIRFLOW__SMTP__SMTP_USER": "robot",
    }
    assert ns.get("configmaps", "airflow-environment")["data"] == {
        "AIRFLOW__SMTP__SMTP_HOST": "mail.example.com",
        "TEAM_BUCKET": "team-bucket",
        "TEAM_MODE": "live",
        "TZ": "Europe/Berlin",
    }
    assert {each["metadata"]["name"]: each["spec"]["slots"] for each in ns.list("pools")} == {
        "big-jobs": 3,
        "open": 1_000_000,
    }
    assert keys("taken") == {"token": "theirs"}
    [role] = json.loads(ns.kubectl("get", "roles", "-o", "json").stdout)["items"]
    assert role["rules"][0]["resourceNames"] == [
        "airflow-api",
        "crm",
        "sales-db",
        "smtp-default",
        unique_name("smtp_default"),
    ]
    assert under(team.report, "did not come from Airflow") == "taken"
    assert under(team.report, "they are not set here") == "TEAM_UNSET"
    assert under(team.report, "Airflow's database or its keys") == "AIRFLOW__CORE__FERNET_KEY"


def test_a_dry_run_names_each_dag_that_cannot_move_and_changes_nothing(team):
    before = team.ns.list("pipelines")
    dags = "sales", "busy", "awaited", "tried", "unimported", "synced", "child", "consumer", "absent"
    report = team.cut_over(*dags, *OUTDATED, "--dry-run", code=1)
    told = {
        "go on from there": f"busy, sales (after {stamp(4)})",
        "would wait:": "busy",
        "Move it first: waiter": "awaited",
        "already run on their own": "tried",
        "no Pipeline": "unimported",
        "from argocd": "synced",
        "which would not run. Move it with them: parent": "child",
        "assets of a DAG in Airflow. Move it with them: producer": "consumer",
        "no such DAG": "absent",
        "differ from": "by-hand (its schedule), edited (include/run.sh), often (its schedule), weekly (its schedule)",
        "could not be checked": "busy (its Pipeline has no digests of its code)",
    }
    assert {words: under(report, words) for words in told} == told
    assert team.paused() == {"resting"}
    assert [each["metadata"]["annotations"] for each in team.ns.list("pipelines")] == [
        each["metadata"]["annotations"] for each in before
    ]
    assert team.ns.get("pipelinestates", "sales") is None


def test_pipelines_go_on_where_airflow_stopped(team):
    ns = team.ns
    team.database.execute("UPDATE variable SET val = '7', is_encrypted = 0 WHERE key = 'watermark'")
    dags = "sales", "busy", "resting", "synced", "parent", "child", "producer", "consumer", "waiter"
    asset = "dataset" if team.major == 2 else "asset"
    team.database.execute(
        f"INSERT INTO {asset}_dag_run_queue ({asset}_id, target_dag_id, created_at) "
        f"SELECT id, 'joiner', created_at FROM {asset} WHERE uri = 'orders'"
    )
    report = team.cut_over(*dags, "joiner", "--wait=0", code=1)

    assert team.paused() == {"sales", "resting", "parent", "child", "producer", "consumer", "joiner"}
    assert under(report, "still busy") == f"busy (its run scheduled__{day(1)} has not ended)"
    assert under(report, "needs the connection airflow_api") == "waiter"
    assert watermark(ns)["value"] == "7"
    held = {each["metadata"]["name"] for each in ns.list("pipelines") if PAUSED in each["metadata"]["annotations"]}
    assert held == {"busy", "resting", "synced"}

    def sales():
        runs = [run["status"] for run in ns.runs() if run["spec"]["pipeline"] == "sales"]
        return [(run["logicalDate"], run.get("phase")) for run in runs]

    # Catchup is off, and still the run that Airflow had not begun is made, with each one since.
    eventually(lambda: sales() == [(stamp(ago), "Succeeded") for ago in (3, 2, 1)])
    state = ns.get("pipelinestates", "sales")["spec"]
    assert [(span["start"], span["phase"], span.get("tasks")) for span in state["outcomes"][:3]] == [
        (stamp(6), "Succeeded", {}),
        (stamp(5), "Failed", {"load": "Failed", "report": "UpstreamFailed"}),
        (stamp(4), "Succeeded", {}),
    ]
    assert state["position"]["lastTick"] == stamp(0)
    assert state["pastRuns"][2]["startedAt"] == stamp(3).replace(":00Z", ":05Z")
    newest = records_in(keys_in(ns.get("secrets", xcoms_name("sales"))))[0]
    assert (newest.date, newest.xcoms) == (day(4), {"return_value": {"day": day(4)}})
    assert {run["spec"]["pipeline"] for run in ns.runs()} == {"sales", "tried"}

    # The update that Airflow had queued counts once, and only for the DAG that had yet to use it.
    assert under(report, "still count") == "joiner"
    command(sys.executable, "-m", "dagwright", "dataset", "update", "rates", "-n", ns.name)
    eventually(lambda: {run["spec"]["pipeline"] for run in ns.runs()} == {"sales", "tried", "joiner"})
    eventually(lambda: ns.get("pipelinestates", "joiner")["spec"]["triggers"]["datasets"]["versions"]["orders"] == 0)


@pytest.mark.soak
def test_an_interrupted_cut_over_goes_on_and_a_finished_one_changes_nothing(team):
    ns = team.ns
    team.cut_over("sales", code=0)
    ns.patch(
        "secrets", "airflow-set-variables", {"stringData": {"watermark": json.dumps(watermark(ns) | {"value": "9"})}}
    )
    runs = len(ns.runs())
    # This is how things stand if the command is stopped before its last write.
    marks = {PAUSED: "true", "dagwright.dev/cut-over": None}
    ns.patch("pipelines", "sales", {"metadata": {"annotations": marks}, "spec": {"paused": None}})
    assert under(team.cut_over("sales", code=0), "go on from there") == f"sales (after {stamp(4)})"
    assert PAUSED not in ns.get("pipelines", "sales")["metadata"]["annotations"]
    assert under(team.cut_over("sales", code=0), "moved already") == "sales"
    assert (len(ns.runs()), watermark(ns)["value"]) == (runs, "9")

    team.database.execute("UPDATE variable SET val = '8', is_encrypted = 0 WHERE key = 'watermark'")
    assert "both Airflow and the cluster have changed watermark" in team.cut_over("sales", code=1)
    team.cut_over("sales", "--prefer=cluster", code=0)
    team.database.execute("UPDATE dag SET is_paused = dag_id = 'busy' WHERE dag_id IN ('sales', 'busy')")
    report = team.cut_over("sales", "busy", code=1)
    assert (under(report, "already run on their own"), under(report, "half done")[:4]) == ("sales", "busy")


@pytest.mark.soak
def test_a_pipeline_that_git_keeps_goes_once_git_has_dropped_its_pause(team):
    team.cut_over("synced", code=1)
    body = pipeline("synced")
    del body["spec"]["paused"]
    team.ns.kubectl("apply", "--server-side", "--field-manager=argocd", "-f", "-", stdin=json.dumps(body))
    assert team.ns.get("pipelines", "synced")["metadata"]["annotations"][PAUSED] == "true"
    team.cut_over("synced", "--prefer=cluster", code=0)
    team.ns.kubectl("apply", "--server-side", "--field-manager=argocd", "-f", "-", stdin=json.dumps(body))
    eventually(lambda: not team.ns.get("pipelines", "synced")["status"].get("paused"))
    assert not [run for run in team.ns.runs() if run["spec"]["pipeline"] == "synced"]


@pytest.mark.soak
def test_copying_again_keeps_edits_and_a_file_of_secrets_is_private(team):
    out, file = team.home / "again", team.home / "secrets.yaml"
    team.ns.patch("secrets", "sales-db", {"stringData": {"host": "db.team.svc"}})
    assert under(team.cut_over("--out", out, code=3), "made or changed in the cluster") == "sales-db"
    assert keys_in(team.ns.get("secrets", "sales-db"))["host"] == "db.team.svc"
    assert "canary" not in (out / "airflow-settings.yaml").read_text()
    assert keys_in(team.ns.get("secrets", "airflow-secrets"))["watermark"] == "1"
    team.cut_over("--out", out, "--secrets", file, code=3)
    assert os.stat(file).st_mode & 0o777 == 0o600
    assert "keep the secrets somewhere else" in team.cut_over("--out", out, "--secrets", out / "s.yaml", code=1)
    wrong = {"AIRFLOW__CORE__FERNET_KEY": base64.urlsafe_b64encode(b"x" * 32).decode()}
    assert under(team.cut_over("--out", out, "--dry-run", code=3, **wrong), "read these connections") == "Sales_DB"
    assert "check its Fernet key" in team.cut_over("resting", code=1, **wrong)
    assert "no such table" in team.cut_over("sales", code=1, AIRFLOW_HOME=str(team.home / "empty"))
