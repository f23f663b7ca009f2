"""python -m tests.simulation.guards: take each guard out of a copy of the controller, and see a history fail."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from tests.support import ROOT

SOURCE = ROOT / "controller/dagwright"


class Guard(NamedTuple):
    title: str
    # This is the kind of scenario in which it is missed soonest.
    kind: str
    file: str
    text: str
    # This is what stands there without it.
    instead: str


GUARDS = [
    Guard(
        "a live run keeps its pinned definition",
        "pair",
        "operator/reconcilers/runs.py",
        "        if isinstance(revision, Revision):\n",
        "        if status.tasks and hasattr(p := await self._supplier._pinning.pin(run, to_run=False), 'revision'):\n"
        "            revision = p.revision\n"
        "        if isinstance(revision, Revision):\n",
    ),
    Guard(
        "a job goes only to the pod whose token asks for it",
        "chain",
        "operator/handovers.py",
        "if (refusal := await self._reports.refusal_of(pod, token)) is not None:",
        "if refusal := None:",
    ),
    Guard(
        "a job that was sent counts as run",
        "chain",
        "operator/handovers.py",
        "        found.taken_at = self._cluster.now().replace(microsecond=0)\n",
        "",
    ),
    Guard(
        "a pod that had no job is deleted",
        "chain",
        "operator/housekeeping/sweep.py",
        "(is_live(pod) or is_unused)",
        "is_live(pod)",
    ),
    Guard(
        "a definition in use is not deleted",
        "pair",
        "operator/caches/revisions.py",
        "is_old and not self._users.count(key)",
        "is_old",
    ),
    Guard(
        "a deleted definition is written again",
        "lost_definition",
        "operator/caches/revisions.py",
        "await self.pin(key[0], revision)",
        "pass",
    ),
    Guard(
        "a known definition is not lost",
        "lost_definition",
        "operator/reconcilers/runs.py",
        "        if status.revision and revision is None:\n",
        "        maps = type(RUNS)('v1', 'configmaps')\n"
        "        if status.revision and not await services.cluster.client.get(maps, 'ns', status.revision):\n"
        "            revision = 'it is gone'\n"
        "        elif status.revision and revision is None:\n",
    ),
    Guard(
        "status is written over the latest version", "pair", "kube/client.py", '"uid", "resourceVersion")}', '"uid")}'
    ),
    Guard(
        "an attempt is recorded before its pod",
        "pair",
        "operator/reconcilers/runs.py",
        "        run, write_at = await self._record_if_due(",
        "        await self._act(facts, decision, live)\n        run, write_at = await self._record_if_due(",
    ),
    Guard("an attempt has one name", "pair", "engine/run/slots.py", "before.attempt + 1)", "1)"),
    Guard(
        "a lost pod is not made again",
        "pair",
        "operator/reconcilers/attempts.py",
        "if status.pod_uid is None:",
        "if True:",
    ),
    Guard("a finalizer holds the pod", "pair", "pods/manifest.py", '"finalizers": [names.FINALIZER],', ""),
    Guard(
        "a stray pod is stopped",
        "pair",
        "operator/housekeeping/sweep.py",
        "if not _is_open(task, pod)]",
        "if task and not _is_open(task, pod)]",
    ),
    Guard(
        "a reply's news wakes the run", "pair", "kube/cache.py", "self.put(body, own=own)", "self.put(body, own=True)"
    ),
    Guard("missed deletions are found", "rivals", "kube/watch.py", "self._cache.remove(body)", "pass"),
    Guard("a sidecar is stopped", "pair", "pods/release.py", "STOP_PATCH if is_lingering(pod) else {}", "{}"),
    Guard("exit 0 on SIGTERM is no success", "rivals", "pods/observe.py", "        if cause:\n", "        if False:\n"),
    Guard("the kubelet's evictions are looked up", "rivals", "pods/observe.py", " or _eviction(events)", ""),
    Guard("a silent node is waited for", "rivals", "pods/observe.py", "if node.gone or kubelet_said_so:", "if True:"),
    Guard(
        "a vanished pod is waited out",
        "rivals",
        "engine/task/attempts.py",
        "seen.node_responds and safe_at <= now",
        "True",
    ),
    Guard(
        "only what never ran is replaced for free",
        "pair",
        "engine/task/attempts.py",
        "outcome is Outcome.NEVER_RAN and spent",
        "spent",
    ),
    Guard(
        "an output is stored first",
        "pair",
        "operator/reconcilers/runs.py",
        "refused := await self._store(facts, decision, live.anchor)",
        "refused := {}",
    ),
    Guard("a report must be the pod's own", "pair", "pods/reports.py", '== [pod["metadata"]["uid"]]', "is not None"),
    Guard(
        "the position is read afresh",
        "schedule",
        "operator/reconcilers/scheduler.py",
        "            state = await self._states.fresh(key)\n",
        "            pass\n",
    ),
    Guard(
        "the outcome goes before the phase",
        "schedule",
        "operator/reconcilers/runs.py",
        "await self._services.states.change(pipeline_key(run), change)",
        "pass",
    ),
    Guard(
        "a run slot is reserved",
        "latecomer",
        "operator/reconcilers/world.py",
        "services.run_slots.reserve(key)",
        "pass",
    ),
    Guard(
        "maxActiveRuns holds",
        "overlap",
        "operator/allocators/run_slots.py",
        "(outline.max_active_runs if",
        "(outline.max_active_runs + 1 if",
    ),
    Guard(
        "one run for a date",
        "rivals",
        "engine/schedule/run_queue.py",
        "while run and run.date in taken:",
        "while False:",
    ),
    Guard(
        "only Dagwright's runs are pruned",
        "rivals",
        "operator/housekeeping/pruning.py",
        "runs_to_prune(self._cluster.prunable_runs[key]",
        "runs_to_prune("
        "[r | {'metadata': r['metadata'] | {'labels': {names.TRIGGER: 'x'}}} for r in self._cluster.runs.all()]",
    ),
    Guard(
        "a run is read afresh after an error",
        "lost_write",
        "operator/reconcilers/runs.py",
        "if key in self._broken_off and",
        "if False and",
    ),
    Guard(
        "a pool slot is reserved",
        "overlap",
        "operator/allocators/pool_slots.py",
        "self._reserved.replace(run, taken) | ",
        "",
    ),
    Guard(
        "a terminating pod keeps its slot",
        "rivals",
        "operator/housekeeping/sweep.py",
        "is_live(pod) and names.POOL in labels(pod)",
        "False",
    ),
    Guard(
        "a deleted run's pod stays in the watch",
        "deleted_rival",
        "operator/housekeeping/sweep.py",
        "if is_left_over(pod, run):",
        "if False:",
    ),
    Guard(
        "a deleted run keeps its date",
        "deleted_rival",
        "operator/allocators/run_slots.py",
        "leftover.date is not None,",
        "False,",
    ),
    Guard(
        "a pod that is being created keeps its run's slot",
        "deleted_rival",
        "operator/caches/leftovers.py",
        '.get("phase") == "Running":',
        '.get("phase") == "":',
    ),
    Guard(
        "the end of a deleted run's pods wakes the queue",
        "deleted_rival",
        "operator/routing.py",
        "self._deleted_run_changed(pipeline))",
        "None)",
    ),
    Guard("a waiting task says why", "pair", "engine/run/readiness.py", 'f"waiting for {listing(names)}"', '""'),
    Guard(
        "a restored run is held",
        "pair",
        "operator/reconcilers/runs.py",
        "run = run if is_restored(run) else await",
        "run = await",
    ),
    Guard(
        "a restored Pipeline waits for its state",
        "early_restore",
        "operator/reconcilers/scheduler.py",
        "if is_restored(pipeline) and",
        "if False and",
    ),
    Guard(
        "a deleted Pipeline begins nothing",
        "early_restore",
        "operator/reconcilers/scheduler.py",
        "not await self._is_current(pipeline)",
        "False",
    ),
    Guard(
        "an unanswered create is looked for",
        "lost_create",
        "operator/reconcilers/attempts.py",
        " or verdict.reason == Reason.WAITING_FOR_API",
        "",
    ),
    Guard(
        "a run ahead of the position is kept",
        "early_restore",
        "operator/housekeeping/pruning.py",
        " and not _is_ahead(run, standing)",
        "",
    ),
    Guard(
        "a Pipeline is stamped before its first run",
        "early_restore",
        "operator/reconcilers/scheduler.py",
        "can_make(standing) or standing.p",
        "standing.p",
    ),
    Guard(
        "readiness is judged before each attempt",
        "cleared_retry",
        "engine/task/states.py",
        "draft[instance], obstacle(draft, instance)",
        "draft[instance], None if draft[instance].spent else obstacle(draft, instance)",
    ),
    Guard(
        "an attempt whose input changed is withdrawn",
        "cleared_input",
        "engine/task/states.py",
        "if is_due_a_pod and draft.inputs_have_changed(instance):",
        "if False:",
    ),
    Guard(
        "a forEach keeps its list",
        "set_up",
        "engine/run/view.py",
        "(items := self.items(item.whole))",
        "(items := self.current_list(item.whole))",
    ),
    Guard(
        "a finalizer holds a run for its teardown",
        "deletion",
        "operator/reconcilers/deletion.py",
        "await _set_finalizer(self._client, RUNS, run, wanted=True)",
        "run",
    ),
    Guard("an anchor owns what a teardown needs", "deletion", "pods/manifest.py", "(anchor or owner)", "owner"),
    Guard(
        "the run lets go of its anchor",
        "deletion",
        "operator/reconcilers/deletion.py",
        'await _set_owner(self._client, CONFIG_MAPS, namespace, anchor["name"], None)',
        "pass",
    ),
    Guard(
        "an anchor that is left is deleted",
        "set_up",
        "operator/reconcilers/deletion.py",
        'if not anchor["metadata"].get("ownerReferences") and key[1]:',
        "if False:",
    ),
    Guard(
        "a wait ends after its child",
        "set_up",
        "engine/task/waits.py",
        "if children.is_live(draft, instance):",
        "if False:",
    ),
    Guard(
        "a child stops when its parent is gone",
        "parent",
        "engine/run/halts.py",
        "facts.world.run(parent)) if parent else None",
        "facts.world.run(parent)) if parent and facts.world.run(parent) else None",
    ),
    Guard(
        "a cancelled run fires no callback",
        "pair",
        "engine/run/callbacks.py",
        "if status.phase is not RunPhase.CANCELLED:",
        "if True:",
    ),
    Guard(
        "a retry fires its callback",
        "pair",
        "engine/run/callbacks.py",
        '_fire_or_pass_up(draft, "retry", instance.whole, about)',
        "pass",
    ),
    Guard(
        "a cancel counts the unrecorded runs",
        "cancelled_backfill",
        "operator/reconcilers/backfills.py",
        "status = await self._with_unrecorded_runs(backfill, status)",
        "pass",
    ),
    Guard(
        "a run is kept until its Backfill has it",
        "cancelled_backfill",
        "operator/housekeeping/pruning.py",
        'return reached and "total"',
        'return "total"',
    ),
    Guard(
        "a run waits for its datasets",
        "lineage",
        "engine/run/admission.py",
        "if waiting := _for_datasets(facts, status, outline, now):",
        "if False:",
    ),
    Guard("a rerun waits for what is upstream", "lineage", "engine/datasets/staleness.py", " - self.waiting", ""),
    Guard(
        "a change is taken once",
        "events",
        "engine/datasets/coverage.py",
        " if each.number > numbers.get(run, 0))",
        ")",
    ),
    Guard(
        "an id outlives its run",
        "events",
        "operator/reconcilers/triggers.py",
        "state = events.with_ids(state, trigger, sorted(new)[:room], now)",
        "pass",
    ),
    Guard(
        "a value is saved before the phase",
        "events",
        "engine/run/memory.py",
        "remembering.to_remember(definition, old, new)",
        "{}",
    ),
    Guard("only the leader writes", "takeover", "kube/lease.py", "client.may_write = lambda: self.held", "pass"),
    Guard(
        "a Lease is waited out",
        "takeover",
        "kube/lease.py",
        "self._changed_at + _DURATION",
        "self._changed_at + _RENEW_EVERY",
    ),
]


def _play(*arguments, **variables):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def _is_missed(histories, guard):
    kind = f"--kind={guard.kind}"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(SOURCE, copy := Path(folder, "dagwright"))
        (copy / guard.file).write_text((SOURCE / guard.file).read_text().replace(guard.text, guard.instead))
        told = _play(kind, f"--histories={histories}", "--jobs=1", "--no-sweeps", PYTHONPATH=folder).stderr
    # A traceback would show only that the copy is broken, and a history that fails with the guard too shows nothing.
    broken = re.search(r"(--show \d+ \d+): invariant \d+: .*", told)
    caught = broken is not None and _play(kind, *broken[1].split()).returncode == 0
    print(f"{guard.title}: {f'{kind} {broken[0]}' if caught else 'NOT MISSED ' + told[-300:]}", flush=True)
    return caught


@click.command()
@click.argument("titles", nargs=-1)
@click.option("--histories", default=20_000, help="How many to play at most for each guard.")
@click.option("--jobs", default=os.cpu_count())
def main(titles, histories, jobs):
    if unknown := set(titles) - {guard.title for guard in GUARDS}:
        raise click.UsageError(f"there is no guard named {min(unknown)!r}")
    chosen = [guard for guard in GUARDS if not titles or guard.title in titles]
    for guard in chosen:
        count = (SOURCE / guard.file).read_text().count(guard.text) if (SOURCE / guard.file).exists() else 0
        if count != 1:
            sys.exit(f"{guard.title}: {guard.file} has {guard.text!r} {count} times, and must have it once")
    with ThreadPoolExecutor(jobs) as pool:
        caught = sum(pool.map(partial(_is_missed, histories), chosen))
    print(f"{caught} of {len(chosen)} guards were missed when taken out")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main()
