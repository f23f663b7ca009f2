import sys

import pytest

from tests.simulation.guards import GUARDS, RARE, SOURCE
from tests.support.stack import command


def test_a_quick_set_of_histories_keeps_every_invariant():
    assert "kept every invariant" in command(sys.executable, "-m", "tests.simulation", "--histories=400").stdout


@pytest.mark.parametrize("history", RARE.values(), ids=RARE)
def test_rare_histories(history):
    assert "Succeeded" in command(sys.executable, "-m", "tests.simulation", "--show", *history.split()).stdout


@pytest.mark.parametrize(("file", "text"), [guard[1:3] for guard in GUARDS], ids=[guard[0] for guard in GUARDS])
def test_the_soak_can_still_find_the_guard(file, text):
    assert (SOURCE / file).read_text().count(text) == 1
