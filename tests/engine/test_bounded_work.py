"""However large a run is, one decision does little. Work is counted in calls here; `make bench` times it."""

import sys

import pytest

from dagwright.engine.run.decide import decide
from hack.bench.decisions import CASES, play


def counting(counts):
    def counted(facts, now):
        counts.append(0)

        def note(*_):
            counts[-1] += 1

        sys.setprofile(note)
        try:
            return decide(facts, now)
        finally:
            sys.setprofile(None)

    return counted


@pytest.mark.parametrize("case", CASES)
def test_a_decision_stays_small_in_a_large_run(case):
    play(CASES[case](2000), counting(counts := []))
    assert max(counts) < 200_000
