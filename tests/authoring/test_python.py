"""Pipelines written in Python."""

import json
import shutil
import subprocess
import sys
import textwrap

import pytest
import yaml

from dagwright.authoring.bundle import Bundle
from tests.support import ROOT, output, phases, secret
from tests.support.local import dagwright

HEAD = "from dagwright import Bash, Empty, Http, Pipeline, task\n"


def written(folder, source, name="flow.py"):
    (file := folder / name).write_text(HEAD + textwrap.dedent(source).lstrip("\n"))
    return file


def run(*args):
    result = dagwright("run", *args, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["status"]


def outcome(status):
    return {name: (task["phase"], task.get("output"), task.get("chosen")) for name, task in status["tasks"].items()}


@pytest.mark.parametrize("exchange", ["london", "paris"])
def test_both_forms_of_the_trading_pipeline_behave_alike(exchange):
    forms = ROOT / "dags/python/trading.py", ROOT / f"dags/trading{'-other-exchanges' * (exchange != 'london')}.yaml"
    chosen = "--pipeline", f"trading-{exchange}"
    python, plain = (outcome(run(form, *chosen, "--date=2018-09-28")) for form in forms)
    assert python == plain
    assert len({dagwright("schedule", form, *chosen, "--json").stdout for form in forms} - {""}) == 1


@pytest.mark.stack
@pytest.mark.parametrize("empty", ["false", "true"])
def test_both_forms_of_the_movie_pipeline_behave_alike(empty, movies, tmp_path):
    (keys := tmp_path / "keys.json").write_text(json.dumps(secret("elastic", hosts=movies.url.rpartition("/")[0])))
    options = "--date=2025-01-05", "--with", keys, f"--param=index={movies.name}", f"--param=empty={empty}"
    python, documents = run(ROOT / "dags/python/movies.py", *options), movies.documents()
    plain = run(ROOT / "dags/update-ratings-movies.yaml", *options)
    assert (phases(python), output(python, "get_movie_ratings")) == (phases(plain), output(plain, "get_movie_ratings"))
    assert (documents, len(documents)) == (movies.documents(), 3 if empty == "true" else 99)


def test_calls_and_arrows_make_edges_and_pass_outputs(tmp_path):
    (tmp_path / "helpers.py").write_text("def twice(n): return 2 * n\n")
    source = '''
        import sys
        from helpers import twice
        LIMITS = {}
        for key in ["most"]:
            LIMITS[key] = 3
        print("noise")

        @task
        def numbers():
            return {"all": list(range(LIMITS["most"])), "text": """a
            b"""}

        with Pipeline("flow"):
            @task(retries=1)
            def scale(n, by, spare, text):
                assert isinstance(text, str)
                assert "dagwright.authoring" not in sys.modules
                return twice(n) * by if spare == {"none": None} else 0

            found = numbers()
            scaled = scale.each(found["all"], 10, spare={"none": None}, text=f"{found}", max_active=2)
            tell = Bash("tell", script='echo "$X" > $DAGWRIGHT_OUTPUT', env={"X": f"got {scaled[2]}"})
            Empty("start") >> [found, numbers()] >> Empty("join") << tell
    '''
    file = written(tmp_path, source)
    [pipeline] = yaml.safe_load_all(dagwright("build", file, "-o", "-").stdout)
    assert {task["name"]: task.get("dependsOn") for task in pipeline["spec"]["tasks"]} == {
        "numbers": ["start"],
        "scale": ["numbers"],
        "tell": ["scale"],
        "start": None,
        "numbers_2": ["start"],
        "join": ["numbers", "numbers_2", "tell"],
    }
    assert list(pipeline["spec"]["files"]) == ["flow_tasks.py", "helpers.py"]
    status = run(file)
    assert (output(status, "tell"), output(status, "numbers")["text"]) == ("got 40", "a\n    b")
    assert "got 7" in dagwright("render", file, "tell", "--output", "scale=[0, 0, 7]").stdout


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ('with Pipeline("p"):\n  Empty("a")\n  Bash("b", script="true", retrys=1)', 4, "did you mean 'retries'"),
        ('with Pipeline("p"):\n  Bash("a", script="echo {{ dss }}")', 3, "unknown name 'dss'"),
        ('with Pipeline("p", schedule="0 25 * * *"):\n  Empty("a")', 2, "spec.schedule.cron"),
        ('with Pipeline("p"):\n  a = Empty("a")\n  a >> Empty("b") >> a', 3, "cycle"),
        ('with Pipeline("p"):\n  a = Empty("a")\n  Bash("b", script=f"echo {a}")', 4, "would run as code"),
        ('with Pipeline("p"):\n  Http("a", url="http://h", body={1, 2})', 3, "a set cannot be written"),
        ('with Pipeline("p"):\n  Bash(script="true")', 3, "has no name"),
        ('with Pipeline("p"):\n  if Empty("a"): pass', 3, "exists only in a run"),
        ('with Pipeline("p"):\n  if Empty("a")["n"] != 1: pass', 3, "to decide by it"),
        ('with Pipeline("p"):\n  Empty("a") + 1', 3, "to compute with it"),
        ('Empty("a")', 2, "inside `with Pipeline"),
        ('@task\ndef f(x): pass\nwith Pipeline("p"):\n  f()', 5, "f: missing a required argument: 'x'"),
        ('@task\ndef f(): pass\nwith Pipeline("p"):\n  Empty("a") >> f', 5, "becomes one when it is called"),
        ('@task\ndef f(): return n\nfor n in (1, 2):\n with Pipeline(f"p{n}"):\n  f()', 6, "the loop on line 4 sets"),
        ('def make(n):\n @task\n def f(): return n\n with Pipeline("p"):\n  f()\nmake(1)', 6, "pass it as an argument"),
        ('for n in (1, 2):\n with Pipeline("p"):\n  Empty("a")', 3, "is also named 'p'"),
        ("import no_such_package", 2, "import it inside the task's function"),
        ('@task\ndef f(x): pass\nwith Pipeline("p"):\n  f.expand(x=[1])', 5, "use .each(items)"),
        ('from dagwright import *\nwith Pipeline("p", catchup=True):\n  Approval("a")', 3, "'schedule.catchup'"),
        ("x = (", 2, "not valid Python"),
    ],
)
def test_a_mistake_is_told_at_the_users_line(tmp_path, source, line, words):
    [finding] = Bundle.read([file := written(tmp_path, source)]).findings
    assert finding.text.startswith(f"{file}:{line}: error: ")
    assert words in finding.text


