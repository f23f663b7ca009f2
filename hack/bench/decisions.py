"""Times single calls of `decide` in the largest runs, which is how long one can hold the controller's event loop."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from dagwright.api import limits
from dagwright.api.fields import Json, compact_json
from dagwright.api.run import PipelineRunStatus
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.outline import Outline, outline_of
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.cache import RunCache
from dagwright.engine.run.decide import decide
from dagwright.engine.run.facts import Decision, Facts, Pinned, World
from dagwright.engine.run.needs import Need, NeedsTime
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.kube.client import Client

_NOW = datetime(2025, 1, 5, tzinfo=UTC)
_POD = {"bash": {"script": "true"}}
_CLEAR_AND_CANCEL = [{"action": "Clear"}, {"action": "Cancel"}]


@dataclass(frozen=True)
class Case:
    spec: Json
    output: str = "1"
    # The pods that are open end this many times over, and then the requests are made one by one.
    rounds: int = 3
    requests: list[Json] = field(default_factory=lambda: _CLEAR_AND_CANCEL)


def _tasks(count: int, body: Json, *, chained: bool = False) -> list[Json]:
    return [{"name": f"t{n}", "dependsOn": [f"t{n - 1}"] * bool(n and chained), **body} for n in range(count)]


def _after_list(task: Json) -> Json:
    return {"tasks": [{"name": "list", **_POD}, {"name": "each", "dependsOn": ["list"], **task}]}


def _list(count: int) -> str:
    return compact_json([n % 100 for n in range(count)])


_EACH = {"forEach": "{{ outputs.list }}"}
_SLOW = {
    "env": [{"name": "X", "value": "{{ outputs.list | sort | unique | list | length }}"}],
    "when": "outputs.list | sum",
}
CASES: dict[str, Callable[[int], Case]] = {
    "a chain of pods": lambda n: Case({"tasks": _tasks(n, _POD, chained=True)}),
    "a chain with no pods": lambda n: Case({"tasks": _tasks(n, {"empty": {}}, chained=True)}),
    "all pods at once": lambda n: Case({"tasks": _tasks(n, _POD), "maxActiveTasks": n}),
    "waits": lambda n: Case({"tasks": _tasks(n, {"waitFor": {"delay": "1h"}})}),
    "a join and a teardown": lambda n: Case(
        {
            "tasks": [
                *_tasks(n - 2, _POD),
                {"name": "join", "dependsOn": [f"t{m}" for m in range(n - 2)], **_POD},
                {"name": "tidy", "teardown": {}, **_POD},
            ]
        }
    ),
    "items, of which every other is skipped": lambda n: Case(
        _after_list(_EACH | {"when": "item is even", "empty": {}}), _list(10 * n)
    ),
    "items of a group": lambda n: Case(
        _after_list(_EACH | {"group": {"tasks": _tasks(3, {"empty": {}}, chained=True)}}), _list(n)
    ),
    "slow templates": lambda n: Case(_after_list(_SLOW | _POD), _list(10 * n)),
}


@dataclass
class _Alone(World):
    own: Outline

    def outline(self, pipeline: str) -> Outline:
        return self.own


def play(case: Case, call: Callable[[Facts, datetime], Decision | Need]) -> None:
    """Drives a run as the controller would, with a restart before each request."""
    definition = define(case.spec)
    body: Json = {
        "metadata": {"name": "r", "uid": "u", "creationTimestamp": _NOW.isoformat()},
        "spec": {"pipeline": "p"},
    }
    world, pinned = _Alone(outline_of(case.spec, definition)), Pinned(Revision("r", definition, {}))
    facts = Facts(
        body, RunIdentity.of(body, ""), PipelineRunStatus(), world, latest=pinned, cache=RunCache(hurried=True)
    )
    requests: list[Json] = []
    for request in (*[None] * (case.rounds + 1), *case.requests, None):
        entries = (*facts.status.tasks.values(), *facts.status.items.values())
        ended = {str(each.pod): Ended(Outcome.SUCCEEDED, output=case.output) for each in entries if each.has_open_pod}
        facts = replace(facts, observations=ended)
        if request:
            requests.append(request | {"id": str(len(requests))})
            facts = replace(
                facts, body=body | {"spec": body["spec"] | {"requests": requests}}, cache=RunCache(hurried=True)
            )
        while True:
            if isinstance(decision := call(facts, _NOW), NeedsTime):
                decision.work()
                continue
            assert isinstance(decision, Decision)
            facts = facts.after(decision)
            if not decision.is_partial and decision.status.reason != "Reopened":
                break
    assert facts.status.requests["0"].startswith("cleared"), facts.status.requests


async def measure(_: Client) -> None:
    for title, case in CASES.items():
        seconds: list[float] = []

        def timed(facts: Facts, now: datetime, seconds: list[float] = seconds) -> Decision | Need:
            # A full collection can strike any code, and takes as long as the whole process is large.
            gc.disable()
            start = time.thread_time()
            result = decide(facts, now)
            seconds.append(time.thread_time() - start)
            gc.enable()
            return result

        play(case(limits.TASKS), timed)
        print(f"  {title}: the longest of {len(seconds):,} calls took {max(seconds) * 1000:.0f} ms", flush=True)
