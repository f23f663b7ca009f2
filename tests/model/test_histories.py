"""Whatever happens to a run, and in whatever order, the oracle's invariants hold.

For a long run, set DAGWRIGHT_MODEL_EXAMPLES to the number of histories.
"""

import os
from random import Random

import pytest
from hypothesis import note, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.model.controller import SMALL_LIMITS, Controller
from tests.model.history import History
from tests.support.graphs import EVERYTHING, edited_spec, random_request, random_spec

SEEDS = st.integers(0, 2**32)
# Mostly the controller catches up after an event, but it may also get only part of the way, or nowhere.
THEN = st.sampled_from(["settle"] * 5 + ["decide", "decide", None])


@pytest.fixture(autouse=True)
def the_same_histories_each_time(monkeypatch):
    """Hypothesis also draws the constants of the loaded modules, which depend on the tests that ran before."""
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
    monkeypatch.setattr(providers, "CONSTANTS_CACHE", {})


class Histories(RuleBasedStateMachine):
    controller_of, features, history = Controller, EVERYTHING, None

    def do(self, step, *args, then=None, **fields):
        note(f"    history.{step}(*{args}, **{fields})" + f".{then}()" * bool(then))
        getattr(self.history, step)(*args, **fields)
        if then:
            getattr(self.history, then)()

    @initialize(seed=SEEDS, most=st.integers(2, 12))
    def start(self, seed, most):
        random = Random(seed)
        self.features = self.features.some(random) if random.random() < 0.7 else self.features
        self.original, self.takes_requests = random_spec(random, self.features, most), random.random() < 0.85
        small = [name for name in SMALL_LIMITS if random.random() < 0.4] if random.random() < 0.6 else []
        note(f"    history = History(Controller, {self.original}, {small})")
        self.history = History(self.controller_of, self.original, small)
        self.do("settle")

    @precondition(lambda self: self.history.live)
    @rule(seed=SEEDS, then=THEN)
    def attempts_end(self, seed, then):
        random = Random(seed)
        for _ in range(random.choice((1, 1, 2, 4))):
            if live := self.history.live:
                [outcome] = random.choices(("Succeeded", "Failed", "Skipped"), (14, 5, 1))
                self.do("end", random.choice(live), outcome, then=then)

    @precondition(lambda self: self.takes_requests)
    @rule(seed=SEEDS, then=THEN)
    def someone_asks(self, seed, then):
        random, history = Random(seed), self.history
        request = random_request(random, history.status, history.oracle.spec, self.features)
        if request.get("latest"):
            self.do("apply", edited_spec(random, history.spec, self.features, self.original))
        self.do("ask", then=then, **request)

    @rule(seconds=st.sampled_from([1, 61, 61, 700, 4000]), then=THEN)
    def time_passes(self, seconds, then):
        self.do("wait", seconds, then=then)

    @rule(is_full=st.sampled_from([False, False, True]), then=THEN)
    def pods_are_created_late_or_at_once(self, is_full, then):
        self.do("fill_quota", is_full, then=then)

    @rule(step=st.sampled_from(["restart", "lose_decision", "decide"]), then=THEN)
    def the_controller_stumbles(self, step, then):
        self.do(step, then=then)

    @rule(seed=SEEDS, then=THEN)
    def something_rare_happens(self, seed, then):
        steps = {"end_past": 5, "finish": 4, "delete": self.takes_requests * self.features.cancel}
        steps |= {"put_right": 4 * self.takes_requests, "run_again": 2 * self.takes_requests}
        self.do(*Random(seed).choices(list(steps), list(steps.values())), then=then)

    def teardown(self):
        if self.history:
            self.do("finish")


TestHistories = Histories.TestCase
TestHistories.settings = settings(
    max_examples=int(os.environ.get("DAGWRIGHT_MODEL_EXAMPLES", "600")), stateful_step_count=40
)
