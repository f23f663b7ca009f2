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

from dagwright.api.packing import unpacked
from tests.simulation.history import play

_SWEEP_EVERY = 20


def _histories_of(sweeps, seed):
    """Some seeds are played again with a crash before and after each write in turn."""
    broken, points = play(seed)
    if broken or not sweeps or seed % _SWEEP_EVERY:
        return 1, broken and f"--show {seed} 0: {broken[0]}"
    for point in range(1, points + 1):
        if broken := play(seed, point)[0]:
            return point, f"--show {seed} {point}: {broken[0]}"
    return points + 1, None


def _show(plural, old, new):
    body = new or old
    status = unpacked(body.get("status", {}))
    tasks = {
        name: tuple(map(task.get, ("phase", "attempt", "reason"))) for name, task in status.get("tasks", {}).items()
    }
    told = tasks or status.get("containerStatuses") or (plural == "pipelinestates" and body["spec"]) or ""
    state = "gone" if new is None else "deleting" if "deletionTimestamp" in body["metadata"] else ""
    clock, name = asyncio.get_running_loop().time(), body["metadata"]["name"]
    print(
        f"{clock:7.2f} {plural} {name} {state} {status.get('phase', '')} {status.get('reason', '')} {str(told)[:200]}"
    )


@click.command()
@click.option("--histories", default=1000, help="How many to play at least.")
@click.option("--first-seed", default=0)
@click.option("--sweeps/--no-sweeps", default=True, help="Also crash at each point of some seeds in turn.")
@click.option("--jobs", default=os.cpu_count())
@click.option("--show", nargs=2, type=int, metavar="SEED CRASH_POINT", help="Play one, and print each change.")
def main(histories, first_seed, sweeps, jobs, show):
    logging.getLogger("dagwright").propagate = False
    gc.set_threshold(50_000)
    if show:
        sys.exit("\n".join(play(*show, trace=_show)[0]) or None)
    played, start = 0, time.monotonic()
    with multiprocessing.Pool(jobs) as pool:
        seeds = range(first_seed, first_seed + histories)
        for seed, (count, failure) in zip(itertools.count(1), pool.imap(partial(_histories_of, sweeps), seeds)):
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
