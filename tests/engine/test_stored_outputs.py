"""What the engine does with outputs that have parts in the store, which it never reads."""

import json
from dataclasses import replace

import pytest

from dagwright.api.problems import Invalid
from dagwright.api.store import Grant, outputs_key
from dagwright.api.task import Task
from dagwright.engine.definition.compile import define
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.parts import Part
from dagwright.engine.templating.rendering import render_task
from dagwright.pods.manifest import PodSetting, launch_for
from dagwright.pods.store import StoreAddress
from dagwright.runner.outputs.fetching import Inputs
from dagwright.runner.protocol import STORE_VARIABLE, TaskError
from dagwright.tasks.outputs import store_orders
from tests.support import bash, container, env, group, kind, python, teardown
from tests.support.engine import FAILED, MadeUpWorld, Simulation, succeeded

STORE = PodSetting("image", store=StoreAddress("store:443", "hash", b"key"), namespace="team")
FILE = {"type": "file", "name": "output", "length": None}


def stored(value=None, *places, **about):
    """The ending of a task with a part at each place, or as its whole output."""
    usual = {"type": "polars", "bytes": 2000, "length": 3}
    parts = [usual | {"at": at, "number": number} | about for number, at in enumerate(places or [[]])]
    return Ended(Outcome.SUCCEEDED, output=json.dumps({"value": value, "parts": parts}), has_parts=True)


def reader(name, *args, after=("a",), **fields):
    return python(name, "jobs:run", *args, after=after, **fields)


def read_by(run, title):
    return [(part.task, part.pod, part.number) for part in run.facts.view.with_inputs(run.instance(title)).parts]


def grant_of(run, title):
    main = launch_for(run.facts.view, run.instance(title), STORE).pod["spec"]["containers"][0]
    given = next((each["value"] for each in main["env"] if each["name"] == STORE_VARIABLE), None)
    return given and Grant.verified(given.split()[-1], b"key")


DATA = {
    "rows": [{"id": 1, "tags": ["x"], "none": None}, {"id": 2, "tags": [], "none": None}],
    "text": "some é text",
    "map": {"k": 0, "a b": [1]},
    "batches": [[1, 2], None, [3]],
    "count": 2,
}
SUBJECTS = [
    "",
    ".rows",
    ".text",
    ".map",
    ".batches",
    ".rows[0]",
    ".rows[1].tags",
    ".rows[0].none",
    ".rows[5]",
    ".map.k",
]
USES = """
X; X | length; X | count; X | first; X | last; X | list; X | reverse | list; X[0]; X[-1]; X[1:]; X.k; X['a b'];
X | default('d'); X | default('d', true); X is defined; X is undefined; X is none; X is not none; X == none;
X != []; X == X; X is string; X is mapping; X is sequence; X is iterable; X is number; X is true; not X; X and 1;
X or 1; 1 if X else 2; X | tojson; X | string; X | pystr; X ~ '!'; X | tojson | length; (X ~ '') or 1;
(X | string)[0]; X | string is string; X | join(','); X | sum; X | sort; X | unique | list; X | max; X | upper;
X | int(7); X | urlencode; X | map(attribute='id') | list; X | map('length') | list;
X | map('default', 0) | list; X | select | list; X | reject('none') | list; X | select('string') | list;
X | selectattr('tags') | list; X | items | list; X | dictsort; X | select('in', [[3]]) | list; X.get('rows');
X.keys(); X.values(); X.split(); 'rows' in X; 2 in X; [3] in X; X in [X]; X + [1]; [X] + [1]; X < 1; '%s' % X;
{'k': X, 1: logical_date}; {X: 1}; {'some é text': 1}[X] | default(0); [X] | tojson; [X] | length;
[X, none] | select | first; {'a': 1}.get('b', X); {'some é text': 1}.get(X); {'a': 1}.get(X, 5);
[1] | map('default', X) | list; ['some é text'] | select('eq', X) | list; [[1]] | map(attribute=X) | list;
none | default(X); X | fromjson; macros.ds_add(X, 1); 'abc'[X:]
"""


