"""Sound resources with a few fields set to odd values. The fields and their types come from the CRDs."""

import copy

import yaml

from dagwright.api import names
from tests.extremes.shapes import deep, empty, with_run
from tests.support import ROOT, bash, container, group, kind, manifest, python, teardown

SCHEMAS = {
    crd["spec"]["names"]["kind"]: crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    for crd in (yaml.load(path.read_text(), yaml.CSafeLoader) for path in sorted((ROOT / "crds").iterdir()))
}
ANNOTATIONS = sorted(
    value for value in vars(names).values() if isinstance(value, str) and value.startswith(f"{names.GROUP}/")
)

CHARACTERS = [
    "\0",
    "\n",
    "\r\n",
    "\t",
    " ",
    "\x1b[2J",
    "\x7f",
    "\x85",
    "\u2028",
    "\u202e",
    "\ufeff",
    "\uffff",
    "\ud800",
]
WORDS = [
    "",
    "a",
    "b",
    "g",
    "g.a",
    "g[0].a",
    "g[-1]",
    f"g[{'9' * 5000}]",
    "0/a",
    "..",
    "/",
    "%",
    "%s",
    "İß",
    "😀",
    "e\u0301",
]
NUMBERS = ["0", "-1", "1e999", "nan", "²", "٣", "9" * 5000, "0-99999999999", "5-1", "1,,2", "1.5Gi", "1e30Ei"]
TIMES = [
    "0s",
    "0.0001s",
    "3650d",
    "99999999d",
    "٣s",
    "@daily",
    "* * * * *",
    "*/0 * * * *",
    "UTC",
    "../zone",
    "Etc/GMT-14",
]
DATES = [
    "0000-01-01T00:00:00Z",
    "0001-01-01T00:00:00+14:00",
    "0001-01-01T00:00:00Z",
    "1969-12-31T23:59:59.999999999Z",
    "2025-01-01T00:00:00Z",
    "2025-03-30T02:30:00+23:59",
    "9999-12-31T23:59:59-12:00",
    "9999-12-31T23:59:59Z",
]
EXPRESSIONS = [
    "",
    "'\"\\\\ud800\"' | fromjson",
    "'\\ud800'",
    "'\\x00'",
    "1e308 * 10",
    "'NaN' | fromjson",
    "1 / 0",
    "9" * 1900,
    "''.zfill(5000).replace('0', '9') | int",
    "'%999999999d' | format(1)",
    "''.zfill(99999999999)",
    "logical_date.add(years=9000)",
    "logical_date.subtract(years=2026).in_timezone('Asia/Tokyo')",
    "macros.timedelta(days=999999999)",
    "logical_date.strftime('%999999999Y')",
    "{1: 2, none: 3, (1, 2): 4}",
    "[logical_date, {}.keys(), none]",
    "params",
    "outputs",
    "item.x",
]
TEXTS = [
    CHARACTERS,
    WORDS,
    NUMBERS,
    TIMES,
    [*DATES, "0001-01-01", "9999-12-31", "2025-02-30"],
    ["{{", "}}", "{{ '", *(f"{{{{ {each} }}}}" for each in EXPRESSIONS)],
]


