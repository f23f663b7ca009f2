"""Carries over the updates of assets that have yet to start a run of a DAG."""

from collections.abc import Sequence

from dagwright.airflow.assets import dataset_name
from dagwright.api.fields import Json
from dagwright.api.names import digest
from dagwright.api.state import PipelineStateSpec
from dagwright.api.triggers import TriggerSpec
from dagwright.engine.triggers import events, updates

# Every version is later than this one, so the dataset counts as updated for this trigger and for no other.
_BEFORE_ALL = updates.UNSEEN - 1


def _names_of(asset: Json) -> set[str]:
    """The import names a dataset by the asset's name or URI, and by a digest if a variable may have set that."""
    texts = (text for each in asset.values() for text in (each, f"asset-{digest(each)}"))
    return {dataset_name({"name": text}) for text in texts}


def with_updates(
    state: PipelineStateSpec, triggers: Sequence[TriggerSpec], assets: Sequence[Json]
) -> PipelineStateSpec:
    updated = {name for asset in assets for name in _names_of(asset)}
    for trigger in triggers:
        if owed := dict.fromkeys(sorted(updated & {*trigger.dataset_names}), _BEFORE_ALL):
            state = events.with_trigger(state, trigger, versions=events.state_of(state, trigger).versions | owed)
    return state


def is_awaited(asset: Json, triggers: Sequence[TriggerSpec]) -> bool:
    return any(_names_of(asset) & {*trigger.dataset_names} for trigger in triggers)
