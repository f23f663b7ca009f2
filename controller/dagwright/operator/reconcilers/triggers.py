"""Makes the runs that a Pipeline's triggers start: create the run, then record its cause."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.state import PipelineStateSpec
from dagwright.api.triggers import TriggerSpec
from dagwright.engine.datasets.needs import trouble_with
from dagwright.engine.definition.outline import Outline, is_paused
from dagwright.engine.triggers import events, updates
from dagwright.kube.cache import Key, key_of
from dagwright.operator.caches.cluster import labels, pipeline_key
from dagwright.operator.reconcilers.scheduler import make_run
from dagwright.operator.services import Services


class EventIds:
    """Records the ids of the events whose runs exist, whoever has made those. Until then the runs stand for them."""

    def __init__(self, services: Services) -> None:
        self._states, self._runs = services.states, services.cluster.runs
        # For each pipeline, this has the latest run of each trigger and key that has come since it was last looked at.
        self._unrecorded: defaultdict[Key, dict[tuple[str, str], Json]] = defaultdict(dict)
        services.cluster.runs.listeners.append(self._run_changed)
        for run in services.cluster.runs.all():
            self._run_changed(None, run, False)

    def _run_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if (
            new
            and not (old and old["metadata"]["uid"] == new["metadata"]["uid"])
            and all(event := events.event_in(new))
        ):
            runs, own = self._unrecorded[pipeline_key(new)], {"metadata": new["metadata"]}
            runs[event] = max(runs.get(event, own), own, key=lambda each: each["metadata"]["creationTimestamp"])

    def forget(self, key: Key) -> None:
        """Takes a pipeline that is missing. It may only be late, so the runs that still exist are kept."""
        if left := {event: run for event, run in self._unrecorded.pop(key, {}).items() if self._runs.get(key_of(run))}:
            self._unrecorded[key] = left

    def must_keep(self, run: Json) -> bool:
        return events.event_in(run) in self._unrecorded.get(pipeline_key(run), ())

    async def record(self, key: Key, outline: Outline, now: datetime) -> None:
        seen = dict(self._unrecorded.get(key, {}))
        # The receiver may know of a trigger before this process does.
        others = sorted({title for title, _ in seen} - {trigger.title for trigger in outline.triggers})
        triggers = [
            *outline.triggers,
            *(TriggerSpec.model_construct(name=title) for title in others[: limits.TRIGGERS]),
        ]

        def recorded(state: PipelineStateSpec) -> PipelineStateSpec:
            for trigger in triggers:
                known = events.state_of(state, trigger)
                own = ((event, run) for (title, event), run in seen.items() if title == trigger.title)
                keys = (event for event, run in own if not events.is_past(run, trigger, known, now))
                if new := events.unknown(known, keys, now):
                    room = max(0, events.room_for_ids(state, now) + limits.EVENT_IDS // 10)
                    state = events.with_ids(state, trigger, sorted(new)[:room], now)
            return events.tidied(state, outline.triggers, now)

        if (seen or self._states.cached(key).triggers) and recorded(known := self._states.cached(key)) != known:
            await self._states.change(key, recorded)
        if left := {event: run for event, run in self._unrecorded.pop(key, {}).items() if seen.get(event) is not run}:
            self._unrecorded[key] = left


def webhooks_let_go_at(runs: Iterable[Json], now: datetime) -> dict[tuple[str, str], datetime]:
    """Returns until when the runs of each event that was posted lately must be kept.

    A receiver looks for an id and then creates its run. No run of that id may have gone in between.
    """
    posted = (run for run in runs if labels(run).get(names.TRIGGER) == "webhook")
    made = sorted(
        (datetime.fromisoformat(run["metadata"]["creationTimestamp"]), events.event_in(run)) for run in posted
    )
    return {event: until for at, event in made if (until := at + 2 * limits.WEBHOOK_TIME) > now}


class DatasetTriggers:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster, self._states = services, services.cluster, services.states

    def _versions(
        self, pipeline: Json, trigger: TriggerSpec, state: PipelineStateSpec
    ) -> tuple[dict[str, int], dict[str, int]]:
        """Returns the versions that have had their run, and the current ones."""
        key, metadata = key_of(pipeline), pipeline["metadata"]
        created_at, current, earlier = datetime.fromisoformat(metadata["creationTimestamp"]), {}, {}
        known = events.state_of(state, trigger).versions
        for name in trigger.dataset_names:
            found = self._services.datasets.coverage(key[0], name)
            current[name] = found.version if found else updates.UNSEEN
            # The controller may have been away while the Pipeline was created and the dataset then updated.
            is_since = found and found.updated_at and found.updated_at > created_at
            is_first_look = metadata["generation"] == 1 and trigger.title not in state.triggers
            earlier[name] = current[name] - bool(is_since and (is_first_look or known.get(name) == updates.UNSEEN))
        runs = (updates.versions_in(run, trigger) for run in self._cluster.runs_for_updates[key])
        return updates.taken(known, current, runs, earlier), current

    def awaited(self, pipeline: Json, outline: Outline) -> list[str]:
        """Names the datasets that its triggers lack an update of, if that is not plain from the spec."""
        key, told = key_of(pipeline), []
        for trigger in (each for each in outline.triggers if each.datasets):
            taken, current = self._versions(pipeline, trigger, self._states.cached(key))
            for name in (name for name in current if current[name] <= taken[name]):
                trouble = trouble_with(self._services.datasets.coverage(key[0], name))
                if trouble or (trigger.datasets and trigger.datasets.all and updates.has_any(taken, current)):
                    told.append(name + trouble)
        return told

    async def catch_up(self, pipeline: Json, outline: Outline, trigger: TriggerSpec) -> None:
        key = key_of(pipeline)

        def wanted(state: PipelineStateSpec) -> Json | None:
            taken, current = self._versions(pipeline, trigger, state)
            # Updates that come while there is no room share one run.
            has_room = self._services.run_slots.count_active(key) < outline.max_active_runs
            is_due = has_room and not is_paused(pipeline) and updates.is_due(trigger, taken, current)
            return updates.run_for_updates(key[1], trigger, taken, current) if is_due else None

        def recorded(state: PipelineStateSpec) -> PipelineStateSpec:
            return events.with_trigger(state, trigger, versions=self._versions(pipeline, trigger, state)[0])

        async def record() -> None:
            if recorded(known := self._states.cached(key)).triggers != known.triggers:
                await self._states.change(key, recorded)

        # The next run's name follows from what is recorded. An outdated state would give that of a pruned run.
        await record()
        if wanted(self._states.cached(key)) and (run := wanted(await self._states.fresh(key))):
            await make_run(self._cluster, key[0], run)
            await record()