def test_an_expression_gives_what_it_would_with_the_data_or_is_refused(tmp_path, monkeypatch):
    """The oracle is the same expression over the same output, kept whole with the controller."""
    monkeypatch.setenv(STORE_VARIABLE, str(tmp_path))
    (folder := tmp_path / outputs_key("uid", "pod")).mkdir(parents=True)

    def part(value):
        size = (folder / str(number := len(list(folder.iterdir())))).write_bytes(json.dumps(value).encode())
        return Part("json", "a", "pod", number, size, len(value))

    in_pieces = {key: part(DATA[key]) for key in ("rows", "text", "map")}
    in_pieces["batches"] = [each and part(each) for each in DATA["batches"]]
    run = Simulation(bash("a"))

    def given(template, output):
        task = Task.model_validate(reader("b", template))
        try:
            rendered = render_task(task, {"outputs": {"a": output}, "logical_date": run.now}, "/inputs")
            job = rendered.task.python.job() | store_orders(rendered, "uid", run.instance("a"), "reader")
            if "inputs" in (job := json.loads(json.dumps(job))):
                Inputs(job, str(tmp_path)).fetch_arguments()
            return job["python"]["args"]
        except (Invalid, TaskError) as error:
            return str(error)

    answered = 0
    for use in USES.split(";"):
        for subject in SUBJECTS:
            for form in ("{{ %s }}", "<{{ %s }}>"):
                expected = given(template := form % use.replace("X", f"outputs.a{subject}"), DATA)
                for output in (part(DATA), DATA | in_pieces):
                    found = given(template, output)
                    if isinstance(found, list):
                        assert json.dumps(found) == json.dumps(expected), template
                        answered += 1
                    elif isinstance(expected, list):
                        assert "the output of a" in found, (template, found)
    assert answered > 500


def test_what_lies_beside_a_part_is_ordinary_data():
    run = Simulation(
        reader("a", after=[], branch=True),
        reader("b", "{{ outputs.a.count }}", when="outputs.a.frame and outputs.a.frame | length == 3"),
        reader("c", "{{ outputs.a.frame }}"),
    )
    run.end("a", stored({"branch": "b", "count": 7, "frame": None}, ["frame"]))
    assert (run.starts, run.rendered("b").python.args, read_by(run, "b")) == (["b"], [7], [])
    assert run["a"].output_in_store == "a polars DataFrame with 3 rows, 2 kB"


@pytest.mark.parametrize(("length", "goes_on"), [(0, False), (3, True)])
def test_a_table_with_no_rows_is_false(length, goes_on):
    for setting in ({"shortCircuit": True}, {"sensor": {}}):
        run = Simulation(reader("a", after=[], **setting), reader("b")).end("a", stored(length=length))
        assert run.starts == ["b"] * goes_on


@pytest.mark.parametrize(
    ("task", "told"),
    [
        (reader("b", forEach="{{ outputs.a }}"), "forEach cannot go through that"),
        (reader("b", when="outputs.a > 1"), "templates cannot compute with that"),
        (reader("b", "{{ outputs.a.column }}"), "only a task can take 'column' from it"),
        (reader("b", "rows: {{ outputs.a }}"), "that is no text"),
        (bash("b", after=["a"], env=env(X="{{ outputs.a }}")), "that is no text"),
        (kind("b", "sql", ["a"], connection="db", query="x", rows="{{ outputs.a }}"), "this field cannot take that"),
        (kind("b", "runPipeline", ["a"], pipeline="p", params={"x": "{{ outputs.a }}"}), "runPipeline has no runner"),
    ],
)
def test_what_cannot_take_a_table_says_so(task, told):
    run = Simulation(reader("a", after=[]), task).end("a", stored())
    try:
        message = run["b"].message if run["b"].phase == "Failed" else run.rendered("b")
    except Invalid as error:
        message = str(error)
    assert "the output of a has a polars DataFrame with 3 rows in the store, and " in message
    assert told in message


def test_a_branch_cannot_choose_by_a_part():
    run = Simulation(reader("a", after=[], branch=True), reader("b")).end("a", stored())
    assert (run["a"].phase, run["b"].phase) == ("Failed", "UpstreamFailed")
    assert "that names no task" in run["a"].message


