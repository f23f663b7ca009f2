"""Resources at and past the limits of runs, backfills and states. `hack/bench/extremes.py` has the large definitions.

Each shape takes a name and a size, and lists the sizes worth trying. The last is the hardest.
"""

from dagwright.api import limits
from hack.bench.extremes import tasks
from tests.support import bash, config_map, group, kind, manifest

SHAPES = {}


def shape(*sizes):
    def register(build):
        SHAPES[build.__name__] = build, sizes
        return build

    return register


def around(limit):
    return limit - 1, limit + 1, limit


def deep(levels, of_maps=False):
    """Stands for a value that `json.dumps` could not write. `cases.text_of` puts it in."""
    return f"@deep {'maps' if of_maps else 'lists'} {levels}@"


def empty(name, after=(), **fields):
    return kind(name, "empty", after, fields)


def with_run(name, *members, run=None, **spec):
    return [
        manifest("Pipeline", name, tasks=[*members], **spec),
        manifest("PipelineRun", name, pipeline=name, **run or {}),
    ]


def chain(count):
    return tasks(count, chained=True)


DEPTHS = 50, *around(limits.NESTING - 3), 199, 990, 9000


@shape(*DEPTHS)
def deep_parameter(name, size):
    return with_run(name, empty("a"), params={"x": {"type": "array"}}, run={"params": {"x": deep(size)}})


@shape(*DEPTHS)
def deep_body(name, size):
    return with_run(name, kind("a", "http", url="http://127.0.0.1:1", body=deep(size, of_maps=True)))


@shape(*DEPTHS)
def deep_pod_template(name, size):
    return with_run(name, bash("a"), defaults={"podTemplate": {"spec": {"affinity": deep(size, of_maps=True)}}})


@shape(*DEPTHS)
def deep_elsewhere(name, size):
    dates = {"from": "2025-01-01", "to": "2025-01-02"}
    pipeline = manifest("Pipeline", name, tasks=[empty("a")], schedule={"cron": "@daily"}, paused=True)
    backfill = manifest("Backfill", name, pipeline=name, params={"x": deep(size)}, **dates)
    return [pipeline, backfill, manifest("Pool", name, slots=1, unknown=deep(size))]


@shape(*around(limits.NESTED_GROUPS), 300)
def nested_groups(name, size):
    task = empty("a")
    for _ in range(size):
        task = group("g", task)
    return with_run(name, task)


@shape(10, 100, 990)
def nested_expression(name, size):
    return with_run(name, kind("a", "approval", message="{{ " + "[" * size + "]" * size + " }}"))


@shape(90, 5000, 100_000)
def deep_value_from_a_template(name, size):
    value = "{{ (''.zfill(N).replace('0', '[') ~ ''.zfill(N).replace('0', ']')) | fromjson }}".replace("N", str(size))
    return with_run(name, empty("a", forEach=value), kind("b", "approval", message=value))


@shape(*around(limits.TASKS))
def many_tasks(name, size):
    return with_run(name, *tasks(size))


@shape(*around(limits.TASKS))
def long_chain(name, size):
    return with_run(name, *chain(size))


@shape(*around(limits.BASES), 40)
def chain_of_bases(name, size):
    bases = [manifest("Pipeline", f"{name}-{n}", extends=f"{name}-{n + 1}") for n in range(size - 1)]
    last = manifest("Pipeline", f"{name}-{size - 1}", tasks=chain(1000))
    return [*bases, last, *with_run(name, extends=f"{name}-0")]


@shape(5, 60)
def heirs_of_a_large_base(name, size):
    heirs = [manifest("Pipeline", f"{name}-{n}", extends=name) for n in range(size)]
    return [*heirs, *with_run(name, *chain(5000))]


@shape(*around(limits.DEFINITION_BYTES - 200), 1400 * limits.KIB)
def large_file(name, size):
    return with_run(name, bash("a"), files={"data.txt": "x" * size})


@shape(1000, 1000 * limits.KIB)
def large_variables(name, size):
    asking = tasks(500, {"approval": {"message": "{{ vars.x }}"}})
    return [config_map(name, x="x" * size), *with_run(name, *asking, varsFrom=[name])]


@shape(30, 60_000)
def backtracking_pattern(name, size):
    params = {"x": {"type": "string", "pattern": "^(a+)+(a|aa)*$"}}
    return with_run(name, empty("a"), params=params, run={"params": {"x": "a" * size + "!"}})


@shape(*around(limits.PARAMS_BYTES - 8), limits.MIB)
def large_parameter(name, size):
    return with_run(name, empty("a"), params={"x": {"type": "string"}}, run={"params": {"x": "x" * size}})


@shape(100, 50_000)
def unknown_fields(name, size):
    unknown = {f"retry{n}": 1 for n in range(size)}
    return with_run(name, empty("a") | unknown, run={"params": unknown})


