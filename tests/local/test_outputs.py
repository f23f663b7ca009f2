"""Outputs of any size between real processes, with a folder as the store."""

import io
import json
import os
import random
import signal
import socket
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwright.api.task import Task
from dagwright.runner import protocol
from dagwright.runner.airflow.xcoms import as_output
from dagwright.runner.masking import Secrets
from dagwright.runner.outputs import json_text, place_of, splitting
from dagwright.runner.outputs.checking import Check
from dagwright.runner.protocol import Fail
from dagwright.tasks.kinds import process_for
from tests.support import bash, env, kind, messages, output, phases, python, secret
from tests.support.local import dagwright
from tests.support.scripted import reply

# Locally, a task with an image has the packages of this Python.
WITH_LIBRARIES = {"image": "data"}
JOBS = """
import collections, os, pathlib

def rows(): return [{"id": n, "note": "é" * 50} for n in range(9000)]
def result(): return {"rows": rows(), "count": 9000, "pair": (1, 2)}
def same_result(whole, part, text):
    return [whole == result() | {"pair": [1, 2]}, part, text == "n=" + "é" * 50]
def batches(): return [[n] * 150_000 for n in range(3)]
def files():
    os.makedirs("site/empty"); pathlib.Path("site/a b.txt").write_text("a"); os.symlink("a b.txt", "site/link")
    pathlib.Path("run.sh").write_text("echo ran"); os.chmod("run.sh", 0o750)
    return (pathlib.Path("site"), {"script": pathlib.Path("run.sh"), "raw": [b"\\xff\\0", b""]}, 1)
def look(value):
    site, more, number = value
    return [type(value).__name__, site.name, sorted(os.listdir(site)), os.readlink(site / "link"),
            more["script"].name, oct(more["script"].stat().st_mode)[-3:], repr(more["raw"]), number]
def write_file(): pathlib.Path(os.environ["DAGWRIGHT_OUTPUT"]).write_text("from python")
"""


def test_large_json_reaches_python_bash_and_items(run_locally, tmp_path):
    parts = "{{ outputs.a.rows[-1].id }}", "n={{ outputs.a.rows[0].note }}"
    count = """printf %s "$ROWS" | python3 -c 'import json, sys; print(len(json.load(sys.stdin)))' >$DAGWRIGHT_OUTPUT"""
    status = run_locally(
        python("a", "jobs:result"),
        python("whole", "jobs:same_result", "{{ outputs.a }}", *parts, after=["a"], when="outputs.a.count > 1"),
        bash("text", count, ["a"], env=env(ROWS="{{ outputs.a.rows | tojson }}")),
        python("typo", "builtins:print", "{{ outputs.a.rows[0].nots }}", after=["a"], retries=3),
        python("batches", "jobs:batches"),
        python("each", "builtins:sum", "{{ item }}", after=["batches"], forEach="{{ outputs.batches }}"),
        files={"jobs.py": JOBS},
        args=["--outputs", tmp_path / "kept"],
    )
    assert (output(status, "whole"), output(status, "text")) == ([True, 8999, True], "9000")
    assert output(status, "each") == [0, 150_000, 300_000]
    assert messages(status)["typo"] == "the large JSON in the output of a has no [0]['nots']"
    assert status["tasks"]["typo"]["attempt"] == 1
    exec(JOBS, jobs := {})
    assert json.loads((tmp_path / "kept/a.json").read_text()) == jobs["result"]() | {"pair": [1, 2]}


