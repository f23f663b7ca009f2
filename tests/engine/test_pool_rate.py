"""A Pool's rate: how it is written, and its ledger against a plain list of every start."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from dagwright.api.pool import PoolSpec, PoolStatus, Rate
from dagwright.api.problems import Invalid, parse
from dagwright.engine.pool_rate import Ledger

START = datetime(2025, 1, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("written", "meant"),
    [("100/1m", "100/1m"), ("100/m", "100/1m"), (" 5 / 90s", "5/1m30s"), ("0/1m", "0/1m"), ("1/500ms", "1/500ms")],
)
def test_a_rate_is_read_as_people_write_it(written, meant):
    assert str(parse(PoolSpec, {"rate": written}).rate) == meant


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"rate": 100}, "spec.rate: '100' is not a rate"),
        ({"rate": "-1/1m"}, "spec.rate: '-1/1m' is not a rate"),
        ({"rate": "1.5/1m"}, "spec.rate: '1.5/1m' is not a rate"),
        ({"rate": "10/0s"}, "spec.rate: the length of time in 10/0s must be longer than zero"),
        ({"rate": "10/60"}, "spec.rate: 60 has no unit"),
        ({"rate": "10/minute"}, "spec.rate: 'minute' is not a duration"),
        ({"rate": "100001/1m"}, "spec.rate: a rate can have up to 100,000 starts"),
        ({"description": "nothing"}, "spec: a Pool needs slots, a rate, or both"),
    ],
)
def test_a_bad_rate_is_refused_by_name(spec, complaint):
    with pytest.raises(Invalid) as refusal:
        parse(PoolSpec, spec)
    assert complaint in str(refusal.value)


class Model:
    """Plays the controller around a ledger, and notes when each pod was really created."""

    def __init__(self, dice):
        self.dice, self.now, self.names = dice, START, iter(range(10**6))
        self.rate = Rate(dice.choice([1, 2, 5, 30]), timedelta(seconds=dice.choice([0.5, 7, 60, 1000])))
        self.status, self.recorded, self.reserved, self.created = PoolStatus(), set(), {}, {}
        self.restart()

    def follow(self):
        self.ledger.follow(self.recorded, self.reserved, self.created.__contains__, self.now)
        self.ledger.forget_old(self.rate, self.now)

    def restart(self):
        self.reserved, self.ledger = {}, Ledger(self.status, self.recorded & self.created.keys(), self.now)

    def room(self):
        return self.rate.starts - self.ledger.used(self.rate, self.now)

    def write(self, *, lands=True, replies=True):
        record = self.ledger.record(self.rate, self.dice.randrange(40), self.now)
        if lands:
            written = PoolStatus(starts=record.starts, granted=record.granted).to_json()
            self.status = PoolStatus.model_validate(written)
        if lands and replies:
            self.ledger.note_written(record)

    def fail_to_write(self):
        self.write(lands=self.dice.random() < 0.5, replies=False)

    def reserve(self):
        self.reserved |= {f"pod-{next(self.names)}": "run" for _ in range(min(self.room(), self.ledger.credit()))}

    def give_up(self):
        self.reserved = {}

    def record(self):
        self.recorded, self.reserved = self.recorded | self.reserved.keys(), {}

    def create(self):
        self.created |= {
            pod: self.now for pod in sorted(self.recorded - self.created.keys()) if self.dice.random() < 0.8
        }

    def finish(self):
        self.recorded -= self.created.keys()

    def wait(self):
        self.now += self.rate.window * self.dice.choice([0.01, 0.25, 0.5, 1])

    def within_window(self):
        return sum(self.now - self.rate.window < moment for moment in self.created.values())


@pytest.mark.parametrize("has_faults", [False, True])
def test_no_window_has_more_starts_than_the_rate_and_none_is_wasted(has_faults):
    total = 0
    for seed in range(60):
        model = Model(dice := random.Random(seed))
        steps = [model.write, model.reserve, model.record, model.create, model.finish, model.wait] * 2
        steps += [model.give_up, *[model.fail_to_write, model.restart] * has_faults]
        for step in dice.choices(steps, k=300):
            step()
            model.follow()
            assert model.within_window() <= model.rate.starts, seed
            assert len(model.status.starts) <= 102, seed
            if not has_faults:
                unborn = len(model.reserved) + len(model.recorded - model.created.keys())
                assert model.room() == model.rate.starts - model.within_window() - unborn, seed
                ends = [end for each in model.created.values() if (end := each + model.rate.window) > model.now]
                assert not ends or model.now < model.ledger.next_change(model.rate, model.now) <= min(ends), seed
        total += len(model.created)
    assert total > 1000


def test_a_clock_that_is_put_back_costs_one_window_at_most():
    rate, ledger = Rate(1, timedelta(minutes=1)), Ledger(PoolStatus(granted=1), (), START)
    ledger.forget_old(rate, earlier := START - timedelta(days=1))
    assert (ledger.used(rate, earlier), ledger.used(rate, earlier + rate.window)) == (1, 0)
