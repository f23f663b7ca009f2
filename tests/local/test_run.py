import json
import os
import re
import signal
import subprocess
import sys

import pytest
import yaml

from tests.support import ROOT, bash, config_map, container, env, manifest, output, phases, python, secret
from tests.support.local import dagwright
from tests.support.stack import eventually

HELLO = ROOT / "dags/hello.yaml"


@pytest.mark.parametrize(("name", "greeting"), [("Ada", "Hi, Ada!"), ("O'Neil", "Good day, O'Neil. It is 2025-01-05.")])
def test_the_first_example_takes_either_branch(name, greeting):
    result = dagwright("run", HELLO, "--param", f"name={name}", "--date", "2025-01-05")
    assert result.returncode == 0
    assert f"│ {greeting}\n" in result.stdout
    assert result.stdout.endswith("hello Succeeded: 4 succeeded, 1 skipped\n")


def test_python_tasks(run_locally):
    code = """
import datetime, os, sys
async def later(x): return x
def boom(): raise ValueError("no good")
def skip(): sys.exit(99)
def date(): return {"at": datetime.date.today()}
def numbered(): return {1: 2}
def nan(): return float("nan")
def crash():
    print("last words")
    os.kill(os.getpid(), 9)
"""
    names = ["boom", "skip", "date", "numbered", "nan", "crash", "absent"]
    tasks = [python("later", "lib.jobs:later", [None]), *(python(name, f"lib.jobs:{name}") for name in names)]
    status = run_locally(*tasks, files={"lib/jobs.py": code})
    told = {name: task.get("message") for name, task in status["tasks"].items()}
    assert output(status, "later") == [None]
    assert phases(status)["skip"] == "Skipped"
    assert told["boom"] == "ValueError: no good"
    assert 'jobs.py", line 4, in boom' in status["log"]
    assert "work.py" not in status["log"]
    assert "holds a date" in told["date"]
    assert "the key 1" in told["numbered"]
    assert "cannot be written as JSON" in told["nan"]
    assert told["crash"] == "exit code 137: last words"
    assert "has no attribute 'absent'" in told["absent"]


def test_bash_and_container_tasks(run_locally):
    status = run_locally(
        bash("text", 'printf "007\\n\\n" > $DAGWRIGHT_OUTPUT'),
        bash("json", "./tool.sh > $DAGWRIGHT_OUTPUT", outputFormat="JSON"),
        bash("not-json", "echo hello > $DAGWRIGHT_OUTPUT", outputFormat="JSON"),
        bash("binary", "printf '\\377' > $DAGWRIGHT_OUTPUT"),
        bash("stops-at-an-error", "ls /no/such/place\necho carried on"),
        bash("pipes", "yes | head -1 > $DAGWRIGHT_OUTPUT"),
        bash("daemon", "sleep 600 &"),
        container("reads-files", "sh", "-c", '"$DAGWRIGHT_FILES/tool.sh" > $DAGWRIGHT_OUTPUT', image="busybox"),
        container("skips", "sh", "-c", "exit 99"),
        container("missing", "no-such-program"),
        files={"tool.sh": "#!/bin/sh\necho '[1]'\n"},
    )
    tasks = status["tasks"]
    assert [output(status, name) for name in ("text", "json", "pipes", "reads-files")] == ["007\n", [1], "y", "[1]"]
    assert "outputFormat is JSON" in tasks["not-json"]["message"]
    assert "not UTF-8" in tasks["binary"]["message"]
    assert "No such file" in tasks["stops-at-an-error"]["message"]
    assert "Broken pipe" not in status["log"]
    assert (phases(status)["daemon"], phases(status)["skips"]) == ("Succeeded", "Skipped")
    assert "could not be started" in tasks["missing"]["message"]
    assert "not in the image busybox" in status["log"]


def test_large_values_pass_between_processes(run_locally):
    status = run_locally(
        python("make", "operator:mul", "é'$\n", 60_000),
        bash("measure", 'printf %s "$X" | wc -c > $DAGWRIGHT_OUTPUT', after=["make"], env=env(X="{{ outputs.make }}")),
        container("too-much", "true", "{{ outputs.make }}", after=["make"]),
    )
    assert output(status, "make") == "é'$\n" * 60_000
    assert int(output(status, "measure")) == 300_000
    assert "at most 128 KiB" in status["tasks"]["too-much"]["message"]
    assert "dagwright-output" not in status["log"]


def test_retries_and_timeouts(run_locally):
    status = run_locally(
        bash("flaky", "test {{ attempt }} = 3", retries=2, retryDelay="10ms"),
        bash("graceful", "trap 'exit 0' TERM; sleep 600 & wait", timeout="1s"),
        bash("stubborn", "trap '' TERM; sleep 600", timeout="1s"),
    )
    assert (phases(status)["flaky"], status["tasks"]["flaky"]["attempt"]) == ("Succeeded", 3)
    assert [status["tasks"][name]["reason"] for name in ("graceful", "stubborn")] == ["Timeout", "Timeout"]