@pytest.mark.parametrize("count", [3, 200])
def test_items_get_one_part_each_and_a_reducer_gets_all_of_theirs(count):
    run = Simulation(
        reader("a", after=[]),
        reader("each", "{{ item }}", forEach="{{ outputs.a }}", allowFailure=True),
        group("g", reader("m", "{{ item }}", after=[]), after=["a"], forEach="{{ outputs.a[:2] }}"),
        reader("all", "{{ outputs.each }}", "{{ outputs.g | map(attribute='m') | list }}", after=["each", "g"]),
        maxActiveTasks=300,
    )
    pods = {"a": run["a"].pod}
    run.end("a", stored([None] * count, *([n] for n in range(count))))
    assert read_by(run, "each[2]") == [("a", pods["a"], 2)]
    assert read_by(run, "g[1].m") == [("a", pods["a"], 1)]
    pods |= {title: run[title].pod for title in run.open}
    run.step(**dict.fromkeys(run.open, stored()) | {"each[0]": succeeded("plain"), "each[1]": FAILED})
    titles = [*(f"each[{n}]" for n in range(2, count)), "g[0].m", "g[1].m"]
    assert read_by(run, "all") == [(title, pods[title], 0) for title in titles]
    reads = [outputs_key("uid", pods[title]) for title in titles] if count == 3 else [outputs_key("uid")]
    assert (grant_of(run, "all").reads, grant_of(run, "all").writes) == (reads, [outputs_key("uid", run["all"].pod)])

    run.end("all").ask(action="Clear", task="each[2]", downstream=True)
    run.end("each[2]", succeeded("now plain"))
    assert run.output("each")[:3] == ["plain", None, "now plain"]


def test_a_teardown_and_a_callback_keep_the_parts_that_they_read():
    alert = {"failure": {"python": {"callable": "jobs:run", "args": ["{{ item }}", "{{ outputs.m }}"]}}}
    members = reader("m", after=[]), reader("n", after=["m"], callbacks=alert)
    run = Simulation(
        reader("a", after=[]),
        group("g", *members, after=["a"], forEach=["{{ outputs.a }}"]),
        teardown(reader("down", "{{ outputs.a }}", after=[]), "a"),
    )
    first = run["a"].pod
    member = run.end("a", stored())["g[0].m"].pod
    run.end("g[0].m", stored()).end("g[0].n", FAILED)
    assert read_by(run, "g[0].n on failure") == [("a", first, 0), ("g[0].m", member, 0)]
    assert grant_of(run, "g[0].n on failure").writes == []
    run.end("g[0].n on failure").end("down", FAILED).ask(action="Clear", task="a", downstream=True)
    assert read_by(run, "down") == [("a", first, 0)]


def test_data_that_looks_like_a_reference_stays_data():
    real = Simulation(reader("a", after=[])).end("a", stored())
    forged = json.loads(real["a"].output)
    run = Simulation(
        reader("a", after=[]),
        reader("each", "{{ item }}", "{{ params.p }}", forEach=["{{ outputs.a }}", forged]),
        reader("all", "{{ outputs.each }}", "{{ outputs.a | tojson | fromjson }}", after=["each"]),
        params={"p": {"default": forged}},
    )
    run.end("a", succeeded(forged))
    assert (run.rendered("each[0]").python.args, grant_of(run, "each[0]").reads) == ([forged] * 2, [])
    run.end("each[0]", succeeded({"0+": forged})).end("each[1]", stored(forged | {"real": None}, ["real"]))
    assert [task for task, _, _ in read_by(run, "all")] == ["each[1]"]
    assert run.output("each")[0] == {"0+": forged}


@pytest.mark.parametrize(
    "odd", [{"number": "../x"}, {"type": "pickle"}, FILE | {"name": "../x"}, {"at": ["no"]}, {"within": [1]}, {"x": 1}]
)
def test_a_report_with_odd_parts_fails_its_task(odd):
    run = Simulation(reader("a", after=[])).end("a", stored(**odd))
    assert (run["a"].phase, run["a"].reason) == ("Failed", "InvalidOutput")