def text(dice):
    one = dice.choice(dice.choice(TEXTS))
    if (form := dice.random()) < 0.75:
        return one
    if form < 0.9:
        return f"a{one}{dice.choice(dice.choice(TEXTS))}"
    return one * (dice.choice([63, 64, 250, 254, 2001, 100_000]) // (len(one) or 1))


def value_for(schema, dice, room=3):
    """Returns a value that the schema allows. `room` bounds how far it nests."""
    if "enum" in schema:
        return dice.choice(schema["enum"])
    if schema.get("format") == "date-time":
        return dice.choice(DATES)
    of = schema.get("type") or dice.choice(["string"] * 6 + ["integer", "number", "boolean", "array", "object", "deep"])
    if of in ("integer", "number"):
        numbers = [0, 1, -1, 255, 10**6, 2**31, 2**63 - 1, -(2**63), *([0.5, 1e-300, 1e308] * (of == "number"))]
        lowest, highest = schema.get("minimum", -(2**63)), schema.get("maximum", 1e308)
        return dice.choice([each for each in numbers if lowest <= each <= highest] or [lowest])
    if of == "array":
        count = dice.choice([0, 1, 1, 2, 3]) * (room > 0)
        return [value_for(schema.get("items", {}), dice, room - 1) for _ in range(count)] * dice.choice([1, 1, 1, 60])
    if of == "object":
        known = schema.get("properties", {})
        keys = dice.sample(sorted(known), min(len(known), 2)) or [text(dice) for _ in range(dice.randrange(3))]
        inner = schema.get("additionalProperties", {})
        return {key: value_for(known.get(key, inner), dice, room - 1) for key in keys if room > 0}
    if of == "deep":
        return deep(dice.choice([30, 120, 250, 2000]), of_maps=dice.random() < 0.5)
    return dice.random() < 0.5 if of == "boolean" else text(dice)[: schema.get("maxLength")]


def mutate(value, schema, dice):
    """Mostly changes what is there, so that the rest stays valid and the odd value gets far."""
    known = schema.get("properties", {})
    if isinstance(value, list) and value and dice.random() < 0.9:
        at = dice.randrange(len(value))
        return [*value[:at], mutate(value[at], schema.get("items", {}), dice), *value[at + 1 :]]
    if isinstance(value, dict) and (known or value) and dice.random() < 0.97:
        present = sorted(key for key in value for _ in range(1 + 5 * (key == "tasks")))
        key = dice.choice(present if value and (not known or dice.random() < 0.6) else sorted(known))
        return value | {key: mutate(value.get(key), known.get(key, schema.get("additionalProperties", {})), dice)}
    return value_for(schema, dice)


def _tasks(name):
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": {"containers": [{"name": "a"}]}}}}
    return [
        empty("a", when="true", dependsOnPast=True, lateAfter="1h", callbacks={"success": {"bash": {"script": ":"}}}),
        empty("a", forEach=["x", "y"]),
        bash("a", env=[{"name": "X", "value": "{{ params.x }}"}], pool=name, retries=1, timeout="1h"),
        bash("a", podTemplate={"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "main"}]}}),
        container("a", "true", resources={"requests": {"cpu": "1m"}}, sensor={"interval": "1s"}, image="image"),
        python("a", "job:run", 1, connections=["db"]),
        kind("a", "sql", connection="db", query="select :x", params={"x": 1}),
        kind("a", "http", url="http://127.0.0.1:1/x", headers={"a": "b"}, body={"a": "{{ ds }}"}),
        kind("a", "elasticsearch", connection="db", index="i", documents=[{"id": 1}], idField="id"),
        kind("a", "notify", connection="db", message="text"),
        kind("a", "resource", manifest=job, succeeded="status.done"),
        kind("a", "waitFor", time="{{ data_interval_end }}"),
        kind("a", "waitFor", delay="1s"),
        kind("a", "waitFor", pipeline=name, task="a", logicalDate="2025-01-01"),
        kind("a", "runPipeline", pipeline="missing", params={"x": "{{ ds }}"}, logicalDate="{{ ds }}"),
        kind("a", "approval", message="{{ params.x }}"),
        kind("a", "latestOnly"),
        empty("a", produces=[name]),
        bash("a", produces=[name], remember="mark"),
    ]


def _causes(dataset):
    webhook = {"tokenSha256": "ab" * 32, "id": "{{ body.id }}", "params": {"x": "{{ body.x }}"}}
    return [
        {"needs": [{"dataset": dataset, "offset": "-1h", "timeout": "1h"}], "whenStale": "Rerun"},
        {"triggers": [{"datasets": {"any": [dataset]}}, {"webhook": webhook, "keepIds": "1d"}]},
        {"triggers": [{"name": "p", "poll": {"interval": "1h", "empty": {}}}]},
    ]


def _sound(name, dice):
    task = copy.deepcopy(dice.choice(_tasks(name)))
    tasks = dice.choice([[task], [task, teardown(empty("b"), "a")], [group("g", task, forEach=[1, 2])]])
    schedule = dice.choice(
        [
            {"cron": "@daily"},
            {"every": "6h", "timeZone": "Europe/Berlin", "startDate": "2025-01-01"},
            {"cron": ["0 6 * * 1-5", "0 9 * * 6"], "except": {"holidays": "GB", "dates": ["2025-01-03"]}},
        ]
    )
    run = {"logicalDate": "2025-01-02", "params": {"x": "y"}, "requests": [{"id": "1", "action": "Clear", "task": "a"}]}
    spec = {"params": {"x": {"type": "string", "default": "x"}}, "files": {"job.py": "def run(x): ..."}}
    spec |= dice.choice([{}, {}, *_causes(f"{name}-in")])
    dataset = {"freshWithin": "1h", "sharedWith": ["a"], "updates": {"u": {"from": "2025-01-01", "to": "2025-01-02"}}}
    span = {"start": "2025-01-01T00:00:00Z", "end": "2025-01-02T00:00:00Z", "phase": "Succeeded", "had": "0"}
    others = [
        manifest("Pool", name, slots=1),
        manifest("Dataset", dice.choice([name, f"{name}-in"]), **dataset),
        manifest("DatasetState", name, origin=1, updates=1, producers={name: {}}),
        manifest("PipelineState", name, outcomes=[span], taskNames=["a"], position={"schedule": "@daily"}),
        manifest("Backfill", name, pipeline=name, **{"from": "2025-01-02", "to": "2025-01-03"}),
    ]
    pipeline, run = with_run(name, *tasks, run=run, schedule=schedule, **spec)
    return [pipeline, *dice.sample(others, dice.randrange(3)), run]


def mutated(name, dice):
    resources = _sound(name, dice)
    for _ in range(dice.choice([1, 1, 2, 3])):
        target = dice.choice([resources[0], *resources])
        if dice.random() < 0.15:
            odd = {key: text(dice)[:10_000] for key in dice.sample(ANNOTATIONS, 4)}
            target["metadata"]["annotations"] = odd
            target["metadata"]["labels"] = {names.TRIGGER: dice.choice(["schedule", "backfill", "pipeline", "x"])}
        else:
            target["spec"] = mutate(target["spec"], SCHEMAS[target["kind"]], dice)
    return resources
