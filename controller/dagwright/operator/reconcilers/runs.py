"""Reconciles a PipelineRun: it gathers facts, calls `decide`, records the status, and then acts."""

import asyncio
import contextlib
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import BY_INTERVAL, PipelineRunStatus, Trigger
from dagwright.engine.datasets.inputs import with_start
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.revision import Revision
from dagwright.engine.requests.listing import unanswered
from dagwright.engine.requests.restore import is_restored
from dagwright.engine.run.cache import RunCache
from dagwright.engine.run.decide import decide
from dagwright.engine.run.experience import with_experience
from dagwright.engine.run.facts import Decision, Facts
from dagwright.engine.run.halts import deletion_deadline, needs_finalizer
from dagwright.engine.run.memory import change_to_state
from dagwright.engine.run.needs import Need
from dagwright.engine.status.diff import is_urgent, notices
from dagwright.engine.status.encode import StatusWriter
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.instance import Instance, open_attempts
from dagwright.engine.task.observations import Sighting
from dagwright.engine.task.outputs import OUTPUT_KEY, Stored
from dagwright.engine.task.path import Path
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import RUNS, ApiError
from dagwright.operator.caches.cluster import has_outbox, has_teardown_finalizer, labels, needs_work, pipeline_key
from dagwright.operator.housekeeping.sweep import Sweep
from dagwright.operator.reconcilers.attempts import Attempts, store
from dagwright.operator.reconcilers.children import Children
from dagwright.operator.reconcilers.supplying import Supplier
from dagwright.operator.reconcilers.world import ClusterWorld
from dagwright.operator.services import Services
from dagwright.pods.manifest import config_map

# Changes that nothing waits for are written together, at most this often.
_COALESCE = timedelta(seconds=0.5)
# After this many partial decisions, what they came to is recorded.
_PARTS_PER_WRITE = 40
_PARTS_OF_A_SMALL_RUN = 2
# It is also recorded once this many pods wait for that, or after this long.
_PODS_PER_WRITE = 100
_LONGEST_UNRECORDED = timedelta(seconds=2)
_CHECK_ANCHOR_EVERY = timedelta(seconds=10)
# Outputs that were read and parsed are dropped this often, so that a long run does not hold them all.
_FORGET_EVERY = timedelta(minutes=1)
# The controller has made these runs from the Pipeline that it knows, so that need not be read afresh.
_MADE_FROM_THE_CACHE = {trigger.label for trigger in (*BY_INTERVAL, Trigger.DATASET, Trigger.POLL)}


@dataclass
class _Live:
    """A cache for one live run. It can be dropped at any time."""

    attempts: Attempts
    children: Children
    forget_at: datetime
    revision: Revision | None = None
    stored: Stored = field(default_factory=dict)
    cache: RunCache = field(default_factory=partial(RunCache, hurried=True))
    writer: StatusWriter = field(default_factory=StatusWriter)
    # This is the recorded status, both as the API server gave it and parsed.
    written: Json | None = None
    status: PipelineRunStatus = field(default_factory=PipelineRunStatus)
    open: list[Instance] | None = None
    written_at: datetime | None = None
    # This is an owner reference to the run's anchor, while the run has its finalizer.
    anchor: Json | None = None
    check_at: datetime | None = None


def _must_hold(run: Json, live: _Live, now: datetime) -> bool:
    """A run that is being deleted renews its hold now and then, to learn whether its namespace is going too."""
    is_check_due = "deletionTimestamp" in run["metadata"] and (live.check_at or now) <= now
    return is_check_due or not (live.anchor and has_teardown_finalizer(run))


def _may_need_its_workspace_again(run: Json) -> bool:
    status = run.get("status", {})
    return status.keys() >= {"finishedAt", "workspace"} and bool(unanswered(run["spec"], status.get("requests", {})))