def test_a_star_import_gives_the_decorator(tmp_path):
    source = 'from dagwright import *\n@task\ndef f(): return 1\nwith Pipeline("p"): f()'
    (file := tmp_path / "flow.py").write_text(source)
    assert output(run(file), "f") == 1


def test_a_file_saved_as_utf_16_is_told_of_and_its_yaml_stays(tmp_path):
    file = written(tmp_path, 'with Pipeline("p"):\n  Empty("a")')
    assert dagwright("build", tmp_path).returncode == 0
    assert dagwright("lint", tmp_path).stdout == "1 resource, 0 errors, 0 warnings\n"
    file.write_text(file.read_text(), encoding="utf-16")
    assert "flow.py:1: error: not UTF-8 text" in dagwright("build", tmp_path).stderr
    assert file.with_suffix(".yaml").exists()


def test_build_is_stable_and_check_finds_drift(tmp_path):
    shutil.copytree(ROOT / "dags/python", folder := tmp_path / "pipelines")
    assert dagwright("build", folder, "--check").returncode == 1
    assert dagwright("build", folder).stdout.count("wrote") == 2
    assert "      def get_movie_ratings(day: str" in (folder / "movies.yaml").read_text()
    # As a Windows editor saves it.
    (folder / "movies.py").write_bytes(b"\xef\xbb\xbf" + (folder / "movies.py").read_bytes().replace(b"\n", b"\r\n"))
    assert dagwright("build", folder, "--check").returncode == 0
    (folder / "movies.py").write_text((folder / "movies.py").read_text().replace(":\n", ":  \n"))
    assert dagwright("build", folder, "--check").returncode == 0
    (folder / "trading/bars.awk").write_text("# changed\n")
    drifted = dagwright("build", folder, "--check")
    assert (drifted.returncode, "+      # changed" in drifted.stdout) == (1, True)
    (folder / "trading.py").unlink()
    assert "removed" in dagwright("build", folder).stdout
    (folder / "movies.yaml").write_text("mine: true\n")
    assert "was not made by build" in dagwright("build", folder).stderr
    assert (folder / "movies.yaml").read_text() == "mine: true\n"


def test_a_type_checker_passes_the_examples_and_finds_a_wrong_field(tmp_path):
    wrong = written(tmp_path, 'Bash("a", script="true", retries="2")')
    command = [sys.executable, "-m", "mypy", wrong, *(ROOT / "dags/python").glob("*.py")]
    errors = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.splitlines()[:-1]
    assert [error.partition(": ")[2][:46] for error in errors] == ['error: Argument "retries" to "Bash" has incomp']
