import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

from dagwright.kube.client import ApiError
from dagwright.kube.queue import WorkQueue, aside
from tests.simulation.loop import VirtualLoop


def served(arrivals):
    """Each key takes a second. For each, when its turn came."""
    turns = {}

    async def handle(key):
        turns[key] = asyncio.get_running_loop().time()
        await asyncio.sleep(1)

    async def main():
        queue = WorkQueue("test", lambda: datetime.now(UTC))
        for moment, key in arrivals:
            asyncio.get_running_loop().call_at(moment, queue.add, key)
        serving = asyncio.create_task(queue.serve(handle, 16))
        await asyncio.sleep(1000)
        serving.cancel()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())
    assert len(turns) == len(arrivals)
    return turns


def test_a_flood_keeps_nobody_waiting_and_gives_way_for_a_while():
    turns = served([*((0, ("loud", str(n))) for n in range(500)), (10.5, ("calm", "run"))])
    assert turns["calm", "run"] == 10.5
    at_once = Counter(moment for (namespace, _), moment in turns.items() if namespace == "loud")
    assert [at_once[second] for second in (10, 11, 13, 14)] == [4, 1, 1, 4]


def test_namespaces_take_turns_when_every_worker_is_busy():
    turns = served([(0, (f"ns{n // 20}", str(n))) for n in range(160)])
    assert Counter(namespace for (namespace, _), moment in turns.items() if moment == 0) == {
        f"ns{n}": 2 for n in range(8)
    }


def test_a_backoff_does_not_go_past_what_the_key_asked_for():
    turns, now = [], datetime.now(UTC)

    async def main():
        async def handle(key):
            turns.append(asyncio.get_running_loop().time())
            queue.retry_by(key, now + timedelta(seconds=1))
            raise ApiError(403, "denied")

        queue = WorkQueue("test", lambda: now)
        queue.add(("ns", "run"))
        serving = asyncio.create_task(queue.serve(handle, 16))
        await asyncio.sleep(100)
        serving.cancel()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())
    assert round(turns[-1] - turns[-2], 3) == 1


def test_a_handler_that_stands_aside_frees_its_worker_and_waits_for_one_to_go_on():
    started, working = {}, Counter()

    async def handle(key):
        started[key] = asyncio.get_running_loop().time()
        if key[1] != "quick":
            await asyncio.gather(aside(asyncio.sleep(50)), aside(asyncio.sleep(50)))
        working[asyncio.get_running_loop().time()] += 1
        await asyncio.sleep(1)

    async def main():
        queue = WorkQueue("test", lambda: datetime.now(UTC))
        for name in (*map(str, range(40)), "quick"):
            queue.add(("one", name))
        serving = asyncio.create_task(queue.serve(handle, 16))
        await asyncio.sleep(1000)
        serving.cancel()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())
    assert started["one", "quick"] == 0
    assert (working.total(), max(working.values())) == (41, 4)


def test_a_key_that_is_added_while_it_is_held_is_queued_when_the_hold_ends():
    async def main():
        queue, added, untouched = WorkQueue("test", datetime.now), ("ns", "added"), ("ns", "untouched")
        with queue.holding(added), queue.holding(untouched):
            queue.add(added)
            assert queue.backlog("ns") == 0
        assert queue.backlog("ns") == 1

    asyncio.run(main())
