"""Pipelines written in Python."""

import json
import shutil
import subprocess
import sys
import textwrap

import jsonschema
import pytest
import yaml

from dagwright.api.problems import Named, Problem
from dagwright.authoring.bundle import Bundle
from dagwright.authoring.python.reading import read_python
from dagwright.engine.templating.budget import Budget
from dagwright.engine.templating.text import render_value
from hack.generate import editor_schema, kustomize_references
from tests.support import ROOT, bash, manifest, output, phases, secret
from tests.support.local import dagwright

HEAD = "from dagwright import Bash, Empty, Group, Http, Pipeline, task\n"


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
                assert not {"pydantic", "inspect", "dataclasses"} & set(sys.modules)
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
    assert list(pipeline["spec"]["files"]) == ["flow.py", "helpers.py"]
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
        ('@task\ndef f(): pass\nwith Pipeline("p"):\n  f >> f', 5, "when it is called; write f()"),
        ('@task\ndef f(): pass\nwith Pipeline("p"):\n  [Empty("a")] << f', 5, "when it is called; write f()"),
        ('with Pipeline("p"):\n  [Empty("a")] >> [Empty("b")]', 3, "put a task between them"),
        ('with Pipeline(dag_id="p"):\n  Empty("a")', 2, "write the name first"),
        ('@task("load")\ndef f(): pass', 2, "write @task(name='load')"),
        (
            'with Pipeline("p"):\n  for o in (object(), object()):\n    task(lambda o=o: 1)()',
            4,
            "give each task a name",
        ),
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


@pytest.mark.parametrize(
    "source",
    [
        '@task\ndef f(): return n\nfor n in (1, 2):\n with Pipeline(f"p{n}"):\n  f()',
        'with Pipeline("p"):\n  pass\n  for n in (1, 2):\n    @task\n    def f(): return n\n    f()',
    ],
)
def test_a_function_that_reads_a_loops_variable_is_warned_of(tmp_path, source):
    findings = Bundle.read([written(tmp_path, source)]).findings
    assert {(each.error, "the loop on line 4 sets" in each.text) for each in findings} == {(False, True)}


@pytest.mark.parametrize(
    ("schedule", "first"),
    [
        ('"start_date": datetime(2025, 7, 6, tzinfo=ZoneInfo("America/Chicago"))', "2025-07-06T11:00"),
        ('"start_date": pendulum.datetime(2025, 7, 6, tz="Asia/Kolkata")', "2025-07-06T00:30"),
        ('"start_date": datetime(2025, 7, 6, tzinfo=dateutil.tz.gettz("Europe/Paris"))', "2025-07-06T04:00"),
        ('"start_date": datetime(2025, 7, 6, tzinfo=timezone(timedelta(hours=-3)))', "2025-07-06T09:00"),
        ('"start_date": datetime(2025, 7, 6, tzinfo=ZoneInfo("Asia/Tokyo")), "time_zone": "UTC"', "2025-07-06T06:00"),
        ('"start_date": datetime(2025, 7, 6)', "2025-07-06T06:00"),
    ],
)
def test_the_start_dates_zone_is_the_schedules_unless_one_is_given(tmp_path, schedule, first):
    imports = "from datetime import *\nfrom zoneinfo import ZoneInfo\nimport dateutil.tz, pendulum\n"
    file = written(tmp_path, f'{imports}with Pipeline("p", schedule={{"cron": "0 6 * * *", {schedule}}}): Empty("a")')
    runs = json.loads(dagwright("schedule", file, "--now=2025-07-01", "--count=1", "--json").stdout)
    assert runs[0]["logicalDate"].startswith(first)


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
    assert dagwright("build", folder).stdout.count("wrote") == 3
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


def in_pipeline(folder, source, settings=""):
    """Writes a file in which the source starts on line 5, inside a Pipeline, and can call the task `f`."""
    body = textwrap.indent(textwrap.dedent(source).strip("\n"), "  ")
    return written(folder, f'@task\ndef f(*args): return args\nwith Pipeline("p", {settings}):\n{body}')