@shape(*around(limits.ITEMS))
def many_items(name, size):
    return with_run(name, empty("a", forEach=f"{{{{ ''.zfill({size}) | list }}}}"))


@shape(2, 40)
def many_large_fan_outs(name, size):
    templates = {"b": {"forEach": "{{ ''.zfill(100000) | list }}", "empty": {}}}
    return with_run(name, *tasks(size, {"extends": "b"}), templates=templates)


@shape(*around(limits.LIVE_ITEMS), limits.ITEMS)
def many_waiting_items(name, size):
    return with_run(name, kind("a", "waitFor", with_={"forEach": f"{{{{ ''.zfill({size}) | list }}}}"}, delay="1h"))


@shape(*around(limits.TASKS_IN_AN_ITEM))
def large_items(name, size):
    return with_run(name, group("g", *chain(size), forEach="{{ ''.zfill(10000) | list }}"))


@shape(10, 800)
def costly_templates(name, size):
    costly = {"when": "''.zfill(150000) | list | sort | unique | list | length > 5", "empty": {}}
    return with_run(name, *tasks(size, {"extends": "b"}), templates={"b": costly})


@shape(*around(limits.REQUESTS))
def many_requests(name, size):
    requests = [{"id": str(n), "action": "Clear", "task": "t0", "downstream": True} for n in range(size)]
    return with_run(name, *chain(2000), run={"requests": requests})


@shape(2, 20)
def runs_that_start_themselves(name, size):
    return with_run(name, kind("a", "runPipeline", with_={"forEach": list(range(size))}, pipeline=name))


@shape(20, 300)
def many_queued_runs(name, size):
    runs = [manifest("PipelineRun", f"{name}-{n}", pipeline=name) for n in range(size)]
    return [*with_run(name, kind("a", "approval"), maxActiveRuns=1), *runs]


@shape(2025, 1971, 1)
def catching_up_each_minute(name, year):
    schedule = {"cron": "* * * * *", "startDate": f"{year:04}-01-01", "catchup": True}
    return with_run(name, empty("a"), schedule=schedule, maxActiveRuns=1000)


@shape("0 0 30 2 *", "0 0 29 2 1#5", "0 0 L * *", ",".join(map(str, [*range(60)] * 50)) + " 0 31 4,6 *")
def rare_ticks(name, cron):
    return with_run(name, empty("a"), schedule={"cron": cron, "startDate": "1900-01-01", "timeZone": "Pacific/Apia"})


@shape("2025-03-10", "2025-12-31", "9999-12-31")
def long_backfill(name, end):
    pipeline = manifest("Pipeline", name, tasks=[empty("a")], schedule={"cron": "* * * * *"}, paused=True)
    return [pipeline, manifest("Backfill", name, pipeline=name, maxActiveRuns=500, **{"from": "2025-01-01", "to": end})]


@shape(*around(limits.OUTCOME_SPANS), 10_000)
def long_past(name, size):
    days = [f"{2000 + n // 336}-{n // 28 % 12 + 1:02}-{n % 28 + 1:02}T00:00:00Z" for n in range(size + 1)]
    spans = [
        {"start": days[n], "end": days[n + 1], "phase": ("Failed", "Succeeded")[n % 2], "had": "0-999999999"}
        for n in range(size)
    ]
    scheduled = with_run(
        name, empty("a", dependsOnPast=True), schedule={"cron": "@daily"}, run={"logicalDate": days[9]}
    )
    return [manifest("PipelineState", name, outcomes=spans, taskNames=["a"]), *scheduled]


@shape(*around(limits.DATASETS))
def many_datasets(name, size):
    schedule = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-02", "catchup": True}
    return with_run(name, empty("a", produces=[f"{name}-{n}" for n in range(size)]), schedule=schedule)


@shape(*around(limits.NEEDS))
def many_needs_that_never_come(name, size):
    schedule = {"cron": "* * * * *", "startDate": "2025-01-01", "catchup": True}
    return with_run(name, empty("a"), schedule=schedule, needs=[f"{name}-{n}" for n in range(size)])


@shape(3, 200)
def lineage_in_a_ring(name, size):
    def link(n):
        tasks = [empty("a", produces=[f"{name}-{(n + 1) % size}"])]
        return manifest("Pipeline", f"{name}-{n}", tasks=tasks, schedule={"cron": "@daily"}, needs=[f"{name}-{n}"])

    return [*map(link, range(size))]


@shape(*around(limits.UPDATES))
def many_updates_of_all_time(name, size):
    updates = {f"u{n}": {"from": f"{1 + n:04}-01-02", "to": f"{2025 - n}-01-01"} for n in range(size)}
    schedule = {"cron": "* * * * *", "startDate": "2020-01-01", "except": {"holidays": "GB"}}
    consumer = with_run(name, empty("a"), schedule=schedule, needs=[name], whenStale="Rerun")
    return [*consumer, manifest("Dataset", name, updates=updates)]
