"""Which tasks are native, and that they then mean the same. Each Airflow loads one project, once."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
import yaml

from dagwright.airflow.batch import Batch, Options
from dagwright.airflow.influences import influence_on
from dagwright.airflow.loading import Layout, describing
from dagwright.airflow.source import NotNative, Source
from dagwright.airflow.templates import Templates
from dagwright.airflow.translation import translate
from dagwright.engine.templating.budget import Budget
from dagwright.engine.templating.dates import DateTime
from dagwright.engine.templating.text import render_value
from dagwright.engine.templating.vocabulary import DATE_FORMATS
from hack.airflow import python_of
from tests.airflow import generated_templates as generated
from tests.support import ROOT, output, phases
from tests.support.local import dagwright
from tests.support.stack import eventually

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("airflow-natives")]

DAG_FILE = """
from airflow import DAG
from airflow.operators.bash import BashOperator
from datetime import datetime, timedelta
from pathlib import Path
VALUE, ARGS = "a", dict(schedule=None)
{top}
with DAG({name!r}, **ARGS):
    BashOperator(task_id="a", bash_command=f"echo {{VALUE}}")
"""
SCHEDULED = """from airflow.timetables.interval import CronDataIntervalTimetable
ARGS["schedule"] = CronDataIntervalTimetable("@daily", "UTC")"""
# Each has the top of a DAG file, and words of the reason why its values may vary.
INFLUENCES = {
    "variable_1": ("from utils.settings import SCHEMA as VALUE", "the variable schema"),
    "variable_2": ("from utils.settings import SCHEMA as VALUE", "the variable schema"),
    "environment": ("from utils import tools\nVALUE = tools.stage()", "STAGE"),
    "clock": ("from utils.tools import stamp\nVALUE = stamp()", "the clock"),
    "clock_and_start": ("ARGS['start_date'] = now = datetime.now()\nVALUE = now.hour", "the clock"),
    "start_read_back": ("ARGS['start_date'] = datetime.now()\nVALUE = ARGS['start_date'].hour", "the clock"),
    "start_in_a_map": ("VALUE = {'start_date': datetime.now()}", "the clock"),
    "passed_on": ("from utils.tools import *\nVALUE = random.random()", "random.random"),
    "config": ("from airflow.configuration import conf\nVALUE = conf.get('core', 'executor')", "conf.get"),
    "outside": ("VALUE = len(open('/etc/passwd').read())", "outside the project"),
    "own_path": ("VALUE = Path(__file__).parent", "own path"),
    "library": ("import socket\nVALUE = socket.gethostname()", "socket.gethostname"),
    "named_like_a_module": ("import utils.uuid, uuid\nVALUE = uuid.uuid4()", "uuid.uuid4"),
    "steady_module": ("from utils.tools import shout\nVALUE = shout('a')", None),
    "steady_file": ("VALUE = (Path(__file__).parent / 'scripts/step.sh').read_text()", None),
    "moving_start": (f"{SCHEDULED}\nfrom utils.tools import recently\nARGS['start_date'] = recently()", None),
    "start_now": (f"{SCHEDULED}\nARGS['start_date'] = datetime.now()", None),
}
BROKEN = {
    "exits": ("import sys\nsys.exit(0)", "SystemExit"),
    "vanishes": ("import os\nos._exit(0)", "exited with code 0"),
    "crashes": ("import os\nos.kill(os.getpid(), 9)", "signal 9"),
    "raises": ("1 / 0", "ZeroDivisionError"),
}
MODULES = {
    "utils/settings.py": "from airflow.models import Variable\nSCHEMA = Variable.get('schema')",
    "utils/tools.py": "import os, random\nfrom datetime import datetime as dt, timedelta\n"
    "def stage(): return os.getenv('STAGE')\ndef stamp(): return dt.today().minute\n"
    "def shout(text): return text.upper()\ndef recently(): return dt.now() - timedelta(days=2)",
    "utils/uuid.py": "",
    "dags/venv/pyvenv.cfg": "",
    "dags/venv/lib/installed.py": DAG_FILE.format(top="", name="installed"),
}
TEMPLATES = generated.templates(500, seed=19)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def described(folder, major, **environment):
    layout = Layout.of(folder / "dags")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ({"AIRFLOW_HOME": str(folder / "home"), "AIRFLOW_VAR_SCHEMA": "prod"} | environment).items():
            patch.setenv(name, value)
        with describing(folder / "dags", layout, str(python_of(major))) as records:
            found = list(records)
    sources = {r["dag"]["id"]: Source(r["dag"], Path(r["file"]), r["read"], layout) for r in found if "dag" in r}
    return sources, {Path(each["file"]).stem: each["error"] for each in found if "error" in each}


@pytest.fixture(scope="module", params=[2, 3])
def project(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("natives")
    shutil.copytree(ROOT / "tests/data/airflow-natives", folder, dirs_exist_ok=True)
    files = {f"dags/{name}.py": DAG_FILE.format(top=top, name=name) for name, (top, _) in (INFLUENCES | BROKEN).items()}
    given = {"templates": TEMPLATES, "dates": generated.DATES, "zones": generated.ZONES, "params": generated.PARAMS}
    write(folder, files | MODULES | {"dags/oracle.py": generated.DAG_FILE, "dags/oracle.json": json.dumps(given)})
    sources, errors = described(folder, request.param)
    batch = Batch(list(sources.values()), Options(), "airflow:1")
    return SimpleNamespace(
        major=request.param,
        folder=folder,
        sources=sources,
        errors=errors,
        batch=batch,
        of=lambda dag: translate(sources[dag], batch),
    )


def saved(project, dag):
    (file := project.folder / f"{dag}.yaml").write_text(yaml.safe_dump(project.of(dag)[0]))
    return file


def test_a_file_that_ends_its_process_is_one_error_and_installed_packages_are_no_dags(project):
    assert project.errors.keys() == BROKEN.keys(), project.errors
    assert {name: words for name, (_, words) in BROKEN.items() if words not in project.errors[name]} == {}
    assert "installed" not in project.sources


def test_what_may_vary_is_found_through_whichever_module(project):
    found = {name: influence_on(project.sources[name]) for name in INFLUENCES}
    wrong = {name: why for name, why in found.items() if (INFLUENCES[name][1] or "None") not in str(why)}
    assert wrong == {}
    read = {Path(file).name for file in project.sources["steady_file"].read["files"] if not file.endswith(".pyc")}
    assert {name for name in read if ".pyc." not in name} == {"steady_file.py", "step.sh"}


@pytest.mark.parametrize("dag", ["scripts", "arguments"])
def test_a_task_is_native_only_if_all_that_it_sets_is_handled(project, dag):
    notes = project.of(dag)[1]
    assert influence_on(project.sources[dag]) is None
    assert {name: why for name, why in notes.in_airflow.items() if name.startswith("native")} == {}
    assert {name for name in project.sources[dag].tasks if name.startswith("general")} == notes.in_airflow.keys()
    assert notes.lost == []


def test_native_tasks_do_what_their_operators_do(project):
    result = dagwright("run", saved(project, "scripts"), "--date=2025-01-05", "--json")
    status = json.loads(result.stdout)["status"]
    odd = {name: phase for name, phase in phases(status).items() if phase != "Succeeded"}
    assert odd == {"native_skip": "Skipped", "native_no_skip": "Failed", "native_no_file": "Skipped"}, result.stderr
    value = ["3 2025-01-05 {{", 1.0, None, {"a": "echo one && echo two"}]
    assert repr(output(status, "native_echo")) == repr({"ds": "2025-01-05", "value": value})
    assert output(status, "native_collected") == [{"n": [0, 0]}, {"n": [1, 1]}]


def test_a_container_keeps_its_words_and_its_images_own_user(project):
    def pod_of(task):
        result = dagwright("render", saved(project, "arguments"), task, "--pod", "--date=2025-01-05")
        return yaml.safe_load(result.stdout)["spec"]

    docker, pod = pod_of("native_docker"), pod_of("native_pod")
    [main] = docker["containers"]
    assert (main["args"], main["resources"]["limits"]) == (["run", "2025-01-05 x", "$$(A)"], {"memory": "1Gi"})
    assert (docker["securityContext"].keys(), main.get("securityContext") or {}) == ({"seccompProfile"}, {})
    assert (pod["securityContext"]["runAsUser"], "runAsNonRoot" in pod["securityContext"]) == (0, False)
    assert "automountServiceAccountToken" not in pod
    env = {each["name"]: each.get("value") or each.get("valueFrom") for each in pod["containers"][0]["env"]}
    assert (env["A"], env["B"]) == ("2025-01-05", {"secretKeyRef": {"name": "logins", "key": "b"}})


def scope_at(date, zone):
    start = datetime.fromisoformat(date).replace(tzinfo=UTC)
    start, end = (DateTime.instance(each.astimezone(ZoneInfo(zone))) for each in (start, start + timedelta(hours=23)))
    dates = {"logical_date": start, "data_interval_start": start, "data_interval_end": end}
    return dates | {name: text(start) for name, text in DATE_FORMATS.items()} | {"params": generated.PARAMS}


@pytest.mark.parametrize("zone", generated.ZONES)
def test_a_translated_template_gives_airflows_text(project, zone):
    source = project.sources[f"templates_{generated.ZONES.index(zone)}"]
    source = Source(source.dag | {"id": "DAG_ID"}, source.file, source.read, source.layout)
    templates = Templates(source, source.tasks["a"], (), generated.PARAMS, project.batch.secrets)
    compared = 0
    for text, wanted in json.loads((project.folder / "dags/oracle.rendered").read_text()).items():
        try:
            ours = templates.text(text)
        except NotNative:
            continue
        found = [render_value(ours, scope_at(date, zone), Budget()) for date in generated.DATES]
        assert found == wanted, (text, ours)
        compared += 1
    assert compared > len(TEMPLATES) / 2


def test_schedules_have_airflows_ticks_or_are_reported(project):
    def of(dag):
        manifest, notes = project.of(dag)
        return manifest["spec"].get("schedule", {}), " ".join(reason for _, reason in notes.lost)

    start = {"startDate": "2025-01-01T01:00:00+00:00", "catchup": False}
    if project.major == 3:
        crons = ["0 9 * * *", "30 17 * * 1-5"]
        assert of("several")[0] == {"cron": crons, "mode": "Tick", "timeZone": "Europe/London"} | start
    assert of("or_time")[0] == {"cron": "0 1 * * *", "mode": "Tick", "timeZone": "Asia/Tokyo"} | start
    assert of("one_hour")[0]["cron"] == f"0 {','.join(map(str, range(24)))} * * *"
    assert "Airflow reads otherwise" in of("either_day")[1]
    assert (of("usual_forms")[0]["cron"], of("usual_forms")[1]) == ("*/20 9-17 * * MON-FRI", "")
    assert of("from_1970")[0]["startDate"] == "2025-01-01T06:00:00+00:00"
    assert (of("moving_start")[1], "never schedules" in of("start_now")[1]) == ("", True)


def test_conditions_over_assets_become_triggers(project):
    [orders] = project.of("producer")[0]["spec"]["tasks"][0]["produces"]
    wanted = {
        "on_orders": ([{"any": [orders]}], False),
        "on_both": ([{"all": [orders, "rates"]}], False),
        "on_either": ([{"any": [orders, "rates"]}], False),
        "or_time": ([{"any": ["rates"]}], False),
        "on_a_mix": ([{"any": [orders]}, {"all": ["rates", "stock"]}], True),
        "on_an_alias": ([], True),
    }
    found = {dag: project.of(dag) for dag in wanted}
    assert wanted == {
        dag: ([each["datasets"] for each in manifest["spec"].get("triggers", ())], bool(notes.lost))
        for dag, (manifest, notes) in found.items()
    }


def test_a_producer_starts_its_consumer(project, ns):
    for dag in ("producer", "on_orders", "on_both"):
        manifest = project.of(dag)[0]
        ns.create(manifest | {"spec": manifest["spec"] | {"paused": False}})
    eventually(lambda: "triggers" in (ns.get("pipelinestates", "on-orders") or {}).get("spec", ()))
    ns.cli("trigger", "producer", "--name=first")

    def ended():
        runs = [each for each in ns.list("pipelineruns") if each.get("status", {}).get("phase") == "Succeeded"]
        return len(runs) == 2 and runs

    eventually(ended)
    assert sorted(each["spec"]["pipeline"] for each in ns.list("pipelineruns")) == ["on-orders", "producer"]


@pytest.mark.soak
@pytest.mark.parametrize("major", [2, 3])
def test_a_hanging_file_is_ended_and_the_projects_settings_count_for_every_file(major, tmp_path):
    hangs = "import signal, time\nsignal.signal(signal.SIGALRM, signal.SIG_IGN)\ntime.sleep(600)"
    files = {f"dags/{name}.py": DAG_FILE.format(top=top, name=name) for name, top in {"hangs": hangs, "b": ""}.items()}
    policy = "import os\nTEAM = os.getenv('TEAM')\ndef task_policy(task):\n    task.env = {'TEAM': TEAM}"
    write(tmp_path, files | {"config/airflow_local_settings.py": policy})
    section = "CORE" if major == 2 else "DAG_PROCESSOR"
    sources, errors = described(tmp_path, major, **{f"AIRFLOW__{section}__DAG_FILE_PROCESSOR_TIMEOUT": "10"})
    assert errors == {"hangs": "it took more than 10 seconds"}
    assert (sources["b"].dag["has_policy"], "env" in sources["b"].tasks["a"]["given"]) == (True, True)
    assert "TEAM" in influence_on(sources["b"])