class RunReconciler:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster, self._finalizers = services, services.cluster, services.finalizers
        self._supplier = Supplier(services)
        self._sweep = Sweep(services, self._status_of)
        self._live: dict[Key, _Live] = {}
        self._broken_off: set[Key] = set()
        self._large_runs = asyncio.Lock()

    async def __call__(self, key: Key) -> datetime | None:
        # A write that got no reply may have taken what was reserved, which a decision from the cache would give up.
        if key in self._broken_off and (current := await self._cluster.client.get(RUNS, *key)):
            self._cluster.runs.refresh(current, own=False)
        self._broken_off.add(key)
        run, again_at = self._cluster.runs.get(key), None
        if run and needs_work(run):
            try:
                run = run if is_restored(run) else await self._labelled(run)
                if _may_need_its_workspace_again(run):
                    run = await self._services.workspaces.free_if_deleted(run)
                again_at = await self._advance(run, self._recall(key, run))
            except Exception:
                self._services.run_slots.leftovers.settle(key)
                await self._let_go_if_overdue(key)
                raise
        self._broken_off.discard(key)
        if self._services.run_slots.release(key) and run:
            self._services.pipeline_queue.add(pipeline_key(run))
        self._services.pools.release_reservation(key)
        if is_idle := (run := self._cluster.runs.get(key)) is None or not needs_work(run):
            self._live.pop(key, None)
            self._services.pools.settle(key, {}, {})
        if again_at:
            # A pod that cannot be released must not put off another's timeout.
            self._services.run_queue.retry_by(key, again_at)
        sweep_at = await self._sweep(key)
        if is_idle:
            await self._finalizers.hold_binding(key[0])
        return min(filter(None, (again_at, sweep_at)), default=None)

    async def _let_go_if_overdue(self, key: Key) -> None:
        """Keeps an error that recurs from holding a deleted run for longer than its teardowns may."""
        run = self._cluster.runs.get(key)
        if run and (deadline := deletion_deadline(run)) and deadline <= self._cluster.now():
            await self._finalizers.release(run, self._status_of(run))

    async def _labelled(self, run: Json) -> Json:
        wanted = {
            names.PIPELINE: names.label_value(run["spec"]["pipeline"]),
            names.RUN: names.label_value(run["metadata"]["name"]),
        }
        return await self._cluster.stamped(RUNS, run, wanted)

    def _status_of(self, run: Json) -> PipelineRunStatus:
        written = run.get("status", {})
        if (live := self._live.get(key_of(run))) and (live.written is written or live.written == written):
            return live.status
        return PipelineRunStatus.model_validate(written)

    def _recall(self, key: Key, run: Json) -> _Live:
        live, uid, now = self._live.get(key), run["metadata"]["uid"], self._cluster.now()
        if live is None or live.attempts.run_uid != uid:
            attempts = Attempts(self._services, self._supplier, key[0], uid)
            live = self._live[key] = _Live(attempts, Children(self._services, self._supplier), now + _FORGET_EVERY)
        if (status := self._status_of(run)) is not live.status:
            live.status, live.open = status, None
        live.written = run.get("status", {})
        if live.forget_at <= now:
            live.stored, live.forget_at = {}, now + _FORGET_EVERY
            live.cache.forget_values()
        return live

    async def _gather(self, run: Json, live: _Live, world: ClusterWorld) -> Facts:
        status, services = live.status, self._services
        if status.phase is None and labels(run).get(names.TRIGGER) not in _MADE_FROM_THE_CACHE:
            await services.catalog.catch_up(pipeline_key(run))
        revision: Revision | str | None = (
            live.revision if live.revision and live.revision.name == status.revision else None
        )
        if status.revision and revision is None:
            revision = await services.revisions.load(run["metadata"]["namespace"], status.revision)
        observations: dict[str, Sighting] = dict(live.children.refusals())
        if isinstance(revision, Revision):
            if live.open is None or revision is not live.revision:
                await live.children.catch_up(run["metadata"]["namespace"], status)
                live.revision, live.open = revision, open_attempts(revision.definition, status)
            attempts = [(each, each.path.entry_in(status)) for each in live.open]
            observations |= await live.attempts.observe(revision.definition, attempts)
        identity = self._cluster.identity_of(run)
        return Facts(run, identity, status, world, revision, None, observations, live.stored, cache=live.cache)

    async def _decide(self, facts: Facts, world: ClusterWorld) -> tuple[Facts, Decision]:
        """Returns the facts after the decision too. Partial decisions are joined while they only start some pods."""
        to_store: dict[str, str] = {}
        to_create: dict[Path, Instance] = {}
        write_by = (loop := asyncio.get_running_loop()).time() + _LONGEST_UNRECORDED.total_seconds()
        for part in range(_PARTS_PER_WRITE):
            while isinstance(decision := decide(facts, self._cluster.now()), Need):
                facts = await self._supplier.supplied(facts, decision)
            world.reserve(decision)
            facts, to_store = facts.after(decision), to_store | dict(decision.store)
            to_create |= {each.path: each for each in decision.create}
            only_starts_pods = not (decision.stop or decision.ask) and all(
                each.node.has_pod for each in decision.create
            )
            may_wait = len(to_create) < _PODS_PER_WRITE and (not part or loop.time() < write_by)
            if not (decision.is_partial and only_starts_pods and may_wait):
                break
            # Large runs go on one at a time, so that many of them hold up a small one no more than one does.
            async with self._large_runs if part >= _PARTS_OF_A_SMALL_RUN else contextlib.nullcontext():
                await asyncio.sleep(0)
        assert isinstance(decision, Decision)
        return facts, replace(decision, store=to_store, create=list(to_create.values()))

    async def _advance(self, run: Json, live: _Live) -> datetime | None:
        world = ClusterWorld(self._services, run, live.status.logical_date)
        before = await self._gather(run, live, world)
        while True:
            facts, decision = await self._decide(before, world)
            revision = facts.revision if isinstance(facts.revision, Revision) else None
            if is_restored(run) and decision.status.reason == Reason.REOPENED:
                run = await self._labelled(run)
            is_held = needs_finalizer(run, decision.status, facts.definition, now := self._cluster.now())
            if is_held and _must_hold(run, live, now):
                if (held := await self._finalizers.hold(run, decision.status)) is None:
                    return None
                run, live.anchor = held
                live.check_at = now + _CHECK_ANCHOR_EVERY if "deletionTimestamp" in run["metadata"] else None
            if not (refused := await self._store(facts, decision, live.anchor)):
                break
            # That fails the task whose output it is, which calls for a new decision.
            before = replace(before, refused={**before.refused, **refused})
        live.stored = facts.stored
        run, write_at = await self._record_if_due(run, live, decision, facts.definition)
        if live.status is decision.status:
            live.revision, live.open = revision, None if decision.open is None else list(decision.open)
        try:
            # No pod may write a dataset before that is no longer covered.
            await self._services.publisher.publish(run)
        except Exception:
            await self._act(facts, replace(decision, create=[], start_ahead=[]), live)
            raise
        await self._act(facts, decision, live)
        if not is_held and has_teardown_finalizer(run):
            live.anchor = live.check_at = None
            await self._finalizers.release(run, decision.status)
        if decision.create or decision.is_partial or (has_outbox(run) and not write_at):
            return self._cluster.now()
        return min(filter(None, (decision.wake_at, live.attempts.look_again_at, write_at, live.check_at)), default=None)

    async def _store(self, facts: Facts, decision: Decision, anchor: Json | None) -> dict[str, str]:
        """Returns the first ConfigMap that was refused, with the API server's answer."""
        for name, text in decision.store.items():
            try:
                wanted = config_map(facts.run, name, anchor, data={OUTPUT_KEY: text})
                await store(self._services, facts.body["metadata"]["namespace"], wanted)
            except ApiError as error:
                if not error.refused or name in facts.refused:
                    raise
                return {name: str(error)}
        return {}

    async def _record_if_due(
        self, run: Json, live: _Live, decision: Decision, definition: Definition | None
    ) -> tuple[Json, datetime | None]:
        """Returns the run, and when to write a change that has been put off."""
        status, now = decision.status, self._cluster.now()
        # A create is always preceded by a write, even of nothing new: its version check shows the facts are current.
        makes_something = decision.create or decision.start_ahead or decision.ask
        if not (makes_something or decision.is_partial or is_urgent(live.status, status)):
            if status == live.status:
                return run, None
            if live.written_at and now < live.written_at + _COALESCE and status.phase == "Running":
                return run, live.written_at + _COALESCE
        # The outcome must outlive the run, so it is written before the phase that lets the run be pruned.
        if change := change_to_state(run, live.status, status, definition, self._services.datasets.states.cached, now):
            await self._services.states.change(pipeline_key(run), change)
        if definition and status.finished_at and not live.status.finished_at:
            await self._keep_experience(run, definition, status)
        written = await self._cluster.client.put_status(RUNS, run, live.writer.json_of(status))
        self._cluster.runs.refresh(written)
        for notice in notices(live.status, status):
            self._cluster.events.post(run, *notice)
        self._services.metrics.recorded(pipeline_key(run), live.status, status)
        has_read = status.reads != live.status.reads and not status.finished_at
        live.written, live.status, live.written_at = written["status"], status, self._cluster.now()
        # This comes second, so that only a start that has happened can count as a try. The end notes it again.
        if has_read:
            await self._services.states.change(pipeline_key(run), lambda state: with_start(state, status.reads))
        return written, None

    async def _keep_experience(self, run: Json, definition: Definition, status: PipelineRunStatus) -> None:
        """This only saves later runs some time, so a refusal must not keep the run from ending."""
        key, states = pipeline_key(run), self._services.states
        learn = partial(with_experience, definition=definition, status=status)
        with contextlib.suppress(ApiError, Invalid):
            pipeline = self._cluster.pipelines.get(key)
            if pipeline and not is_restored(pipeline) and learn(state := states.cached(key)) is not state:
                await states.change(key, learn)

    async def _act(self, facts: Facts, decision: Decision, live: _Live) -> None:
        key = key_of(facts.body)

        def note_delay() -> None:
            self._services.metrics.start_delay.observe(self._services.run_queue.waited(key))

        def create(instance: Instance) -> Awaitable[None]:
            if instance.node.has_pod:
                return live.attempts.create(facts, instance, live.anchor, note_delay)
            return live.children.create(facts, instance)

        stopping = (facts.view[instance] for instance in decision.stop)
        results = await asyncio.gather(
            *map(create, decision.create),
            *(live.attempts.stop(each) if each.pod else live.children.stop(key[0], each) for each in stopping),
            *(live.children.ask(key[0], name, request) for name, request in decision.ask.items()),
            return_exceptions=True,
        )
        for result in results:
            if result is not None:
                raise result
        # These come last, so that they cannot take the room of a pod that has work.
        for instance in decision.start_ahead:
            await live.attempts.start_ahead(facts, instance)
