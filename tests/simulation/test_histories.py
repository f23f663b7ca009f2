import sys

import pytest

from tests.simulation.directed import DIRECTED
from tests.support.stack import command


def _play(*arguments):
    return command(sys.executable, "-m", "tests.simulation", "--jobs=1", *arguments).stdout


def test_a_quick_set_of_histories_keeps_every_invariant():
    assert "kept every invariant" in _play("--histories=300", "--no-sweeps")


def test_a_teardown_outlasts_a_crash_at_each_write():
    assert "kept every invariant" in _play("--histories=1", "--kind=deletion")


@pytest.mark.parametrize("kind", DIRECTED)
def test_directed_histories_keep_every_invariant(kind):
    assert "kept every invariant" in _play("--histories=20", "--no-sweeps", f"--kind={kind}")


@pytest.mark.parametrize(("kind", "histories"), [("calendar", 10), ("lineage", 30), ("events", 20)])
def test_datasets_and_events_agree_with_a_brute_force_model(kind, histories):
    assert "kept every invariant" in _play(f"--histories={histories}", "--no-sweeps", f"--kind={kind}")
