"""How runs are laid out in a real folder and found again, against a plain sorted list."""

import asyncio
import itertools
import tempfile
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwright.api.positions import END, digits_of, position_of
from dagwright.store import run_index, runs
from dagwright.store.objects import Objects
from tests.support.stored_runs import stored_run

START = datetime(2025, 1, 31, 22, tzinfo=UTC)
PHASES = ["Succeeded", "Failed", "Cancelled"]
HOUR = timedelta(hours=1)
dates = st.builds(
    lambda n, unit: START + timedelta(seconds=n * unit), st.integers(-3, 3), st.sampled_from([1, 3600, 10**6])
)
gaps = st.sampled_from([None, timedelta(seconds=5), timedelta(minutes=5), timedelta(days=1)])
written = st.tuples(st.integers(0, 24), dates, st.sampled_from(PHASES), gaps)


def files_in(folder):
    """Retention's own markers are left out."""
    return [path for path in folder.rglob("*") if path.is_file() and not path.is_relative_to(folder / "ends")]


async def listed(objects, pipeline=None, phases=PHASES):
    return await run_index.positions(objects, pipeline, phases, "", END, 1000, latest=True)


@settings(max_examples=25)
@given(st.lists(written, min_size=10, max_size=40), dates, dates, st.sets(st.sampled_from(PHASES), min_size=1))
def test_pages_in_either_direction_are_those_of_a_sorted_list(writes, first, last, phases):
    async def check(objects):
        latest = {}
        for number, date, phase, every in writes:
            which = {"uid": f"u{number}", "pipeline": "pq"[number % 5 == 0], "created": START + number % 2 * HOUR}
            await runs.keep(objects, stored := stored_run(f"r{number}", date, phase=phase, every=every, **which))
            latest[number] = stored.run
        for pipeline, backwards in itertools.product((None, "p"), (True, False)):
            chosen = (run for run in latest.values() if pipeline in (None, run["spec"]["pipeline"]))
            chosen = [run for run in chosen if run["status"]["phase"] in phases]
            within = [run for run in chosen if low <= datetime.fromisoformat(run["status"]["logicalDate"]) <= high]
            found, after, before = [], digits_of(low), digits_of(high) + END
            while page := await run_index.positions(objects, pipeline, phases, after, before, 3, latest=backwards):
                found += page
                after, before = (after, page[-1]) if backwards else (page[-1], before)
            assert found == sorted(map(position_of, within), reverse=backwards)

    low, high = sorted((first, last))
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(check(Objects.at(f"file://{folder}")))


class Killed(Exception):
    pass


class Dying:
    """Passes calls on to real objects, until it has made so many changes."""

    def __init__(self, objects, changes):
        self._objects, self._left = objects, changes

    def __getattr__(self, name):
        async def change(*args):
            self._left -= 1
            if self._left < 0:
                await asyncio.sleep(0.05)  # so that the writes beside this one end first
                raise Killed
            await getattr(self._objects, name)(*args)

        return change if name in ("write", "delete") else getattr(self._objects, name)


@pytest.mark.parametrize("changes", range(8))
@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_kill_while_a_cleared_run_replaces_itself_hides_nothing_and_leaves_nothing(tmp_path, changes, is_repeated):
    failed = stored_run("r", START, uid="u", phase="Failed")
    passed = stored_run("r", START, uid="u", reopened=1, finishedAt="2025-02-05T00:00:00.5Z")

    async def check(objects):
        await runs.keep(objects, failed)
        with pytest.raises(Killed):
            await runs.keep(Dying(objects, changes), passed)
        assert await listed(objects) == await listed(objects, "p") == [position_of(failed.run)]
        assert set(await run_index.uids_named(objects, "r")) == {"u"}
        if is_repeated:
            await runs.keep(objects, passed)
            await runs.keep(objects, failed)  # as from a leader that has been replaced
            assert (await runs.head_of(objects, "u")).summary["status"]["phase"] == "Succeeded"
            assert await listed(objects, "p", ["Failed"]) == []
            assert len(files_in(tmp_path)) == 4
        with pytest.raises(Killed):
            await runs.forget(Dying(objects, changes % 3), "u")
        await runs.forget(objects, "u")
        assert files_in(tmp_path) == [tmp_path / "runs/u/run"]

    asyncio.run(check(Objects.at(f"file://{tmp_path}")))


def test_a_name_leads_to_its_latest_run_in_whatever_order_they_are_written_and_forgotten(tmp_path):
    async def check(objects):
        await runs.keep(objects, stored_run("r", START, uid="a", created=START + HOUR))
        await runs.keep(objects, stored_run("r", START, uid="b", finishedAt="2025-01-31T22:00:00.5Z"))
        await runs.keep(objects, stored_run("r", START, uid="c", finishedAt="2025-01-31T22:00:00Z"))
        assert await run_index.uids_named(objects, "r") == ["a", "b", "c"]
        await runs.forget(objects, "b")
        assert await run_index.uids_named(objects, "r") == ["a", "c"]

    asyncio.run(check(Objects.at(f"file://{tmp_path}")))


def test_a_daily_pipeline_costs_no_folder_for_each_run_and_the_longest_names_fit(tmp_path):
    async def check(objects):
        for day in range(60):
            date = START + timedelta(days=day)
            await runs.keep(objects, stored_run(f"{day:0253}", date, pipeline="p" * 253, every=timedelta(days=1)))
        assert len(await listed(objects, "p" * 253)) == 60

    asyncio.run(check(Objects.at(f"file://{tmp_path}")))
    assert len(list((tmp_path / "pipelines").rglob("*"))) == 60 + 5
