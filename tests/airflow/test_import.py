"""`import-airflow` with real Airflow 2 and 3, on the DAGs in tests/data/dags."""

import json
import os
import random
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
import yaml

from dagwright.airflow.rights import secret_readers
from hack.airflow import image_of, python_of
from tests.support import ROOT, config_map, output, phases, secret
from tests.support.local import dagwright
from tests.support.release import released_source
from tests.support.stack import command, eventually, setting

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("airflow")]
IMAGE = "localhost/team-airflow:2"


def pipelines_in(text):
    found = (each for each in yaml.safe_load_all(text) if each["kind"] == "Pipeline")
    return {each["metadata"]["annotations"]["dagwright.dev/airflow-dag"]: each for each in found}


def import_project(folder, files, *options, major=3, **variables):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    python, environment = python_of(major), os.environ | {"AIRFLOW_HOME": str(folder / "home")} | variables
    result = dagwright("import-airflow", folder / "dags", "--python", python, *options, env=environment)
    (file := folder / "all.yaml").write_text(result.stdout)
    found = {"code": result.returncode, "report": result.stderr, "pipelines": pipelines_in(result.stdout)}
    return SimpleNamespace(file=file, python=python, **found)


@pytest.fixture(scope="module")
def imports(tmp_path_factory):
    def of(major):
        folder, python = tmp_path_factory.mktemp("airflow"), python_of(major)
        arguments = "import-airflow", ROOT / "tests/data/dags", "--python", python, "--image", IMAGE
        arguments += "--secrets", (secrets := folder / "secrets.yaml")
        result = dagwright(*arguments, env=os.environ | {"AIRFLOW_HOME": str(folder), "TEAM_LOGIN": "canary"})
        assert result.returncode == 3, result.stderr
        (file := folder / "all.yaml").write_text(result.stdout)
        found = {"report": result.stderr, "pipelines": pipelines_in(result.stdout), "secrets": secrets}
        return SimpleNamespace(major=major, python=python, file=file, **found)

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


def test_operators_become_native_kinds_or_run_as_their_class(imported):
    kinds = {
        "latestOnly": "latest",
        "bash": "outer.inner.day file",
        "container": "pod",
        "runPipeline": "trigger",
        "waitFor": "delta",
    }
    tasks = tasks_of(imported, "Kinds")
    assert [name for kind, names in kinds.items() for name in names.split() if kind not in tasks[name]] == []
    assert [tasks[name]["extends"] for name in ("sql", "computed", "docker")] == ["airflow", "airflow", "airflow-pods"]
    assert (tasks["outer.inner.day"]["pool"], tasks["outer.inner.day"]["timeout"]) == ("db-pool", "5m")
    assert tasks["trigger"]["runPipeline"] == {
        "pipeline": "kinds",
        "wait": False,
        "params": {"n": 2, "conf": {"other": 3}},
    }
    assert tasks["pod"]["podTemplate"]["spec"]["nodeSelector"] == {"k": "v"}
    # Midnight in Berlin is still the day before in UTC, which is Airflow's ds.
    name = imported.pipelines["Kinds"]["metadata"]["name"]
    rendered = dagwright("render", imported.file, "outer.inner.day", "--pipeline", name, "--date=2025-01-05")
    assert "echo 2025-01-04" in rendered.stdout


def test_the_report_names_what_is_lost_and_what_to_create_and_no_secret_is_written(imported):
    needed, _, lost = imported.report.partition("Create these")[2].partition("Not kept:")
    assert lost.strip().partition("\n\n")[0] == "DAG by_asset, task a: pool_slots; it takes one slot"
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
    assert "2 DAGs (trading_London, trading_Paris)" in imported.report
    assert [
        word for word in ("hunter2", "x1y2z3", "canary") if word in imported.file.read_text() + imported.report
    ] == []
    assert imported.secrets.stat().st_mode & 0o777 == 0o600


def test_taskflow_runs_natively_and_an_xcom_in_a_template_is_still_pythons_text(imported):
    assert "airflow" not in imported.pipelines["kinds"]["spec"]["templates"]
    assert output(run(imported, "kinds", "--param=n=4"), "tell") == [14, "{'sum': 14, 'odd': None}"]