def test_secrets_and_variables_come_from_files_and_secrets_are_masked(run_locally, tmp_path):
    extras = tmp_path / "extras.yaml"
    extras.write_text(yaml.safe_dump_all([secret("my-db", password="hunter2!", host="db"), config_map("v", a="1")]))
    leak = 'printf hunt; sleep 0.1; echo "er2! at $MY_DB_host $A"; exit 3'
    status = run_locally(
        bash("leak", leak, connections=["my-db"], env=env(A="{{ vars.a }}")),
        bash("lost", connections=["other"]),
        varsFrom=["v"],
        args=["--with", extras],
    )
    assert status["tasks"]["leak"]["message"] == "exit code 3: *** at db 1"
    assert "hunter2" not in json.dumps(status)
    assert "the Secret other is needed; give a file that holds it with --with" in status["tasks"]["lost"]["message"]


def test_a_password_is_masked_however_it_is_escaped_and_cannot_be_an_output(run_locally):
    code = """
import json, logging, os, urllib.parse
def leak():
    password = os.environ["DB_api-key"]
    logging.getLogger("job").info("%r %s %s", password, json.dumps(password), urllib.parse.quote(password))
    raise ValueError([password, os.environ["DB_url"]])
"""
    status = run_locally(
        python("function", "job:leak"),
        bash("script", 'export -p | grep DB_; set -x; test "$DB_api_key" = x'),
        bash("output", 'echo "key=$DB_api_key" > $DAGWRIGHT_OUTPUT'),
        files={"job.py": code},
        defaults={"connections": ["db"]},
        beside=[secret("db", **{"api-key": "it's\\a$\"canary", "url": "jdbc:pg://db/x?user=u&password=canary2"})],
    )
    assert "canary" not in json.dumps(status)
    assert """'***' "***" ***""" in status["log"]
    assert "the output holds a password" in status["tasks"]["output"]["message"]


def test_parameters_take_their_declared_type(run_locally):
    params = {"zip": {}, "size": {"type": "integer"}, "dry": {"default": False}, "tags": {"type": "array"}}
    given = ["zip=007", "size=3", "dry=True", 'tags=["a=b"]']
    status = run_locally(
        python("echo", "copy:copy", "{{ params }}"), params=params, args=[f"--param={pair}" for pair in given]
    )
    assert output(status, "echo") == {"zip": "007", "size": 3, "dry": True, "tags": ["a=b"]}


@pytest.mark.parametrize(
    ("args", "told"),
    [
        (["--param", "nme=x"], "--param nme: the pipeline has no such parameter; did you mean 'name'?"),
        (["--param", "name"], "NAME=VALUE"),
        (["--date", "2025-02-30"], "--date: '2025-02-30' is not a date"),
        (["--pipeline", "helo"], "did you mean 'hello'?"),
    ],
)
def test_a_bad_command_line_runs_nothing(args, told):
    result = dagwright("run", HELLO, *args)
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert told in result.stderr


def test_ctrl_c_stops_the_tasks(pipeline_file, tmp_path):
    pid = tmp_path / "pid"
    path = pipeline_file(bash("slow", f"echo $$ > {pid}; sleep 600", retries=5), bash("next", after=["slow"]))
    with subprocess.Popen(
        [sys.executable, "-m", "dagwright", "run", path, "--json"], stdout=subprocess.PIPE
    ) as process:
        eventually(lambda: pid.exists() and pid.read_text())
        process.send_signal(signal.SIGINT)
        status = json.loads(process.communicate(timeout=30)[0])["status"]
    assert (process.returncode, phases(status)) == (1, {"slow": "Cancelled", "next": "Cancelled"})
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_render_shows_the_task_or_its_pod():
    args = ["render", HELLO, "long_greeting", "--date", "2025-01-05"]
    assert "give the output of measure with --output" in dagwright(*args).stderr
    args += ["--output", 'measure={"name": "$(X)"}']
    task, pod = (yaml.safe_load(dagwright(*args, *more).stdout) for more in ([], ["--pod"]))
    assert "It is 2025-01-05." in task["bash"]["script"]
    assert task["env"] == env(NAME="$(X)")
    assert env(NAME="$$(X)")[0] in pod["spec"]["containers"][0]["env"]
    assert not {"volumes", "initContainers"} & set(pod["spec"])


def test_a_list_as_kubectl_prints_it_is_read_item_by_item(run_locally, tmp_path):
    def listed(*items):
        (file := tmp_path / "list.yaml").write_text(
            yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": items})
        )
        return file

    extras = listed(secret("db", host="warehouse"), config_map("v", a="1"))
    task = bash("a", "test $DB_host$A = warehouse1", connections=["db"], env=env(A="{{ vars.a }}"))
    assert run_locally(task, varsFrom=["v"], args=["--with", extras])["phase"] == "Succeeded"
    file = listed(config_map("v"), manifest("Pipeline", "p", tasks=[bash("a", retries=7, after=["b"])]))
    file.write_text(file.read_text().replace("retries: 7", "retries: 007"))
    lines, said = file.read_text().splitlines(), dagwright("lint", file).stdout
    for text, field in (("retries: 007", "retries"), ("- b", "dependsOn")):
        number = 1 + [line.strip() for line in lines].index(text)
        assert re.search(rf"list.yaml:{number}: error: spec\.tasks\S+{field}", said), said