def built(folder, source):
    """Returns the manifest's tasks by their paths, such as `g.load`."""

    def walk(tasks, prefix):
        for task in tasks:
            yield prefix + task["name"], task
            yield from walk(task.get("group", {}).get("tasks", ()), f"{prefix}{task['name']}.")

    [document] = read_python(in_pipeline(folder, source))
    return dict(walk(document.data["spec"]["tasks"], ""))


def edges(tasks):
    return {path: task["dependsOn"] for path, task in tasks.items() if "dependsOn" in task}


def test_the_customers_example_builds_its_yaml_twin():
    [document] = read_python(ROOT / "dags/python/customers.py")
    assert document.data == yaml.safe_load((ROOT / "dags/customers.yaml").read_text())


@pytest.mark.parametrize("form", ["dags/python/customers.py", "dags/customers.yaml"])
def test_the_customers_example_runs(form):
    status = run(ROOT / form, "--date=2025-01-05")
    assert (output(status, "report"), phases(status)["destroy"]) == (49, "Succeeded")


def test_a_lint_error_in_a_groups_task_names_its_line(tmp_path):
    source = 'with Group("g"):\n Empty("a")\n with Group("h"):\n  Empty("a")\n  Bash("b", script="true", retrys=1)'
    [finding] = Bundle.read([file := in_pipeline(tmp_path, source)]).findings
    assert finding.text.startswith(f"{file}:9: error: ")
    assert "did you mean 'retries'" in finding.text


def test_the_path_of_a_groups_task_leads_to_its_line(tmp_path):
    [document] = read_python(in_pipeline(tmp_path, 'Empty("b")\nwith Group("g"):\n Empty("a")\n Empty("b")'))
    group = ("spec", "tasks", Named("g"), "group")
    assert [document.line_of(Problem(path, "")) for path in (group, (*group, "tasks", Named("b"), "empty"))] == [6, 8]


def test_edges_and_outputs_are_lifted_to_the_common_graph(tmp_path):
    source = """
        first, unrelated = Empty("first"), f()
        with Group("g") as g:
            one = f(first["key"])
            with Group("h"):
                two = f.options(name="two")(f"{one}!", g["f"])
                Empty("early") >> two
            f()
        with Group("other"):
            Empty("gate") << two
            f(two["x"], g["h"]["two"], g)
        unrelated >> g >> Empty("last")
    """
    tasks = built(tmp_path, source)
    assert list(tasks)[2:8] == ["g", "g.f", "g.h", "g.h.two", "g.h.early", "g.f_2"]
    assert edges(tasks) == {"g": ["f", "first"], "g.h": ["f"], "g.h.two": ["early"], "other": ["g"], "last": ["g"]}
    assert {path: tasks[path]["python"]["args"] for path in ("g.f", "g.h.two", "other.f")} == {
        "g.f": ["{{ outputs.first.key }}"],
        "g.h.two": ["{{ outputs.f }}!", "{{ outputs.f }}"],
        "other.f": ["{{ outputs.g.h.two.x }}", "{{ outputs.g.h.two }}", "{{ outputs.g }}"],
    }


def test_an_item_is_passed_like_an_output_and_joins_like_its_group(tmp_path):
    source = """
        with Group("g", for_each=f(), max_active=3) as item:
            f(item, f"{item}", f"id {item['a-b'][0]}")
            f.each(item["files"])
            with Group("plain", when=item["on"]):
                f(item["x"])
            with Group("inner", for_each=item["parts"]) as part:
                f(part)
        [Empty("before")] >> item >> Empty("after")
    """
    tasks = built(tmp_path, source)
    assert edges(tasks) == {"g": ["before", "f"], "after": ["g"]}
    assert tasks["g.f"]["python"]["args"] == ["{{ item }}", "{{ item | string }}", "id {{ item['a-b'][0] }}"]
    assert [tasks[path]["forEach"] for path in ("g", "g.f_2", "g.inner")] == [
        {"items": "{{ outputs.f }}", "maxActive": 3},
        "{{ item.files }}",
        "{{ item.parts }}",
    ]
    assert (tasks["g.plain"]["when"], tasks["g.plain.f"]["python"]["args"]) == ("{{ item.on }}", ["{{ item.x }}"])


