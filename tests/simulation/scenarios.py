"""What users apply in a history, and how their tasks behave. Each is small, so that many can be tried."""

import copy
from datetime import timedelta

from dagwright.api import names
from tests.simulation.api_server import EPOCH
from tests.simulation.record import levels
from tests.support import bash, container, env, graphs, manifest

KINDS = ("pair", "rivals", "schedule", "backfill", "random", "set_up", "parent", "chain")
_SIDECAR = {"spec": {"containers": [{"name": "sidecar", "image": "i"}]}}
_SLOW_RETRY = {"retries": 1, "retryDelay": "5s"}


def _task(dice, name, after=(), kinds=("bash", "container"), **fields):
    fields |= {"retries": dice.choice([0, 0, 1]), "disruptionRetries": dice.choice([0, 1]), "retryDelay": "0s"}
    fields["env"] = env(**{f"IN_{each}": f"{{{{ outputs.{each} | tojson }}}}" for each in after})
    fields["env"] += env(ITEM="{{ item | tojson }}") if "forEach" in fields else []
    if dice.random() < 0.1:
        fields["podTemplate"] = _SIDECAR
    if dice.choice(kinds) == "bash":
        return bash(name, after=after, **fields)
    return container(name, "work", after=after, image="i", **fields)


def _callbacks(*events):
    return {event: {"bash": {"script": "true"}} for event in events}


def _child_pipeline(specs):
    calls = (task.get("runPipeline", {}) for spec in specs for task in graphs.all_tasks(spec["tasks"]))
    params = {name: {"type": "string", "default": ""} for call in calls for name in call.get("params", ())}
    return manifest("Pipeline", graphs.CHILD_PIPELINE, params=params, tasks=[bash("long")])


class Story:
    """What any scenario may add to a history."""

    # These take the place of the usual checks.
    checks = ()

    @property
    def own_actions(self):
        return {}

    def is_struck_by(self, blow):
        return True

    def mend(self):
        """Does what a user would about work that has failed."""

    async def afterwards(self):
        """Goes on once all has settled, and returns what is then left outstanding."""
        return []