def check_general(imported, tmp_path):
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


def test_the_general_path(imported, tmp_path):
    check_general(imported, tmp_path)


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
    files = {"dags/preparing.py": "import decimal\ndecimal.getcontext().prec = 3"}
    for name, (top, body) in cases.items():
        head = "from airflow import DAG\nfrom airflow.decorators import task"
        dag = f"with DAG({name!r}, schedule=None):\n  @task\n  def f():\n    return {body}\n  f()"
        files[f"dags/{name}.py"] = f"{head}\n{top}\n{dag}"
    imported = import_project(tmp_path, files, major=major)
    assert set(imported.pipelines) == set(cases)
    assert [name for name in cases if tasks_of(imported, name)["f"]["extends"] != "airflow"] == ["constants"]
    assert [output(run(imported, name), "f") for name in ("constants", "configured")] == [13, 9]


READS_ITS_PROJECT = """
    import os
    from pathlib import Path
    from airflow.sdk import DAG, Variable, task

    with DAG("reader", doc_md=f"Writes to {Variable.get('schema')}", params={"to": Variable.get("schema")}):
        @task
        def read(params):
            home = Path(os.environ["AIRFLOW_HOME"])
            files = (each for each in home.glob("*/*.*") if each.parent.name in ("dags", "include", "logs"))
            names = sorted(str(each.relative_to(home)) for each in files)
            return [names, list((home / "dags/logo.png").read_bytes()), params["to"]]
        read()
"""


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_the_project_is_written_once_with_no_secret_and_no_variable(size, tmp_path):
    files = {
        "dags/reader.py": READS_ITS_PROJECT,
        "dags/logo.png": bytes([0, 255, 1]),
        "dags/other.py": 'connect(password="needs-a-key-1")',
        "include/large.sql": random.Random(1).randbytes(size).hex(),
        **dict.fromkeys(("dags/.env", "dags/id.key", "dags/logins.ini", "logs/a.log"), "password = canary-1"),
    }
    imported = import_project(tmp_path, files, AIRFLOW_VAR_SCHEMA="canary_schema")
    assert (imported.code, "canary" in imported.file.read_text() + imported.report) == (0, False)
    assert "dags/logins.ini" in imported.report
    assert imported.file.stat().st_size < 10_000 + 2.5 * size
    (beside := tmp_path / "beside.yaml").write_text(yaml.safe_dump(config_map("airflow-variables", schema="later")))
    shipped = ["dags/logo.png", "dags/other.py", "dags/reader.py", "include/large.sql"]
    assert output(run(imported, "reader", "--with", beside), "read") == [shipped, [0, 255, 1], "later"]


def test_with_git_the_project_is_not_written_and_a_changed_graph_fails(tmp_path):
    dag = "from airflow.sdk import DAG, task\nwith DAG('d'):\n  @task\n  def a(ti): return ti.task_id\n  a()\n"
    command("git", "init", "--quiet", tmp_path)
    imported = import_project(tmp_path / "team", {"dags/d.py": dag}, "--git=https://git.example.com/a.git", "--moved=*")
    spec = imported.pipelines["d"]["spec"]
    assert (spec["code"]["git"]["path"], "paused" in spec, "ConfigMap" in imported.file.read_text()) == (
        "team",
        False,
        False,
    )
    assert output(run(imported, "d", "--code", tmp_path), "a") == "a"
    (tmp_path / "team/dags/d.py").write_text(dag + "  a()\n")
    changed = dagwright("run", imported.file, "--python", imported.python, "--code", tmp_path)
    assert (changed.returncode, "import it again" in changed.stdout) == (1, True)


