"""Every attempt and every wait of a run is accounted for, by cause."""

from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.observations import Starting
from dagwright.engine.task.outputs import entries_along
from dagwright.engine.task.path import Path
from dagwright.remote.spans import run_seconds_by_kind, seconds_by_kind
from dagwright.web.gantt import gantt_of
from tests.support import bash, kind
from tests.support.engine import FAILED, MadeUpWorld, Simulation, succeeded


def spent(run, task):
    return {
        kind: round(seconds) for kind, seconds in seconds_by_kind(run.written["tasks"][task]).items() if seconds > 0.1
    }


def test_a_retry_a_slot_and_a_pod_that_cannot_start():
    run = Simulation(bash("a", retries=1, retryDelay="30s"), bash("b"), maxActiveTasks=1)
    run.step().step(10, a=FAILED)
    run.step(b=Starting("uid", "node", run.now, "ImagePullBackOff", "no such image"))
    assert run.status.stuck == "b: no such image"
    run.step(30).step(20, b=succeeded()).step().step(5, a=succeeded())
    assert spent(run, "a") == {"EarlierWork": 10, "WaitingToRetry": 30, "WaitingForSlot": 20, "Work": 5}
    assert (spent(run, "b"), run.status.stuck) == ({"WaitingForSlot": 10, "ImagePullBackOff": 50}, None)


def test_a_sensor_counts_from_its_first_check():
    run = Simulation(bash("a", sensor={"interval": "60s"}))
    for _ in range(30):
        run.end("a", FAILED).step(60)
    run.step().step(2, a=succeeded())
    assert spent(run, "a") == {"NotYet": 1800, "Work": 2}


def test_a_for_each_waits_only_while_no_item_is_at_work():
    class OneSlot(MadeUpWorld):
        is_taken = True

        def pool_hold(self, pool, priority, own_pods):
            return Hold(Reason.WAITING_FOR_POOL, "full") if self.is_taken or own_pods else None

    run = Simulation(bash("each", forEach=[1, 2], pool="p"), kind("gate", "approval"), world=(world := OneSlot()))
    for item in ("each[0]", "each[1]"):
        world.is_taken = False
        run.step(100).step()
        world.is_taken = True
        assert (run.status.reason, run.status.approvals) == ("Running", 1)
        run.step(7, **{item: succeeded()})
    assert spent(run, "each") == {"WaitingForPool": 200, "Work": 14}


def test_a_cleared_run_keeps_its_earlier_time_and_the_idle_days_are_cut_out():
    run = Simulation(bash("a"), bash("b", after=["a"]), bash("quick"))
    run.step().step(1, quick=succeeded()).step(9, a=succeeded()).step().step(20, b=FAILED).step(3 * 86400)
    run.ask(action="Clear", failed=True)
    run.step().step(30, b=succeeded())
    assert {kind: round(each) for kind, each in run_seconds_by_kind(run.written).items()} == {
        "Work": 30,
        "EarlierWork": 30,
    }
    chart = gantt_of(run.written, run.written["tasks"], {"b": ["a"]}, run.now)
    assert (chart.critical_path, [round(seconds) for _, seconds in chart.cuts]) == (["a", "b"], [3 * 86400])
    assert [bar.span.phase for row in chart.rows if row.task == "b" for bar in row.bars if bar.width > 25] == [
        "Failed",
        "Succeeded",
    ]


def test_every_failed_item_keeps_its_message_and_none_of_that_is_output():
    run = Simulation(bash("each", forEach=list(range(30))))
    run.finish({f"each[{n}]": FAILED for n in range(30)})
    paths = [Path.of_task("each").item(n) for n in range(30)]
    found = [entries_along(path, lambda each: each.entry_in(run.status), run.facts.stored)(path) for path in paths]
    assert {each.message for each in found} == {"exit code 1"}
    run.ask(action="Clear", failed=True)
    assert run.finish().output("each") == [None] * 30
