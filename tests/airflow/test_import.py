"""`import-airflow` with real Airflow 2 and 3, on the DAGs in tests/data/dags."""

import json
import os
import sys
from types import SimpleNamespace

import pytest
import yaml

from hack.airflow import python_of
from tests.support import ROOT, config_map, output, phases, secret
from tests.support.local import dagwright
from tests.support.stack import command, eventually, setting

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("airflow")]
IMAGE = "localhost/team-airflow:1"


@pytest.fixture(scope="module")
def imports(tmp_path_factory):
    def of(major):
        folder, python = tmp_path_factory.mktemp("airflow"), python_of(major)
        arguments = "import-airflow", ROOT / "tests/data/dags", "--python", python, "--image", IMAGE
        result = dagwright(*arguments, env=os.environ | {"AIRFLOW_HOME": str(folder), "TEAM_LOGIN": "canary"})
        assert result.returncode == 3, result.stderr
        (file := folder / "all.yaml").write_text(result.stdout)
        found = {
            each["metadata"]["annotations"]["dagwright.dev/airflow-dag"]: each
            for each in yaml.safe_load_all(result.stdout)
        }
        return SimpleNamespace(major=major, python=python, file=file, report=result.stderr, pipelines=found)

    return {major: of(major) for major in (2, 3)}


@pytest.fixture(params=[2, 3])
def imported(request, imports):
    return imports[request.param]


def tasks_of(imported, dag):
    return {task["name"]: task for task in imported.pipelines[dag]["spec"]["tasks"]}


def run(imported, name, *options):
    result = dagwright(
        "run", imported.file, "--pipeline", name, "--date=2025-01-05", "--json", "--python", imported.python, *options
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)["status"] | {"log": result.stderr}


def test_everything_lints_and_is_paused_under_a_name_of_its_own(imported):
    assert dagwright("lint", imported.file).stdout == "7 resources, 0 errors, 0 warnings\n"
    names = {dag: each["metadata"]["name"] for dag, each in imported.pipelines.items()}
    assert (names["kinds"], names["Kinds"][:6], names["trading_London"]) == ("kinds", "kinds-", "trading-london")
    assert {(each["spec"]["paused"], each["spec"]["verdict"]) for each in imported.pipelines.values()} == {
        (True, "Leaves")
    }


def test_schedules_have_the_defaults_of_their_version(imported):
    defaults = {"mode": "Interval", "catchup": True} if imported.major == 2 else {"mode": "Tick", "catchup": False}
    cron, every = (imported.pipelines[dag]["spec"]["schedule"] for dag in ("Kinds", "kinds"))
    assert (
        cron == {"cron": "0 0 * * *", "timeZone": "Europe/Berlin", "startDate": "2024-12-31T23:00:00+00:00"} | defaults
    )
    assert every == {"every": "6h", "startDate": "2025-01-01T00:00:00+00:00"} | defaults


def test_operators_become_native_kinds(imported):
    kinds = {
        "latestOnly": "latest",
        "bash": "outer.inner.day file",
        "python": "short function",
        "sql": "sql row",
        "http": "http up",
        "notify": "mail",
        "container": "docker pod",
        "runPipeline": "trigger",
        "waitFor": "time delta external",
        "approval": "computed",
    }
    tasks = tasks_of(imported, "Kinds")
    assert {
        name: kind for kind, names in kinds.items() for name in names.split() if kind in tasks[name]
    }.keys() == tasks.keys()
    assert "airflow" not in imported.pipelines["Kinds"]["spec"]["templates"]
    assert {name for name, task in tasks.items() if "sensor" in task} == {"row", "up", "file", "function"}
    assert tasks["row"]["sensor"] == {"interval": "5s", "timeout": "7d", "skipOnTimeout": True}
    assert (tasks["outer.inner.day"]["pool"], tasks["outer.inner.day"]["timeout"]) == ("db-pool", "5m")
    assert tasks["trigger"]["runPipeline"] == {
        "pipeline": "kinds",
        "wait": False,
        "params": {"n": 2, "conf": {"other": 3}},
    }
    assert tasks["pod"]["podTemplate"]["spec"]["nodeSelector"] == {"k": "v"}
    assert "hour=6, minute=30" in tasks["time"]["waitFor"]["time"]
    assert tasks["mail"]["notify"]["to"] == ["a@example.com", "b@example.com"]
    # Midnight in Berlin is still the day before in UTC, which is Airflow's ds.
    name = imported.pipelines["Kinds"]["metadata"]["name"]
    rendered = yaml.safe_load(
        dagwright("render", imported.file, "docker", "--pipeline", name, "--date=2025-01-05").stdout
    )
    assert rendered["container"]["args"] == ["run", "--day", "2025-01-04"]


def test_the_report_names_what_is_lost_and_what_to_create_and_no_secret_is_written(imported):
    needed, _, lost = imported.report.partition("Create these")[2].partition("Not kept:")
    for line in (
        "DAG by_asset: its schedule, which is by assets",
        "DAG by_asset, task a: its outlets",
        "DAG Kinds, task computed:",
    ):
        assert line in lost
    assert len(lost.strip().partition("\n\n")[0].splitlines()) == 3
    for words in (
        "Secret crm-api",
        "Secret elastic",
        "Pool db-pool",
        "airflow-variables: region",
        "slack_webhook",
        "general.py:15",
        "TEAM_LOGIN",
    ):
        assert words in needed
    assert [
        word for word in ("hunter2", "x1y2z3", "canary") if word in imported.file.read_text() + imported.report
    ] == []