class Scenario(Story):
    """`objects` are applied in order. `dates` is how many runs the schedule owes, and `wanted` what a Backfill does."""

    def __init__(self, dice, kind=None):
        self.dates, self.slots, self.wanted, self.spec, self._edits = 0, None, [], {}, []
        self.features, self.action_counts = graphs.EVERYTHING, [0, 0, 1, 2]
        self.fails, self.padding = dice.choice([0, 0, 0.3]), dice.choices([0, 5000, 30_000], [8, 1, 1])[0]
        others = getattr(self, f"_{kind or dice.choices(KINDS, [3, 2, 2, 2, 5, 2, 1, 3])[0]}")(dice)
        self.objects = [self.pipeline(0), *others]

    def pipeline(self, edition):
        """Returns the Pipeline after that many edits. Each process can tell which edition it is of."""
        spec = copy.deepcopy([self.spec, *self._edits][: edition + 1][-1])
        for task in graphs.all_tasks(spec["tasks"]):
            if task.keys() & {"bash", "container"}:
                task["env"] = [*task.get("env", ()), *env(EDITION=str(edition))]
        body = manifest("Pipeline", "p", **spec)
        body["metadata"] |= {"annotations": {names.PAUSED: "true"}} if self.wanted else {}
        return body

    def _pair(self, dice):
        second = dice.choice([{}, {}, {"forEach": {"items": [1, 2]}}, {"timeout": "3s"}])
        self.spec["tasks"] = [_task(dice, "a"), _task(dice, "b", ["a"], **second)]
        if dice.random() < 0.4:
            self.spec["callbacks"] = _callbacks("success", "failure")
            self.spec["tasks"][0]["callbacks"] = _callbacks("success", "failure", "retry")
        self.actions = ["edit", "delete pipeline", "cancel", "clear", "clear", "delete run", "delete definition"]
        return [manifest("PipelineRun", "r0", pipeline="p")]

    def _chain(self, dice):
        """Its pods are started ahead: in the first run by guesses, and in the second by the times of the first."""
        extras = [{}, {}, {}, {"pool": "few"}, {"timeout": "3s"}, {"branch": True}]
        edges = {"a": [], "b": ["a"], "c": dice.choice([["a"], ["b"]]), "d": ["b", "c"]}
        tasks = [_task(dice, name, after, ["bash"], **dice.choice(extras)) for name, after in edges.items()]
        self.spec, self.slots = {"tasks": tasks, "maxActiveRuns": dice.choice([1, 2])}, 1
        self.actions = ["edit", "cancel", "clear", "request", "request", "delete run", "delete definition"]
        runs = [manifest("PipelineRun", f"r{n}", pipeline="p", logicalDate=f"2025-01-0{n + 1}") for n in range(2)]
        return [manifest("Pool", "few", slots=1), *runs]

    def _rivals(self, dice):
        self.slots = dice.choice([None, 1])
        self.spec = {"tasks": [_task(dice, "a", **({"pool": "few"} if self.slots else {}))]}
        self.spec["maxActiveRuns"] = 3 if self.slots else dice.choice([1, 2])
        self.spec["history"] = {"succeeded": 0, "failed": 0}
        self.actions = ["cancel", "clear", "delete run"]
        days = (f"2025-01-0{dice.choice([1, 2, 3, 4])}" for _ in range(3))
        runs = [manifest("PipelineRun", f"r{n}", pipeline="p", logicalDate=day) for n, day in enumerate(days)]
        return [manifest("Pool", "few", slots=1), *runs]

    def _schedule(self, dice):
        self.dates = 2
        first = EPOCH + timedelta(seconds=dice.choice([-60, -5]))
        days = {"startDate": first.isoformat(), "endDate": (first + timedelta(seconds=10)).isoformat()}
        self.spec = {
            "schedule": {"every": "10s", "mode": "Tick", "catchup": True, **days},
            "history": dict.fromkeys(("succeeded", "failed"), dice.choice([0, 1])),
            "maxActiveRuns": dice.choice([1, 2]),
            "tasks": [_task(dice, "a")],
        }
        self.actions = ["edit", "apply again", "delete run", "cancel"]
        return []

    def _backfill(self, dice):
        """The schedule is paused. A user's run may have the second date, which the Backfill may then pass over."""
        hours = [f"2025-01-04T0{hour}" for hour in range(3)]
        taken = hours[1:2] * (dice.random() < 0.3)
        self.wanted, self.actions = sorted(set(hours) - set(taken)), ["cancel backfill", "cancel", "delete run"]
        self.spec = {
            "schedule": {"cron": "0 * * * *"},
            "history": dict.fromkeys(("succeeded", "failed"), dice.choice([0, 1])),
            "maxActiveRuns": 4,
            "tasks": [_task(dice, "a")],
        }
        span = {"from": f"{hours[0]}:00:00Z", "to": f"{hours[2]}:00:00Z", "maxActiveRuns": dice.choice([1, 2, 3])}
        runs = [manifest("PipelineRun", "mine", pipeline="p", logicalDate=f"{hour}:00:00Z") for hour in taken]
        return [*runs, manifest("Backfill", "fill", pipeline="p", **span)]

    def _random(self, dice):
        self.features = graphs.EVERYTHING.some(dice)
        specs = [graphs.random_spec(dice, self.features, most=7)]
        for _ in range(2):
            specs.append(graphs.edited_spec(dice, specs[-1], self.features, specs[0]))
        more = {"timeout": "10s"} if dice.random() < 0.15 else {}
        more |= {"callbacks": _callbacks("success", "failure")} if dice.random() < 0.2 else {}
        self.spec, *self._edits = [spec | more for spec in specs]
        # The limits and delays are brought within the minute in which the faults strike.
        for task in (task for spec in specs for task in graphs.all_tasks(spec["tasks"])):
            task |= {key: "5s" for key in ("timeout", "retryDelay") if task.get(key, "0s") != "0s"}
            task |= {"sensor": {"interval": "3s", "timeout": "1m"}} if "sensor" in task else {}
        self.actions = [*["request"] * 6, "edit", "edit", "cancel", "delete run", "delete run", "delete definition"]
        self.action_counts = [0, 1, 2, 4]
        has_past = any("dependsOnPast" in task for task in graphs.all_tasks(self.spec["tasks"]))
        runs = [manifest("PipelineRun", f"r{n}", pipeline="p", logicalDate=f"2025-01-0{n + 1}") for n in range(2)]
        return [_child_pipeline(specs), *runs[: 1 + has_past]]

    def _set_up(self, dice):
        """Random graphs seldom have their inputs cleared at the right moment, so this one is made for that."""
        fan = dice.choice([{}, {"forEach": {"items": "{{ outputs.list }}", "maxActive": 1}}])
        call = {"name": "use", "dependsOn": ["up"], "runPipeline": {"pipeline": graphs.CHILD_PIPELINE}}
        self.spec["tasks"] = [
            _task(dice, "list", kinds=["bash"]),
            _task(dice, "up", kinds=["bash"]),
            call if dice.random() < 0.3 else _task(dice, "use", ["list", "up"], **fan) | _SLOW_RETRY,
            _task(dice, "down", ["up"], kinds=["bash"]) | {"dependsOn": [], "teardown": {"of": ["up"]}},
        ]
        self.spec |= {"timeout": "10s"} if dice.random() < 0.15 else {}
        self.actions, self.action_counts = ["clear list", "clear list", "request", "cancel", "delete run"], [1, 2, 3]
        return [_child_pipeline([]), manifest("PipelineRun", "r0", pipeline="p")]

    def _parent(self, dice):
        call = {"name": "call", "runPipeline": {"pipeline": graphs.CHILD_PIPELINE}, "retryDelay": "0s"}
        self.spec["tasks"] = [call | dice.choice([{}, {"retries": 1}, {"retries": 1, "timeout": "3s"}])]
        self.actions, self.action_counts = ["request", "cancel", "delete run", "delete run"], [1, 2]
        return [_child_pipeline([]), manifest("PipelineRun", "r0", pipeline="p")]

    def passes(self, path, entry):
        """Tells whether this entry lets the same task of the next date start."""
        ways = (levels(spec, path) for spec in (self.spec, *self._edits))
        may_fail = entry["phase"] == "Failed" and any(way and way[-1][2].get("allowFailure") for way in ways)
        return entry["phase"] in ("Succeeded", "Skipped") or may_fail

    def work_of(self, pod, dice):
        """How long it takes, whether it succeeds, and its output."""
        task, name = pod.launch.task, pod.launch.task.get("name", "")
        output = f"<{pod.uid}>" + "." * self.padding * pod.has_runner
        if name.startswith("list") and "forEach" not in task:
            output = dice.sample(range(9), dice.choice([0, 1, 2, 2, 3]))
        elif task.get("branch"):
            following = (each for each in pod.launch.levels[-1][1] if name in each.get("dependsOn", ()))
            output = [each["name"] for each in following if "teardown" not in each and dice.random() < 0.6]
        elif task.get("shortCircuit") and dice.random() < 0.5:
            output = False
        seconds = dice.choices([0.05, 2, 12, 800], [50, 25, 24, 15 if name == "long" else 1])[0]
        return seconds, dice.random() >= (0.5 if "sensor" in task else self.fails), output