def test_files_folders_and_bytes_come_back_as_they_were(run_locally, tmp_path):
    status = run_locally(
        python("a", "jobs:files"),
        python("look", "jobs:look", "{{ outputs.a }}", after=["a"]),
        bash("run", '"$SCRIPT" > "$DAGWRIGHT_OUTPUT"', ["a"], env=env(SCRIPT="{{ outputs.a[1].script }}")),
        bash("dir", 'mkdir "$DAGWRIGHT_OUTPUT"; echo -n in > "$DAGWRIGHT_OUTPUT/x"', outputFormat="File"),
        bash("empty", 'touch "$DAGWRIGHT_OUTPUT"', outputFormat="File"),
        bash("none", outputFormat="File", when="false"),
        python("py", "jobs:write_file", outputFormat="File"),
        bash(
            "cat",
            'cat {{ outputs.dir }}/x {{ outputs.empty }} "$PY" > "$DAGWRIGHT_OUTPUT"',
            ["dir", "empty", "py", "none"],
            env=env(PY="{{ outputs.py }}"),
            when="outputs.empty and not outputs.none",
            triggerRule="none_failed",
        ),
        files={"jobs.py": JOBS},
        args=["--outputs", kept := tmp_path / "kept"],
    )
    assert status["phase"] == "Succeeded", messages(status)
    site = ["site", ["a b.txt", "empty", "link"], "a b.txt"]
    assert output(status, "look") == ["tuple", *site, "run.sh", "750", "[b'\\xff\\x00', b'']", 1]
    assert (output(status, "run"), output(status, "cat")) == ("ran", "infrom python")
    index = json.loads((kept / "a/output.json").read_text())
    assert index == ["0/site", {"script": "1.script/run.sh", "raw": ["1.raw.0.bin", "1.raw.1.bin"]}, 1]
    assert [(kept / name).read_bytes() for name in ("a/0/site/link", "a/1.raw.0.bin", "dir/x")] == [
        b"a",
        b"\xff\0",
        b"in",
    ]


def test_frames_pass_through_items_to_a_reducer_and_can_be_mocked(run_locally, tmp_path):
    jobs = """
import polars as pl
def split(frame): return frame.partition_by("k", maintain_order=True)
def double(frame): return frame.with_columns(pl.col("v") * 2)
"""
    pl.DataFrame({"k": list("aba"), "v": [1, 2, 3]}).write_parquet(given := tmp_path / "given.parquet")
    status = run_locally(
        python("load", "jobs:missing"),
        python("split", "jobs:split", "{{ outputs.load }}", after=["load"], **WITH_LIBRARIES),
        python("each", "jobs:double", "{{ item }}", after=["split"], forEach="{{ outputs.split }}", **WITH_LIBRARIES),
        python("all", "polars:concat", "{{ outputs.each }}", after=["each"], **WITH_LIBRARIES),
        python("lacks", "builtins:len", "{{ outputs.all }}", after=["all"]),
        files={"jobs.py": jobs},
        args=["--mock", f"load=polars@{given}", "--outputs", tmp_path / "kept"],
    )
    assert pl.read_parquet(tmp_path / "kept/all.parquet").rows() == [("a", 2), ("a", 6), ("b", 4)]
    assert status["tasks"]["all"]["outputInStore"].startswith("a polars DataFrame with 3 rows, ")
    assert "the output of all is a polars DataFrame, which needs polars here" in messages(status)["lacks"]


def test_a_file_that_is_not_there_is_never_read_as_empty(run_locally):
    status = run_locally(
        bash("forgot", "seq 5 > out.csv", outputFormat="File"),
        bash("count", "cat {{ outputs.forgot }} | wc -l", ["forgot"], triggerRule="all_done"),
        bash("folder", 'mkdir "$DAGWRIGHT_OUTPUT"'),
        bash("private", 'mkdir -m 700 "$DAGWRIGHT_OUTPUT"', outputFormat="File"),
        bash("mode", "test $(stat -c %a {{ outputs.private }}) = 700", ["private"]),
    )
    assert "made no file or folder" in messages(status)["forgot"]
    assert "is null, and no path" in messages(status)["count"]
    assert "needs outputFormat: File" in messages(status)["folder"]
    assert phases(status)["mode"] == "Succeeded"


def test_a_file_is_mocked_by_a_path_and_rendered_as_one(pipeline_file, tmp_path):
    (given := tmp_path / "given.csv").write_text("1,2")
    file = pipeline_file(bash("a", outputFormat="File"), bash("b", "cat {{ outputs.a }}", ["a"]))
    assert "│ 1,2" in dagwright("run", file, "--only", "b", "--mock", f"a=@{given}").stdout
    assert "it outputs a file, so write a=@PATH" in dagwright("run", file, "--mock", 'a="text"').stderr
    assert "-inputs/a-0/output" in dagwright("render", file, "b").stdout