def test_a_task_of_a_repeated_group_gives_a_list_that_lines_up_with_the_items(tmp_path):
    source = """
        g = Group("g", for_each=[1, 2, 3])
        with g:
            near = f.options(name="it's")()
            with Group("h"):
                deep = f()
        f(near, g["it's"], deep, f"{near}", g[0]["h"])
    """
    outputs = {"g": [{"it's": 0, "h": {"f": "x"}}, None, {"it's": 3, "h": None}]}
    args = built(tmp_path, source)["f"]["python"]["args"]
    values = [render_value(arg, {"outputs": outputs}, Budget()) for arg in args]
    assert values == [[0, None, 3], [0, None, 3], ["x", None, None], "[0, null, 3]", {"f": "x"}]


def test_a_callback_makes_only_its_group_wait(tmp_path):
    source = """
        outer = Empty("outer")
        with Group("g", for_each=[1]) as item:
            Empty("b", callbacks={"failure": f.callback(outer, Empty("a"), item)})
    """
    tasks = built(tmp_path, source)
    assert edges(tasks) == {"g": ["outer"]}
    args = tasks["g.b"]["callbacks"]["failure"]["python"]["args"]
    assert args == ["{{ outputs.outer }}", "{{ outputs.a }}", "{{ item }}"]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        *((form, {"of": ["up"]}) for form in ("up", "[up]", '{"of": [up]}', '{"of": up}', '["up"]')),
        *((form, {}) for form in ("True", "{}")),
    ],
)
def test_a_teardown_keeps_its_default_edges_when_it_reads_outputs(tmp_path, form, expected):
    source = f"""
        up = Empty("early") >> Empty("up")
        work = f(up, Empty("side"))
        f.options(name="down", teardown={form})(up, f"{{work}}", early := f.options(name="first")())
        early >> up
        with Group("tidy", teardown={form}):
            Bash("b", script="true", env={{"UP": up}})
    """
    tasks = built(tmp_path, source)
    assert (tasks["down"]["teardown"], tasks["tidy"]["teardown"]) == (expected, expected)
    assert edges(tasks) == {"up": ["early", "first"], "f": ["up", "side"]}


def test_an_arrow_gives_a_teardown_its_edges_and_reads_add_to_them(tmp_path):
    source = """
        up, other = Empty("up"), Empty("other")
        f(up) >> f.options(name="down", teardown=up)(other)
        f.options(name="plain", teardown=False)(up)
    """
    tasks = built(tmp_path, source)
    assert edges(tasks) == {"f": ["up"], "down": ["f", "other"], "plain": ["up"]}
    assert "teardown" not in tasks["plain"]


EACH = 'with Group("g", for_each=[1]) as item:\n'


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        (EACH + " f()\nf(item)", 7, "the item of 'g' exists only inside that group"),
        (EACH + ' f()\nwith Group("h", for_each=[2]):\n f(f"{item}")', 8, "exists only inside"),
        (EACH + " f.each([1], item)", 6, "hidden here by the item of 'g.f'"),
        (EACH + ' Empty("a", for_each=[1], when=item)', 6, "hidden here by the item of 'g.a'"),
        (EACH + ' Empty("a", extends="fan", when=item)', 6, "hidden here by the item of 'g.a'"),
        (EACH + ' with Group("h", for_each=[2]):\n  f.each(item)', 7, "hidden here by the item of 'g.h'"),
        (EACH + " item >> f()", 6, "'g.f' is inside the group 'g'"),
        (EACH + ' f()\nitem["a"] >> f()', 7, "not parts of an output or an item"),
        (EACH + ' a = f()\nf(a["key"])', 7, "pass the whole list"),
        (EACH + ' a = Empty("1")\nf(a)', 7, "pass the group 'g'"),
        (EACH + ' with Group("h", for_each=item):\n  a = f()\nf(a)', 8, "pass the group 'g'"),
        ('a = f()\nwith Group("g"):\n f(a)', 7, "'f' is hidden here by 'g.f'"),
        ('a = Empty("a")\nwith Group("g"):\n f(f"{a}")\n Empty("a")', 7, "'a' is hidden here by 'g.a'"),
        ('with Group("g"):\n a, b = f(), f()\nc = f(a)\nc >> b', 8, "from 'f' to 'g.f_2' crosses a group's border"),
        ('with Group("g") as g:\n f(g)', 6, "cannot read the output of 'g'"),
        ('with Group("g") as g:\n Empty("load")\nf(g["lode"])', 7, "did you mean 'load'"),
        ('Group("g", max_active=2)', 5, "max_active limits the items of for_each"),
        ('a = Empty("a")\nf({f"{a}": 1})', 6, "cannot be a key"),
        ('a, b = Empty("a"), Empty("b")\nf.options(teardown=a)(b)', 6, "'b', which it does not wait for"),
        ('a = Empty("a")\nwith Group("g"):\n Empty("b", teardown=a)', 7, "'g.b' cannot be the teardown of 'a'"),
        ('Empty("a", teardown=[])', 5, "write teardown=True"),
        ('f.options(teardown=Empty("a"))', 5, "is never called"),
        ('f(Empty("a").name_of_it)', 5, 'write ["name_of_it"]'),
        ('Empty("a", teardown=f)', 5, "teardown takes named tasks"),
    ],
)
def test_a_mistake_with_a_group_or_a_teardown_is_told_at_the_users_line(tmp_path, source, line, words):
    [finding] = Bundle.read([file := in_pipeline(tmp_path, source, 'templates={"fan": {"for_each": [1]}}')]).findings
    assert finding.text.startswith(f"{file}:{line}: error: ")
    assert words in finding.text


