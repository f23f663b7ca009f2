"""Makes one run for each id of an event, and remembers the ids for longer than their runs."""

import base64
import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from dagwright.api import limits, names
from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import FieldPath, Invalid, Problem, json_bytes
from dagwright.api.run import Trigger
from dagwright.api.state import PipelineStateSpec, SeenIds, TriggerState
from dagwright.api.triggers import TriggerSpec
from dagwright.engine.schedule.run_dates import undated_run

# Ids that are seen within this share of `keepIds` are stored together, and forgotten together.
_BATCHES = 50
_KEY_CHARACTERS = 12
_NOTHING_YET = TriggerState.model_construct()


class Event(NamedTuple):
    id: str
    params: Json

    @property
    def key(self) -> str:
        return base64.urlsafe_b64encode(hashlib.sha256(self.id.encode()).digest()).decode()[:_KEY_CHARACTERS]


def event_of(given_id: Any, params: Any, at: FieldPath = ()) -> Event:
    """Raises Invalid."""
    if isinstance(given_id, bool) or not isinstance(given_id, str | int) or given_id == "":
        cause = "is required" if given_id in (None, "") else "must be text or a whole number"
        raise Invalid([Problem((*at, "id"), f"{cause}, as it tells a new event from one that comes again")])
    if json_bytes(given_id, (*at, "id")) and len(str(given_id)) > limits.EVENT_ID_CHARACTERS:
        raise Invalid([Problem((*at, "id"), f"is longer than {limits.EVENT_ID_CHARACTERS:,} characters")])
    if not isinstance(params, dict | None):
        raise Invalid([Problem((*at, "params"), f"must be a map, not {compact_json(params):.60}")])
    return Event(str(given_id), params or {})


def runs_for_event(pipeline: str, trigger: TriggerSpec, event: Event) -> Iterator[Json]:
    """Yields the event's run under one name after another. Each is for when a past run still has the one before.

    The same id always gets the same names, so the API server refuses a second run for it.
    """
    kind, mark = Trigger.WEBHOOK if trigger.webhook else Trigger.POLL, f"{trigger.title}/{event.key}"
    for repeat in count():
        run = undated_run(pipeline, f"{mark}/{repeat}", kind, {names.EVENT: mark, names.EVENT_ID: event.id})
        yield run | {"spec": run["spec"] | ({"params": event.params} if event.params else {})}


def is_past(run: Json, trigger: TriggerSpec, known: TriggerState, now: datetime) -> bool:
    """Tells whether a run is too old to stand for its event's id, so that only the record of ids counts."""
    made_at = datetime.fromisoformat(run["metadata"]["creationTimestamp"])
    if trigger.poll:
        return known.checked_at is not None and made_at < known.checked_at
    return made_at + max(trigger.keep_ids, 2 * limits.WEBHOOK_TIME) < now


def event_in(run: Json) -> tuple[str, str]:
    """Returns the trigger and the key of the event that a run is for. Both are empty if it is for none."""
    title, _, key = run["metadata"].get("annotations", {}).get(names.EVENT, "").partition("/")
    return (title, key) if len(key) == _KEY_CHARACTERS and " " not in key and len(title) <= 30 else ("", "")


@lru_cache(maxsize=256)
def _keys(digests: str) -> frozenset[str]:
    return frozenset(digests.split())


def state_of(state: PipelineStateSpec, trigger: TriggerSpec) -> TriggerState:
    return state.triggers.get(trigger.title, _NOTHING_YET)


def with_trigger(state: PipelineStateSpec, trigger: TriggerSpec, **fields: Any) -> PipelineStateSpec:
    changed = state_of(state, trigger).model_copy(update=fields)
    return state.model_copy(update={"triggers": state.triggers | {trigger.title: changed}})


def unknown(known: TriggerState, keys: Iterable[str], now: datetime) -> set[str]:
    """Returns the keys that have not started a run, as far as is remembered."""
    left = set(keys)
    for digests in (known.listed, *(each.digests for each in known.ids if each.until > now)):
        left = {key for key in left if key not in digests} if len(left) < 20 else left - _keys(digests)
    return left


def room_for_ids(state: PipelineStateSpec, now: datetime) -> int:
    triggers = state.triggers.values()
    texts = [*(each.listed for each in triggers), *(ids.digests for t in triggers for ids in t.ids if ids.until > now)]
    return limits.EVENT_IDS - sum((len(text) + 1) // (_KEY_CHARACTERS + 1) for text in texts)


def why_full(trigger: TriggerSpec) -> str:
    remedy = "list fewer with a cursor, or lower keepIds" if trigger.poll else "lower keepIds"
    return f"the trigger {trigger.title} starts no more runs, as {limits.EVENT_IDS:,} ids are remembered; {remedy}"


def troubles(state: PipelineStateSpec, triggers: Sequence[TriggerSpec], now: datetime) -> list[str]:
    """Says what keeps any of these from starting runs."""
    found = [trouble for each in triggers if each.poll and (trouble := state_of(state, each).trouble)]
    return found + [why_full(each) for each in triggers if each.webhook and room_for_ids(state, now) <= 0]


def with_ids(state: PipelineStateSpec, trigger: TriggerSpec, keys: Collection[str], now: datetime) -> PipelineStateSpec:
    """Remembers these for at least `keepIds`."""
    batches, until = [each for each in state_of(state, trigger).ids if each.until > now], now + trigger.keep_ids
    if keys and batches and batches[-1].until >= until:
        batches[-1] = batches[-1].model_copy(update={"digests": " ".join([batches[-1].digests, *sorted(keys)])})
    elif keys:
        batches.append(SeenIds(until=until + trigger.keep_ids / _BATCHES, digests=" ".join(sorted(keys))))
    return with_trigger(state, trigger, ids=batches)


def with_listing(state: PipelineStateSpec, trigger: TriggerSpec, keys: set[str], now: datetime) -> PipelineStateSpec:
    """Takes all that a poll now lists. The time of those that it no longer lists begins to run out."""
    known = state_of(state, trigger)
    batches = (each.model_copy(update={"digests": " ".join(sorted(_keys(each.digests) - keys))}) for each in known.ids)
    state = with_trigger(state, trigger, ids=[each for each in batches if each.digests], listed=" ".join(sorted(keys)))
    return with_ids(state, trigger, _keys(known.listed) - keys, now)


def tidied(state: PipelineStateSpec, triggers: Iterable[TriggerSpec], now: datetime) -> PipelineStateSpec:
    """Applies a `keepIds` that was lowered, and lets the ids of a trigger that was removed run out."""
    kept = {}
    by_title = {trigger.title: trigger for trigger in triggers}
    for title, known in state.triggers.items():
        if trigger := by_title.get(title):
            latest = now + trigger.keep_ids * (1 + 2 / _BATCHES)
            is_cut = any(each.until > latest for each in known.ids)
            batches = [each.model_copy(update={"until": min(each.until, now + trigger.keep_ids)}) for each in known.ids]
            kept[title] = known.model_copy(update={"ids": batches}) if is_cut else known
        elif known.listed:
            gone = TriggerSpec.model_construct(name=title)
            kept[title] = state_of(with_listing(state, gone, set(), now), gone).model_copy(update={"versions": {}})
        elif any(each.until > now for each in known.ids):
            kept[title] = known.model_copy(update={"versions": {}})
    return state.model_copy(update={"triggers": kept})
