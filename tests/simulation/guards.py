"""python -m tests.simulation.guards: take each guard out of a copy of the controller, and see a history fail."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import ROOT

SOURCE = ROOT / "controller/dagwright"
# What it guards, the file, its text, and what stands there without it.
GUARDS = [
    (
        "a live run keeps its pinned definition",
        "operator/reconcilers/runs.py",
        "        definition = live.revision.definition\n",
        "        latest = self._services.catalog.find(pipeline_key(run))\n"
        "        from dagwright.engine.definition.compile import define\n"
        "        definition = define(latest.spec) if latest else live.revision.definition\n",
    ),
    ("a definition in use is not deleted", "operator/caches/revisions.py", "key not in used and ", ""),
    ("status is written over the latest version", "kube/client.py", '"uid", "resourceVersion")}', '"uid")}'),
    (
        "an attempt is recorded before its pod",
        "operator/reconcilers/runs.py",
        "if starts or is_urgent(live.status, steps.status):",
        "if not starts and is_urgent(live.status, steps.status):",
    ),
    ("an attempt has one name", "engine/run/slots.py", "status.attempt + 1)", "1)"),
    ("a lost pod is not made again", "operator/reconcilers/attempts.py", "if status.pod_uid is None:", "if True:"),
    ("a finalizer holds the pod", "pods/manifest.py", '"finalizers": [names.FINALIZER],', ""),
    (
        "a stray pod is stopped",
        "operator/housekeeping/sweep.py",
        "if not _is_open(task, pod)]",
        "if task and not _is_open(task, pod)]",
    ),
    ("a reply's news wakes the run", "kube/cache.py", "self.put(body, own=own)", "self.put(body, own=True)"),
    ("missed deletions are found", "operator/caches/watches.py", "self.cache.remove(body)", "pass"),
    ("a sidecar is stopped", "pods/release.py", "STOP_PATCH if lingers else {}", "{}"),
    ("exit 0 on SIGTERM is no success", "pods/observe.py", "        if cause:\n", "        if False:\n"),
    ("the kubelet's evictions are looked up", "pods/observe.py", " or _eviction(events)", ""),
    ("a silent node is waited for", "pods/observe.py", "if node.gone or kubelet_said_so:", "if True:"),
    ("a vanished pod is waited out", "engine/task/attempts.py", "seen.node_responds and safe_at <= now", "True"),
    (
        "only what never ran is replaced for free",
        "engine/task/attempts.py",
        "outcome is Outcome.NEVER_RAN and spent",
        "spent",
    ),
    (
        "an output is stored first",
        "operator/reconcilers/runs.py",
        "not await self._store_outputs(run, live, facts, steps)",
        "False",
    ),
    ("a report must be the pod's own", "pods/reports.py", '== [pod["metadata"]["uid"]]', "is not None"),
    (
        "the position is read afresh",
        "operator/reconcilers/scheduler.py",
        ":= await self._states.fresh(key)",
        ":= state",
    ),
    (
        "the outcome goes before the phase",
        "operator/reconcilers/runs.py",
        "if ends and status.stands_until",
        "if False and ends",
    ),
    ("a turn is reserved", "operator/reconcilers/pinning.py", "services.turns.reserved.add(key_of(run))", "pass"),
    ("one run for a date", "engine/schedule/siblings.py", "other.date == run.date:", "False:"),
    (
        "only Dagwright's runs are pruned",
        "operator/reconcilers/pipelines.py",
        "self._cluster.made_runs[key]",
        "[r | {'metadata': r['metadata'] | {'labels': {'dagwright.dev/trigger': ''}}} "
        "for r in self._cluster.runs.all()]",
    ),
    (
        "a run is read afresh after an error",
        "operator/reconcilers/runs.py",
        "if key in self._broken_off and",
        "if False and",
    ),
    ("a slot is reserved", "operator/allocators/pool_slots.py", "self._reserved.replace(run, taken) | ", ""),
    (
        "a terminating pod keeps its slot",
        "operator/housekeeping/sweep.py",
        "is_live(pod) and names.POOL in labels(pod)",
        "False",
    ),
    ("a waiting task says why", "engine/run/readiness.py", ', message=f"waiting for {listing(names)}"', ""),
    (
        "a restored run is held",
        "operator/reconcilers/runs.py",
        "run = run if is_restored(run) else await",
        "run = await",
    ),
    (
        "a restored Pipeline waits for its state",
        "operator/reconcilers/scheduler.py",
        "if is_restored(pipeline) and",
        "if False and",
    ),
    (
        "a deleted Pipeline begins nothing",
        "operator/reconcilers/scheduler.py",
        "not await self._is_current(pipeline)",
        "False",
    ),
    (
        "an unanswered create is looked for",
        "operator/reconcilers/attempts.py",
        " or verdict.reason == WAITING_FOR_API",
        "",
    ),
    (
        "a run ahead of the position is kept",
        "operator/reconcilers/pipelines.py",
        " and not _is_ahead(run, standing)",
        "",
    ),
    (
        "a Pipeline is stamped before its first run",
        "operator/reconcilers/scheduler.py",
        "can_make(standing) or standing.p",
        "standing.p",
    ),
]
# Few histories need these guards, so one is named for each: its seed and its crash point.
RARE = {
    "a run is read afresh after an error": "1463 0",
    "an unanswered create is looked for": "11483 0",
    "a run ahead of the position is kept": "1660 4",
    "a Pipeline is stamped before its first run": "7218 0",
}


def _play(*arguments, **variables):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def _is_missed(guard):
    title, file, text, instead = guard
    search = ["--show", *RARE[title].split()] if title in RARE else ["--histories=8000", "--jobs=1", "--no-sweeps"]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(SOURCE, copy := Path(folder, "dagwright"))
        (copy / file).write_text((SOURCE / file).read_text().replace(text, instead))
        told = _play(*search, PYTHONPATH=folder).stderr
    # A traceback would show only that the copy is broken, and a history that fails with the guard too shows nothing.
    broken = re.search(r"(?m)(?:^|(--show \d+ \d+): )invariant \d+: .*", told)
    caught = broken is not None and _play(*(broken[1].split() if broken[1] else search)).returncode == 0
    print(f"{title}: {broken[0] if caught else 'NOT MISSED ' + told[-300:]}", flush=True)
    return caught


if __name__ == "__main__":
    chosen = [guard for guard in GUARDS if not sys.argv[1:] or guard[0] in sys.argv[1:]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        caught = sum(pool.map(_is_missed, chosen))
    print(f"{caught} of {len(chosen)} guards were missed when taken out")
    sys.exit(caught < len(chosen))