def test_a_type_checker_knows_groups_and_teardowns(tmp_path):
    source = """
        up = Empty("up")
        g = Group("g", for_each=up, max_active=2, teardown=True)
        with g as item:
            Bash("b", script="true", env={"A": item["a"]})
        [up] >> item >> [Empty("a", teardown=[up, g]), Empty("b", teardown={"of": [up]})]
        task(teardown=up)(print).options(teardown=True)() << g
        Group("wrong", retries=1)
    """
    command = [sys.executable, "-m", "mypy", written(tmp_path, source)]
    errors = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.splitlines()
    [error] = [line for line in errors if ": error: " in line]
    assert 'Unexpected keyword argument "retries" for "Group"' in error


def nested(task):
    for depth in range(4):
        task = {"name": f"g{depth}", "group": {"tasks": [task]}}
    return manifest("Pipeline", "p", tasks=[task])


def test_the_editor_schema_checks_the_tasks_of_groups():
    editor = jsonschema.Draft7Validator(json.loads(editor_schema()))
    assert list(editor.iter_errors(nested(bash("a", teardown={})))) == []
    [error] = editor.iter_errors(nested(bash("a", retries="two")))
    assert list(error.absolute_path) == ["spec", *["tasks", 0, "group"] * 4, "tasks", 0, "retries"]


def test_kustomize_renames_what_the_tasks_of_groups_refer_to(tmp_path):
    def task(pool, image):
        return bash("a", pool=pool, callbacks={"failure": {"image": image}})

    resources = [nested(task("db", "tool:1")), manifest("Pool", "db", slots=1)]
    settings = {"namePrefix": "x-", "images": [{"name": "tool", "newTag": "2"}]}
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(resources))
    (tmp_path / "references.yaml").write_text(kustomize_references())
    (tmp_path / "kustomization.yaml").write_text(
        yaml.safe_dump(settings | {"resources": ["all.yaml"], "configurations": ["references.yaml"]})
    )
    text = subprocess.run(["kubectl", "kustomize", tmp_path], capture_output=True, text=True, check=True).stdout
    [pipeline] = [each for each in yaml.safe_load_all(text) if each["kind"] == "Pipeline"]
    assert pipeline["spec"] == nested(task("x-db", "tool:2"))["spec"] | {"kustomize": {"namePrefix": "x-"}}


@pytest.mark.parametrize("source", ["from dagwright import Fail, Skip", "import dagwright as dw\nerror = dw.Fail"])
def test_a_module_that_only_ends_tasks_is_not_run_when_its_folder_is_read(tmp_path, source):
    (tmp_path / "job.py").write_text(f"import only_in_the_pod\n{source}")
    written(tmp_path, 'with Pipeline("p"):\n    Empty("a")')
    assert (bundle := Bundle.read([tmp_path])).findings == []
    assert [each.name for each in bundle.pipelines] == ["p"]
