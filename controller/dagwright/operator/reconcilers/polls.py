"""Carries out a Pipeline's polls: keeps the Pipeline of each, starts its checks, and makes runs of what they list."""

import json
from datetime import datetime
from itertools import islice

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import PipelineRunStatus, RunPhase
from dagwright.api.state import PipelineStateSpec
from dagwright.api.triggers import TriggerSpec
from dagwright.engine.definition.outline import Outline, is_paused
from dagwright.engine.definition.poller import POLL_TASK, poller_name, poller_spec
from dagwright.engine.task.attempts import clipped
from dagwright.engine.task.outputs import OUTPUT_KEY
from dagwright.engine.triggers import events
from dagwright.engine.triggers.poll import Listing, listing_in, next_check
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import CONFIG_MAPS, PIPELINES, ApiError
from dagwright.operator.reconcilers.scheduler import make_run
from dagwright.operator.services import Services

_RUNS_PER_PASS = 100


class Polls:
    def __init__(self, services: Services) -> None:
        self._cluster, self._client, self._states = services.cluster, services.cluster.client, services.states

    async def remove_others(self, key: Key, outline: Outline) -> None:
        """Deletes the pollers of triggers that the Pipeline no longer has."""
        wanted = {poller_name(key[1], trigger) for trigger in outline.triggers if trigger.poll}
        for poller in self._cluster.pollers[key]:
            metadata = poller["metadata"]
            if metadata["name"] not in wanted and "ownerReferences" in metadata:
                await self._client.delete(PIPELINES, *key_of(poller), uid=metadata["uid"])
                self._cluster.pipelines.remove(poller)

    async def _poller(self, pipeline: Json, outline: Outline, trigger: TriggerSpec) -> Json:
        namespace, name = key_of(pipeline)
        own, spec = poller_name(name, trigger), poller_spec(outline.spec, name, trigger)
        owner = {"apiVersion": names.API_VERSION, "kind": "Pipeline", "name": name, "uid": pipeline["metadata"]["uid"]}
        metadata = {"name": own, "ownerReferences": [owner], "labels": {names.NO_BACKUP: "true"}}
        if (found := self._cluster.pipelines.get((namespace, own))) is None:
            body = {"apiVersion": names.API_VERSION, "kind": "Pipeline", "metadata": metadata, "spec": spec}
            found = await self._client.create(PIPELINES, namespace, body)
        elif found["spec"].get("pollsFor") != name:
            raise ApiError(403, f"the poll needs the name {own}, which another Pipeline has; give the trigger a name")
        elif (found["spec"], found["metadata"].get("ownerReferences")) != (spec, [owner]):
            found = await self._client.replace(
                PIPELINES, found | {"metadata": found["metadata"] | metadata, "spec": spec}
            )
        self._cluster.pipelines.put(found)
        return found

    async def _listing(self, check: Json) -> Listing | str:
        """Takes a check that has ended, and returns what is wrong with it if it has no listing."""
        (namespace, name), status = key_of(check), PipelineRunStatus.model_validate(check["status"])
        if status.phase is not RunPhase.SUCCEEDED:
            return f"the check {name} ended as {status.phase}: {status.message}"
        entry = status.tasks[POLL_TASK]
        text = entry.output or "null"
        if entry.output_in_store:
            return f"the check {name} gave {entry.output_in_store}; a poll lists at most 1,000 KiB of JSON at a time"
        if entry.output_config_map:
            stored = await self._client.get(CONFIG_MAPS, namespace, entry.output_config_map)
            text = (stored or {}).get("data", {}).get(OUTPUT_KEY, "null")
        try:
            return listing_in(json.loads(text))
        except Invalid as invalid:
            return f"in the check {name}, {invalid}"

    async def _take(self, key: Key, trigger: TriggerSpec, check: Json, now: datetime) -> None:
        """Makes some of the runs that a check calls for. Once all are recorded, the check has been dealt with."""
        listing, state = await self._listing(check), self._states.cached(key)
        known = events.state_of(state, trigger)
        if isinstance(listing, Listing) and (new := events.unknown(known, listing.events, now)):
            if (room := events.room_for_ids(state, now)) <= 0:
                raise ApiError(403, events.why_full(trigger))
            made = list(islice((each for each in listing.events if each in new), min(room, _RUNS_PER_PASS)))
            for each in made:
                for wanted in events.runs_for_event(key[1], trigger, listing.events[each]):
                    if not events.is_past(await make_run(self._cluster, key[0], wanted), trigger, known, now):
                        break
            await self._states.change(
                key,
                lambda state: events.with_ids(
                    state, trigger, events.unknown(events.state_of(state, trigger), made, now), now
                ),
            )
            if len(made) < len(new):
                return

        def checked(state: PipelineStateSpec) -> PipelineStateSpec:
            if events.state_of(state, trigger).checks != known.checks:
                return state
            done = {
                "checks": known.checks + 1,
                "checked_at": datetime.fromisoformat(check["metadata"]["creationTimestamp"]),
            }
            if isinstance(listing, str):
                return events.with_trigger(state, trigger, trouble=clipped(listing), **done)
            state = events.with_listing(state, trigger, set(listing.events), now)
            return events.with_trigger(state, trigger, trouble=None, cursor=listing.cursor or known.cursor, **done)

        await self._states.change(key, checked)

    async def catch_up(self, pipeline: Json, outline: Outline, trigger: TriggerSpec, now: datetime) -> datetime | None:
        """Returns when to look again."""
        assert trigger.poll
        key, poller = key_of(pipeline), await self._poller(pipeline, outline, trigger)
        known = events.state_of(self._states.cached(key), trigger)
        wanted = next_check(poller, known)
        check = self._cluster.runs.get((key[0], wanted["metadata"]["name"]))
        if is_paused(pipeline) or (check and "finishedAt" not in check.get("status", {})):
            return None
        if not check and known.checked_at and (due := known.checked_at + trigger.poll.interval) > now:
            return due
        if events.state_of(await self._states.fresh(key), trigger) == known:
            if check:
                await self._take(key, trigger, check, now)
            else:
                await make_run(self._cluster, key[0], wanted)
        return now