def test_what_the_release_imported_still_runs(tmp_path):
    python, environment = python_of(2), os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    arguments = "-m", "dagwright", "import-airflow", ROOT / "tests/data/dags/general.py", "--python", python
    old = subprocess.run(
        [sys.executable, *arguments],
        env=environment | {"PYTHONPATH": released_source(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "variables: '{{ vars }}'" in old.stdout
    (file := tmp_path / "old.yaml").write_text(old.stdout)
    check_general(SimpleNamespace(file=file, python=python, report=old.stderr), tmp_path)


def test_a_python_with_no_airflow_is_named():
    result = dagwright("import-airflow", ROOT / "tests/data/dags")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{sys.executable} has no Airflow" in result.stderr


@pytest.mark.soak
def test_the_movie_and_trading_dags_on_real_pods(imports, ns, movies, web):
    imported = imports[2]
    assert image_of(2) == IMAGE
    ns.create(secret("elastic", url=setting("STACK_SEARCH_POD_URL")))
    ns.create(secret("airflow-secrets", slack_webhook=f"{web.url}/hook"))
    ns.kubectl("apply", "-f", imported.file, "-f", imported.secrets)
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
    assert json.loads(alert["body"])["text"].startswith("trading_London: load failed for 2018-09-28: Bash command")
    assert len(ns.list("pipelineruns")) == 3


WITH_A_MEMORY = """
    from datetime import datetime
    from airflow.sdk import DAG, Asset, BaseHook, Variable, setup, task, teardown

    with DAG("writer", schedule="@daily", start_date=datetime(2025, 1, 1), end_date=datetime(2025, 1, 2)):
        @setup
        def create(ti):
            before = ti.xcom_pull("create", key="day", include_prior_dates=True)
            ti.xcom_push("day", f"{ti.logical_date:%d}")
            return before

        @task(outlets=[Asset("rows")])
        def write(ds, prev_start_date_success):
            Variable.set("mark", ds)
            print("logging in with", BaseHook.get_connection("db_" + Variable.get("tenant")).password)
            return bool(prev_start_date_success)

        @task
        def breaks(ti):
            ti.xcom_push("rows", list(range(5000)))
            return Variable.get("tenant", default="none") + BaseHook.get_connection("tls" + "_key").password

        @teardown
        def destroy(ti):
            return len(ti.xcom_pull("breaks", key="rows"))

        create() >> [write(), breaks()] >> destroy()

    with DAG("reader", schedule=[Asset("rows")]):
        @task
        def read():
            return Variable.get("mark")
        read()
"""


def test_tasks_on_real_pods_have_the_namespace_for_a_database(ns, tmp_path):
    imported = import_project(tmp_path, {"dags/all.py": WITH_A_MEMORY}, "--image", image_of(3), "--moved=reader")
    assert imported.code == 0, imported.report
    objects = (
        config_map("airflow-variables", tenant="north"),
        *(secret(n, password="pw-canary") for n in ("db-north", "tls-key")),
    )
    ns.kubectl(
        "apply", "-f", imported.file, "-f", "-", stdin=yaml.safe_dump_all([*objects, *secret_readers(["db-north"])])
    )
    ns.cli("trigger", "writer", "--name=first", "--date=2025-01-01")
    first = ns.finished("first")
    assert (phases(first)["write"], first["tasks"]["write"].get("message")) == ("Succeeded", None)
    assert (first["phase"], output(first, "write"), output(first, "destroy")) == ("Failed", False, 5000)
    assert "tls-key, which this task may not read" in first["tasks"]["breaks"]["message"]
    assert "logging in with ***" in ns.log(first["tasks"]["write"]["pod"])
    [reader] = eventually(lambda: ns.list("pipelineruns", labelSelector="dagwright.dev/pipeline=reader"))
    assert output(ns.finished(reader["metadata"]["name"]), "read") == "2025-01-01"

    ns.cli("mark", "first", "breaks", "succeeded")
    ns.until(lambda status: status["phase"] == "Succeeded", "first")
    ns.cli("trigger", "writer", "--name=second", "--date=2025-01-02")
    second = ns.finished("second")
    assert (output(second, "write"), output(second, "create")["__xcoms__"]["return_value"]) == (True, "01")


AROUND_THE_GRAPH = """
    import sys
    from airflow import DAG, Dataset
    from airflow.decorators import task
    from airflow.models import Variable

    @task
    def breaks(ti): raise ValueError

    @task
    def says(ti): return ti.task_id

    with DAG("after_setup", schedule=None):
        first = breaks().as_setup()
        lenient = says.override(task_id="lenient", trigger_rule="all_done")()
        first >> says() >> lenient >> says().as_teardown(setups=first)

    with DAG("after_teardown", schedule=None):
        says().as_setup() >> breaks().as_teardown() >> says.override(task_id="next")()

    with DAG("mapped_over_a_failure", schedule=None):
        @task(trigger_rule="all_done")
        def each(n, ti): return n
        each.expand(n=breaks()) >> says.override(trigger_rule="none_failed")()

    with DAG("reads", schedule=None, max_active_tasks=1):
        @task.external_python(python=sys.executable)
        def elsewhere():
            from airflow.models import Variable
            return Variable.get("customer", default_var="none")
        @task
        def beside(ti): return ti.xcom_pull(task_ids="says")
        says(); elsewhere() >> beside() >> says.override(outlets=[Dataset("file://" + Variable.get("customer"))])()
"""


@pytest.mark.parametrize("major", [pytest.param(2, marks=pytest.mark.soak), 3])
def test_failures_around_setups_and_reads_from_the_side_are_as_in_airflow(major, tmp_path):
    imported = import_project(tmp_path, {"dags/all.py": AROUND_THE_GRAPH}, major=major, AIRFLOW_VAR_CUSTOMER="canary")
    assert (imported.code, "canary" in imported.file.read_text()) == (0, False), imported.report
    for name, task in (("after-setup", "lenient"), ("after-teardown", "next"), ("mapped-over-a-failure", "says")):
        result = dagwright("run", imported.file, "--pipeline", name, "--json", "--python", imported.python)
        assert (result.returncode, output(json.loads(result.stdout)["status"], task)) == (1, None)
    (beside := tmp_path / "beside.yaml").write_text(yaml.safe_dump(config_map("airflow-variables", customer="acme")))
    status = run(imported, "reads", "--with", beside)
    assert (output(status, "elsewhere"), output(status, "beside")) == ("acme", "says")


def test_what_a_file_outside_git_holds_stays_out_of_the_yaml(tmp_path):
    dag = """
        from pathlib import Path
        from airflow.sdk import DAG
        from airflow.providers.standard.operators.bash import BashOperator
        with DAG("d"):
            BashOperator(task_id="a", bash_command="load " + (Path(__file__).parent / "local.txt").read_text())
    """
    imported = import_project(tmp_path, {"dags/d.py": dag, "dags/local.txt": "canary", ".gitignore": "local.txt"})
    assert (imported.code, "canary" in imported.file.read_text()) == (3, False)
    assert "it needs dags/local.txt, which is ignored by Git" in imported.report


def test_a_long_chain_that_pulls_by_computed_names_stays_small(tmp_path):
    dag = """
        from airflow.sdk import DAG, chain, task
        def step(n, ti):
            return n + ti.xcom_pull(task_ids=f"t{n - 100}") + (ti.xcom_pull(task_ids=f"t{n - 1}") or 0)
        with DAG("d"):
            chain(*(task(task_id=f"t{n}")(step)(n) for n in range(300)))
    """
    imported = import_project(tmp_path, {"dags/d.py": dag})
    assert imported.file.stat().st_size < 150_000
    mocks = (f"--mock=t{n}={7 if n == 199 else 'null'}" for n in range(299))
    assert output(run(imported, "d", *mocks), "t299") == 306


def test_what_one_file_changes_does_not_reach_the_next(tmp_path):
    head = "from airflow.sdk import DAG\nfrom airflow.providers.standard.operators.bash import BashOperator\n"
    changes = {7: "BashOperator.template_fields = ()\n", 11: "import os\nos._exit(0)\n", 15: "import sets_up\n"}
    dag = "with DAG('d{:02}'):\n  BashOperator(task_id='a', bash_command='echo {{{{ ds }}}}')"
    files = {f"dags/d{n:02}.py": head + changes.get(n, "") + dag.format(n) for n in range(30)}
    imported = import_project(tmp_path, files | {"dags/sets_up.py": "import time\nAT = time.time()"})
    usual = tasks_of(imported, "d00")["a"]
    odd = [name for name in imported.pipelines if tasks_of(imported, name)["a"] != usual]
    assert (len(imported.pipelines), odd, imported.report.count("did not load")) == (29, ["d07", "d15"], 1)
