"""python -m tests.simulation: play histories, and stop at the first that breaks an invariant."""

import asyncio
import gc
import itertools
import logging
import multiprocessing
import os
import sys
import time
from functools import partial

import click

from tests.simulation.data_flows import DATA_FLOWS
from tests.simulation.directed import DIRECTED
from tests.simulation.history import play
from tests.simulation.record import entries
from tests.simulation.scenarios import KINDS

_SWEEP_EVERY = 20


def _histories_of(sweeps, kind, seed):
    """Some seeds are played again with a crash before and after each write in turn."""
    broken, points = play(seed, 0, kind)
    if broken or not sweeps or seed % _SWEEP_EVERY:
        return 1, broken and f"--show {seed} 0: {broken[0]}"
    for point in range(1, points + 1):
        if broken := play(seed, point, kind)[0]:
            return point, f"--show {seed} {point}: {broken[0]}"
    return points + 1, None


def _show(plural, old, new):
    body = new or old
    status = body.get("status", {})
    before, after = (entries(each) if plural == "pipelineruns" else {} for each in (old, body))
    tasks = {
        path: tuple(map(entry.get, ("phase", "attempt", "reason")))
        for path, entry in after.items()
        if entry != before.get(path)
    }
    is_edited = plural != "pods" and body.get("spec") != (old or {}).get("spec")
    told = tasks or (is_edited and body.get("spec")) or str(status.get("containerStatuses", ""))[:120]
    state = "gone" if new is None else "deleting" if "deletionTimestamp" in body["metadata"] else ""
    clock, name = asyncio.get_running_loop().time(), body["metadata"]["name"]
    print(f"{clock:7.2f} {plural} {name} {state} {status.get('phase', '')} {status.get('reason', '')} {told}")


@click.command()
@click.option("--histories", default=1000, help="How many to play at least.")
@click.option("--first-seed", default=0)
@click.option("--sweeps/--no-sweeps", default=True, help="Also crash at each point of some seeds in turn.")
@click.option("--kind", type=click.Choice([*KINDS, *DIRECTED, *DATA_FLOWS]), help="Play only this kind of scenario.")
@click.option("--jobs", default=os.cpu_count())
@click.option("--show", nargs=2, type=int, metavar="SEED CRASH_POINT", help="Play one, and print each change.")
def main(histories, first_seed, sweeps, kind, jobs, show):
    logging.getLogger("dagwright").propagate = False
    gc.set_threshold(50_000)
    if show:
        sys.exit("\n".join(play(*show, kind, trace=_show)[0]) or None)
    played, start = 0, time.monotonic()
    with multiprocessing.Pool(jobs) as pool:
        seeds = range(first_seed, first_seed + histories)
        for seed, (count, failure) in zip(itertools.count(1), pool.imap(partial(_histories_of, sweeps, kind), seeds)):
            played += count
            if failure:
                sys.exit(f"after {played:,} histories, {failure}")
            if played >= histories:
                print(
                    f"{played:,} histories from {seed:,} seeds kept every invariant ({time.monotonic() - start:.0f} s)"
                )
                break


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # or the order of sets would make a history differ from run to run
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    main()
