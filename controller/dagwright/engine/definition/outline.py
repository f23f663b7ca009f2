"""An outline is the part of a definition that is needed between runs. One is in memory for every Pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta, tzinfo

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.needs import Need
from dagwright.api.params import Param
from dagwright.api.schedule import History
from dagwright.api.triggers import TriggerSpec
from dagwright.engine.definition.compile import Definition, define
from dagwright.engine.definition.graph import take_apart
from dagwright.engine.definition.lint import warnings_of
from dagwright.engine.schedule.timetable import Timetable

_BYTES_PER_VALUE = 60
_BYTES_PER_PARAM = 1000


@dataclass(frozen=True, eq=False)
class Outline:
    # This has its bases merged in.
    spec: Json
    timetable: Timetable | None
    zone: tzinfo
    max_active_runs: int
    history: History
    params: Mapping[str, Param]
    vars_from: list[str]
    files_from: list[str]
    tasks: tuple[str, ...]
    has_failure_callback: bool
    # The run or its first task is late this long after the run's creation.
    late_after: timedelta | None
    warnings: list[str]
    # It takes at most about this many bytes of memory, with what it shares with the Pipeline and its bases.
    size: int
    needs: Sequence[Need]
    reruns_stale: bool
    produces: Sequence[str]
    triggers: Sequence[TriggerSpec]
    # Runs that read and save `state` go one at a time, also those of backfills.
    has_state: bool

    @property
    def triggered_by(self) -> list[str]:
        return list(dict.fromkeys(name for trigger in self.triggers for name in trigger.dataset_names))

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys(need.dataset for need in self.needs))


def outline_of(spec: Json, definition: Definition | None = None) -> Outline:
    """Compiles the spec, unless its definition is given. Raises Invalid."""
    if definition is None:
        outline = outline_of(spec, definition := define(spec))
        take_apart(definition.nodes.values())
        return outline
    parsed, warnings = definition.spec, [str(warning) for warning in warnings_of(definition)]
    return Outline(
        spec,
        definition.timetable if definition.tasks else None,
        definition.zone,
        1 if definition.remembers else parsed.max_active_runs,
        parsed.history,
        parsed.params,
        parsed.vars_from,
        parsed.files_from,
        tuple(definition.tasks),
        ("", "failure") in definition.callbacks,
        min(filter(None, (parsed.late_after, *definition.late_after.values())), default=None),
        warnings,
        2000 + _BYTES_PER_VALUE * (definition.values + len(definition.nodes)) + _BYTES_PER_PARAM * len(parsed.params),
        parsed.needs if definition.tasks else (),
        parsed.when_stale == "Rerun",
        tuple(definition.produces),
        parsed.triggers if definition.tasks else (),
        bool(definition.remembers),
    )


def is_paused(pipeline: Json) -> bool:
    annotation = pipeline["metadata"].get("annotations", {}).get(names.PAUSED, "false")
    return pipeline["spec"].get("paused") is True or annotation.lower() != "false"
