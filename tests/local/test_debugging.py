"""`dagwright run --only`, `--pdb` and `breakpoint()`."""

import json
import os
import pty
import select
import subprocess
import sys

import pytest

from tests.support import ROOT, bash, group, messages, output, phases, python
from tests.support.local import dagwright

JOBS = """
def stops(n):
    breakpoint()
    n += 1
    return n
def raises(n):
    hidden = n * 1000
    raise ValueError("no good")
"""


class Terminal:
    """Runs `dagwright run` on a real pseudo-terminal."""

    def __init__(self, *args):
        self._screen, own = pty.openpty()
        command = ["setsid", "--ctty", "--wait", sys.executable, "-m", "dagwright", "run", *args]
        self.process = subprocess.Popen(command, stdin=own, stdout=own, stderr=own, env=os.environ | {"TERM": "xterm"})
        os.close(own)
        self._unread = b""

    def expect(self, text):
        while text.encode() not in self._unread:
            assert select.select([self._screen], [], [], 60)[0], self._unread
            self._unread += os.read(self._screen, 4096)
        self._unread = self._unread.partition(text.encode())[2]

    def answer(self, keys):
        self.expect("(Pdb ")
        os.write(self._screen, keys.encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._screen)
        self.process.wait(60)


def test_tasks_take_turns_at_a_breakpoint(pipeline_file):
    tasks = python("a", "jobs:stops", 1), python("b", "jobs:stops", 1)
    total = python("sum", "operator:add", "{{ outputs.a }}", "{{ outputs.b }}", after="ab")
    with Terminal(pipeline_file(*tasks, total, files={"jobs.py": JOBS})) as terminal:
        for _ in tasks:
            terminal.answer("!n = 3400; print('set', n + 1)\n")
            terminal.expect("set 3401")
            terminal.answer("c\n")
        terminal.expect("6802")
        terminal.expect("3 succeeded")
        assert terminal.process.wait(60) == 0


@pytest.mark.parametrize(
    ("keys", "ending"), [("q\n", "debugger was quit"), ("\x04", "was quit"), ("\x03", "Cancelled")]
)
def test_a_breakpoint_can_be_left(pipeline_file, keys, ending):
    with Terminal(pipeline_file(python("a", "jobs:stops", 1, retries=3), files={"jobs.py": JOBS})) as terminal:
        terminal.answer(keys)
        terminal.expect(ending)
        assert terminal.process.wait(60) == 1


def test_pdb_stops_where_a_task_raised(pipeline_file):
    file = pipeline_file(python("a", "jobs:raises", 7, timeout="1ms"), files={"jobs.py": JOBS})
    with Terminal(file, "--pdb") as terminal:
        terminal.answer("p hidden\n")
        terminal.expect("7000")
        terminal.answer("q\n")
        terminal.expect("ValueError: no good")
        assert terminal.process.wait(60) == 1
    piped = dagwright("run", file, "--pdb", "--json", input="p hidden + 1\n")
    assert ("7001" in piped.stderr, messages(json.loads(piped.stdout)["status"])) == (
        True,
        {"a": "ValueError: no good"},
    )


def test_only_reaches_its_task_and_runs_nothing_else(run_locally):
    status = run_locally(
        bash("choose", "exit 1", branch=True),
        bash("gate", "exit 1", after=["choose"], shortCircuit=True, when="false"),
        group("many", bash("a", "exit 1"), after=["gate"], forEach="{{ outputs.gate }}"),
        group("plain", bash("a", "exit 1"), bash("b", "exit 1"), after=["many"]),
        python("it", "copy:copy", "{{ outputs.plain }}", after=["plain"], triggerRule="one_failed"),
        python("too", "builtins:len", "{{ outputs.it }}", after=["it"]),
        bash("later", "exit 1", after=["too"]),
        callbacks={"success": {"bash": {"script": "echo called"}}},
        args=["--only=it", "--only=too", "--mock=plain.a=1", "--mock=plain.b=2"],
    )
    assert (status["phase"], output(status, "it"), output(status, "too")) == ("Succeeded", {"a": 1, "b": 2}, 2)
    assert [name for name, task in status["tasks"].items() if task.get("attempt")] == ["plain", "it", "too"]
    assert "called" not in status["log"]
    assert [name for name, phase in phases(status).items() if phase == "Skipped"] == ["choose", "gate", "many", "later"]
    assert status["message"] == "5 succeeded, 4 skipped"


def test_only_runs_a_task_of_a_repeated_group():
    mocks = '--mock=customers=[{"name": "a"}, {"name": "b"}]', '--mock=create="s"', "--mock=customer.total=5"
    result = dagwright("run", ROOT / "dags/customers.yaml", "--only=customer.load", *mocks, "--json")
    status = json.loads(result.stdout)["status"]
    assert [item["load"] for item in output(status, "customer")] == ["s.a: 5", "s.b: 5"]
    assert (phases(status)["destroy"], "dropping" in result.stderr) == ("Skipped", False)


@pytest.mark.parametrize(
    ("args", "told"),
    [
        ("--only=report", "report reads the output of customer, which --only does not run; add --mock customer=JSON"),
        ("--only=customer.total", "add --mock customers=JSON"),
        ("--only=customer.load --mock=customers=[] --mock=create=1", "add --mock customer.total=JSON"),
        ("--only=report --mock=customer.total=1 --mock=customer.load=1", "add --mock customers=JSON"),
        ("--only=customer[0].load", "--only takes no index"),
        ("--only=reprot", "did you mean 'report'"),
        ("--only=create --mock=create=1", "create is mocked"),
    ],
)
def test_only_never_makes_up_an_output(args, told):
    result = dagwright("run", ROOT / "dags/customers.yaml", *args.split())
    assert (result.returncode, result.stdout, told in result.stderr) == (1, "", True), result.stderr
