"""Keeps the versions of the datasets that a pipeline's runs were made from."""

from collections.abc import Callable, Sequence

from dagwright.api import limits
from dagwright.api.needs import Input, Read
from dagwright.api.state import PipelineStateSpec
from dagwright.api.timeline import Timeline, latest_part


def input_for(inputs: Sequence[Input], dataset: str, offset: int) -> Input:
    """After an edit of its offset, a need goes on with what was read under the old one."""
    same = [each for each in inputs if each.dataset == dataset]
    found = min(same, key=lambda each: each.offset != offset, default=Input(dataset=dataset))
    return found.model_copy(update={"offset": offset})


def _changed(
    state: PipelineStateSpec, reads: Sequence[Read], change: Callable[[Input, Timeline], Input]
) -> list[Input]:
    room = limits.INPUTS_BYTES // max(2 * len(reads), 1)
    inputs = (change(input_for(state.inputs, read.dataset, read.offset), read.versions) for read in reads)
    return [
        each.model_copy(update={"versions": latest_part(each.versions, room), "tried": latest_part(each.tried, room)})
        for each in inputs
    ]


def with_start(state: PipelineStateSpec, reads: Sequence[Read]) -> PipelineStateSpec:
    """Notes a run that has been made or has started. Until it succeeds, its interval is as stale as it was."""

    def started(known: Input, read: Timeline) -> Input:
        versions = known.versions.overlaid(read - known.versions)
        return known.model_copy(update={"versions": versions, "tried": known.tried.overlaid(read)})

    return state.model_copy(update={"inputs": _changed(state, reads, started)})


def with_success(state: PipelineStateSpec, reads: Sequence[Read]) -> PipelineStateSpec:
    def succeeded(known: Input, read: Timeline) -> Input:
        return known.model_copy(update={"versions": known.versions.overlaid(read), "tried": known.tried - read})

    # The run may have pinned other needs than the Pipeline has now.
    own = {(read.dataset, read.offset) for read in reads}
    others = [each for each in state.inputs if (each.dataset, each.offset) not in own]
    return state.model_copy(update={"inputs": [*_changed(state, reads, succeeded), *others]})
