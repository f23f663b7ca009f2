"""A Pool's rate with the whole controller, in the simulated cluster."""

import asyncio
import logging

import pytest

from dagwright.api import names
from dagwright.engine.cost import tallies_of
from tests.simulation.history import World
from tests.simulation.loop import VirtualLoop
from tests.support import bash, manifest

STORMY = {"errors", "slow calls", "lost replies", "conflicts", "stale events", "dropped events", "crashes"}


class Rated:
    """Has a cluster with the Pool `api`, and the time at which each of its pods was created or got its turn."""

    def __init__(self, seed, weather, **pool):
        self.world = world = World(seed, 0, "pair")
        world.weather, world.has_lease, world.role_binding = set(weather), False, None
        world.invariants._checks.clear()
        world.scenario.work_of, self.began = self._work_of, []
        self.server, self.starts, self._clock = world.server, [], asyncio.get_running_loop().time
        self.ahead = 0
        self.server.watchers.append(self._changed)
        logging.getLogger("dagwright").addHandler(world)
        world.spawn(world._keep_a_replica("first"))
        self.set_pool(**pool)

    def _work_of(self, pod, _):
        self.began.append(self._clock())
        return 0.05, pod.attempt > ("flaky" in pod.name), "done"

    def _changed(self, plural, old, new):
        was_in, is_in = (names.POOL in (each or {}).get("metadata", {}).get("labels", ()) for each in (old, new))
        if plural == "pods" and is_in and not was_in:
            self.ahead += old is not None
            self.starts.append((self._clock(), new["metadata"]["annotations"][names.RUN]))

    def set_pool(self, **spec):
        self.world.users.apply(manifest("Pool", "api", **spec))

    def run(self, name, *tasks, **spec):
        pooled = [task | {"pool": "api"} for task in tasks]
        self.world.users.apply(manifest("Pipeline", name, tasks=pooled, **spec))
        self.world.users.apply(manifest("PipelineRun", name, pipeline=name))

    def status(self, name, plural="pipelineruns"):
        return self.server.get(plural, name)["status"]

    async def finished(self):
        for _ in range(7200):
            if all("finishedAt" in run["status"] for run in self.server.all("pipelineruns")):
                return
            await asyncio.sleep(0.5)
        pytest.fail("a run has not ended within an hour")

    def gaps(self, count):
        """Returns the seconds from each start to the one that many later."""
        return [later[0] - earlier[0] for earlier, later in zip(self.starts, self.starts[count:], strict=False)]


def play(story, seed=0, weather=(), **pool):
    async def main():
        rated = Rated(seed, weather, **pool)
        try:
            await story(rated)
        finally:
            logging.getLogger("dagwright").removeHandler(rated.world)
        assert rated.world.broken == []

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


@pytest.mark.parametrize("pool", [{}, {"slots": 2}])
def test_items_retries_and_checks_start_as_soon_as_the_rate_allows_and_no_sooner(pool):
    async def story(rated):
        retried = {"retries": 1, "retryDelay": "0s", "priority": 1}
        sensed = {"sensor": {"interval": "1s", "timeout": "1h"}, "priority": 1}
        rated.run("a", bash("each", forEach=[*range(12)]), bash("flaky", **retried), bash("flaky-check", **sensed))
        await asyncio.sleep(30)
        assert [rated.status("api", "pools").get(field) for field in ("started", "granted")] == [4, None]
        waiting = [each for each in rated.status("a")["items"].values() if each["phase"] == "Waiting"]
        assert {(each["reason"], each["message"]) for each in waiting} == {
            ("WaitingForPool", "waiting for its turn in the pool api, whose rate is 4/1m")
        }
        await rated.finished()
        assert (rated.status("a")["phase"], len(rated.starts)) == ("Succeeded", 16)
        assert min(later - earlier for earlier, later in zip(rated.began, rated.began[4:], strict=False)) >= 60
        # A window begins when a container is seen, which in the model is up to 2.7 seconds after its pod was made.
        assert max(rated.gaps(4)) < 62.9
        counted = {name: each["attempts"] for name, each in tallies_of(rated.server.get("pipelineruns", "a")).items()}
        assert counted == {"each": 12, "flaky": 2, "flaky-check": 2}
        await asyncio.sleep(62)
        assert not rated.status("api", "pools").keys() & {"starts", "granted"}

    play(story, rate="4/1m", **pool)


@pytest.mark.parametrize("seed", range(5))
def test_a_pod_that_was_started_ahead_counts_from_its_turn(seed):
    async def story(rated):
        rated.run("a", *(bash(f"t{number}", after=[f"t{number - 1}"] * bool(number)) for number in range(12)))
        await rated.finished()
        assert (len(rated.starts), rated.ahead > 0) == (12, True)
        assert min(rated.gaps(3)) >= 4

    play(story, seed, {"slow calls"}, rate="3/4s")


def test_a_higher_priority_goes_first_across_runs():
    async def story(rated):
        for name, priority in (("first", 0), ("low", -1), ("middle", 0), ("high", 5)):
            rated.run(name, bash("a", priority=priority))
            await asyncio.sleep(2)
        await rated.finished()
        assert [run for _, run in rated.starts] == ["first", "high", "middle", "low"]

    play(story, rate="1/1m")


@pytest.mark.parametrize("after", [0, 30])
def test_a_restart_allows_no_second_burst_though_the_runs_are_gone(after):
    async def story(rated):
        rated.run("a", bash("each", forEach=[1, 2, 3]))
        await rated.finished()
        rated.server.delete("pipelineruns", "a")
        await asyncio.sleep(after)
        rated.world.replicas[0].task.cancel()
        rated.run("b", bash("each", forEach=[1, 2, 3]))
        await rated.finished()
        assert len(rated.starts) == 6
        assert all(600 <= gap < 630 for gap in rated.gaps(3))

    play(story, rate="3/10m")


def test_a_restart_of_an_idle_pool_costs_nothing():
    async def story(rated):
        await asyncio.sleep(5)
        rated.world.replicas[0].task.cancel()
        rated.run("a", bash("a"))
        await asyncio.sleep(30)
        assert rated.status("a")["phase"] == "Succeeded"

    play(story, rate="1/1d")


def test_a_bad_rate_holds_its_tasks_until_it_is_put_right():
    async def story(rated):
        rated.run("a", bash("a"), bash("b"))
        await asyncio.sleep(5)
        [ready] = (each for each in rated.status("api", "pools")["conditions"] if each["type"] == "Ready")
        assert (ready["status"], ready["message"][:30]) == ("False", "spec.rate: '100' is not a rate")
        assert "the Pool api is not valid: spec.rate" in rated.status("a")["tasks"]["a"]["message"]
        for rate, count in (("0/1m", 0), ("1/1h", 1), ("1/", 1), ("1/1h", 1), ("2/1h", 2)):
            rated.set_pool(rate=rate)
            await asyncio.sleep(5)
            assert len(rated.starts) == count

    play(story, rate=100, slots=5)


@pytest.mark.parametrize("seed", range(25))
def test_no_fault_lets_a_window_have_more_starts_than_the_rate(seed):
    count, window = [(1, 4), (3, 10), (10, 15)][seed % 3]

    async def story(rated):
        dice = rated.world.dice
        for number in range(4):
            rated.run(f"r{number}", bash("each", forEach=[*range(count + 1)], priority=dice.randrange(3)))
            await asyncio.sleep(dice.choice([0, 1, 8]))
        await rated.finished()
        assert len(rated.starts) == 4 * (count + 1)
        assert min(rated.gaps(count)) >= window

    play(story, seed, STORMY, rate=f"{count}/{window}s")
