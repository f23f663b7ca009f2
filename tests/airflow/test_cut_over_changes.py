"""What `cut-over` finds in a project's files, and how it tells that a Pipeline is outdated."""

import json

import pytest

from dagwright.airflow.cut_over import outdated, pending
from dagwright.airflow.cut_over.project_names import names_in_project
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.definition.outline import outline_of
from dagwright.engine.triggers import updates
from dagwright.runner.airflow.names import unique_name
from dagwright.runner.naming import digest


def project(home, files, dags="dags"):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(text.encode())
    return {"home": str(home), "dags": str(home / dags), "plugins": str(home / "plugins"), "logs": str(home / "logs")}


def outline(**spec):
    return outline_of({"tasks": [{"name": "a", "empty": {}}], **spec})


def test_variables_are_found_in_all_of_the_project_but_its_logs_and_libraries(tmp_path):
    read = {
        "dags/a.py": "os.environ['IN_DAGS']",
        "lib/settings.py": "os.getenv('in_lib', 'x')",
        "config/airflow_local_settings.py": "os.environ.get('IN_CONFIG')",
        "include/run": "#!/bin/sh\necho ${IN_SCRIPT:-x}",
        "include/logs/profiles.yml": "{{ env_var('IN_TEMPLATE') }}",
        "../shared/tools.py": "os.getenv('ON_PATH')",
    }
    others = "logs/a.py", ".git/a.py", "env/pyvenv.cfg", "env/bin/a.py", "include/notes", "webserver_config.py"
    folders = project(tmp_path / "home", read | dict.fromkeys(others, "os.getenv('NOT_READ')"))
    (tmp_path / "home/lib/loop").symlink_to(tmp_path / "home")
    found = names_in_project(folders, str(tmp_path / "shared"))
    assert found["mentioned"] == ["IN_CONFIG", "IN_DAGS", "IN_SCRIPT", "IN_TEMPLATE", "ON_PATH", "in_lib"]


@pytest.mark.parametrize("dags", ["dags", "mounted"])
def test_changed_modules_are_named_wherever_airflow_keeps_its_dags(tmp_path, dags):
    files = {f"{dags}/team/a.py": "same\r\n", f"{dags}/common.py": "new\n", "lib/b.py": "new\n"}
    folders, file = project(tmp_path, files, dags), tmp_path / dags / "team/a.py"
    digests = dict.fromkeys(["dags/team/a.py", "dags/common.py", "lib/b.py", "lib/gone.py"], digest(b"same\n"))
    found = outdated.compare_code(json.dumps(digests), file, folders)
    assert found == (["dags/common.py", "lib/b.py"], ["lib/gone.py cannot be read here"])
    assert outdated.compare_code("[not JSON", file, folders) == ([], ["its Pipeline has no digests of its code"])


def crons(*written, spelt_out=None, zone="UTC"):
    return {"crons": written, "spelt_out": spelt_out or written, "zone": zone}


@pytest.mark.parametrize(
    ("in_airflow", "here", "is_same"),
    [
        (crons("0 0 * * *"), {"cron": "@daily"}, True),
        (crons("0 6 * * 1", "0 9 * * *"), {"cron": ["0 9 * * *", "0 6 * * MON"]}, True),
        (crons("50-10/5 6 * * *", spelt_out=["0,50 6 * * *"]), {"cron": "0,50 6 * * *"}, True),
        (crons("0 6 * * *", zone=7200), {"cron": "0 6 * * *", "timeZone": "Etc/GMT-2"}, True),
        (crons("0 6 * * *", zone="Europe/London"), {"cron": "0 6 * * *"}, False),
        (crons("* * * * 1-5"), {"cron": "* * * * *"}, False),
        (crons("0 0 * * *"), {"every": "1d"}, False),
        ({"crons": [], "seconds": 3600.0}, {"every": "1h"}, True),
        ({"crons": [], "seconds": 7200.0}, {"every": "1h"}, False),
        ({"crons": [], "seconds": None}, {"cron": "@daily"}, False),
    ],
)
def test_schedules_are_compared_by_their_ticks(in_airflow, here, is_same):
    assert outdated.compare_schedule(in_airflow, outline(schedule=here)) == ([] if is_same else ["its schedule"], [])


@pytest.mark.parametrize("name", [unique_name("acme://a"), f"asset-{digest('acme://a')}"])
def test_a_pending_update_counts_for_one_run(name):
    [trigger] = triggers = outline(triggers=[{"datasets": {"all": [name, "b"]}}]).triggers
    state = pending.with_updates(PipelineStateSpec(), triggers, [{"uri": "acme://a", "name": "acme://a"}])
    before, after = {name: 0, "b": 0}, {name: 0, "b": 1}
    known = updates.taken(state.triggers["datasets"].versions, before, [], before)
    assert [updates.is_due(trigger, known, each) for each in (before, after)] == [False, True]
    assert updates.taken(known, after, [after], after) == after
    assert not pending.is_awaited({"uri": "other", "name": "other"}, triggers)