def test_http_saves_a_reply_as_a_file_and_sends_one(run_locally, scripted):
    content, got = random.Random(1).randbytes(700_000), []
    server = scripted(lambda _: reply(200, content), lambda request: got.append(request.body) or reply(204))
    status = run_locally(
        kind("get", "http", with_={"outputFormat": "File"}, url=server.url),
        kind("put", "http", ["get"], url=server.url, body="{{ outputs.get }}"),
    )
    assert (status["phase"], got) == ("Succeeded", [content])


def test_many_hits_pass_and_documents_can_be_a_file_that_a_task_wrote(run_locally, scripted):
    def answer(**body):
        return reply(200, json.dumps(body).encode(), Content_Type="application/json", X_Elastic_Product="Elasticsearch")

    hits = [{"_id": str(number), "_source": {"text": "x" * 1000}} for number in range(600)]
    server = scripted(
        answer(_shards={"total": 1, "successful": 1}, hits={"hits": hits}),
        answer(errors=False, items=[{"update": {"status": 201, "result": "created"}}]),
    )
    where, write = {"connection": "search", "index": "i"}, """echo '{"id": 7}' > "$DAGWRIGHT_OUTPUT\""""
    status = run_locally(
        kind("find", "elasticsearch", action="search", limit=600, **where),
        python("last", "builtins:str", "{{ outputs.find[-1]._id }}", after=["find"]),
        bash("write", write, ["find"], outputFormat="File"),
        kind("load", "elasticsearch", ["write"], documentsFile="{{ outputs.write }}", **where),
        beside=[secret("search", url=server.url)],
    )
    assert (status["phase"], output(status, "last")) == ("Succeeded", "599"), messages(status)
    assert b'"doc":{"id":7}' in server.requests[-1].body


def test_a_large_xcom_is_the_plain_output_like_a_small_one():
    assert as_output({"return_value": (rows := ["x" * 600_000])}) == rows


def test_a_disk_that_is_full_fails_the_attempt_saying_so(run_locally):
    jobs = "from resource import *\ndef run(): return setrlimit(RLIMIT_FSIZE, (9999, 9999)) or ['x' * 600_000]"
    status = run_locally(python("a", "jobs:run"), files={"jobs.py": jobs})
    assert "written to the pod's disk: [Errno 27] File too large" in messages(status)["a"]


def test_sigterm_while_a_file_is_being_sent_is_no_success(tmp_path):
    task = Task.model_validate(bash("a", 'echo x > "$DAGWRIGHT_OUTPUT"', outputFormat="File"))
    (token := tmp_path / "token").write_text("token")
    boot = f"import dagwright.runner.protocol as p; p.TOKEN_FILE = '{token}'; import dagwright.runner.__main__"
    command = [sys.executable, "-c", boot]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            protocol.JOB_VARIABLE: json.dumps(process_for(task, {}).job | {"outputKey": "key"}),
            protocol.STORE_VARIABLE: f"127.0.0.1:{silent.getsockname()[1]} hash pass",
            protocol.REPORT_VARIABLE: str(tmp_path / "report"),
            "TMPDIR": str(tmp_path),
        }
        silent.settimeout(60)
        with subprocess.Popen(command, env=os.environ | variables) as runner, silent.accept()[0]:
            runner.terminate()
            assert runner.wait(50) == 128 + signal.SIGTERM
    assert protocol.Report((tmp_path / "report").read_text()).interrupted


REFUSED = {
    "{'a': [bytearray()]}": "the output['a'][0] holds a bytearray, which JSON cannot; use bytes()",
    "collections.OrderedDict(a=b'')": "the output is a OrderedDict; use a plain dict, list or tuple",
    "{1: b''}": "the output has the key 1",
    "[b''] * 1001": "holds over 1,000 values that JSON cannot",
    "[b'', *range(200_000)]": "mixes too much JSON with values that JSON cannot hold",
    "pathlib.Path('nothing')": "the path 'nothing', and no file or folder is there",
    "os.mkdir('d') or os.symlink('/etc/hosts', 'd/l') or pathlib.Path('d')": "has the link 'l' to '/etc/hosts'",
    "['x' * 600_000, os.environ['DB_password']]": "holds a password",
    "{'a': b'', 'b': os.environ['DB_password']}": "holds a password",
    "os.urandom(9999) + os.environb[b'DB_password']": "holds a password",
    "os.system('mkdir d; env > d/env') or pathlib.Path('d')": "holds a password",
}


