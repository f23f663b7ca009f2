"""Many schedules on one tick, on the simulation's API server and clock."""

import asyncio
import logging
import random
from datetime import timedelta
from types import SimpleNamespace

import pytest

from dagwright.api import names
from dagwright.kube.client import ApiError
from dagwright.operator.allocators import crowds
from tests.simulation.api_server import EPOCH, ApiServer
from tests.simulation.history import play
from tests.simulation.loop import VirtualLoop
from tests.simulation.replica import Replica

COUNT, TICK = 100, 60


class Calm:
    """A world with no faults, which notes the controller's calls."""

    has_lease, role_binding, clock_error = False, None, 0

    def __init__(self):
        self.server, self.dice, self.calls, self.on_call = ApiServer(), random.Random(0), [], lambda *_: None
        self.invariants, self.spawn = SimpleNamespace(tell=self._note), asyncio.create_task
        self.strikes = self.admit = self.is_crash_point = lambda *_: False

    def _note(self, _, method, plural, name, body):
        self.calls.append((method, plural, name))
        self.on_call(method, plural, name)

    def runs(self):
        return {run["spec"]["pipeline"]: run["status"].get("phase") for run in self.server.all("pipelineruns")}


def after_the_tick(just_before=lambda world, replica: None):
    async def main():
        world = Calm()
        schedule = {"every": "1d", "mode": "Tick", "startDate": (EPOCH + timedelta(seconds=TICK)).isoformat()}
        for number in range(COUNT):
            spec = {"schedule": schedule, "tasks": [{"name": "a", "empty": {}}]}
            world.server.create(
                "pipelines",
                {"apiVersion": names.API_VERSION, "kind": "Pipeline", "metadata": {"name": f"p{number}"}, "spec": spec},
            )
        replica = Replica(world, "only")
        await asyncio.sleep(TICK - 1)
        world.calls.clear()
        just_before(world, replica)
        await asyncio.sleep(30)
        return world

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())


def test_a_crowd_shares_two_lists_and_makes_all_its_runs_before_it_writes_anything_else():
    world = after_the_tick()
    assert [plural for method, plural, name in world.calls if (method, name) == ("GET", "")][:2] == [
        "pipelinestates",
        "pipelines",
    ]
    # The first few find a free worker, and so no crowd.
    alone = {name for method, plural, name in world.calls if (method, plural) == ("GET", "pipelinestates") and name}
    last = max(at for at, call in enumerate(world.calls) if call == ("POST", "pipelineruns", ""))
    touched = {name.partition("-")[0] for _, plural, name in world.calls[:last] if plural.startswith("pipeline")}
    assert len(alone) < COUNT / 3
    assert touched - {""} <= alone
    assert list(world.runs().values()) == ["Succeeded"] * COUNT
    assert all(state["spec"]["position"]["lastTick"] for state in world.server.all("pipelinestates"))


def test_what_the_watches_have_not_shown_yet_is_found_by_the_lists():
    def change_unseen(world, _):
        watchers, world.server.watchers = world.server.watchers, []
        position = {"schedule": "other", "lastTick": (EPOCH + timedelta(seconds=TICK)).isoformat()}
        world.server.create("pipelinestates", {"metadata": {"name": "p1"}, "spec": {"position": position}})
        world.server.delete("pipelines", "p2")
        world.server.watchers = watchers

    assert after_the_tick(change_unseen).runs().keys() == {f"p{number}" for number in range(COUNT)} - {"p1", "p2"}


def test_a_pipeline_that_is_paused_while_it_waits_gets_no_run():
    def pause_during_the_list(world, _):
        def on_call(*call):
            if call == ("GET", "pipelinestates", ""):
                world.server.patch("pipelines", "p50", {"spec": {"paused": True}})

        world.on_call = on_call

    runs = after_the_tick(pause_during_the_list).runs()
    assert (len(runs), "p50" in runs) == (COUNT - 1, False)


def test_each_reads_for_itself_if_a_list_fails():
    def fail_lists(world, _):
        def on_call(method, plural, name):
            if (method, name) == ("GET", ""):
                raise ApiError(500, "try again")

        world.on_call = on_call

    world = after_the_tick(fail_lists)
    assert list(world.runs().values()) == ["Succeeded"] * COUNT
    assert all(("GET", "pipelinestates", f"p{number}") in world.calls for number in range(COUNT))


def test_a_create_that_hangs_does_not_keep_the_other_runs_from_starting():
    def hang_one(_, replica):
        create = replica._client.create

        async def hanging(resource, namespace, body):
            await asyncio.sleep(3600 if body.get("spec", {}).get("pipeline") == "p7" else 0)
            return await create(resource, namespace, body)

        replica._client.create = hanging

    assert list(after_the_tick(hang_one).runs().values()) == ["Succeeded"] * (COUNT - 1)


@pytest.mark.parametrize("kind", ["schedule", "early_crash", "early_restore"])
def test_histories_keep_every_invariant_if_each_tick_has_a_crowd(kind, monkeypatch):
    monkeypatch.setattr(crowds, "_BACKLOG", 0)
    monkeypatch.setattr(logging.getLogger("dagwright"), "handlers", [])
    assert [broken for seed in range(10) for broken in play(seed, kind=kind)[0]] == []