def test_a_task_cannot_report_the_part_of_another():
    run = Simulation(reader("a", after=[]), reader("b", "{{ outputs.a }}")).end("a", stored(pod="other", task="c"))
    assert read_by(run, "b") == [("a", run["a"].pod, 0)]


def test_only_pods_that_could_need_the_store_get_a_way_in():
    tasks = {
        "python": (reader("python", after=[]), True),
        "file": (bash("file", outputFormat="File"), True),
        "bash": (bash("bash"), False),
        "container": (container("container", "true"), False),
        "notify": (kind("notify", "notify", connection="c", message="m"), False),
        "write": (kind("write", "elasticsearch", connection="c", index="i", documents=[]), False),
    }
    run = Simulation(*(task for task, _ in tasks.values()))
    assert {name: bool(grant_of(run, name)) for name in tasks} == {name: has for name, (_, has) in tasks.items()}
    assert "volumes" not in launch_for(run.facts.view, run.instance("python"), PodSetting("image")).pod["spec"]
    with pytest.raises(TaskError, match="outputFormat is File, and Dagwright is installed without its store"):
        launch_for(run.facts.view, run.instance("file"), replace(STORE, store=None))


class WorldWithAStore(MadeUpWorld):
    trouble = None

    def store_trouble(self):
        return self.trouble


def test_only_a_task_that_needs_the_store_waits_for_it_and_uses_no_retry():
    run = Simulation(
        reader("a", after=[]),
        reader("small", "{{ outputs.a.count }}"),
        reader("large", "{{ outputs.a.frame }}"),
        bash("file", after=["a"], outputFormat="File"),
        reader("last"),
        world=(world := WorldWithAStore()),
        maxActiveTasks=1,
    )
    run.end("a", stored({"count": 1, "frame": None}, ["frame"]))
    world.trouble = "it does not answer"
    run.end("small").end("last")
    assert {(run[name].reason, run[name].attempt) for name in ("large", "file")} == {("WaitingForStore", 0)}
    assert "waiting for the store: it does not answer" in run.status.message
    world.trouble = None
    assert run.step().starts == ["large"]


def test_a_file_is_its_path_in_a_script_and_nothing_else_is():
    tasks = [bash("a", outputFormat="File"), bash("b", "cat {{ outputs.a }}/x", after=["a"])]
    run = Simulation(*tasks).end("a", stored(**FILE))
    assert run.rendered("b").bash.script == f"cat /tmp/{run['b'].pod}-inputs/{run['a'].pod}-0/output/x"
    for ending in (succeeded("; reboot"), stored(**FILE | {"name": "$(reboot)"})):
        with pytest.raises(Invalid, match="would run as code here"):
            Simulation(*tasks).end("a", ending).rendered("b")


@pytest.mark.parametrize(
    ("task", "told"),
    [
        (container("b", "true", outputFormat="File"), "cannot be File for a container task"),
        (bash("b", image="mine", outputFormat="File"), "cannot be File for bash in your own image"),
        (bash("b", branch=True, outputFormat="File"), "cannot be File for a branch"),
        (kind("b", "sql", with_={"outputFormat": "File"}, connection="c", query="x"), "cannot be File for sql"),
        (container("b", "cat", "{{ outputs.a }}", after=["a"]), "a outputs a file, and a task of the kind container"),
        (bash("b", "cat {{ outputs.a }}", ["a"], image="mine"), "a outputs a file, and bash in your own image"),
        (kind("b", "runPipeline", ["a"], pipeline="p", params={"x": "{{ outputs.a }}"}), "a outputs a file"),
        (bash("b", "cat {{ outputs.a or outputs.b }}", ["a"]), "would run as code here"),
        (bash("b", after=["a"], image="{{ outputs.a }}"), "decides what runs"),
    ],
)
def test_lint_refuses_a_file_where_no_runner_moves_it(task, told):
    with pytest.raises(Invalid, match=told):
        define({"tasks": [bash("a", outputFormat="File"), task]})
