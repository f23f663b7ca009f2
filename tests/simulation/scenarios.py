"""What users apply and do in a history, and how their tasks behave. Each is small, so that many can be tried."""

from datetime import timedelta

from tests.simulation.api_server import EPOCH
from tests.support import bash, container, env, manifest

_SIDECAR = {"spec": {"containers": [{"name": "sidecar", "image": "i"}]}}


def _task(dice, name, after=(), **fields):
    fields |= {"retries": dice.choice([0, 0, 1]), "disruptionRetries": dice.choice([0, 1]), "retryDelay": "0s"}
    fields["env"] = env(EDITION="first", **({"INPUT": f"{{{{ outputs.{after[0]} }}}}"} if after else {}))
    if dice.random() < 0.1:
        fields["podTemplate"] = _SIDECAR
    if dice.random() < 0.5:
        return bash(name, after=after, **fields)
    return container(name, "work", after=after, image="i", **fields)


class Scenario:
    """`objects` are applied in order. `dates` is how many runs the schedule owes."""

    def __init__(self, dice):
        self.dates, self.slots, self.spec = 0, None, {}
        self.fails, self.large = dice.choice([0, 0, 0.3]), dice.random() < 0.2
        others = dice.choice([self._graph, self._graph, self._rivals, self._schedule])(dice)
        self.pipeline = manifest("Pipeline", "p", **self.spec)
        self.objects = [self.pipeline, *others]
        self.tasks = {task["name"]: task for task in self.spec["tasks"]}

    def _graph(self, dice):
        second = dice.choice([{}, {}, {"forEach": [1, 2]}, {"timeout": "3s"}])
        self.spec["tasks"] = [_task(dice, "a"), _task(dice, "b", ["a"], **second)]
        if dice.random() < 0.3:
            self.spec["callbacks"] = {event: {"bash": {"script": "true"}} for event in ("success", "failure")}
        self.actions = ["edit", "delete pipeline", "cancel", "clear", "clear", "delete run"]
        return [manifest("PipelineRun", "r0", pipeline="p")]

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
        self.actions = ["edit", "apply again", "delete run"]
        return []

    def work_of(self, pod, dice):
        """How long it takes, whether it succeeds, and its output."""
        padding = "." * 5000 * (self.large and pod.has_runner and pod.task == "a")
        return (
            dice.choices([0.05, 2, 12, 800], [50, 25, 24, 1])[0],
            dice.random() >= self.fails,
            f"<{pod.uid}>{padding}",
        )