def test_taskflow_runs_natively_and_an_xcom_in_a_template_is_still_pythons_text(imported):
    assert "airflow" not in imported.pipelines["kinds"]["spec"]["templates"]
    assert output(run(imported, "kinds", "--param=n=4"), "tell") == [14, "{'sum': 14, 'odd': None}"]


def test_the_general_path(imported, tmp_path):
    key = next(word for word in imported.report.split() if "general_line" in word)
    beside = (
        secret("crm-api", host="crm", login="ada", password="pw-canary"),
        secret("airflow-secrets", **{key: "seven77"}),
        config_map("airflow-variables", region="eu"),
    )
    (tmp_path / "beside.yaml").write_text(yaml.safe_dump_all(beside))
    status = run(imported, "general", "--with", tmp_path / "beside.yaml", '--param=conf={"note": "hi"}')
    assert output(status, "total") == [6, 5, "ada@crm 7 SELECT 0, 1, '2025-01-05'", "eu", "hi"]
    assert (phases(status)["never"], status["tasks"]["each.double"]["forEach"]["skipped"]) == ("Skipped", "0")
    assert output(status, "quoted") == "is [0, 1, 2] eu"
    assert "logging in with ***" in status["log"]


@pytest.mark.parametrize("major", [2, 3])
def test_a_function_is_native_only_where_that_gives_what_its_whole_file_gives(major, tmp_path):
    # Each has the top of a file, and what its function returns.
    cases = {
        "constants": ("import math\nN = 2 * 3\ndef twice(n):\n  return 2 * n", "twice(N) + math.floor(1.5)"),
        "configured": ("L = {'n': 1}\ndef configure():\n  L['n'] = 9\nconfigure()", "L['n']"),
        "rebound": ("N = 1\ndef configure():\n  global N\n  N = 2\nconfigure()", "N"),
        "registered": ("ALL = []\n@ALL.append\ndef csv(): ...", "len(ALL)"),
        "seeded": ("import random\ndef seed():\n  random.seed(1)\nseed()", "random.random()"),
        "environment": ("import os\nos.environ['MODE'] = 'set'", "os.getenv('MODE')"),
        "patched": ("import math\nm = math\nm.pi = 3", "math.pi"),
        "prepared": ("import decimal\nimport preparing", "decimal.getcontext().prec"),
        "shadowed": ("globals()['len'] = lambda _: 7", "len([])"),
    }
    (dags := tmp_path / "dags").mkdir()
    (dags / "preparing.py").write_text("import decimal\ndecimal.getcontext().prec = 3")
    for name, (top, body) in cases.items():
        head = "from airflow import DAG\nfrom airflow.decorators import task"
        (dags / f"{name}.py").write_text(
            f"{head}\n{top}\nwith DAG({name!r}, schedule=None):\n  @task\n  def f():\n    return {body}\n  f()"
        )
    python, environment = python_of(major), os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    (file := tmp_path / "all.yaml").write_text(
        dagwright("import-airflow", dags, "--python", python, env=environment).stdout
    )
    specs = {each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(file.read_text())}
    assert set(specs) == set(cases)
    assert [name for name, spec in specs.items() if spec["tasks"][0].get("extends") != "airflow"] == ["constants"]
    imported = SimpleNamespace(file=file, python=python)
    assert [output(run(imported, name), "f") for name in ("constants", "configured")] == [13, 9]


def test_a_python_with_no_airflow_is_named():
    result = dagwright("import-airflow", ROOT / "tests/data/dags")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{sys.executable} has no Airflow" in result.stderr


@pytest.mark.soak
def test_the_movie_and_trading_dags_on_real_pods(imports, ns, movies, web):
    imported = imports[2]
    packages = next(imported.python.parent.parent.glob("lib/*/site-packages"))
    command("hack/stack", "load-image", IMAGE, "hack/airflow/Dockerfile", packages)
    ns.create(secret("elastic", url=setting("STACK_SEARCH_POD_URL")))
    ns.create(secret("airflow-secrets", slack_webhook=f"{web.url}/hook"))
    ns.kubectl("apply", "-f", imported.file)
    ns.cli("trigger", "update-ratings-movies", "--name=movies", "--date=2025-01-05", f"--param=index={movies.name}")
    for name, day in (("good", 27), ("bad", 28)):
        ns.cli("trigger", "trading-london", f"--name={name}", f"--date=2018-09-{day}")

    status = ns.finished("movies")
    assert (status["phase"], phases(status)["no_ratings"]) == ("Succeeded", "Skipped"), status["message"]
    ratings = {str(each["id"]): each["rating"] for each in output(status, "get_movie_ratings")}
    assert {film: found["rating"] for film, found in movies.documents().items()} == ratings
    assert output(ns.finished("good"), "transform") == "20180927 O'NEIL"
    assert (ns.status("good")["phase"], ns.finished("bad")["tasks"]["load"]["attempt"]) == ("Succeeded", 2)
    [alert] = eventually(lambda: web.requests)
    assert json.loads(alert["body"]) == {"text": "trading_London: load failed for 2018-09-28: exit code 1"}
    assert len(ns.list("pipelineruns")) == 3