def test_what_cannot_pass_fails_its_producer_with_no_retry(run_locally):
    jobs = "import collections, os, pathlib\ndef give(text): return eval(text)"
    status = run_locally(
        *(python(str(number), "jobs:give", text) for number, text in enumerate(REFUSED)),
        bash("file", 'env > "$DAGWRIGHT_OUTPUT"', outputFormat="File"),
        bash("trusted", 'env > "$DAGWRIGHT_OUTPUT"', outputFormat="File", trustOutput=True),
        python("returns", "os:getcwd", outputFormat="File"),
        files={"jobs.py": jobs},
        defaults={"connections": ["db"], "retries": 1, "templating": False},
        beside=[secret("db", password="hunter2-Xq9/pw")],
    )
    expected = {str(number): told for number, told in enumerate(REFUSED.values())}
    expected |= {"file": "holds a password", "returns": "the function returned a value, and outputFormat is File"}
    assert {name: told for name, told in messages(status).items() if expected.get(name, "") not in (told or "")} == {}
    assert phases(status) == dict.fromkeys(expected, "Failed") | {"trusted": "Succeeded"}
    assert {task["attempt"] for task in status["tasks"].values()} == {1}


def test_a_secret_is_found_across_pieces_and_not_by_chance(monkeypatch):
    def is_found(password, content):
        monkeypatch.setenv("DB_password", password)
        try:
            Check(Secrets(["DB_"], []), is_trusted=False).file(io.BytesIO(content))
        except Fail:
            return True
        return False

    long = random.Random(1).randbytes(5000).hex()
    for password in ("s3cr3t-Zq81x", "pass", long):
        assert is_found(password, b" " * (2**20 - len(password) // 2) + password.encode() + b" " * 9000)
    assert not is_found("pass", b" " * (2**20 - 4) + b"passage")
    assert not is_found("a1b", b"\0\xff a1b \xfe")


def test_a_task_that_uses_none_of_this_loads_none_of_it(run_locally):
    loaded = "import atexit, sys\ndef run():\n    atexit.register(lambda: print(*sys.modules))\n    return {'a': [1]}"
    log = run_locally(python("a", "jobs:run"), files={"jobs.py": loaded})["log"]
    assert "dagwright.runner.work" in log
    assert [name for name in ("runner.outputs", "runner.store", "tempfile") if name in log] == []


def test_input_that_is_gone_fails_saying_so(pipeline_file, tmp_path):
    file = pipeline_file(
        python("a", "builtins:bytes", 5),
        bash("lose", f"rm {tmp_path}/dagwright-*/store/runs/*/outputs/*/0", ["a"]),
        python("b", "builtins:len", "{{ outputs.a }}", after=["lose"], retries=2),
    )
    result = subprocess.run(
        [sys.executable, "-m", "dagwright", "run", file, "--json"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
    )
    task = json.loads(result.stdout)["status"]["tasks"]["b"]
    assert task["message"].startswith("the output of a is no longer in the store; clear a and what is downstream")
    assert task["attempt"] == 1


JSON = st.recursive(
    st.none()
    | st.integers()
    | st.text(max_size=3)
    | st.builds(str.__mul__, st.just("é"), st.integers(10, 99))
    | st.just(b"x"),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text(max_size=2), inner, max_size=8),
    max_leaves=40,
)


@settings(max_examples=150)
@given(JSON)
def test_a_value_that_is_split_fits_and_can_be_put_together(value):
    with pytest.MonkeyPatch.context() as patch:
        for module, name, small in (
            (splitting, "OUTPUT_BYTES", 150),
            (json_text, "OUTPUT_BYTES", 150),
            (splitting, "_OWN_PART_BYTES", 30),
            (json_text, "_FEW", 3),
            (json_text, "_BATCH", 2),
        ):
            patch.setattr(module, name, small)
        try:
            split = splitting.Split(value)
        except Fail:
            assert "b'x'" in repr(value)
            return
        text = b"".join(json_text.pieces(split.value))
        assert len(text) <= 150 + 2 * isinstance(value, str)
        root, large = (
            [json.loads(text)],
            {at: json.loads(b"".join(json_text.pieces(v))) for at, v in split.large.items()},
        )
    for at, part in (large | split.others).items():
        holder, key = place_of(root, at)
        holder[key] = part
    assert root == [value]
