"""Lists the items of a `forEach` by their values, and finds the value of the item that a path lies in."""

from typing import Any, NamedTuple

from dagwright.api.fields import Json, compact_json
from dagwright.api.run import ForEachStatus, Phase
from dagwright.engine.task.outputs import FAILURE, Stored, gathered, saved_value
from dagwright.engine.task.parts import with_parts_as
from dagwright.engine.task.path import Path
from dagwright.remote.entries import Found, item_phases, with_stored
from dagwright.remote.session import Refusal, Session
from dagwright.web.visit import Visit

_ITEMS = 100
# A page reads a list, or the messages of failed items, from at most this many ConfigMaps.
_MOST_CONFIG_MAPS = 50


class Item(NamedTuple):
    path: Path
    value: str | None
    phase: Phase
    message: str | None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) and value.strip() else compact_json(with_parts_as(value, str))


async def _values(session: Session, fan: ForEachStatus) -> list[Any]:
    """Returns none if the list is gone, too long to read, or not for this viewer."""
    if (saved := fan.items) is None or len(saved.stored) > _MOST_CONFIG_MAPS:
        return []
    try:
        return list(await with_stored(session, lambda stored: saved_value(saved, stored, "the list")) or ())
    except Refusal:
        return []


async def _failures(session: Session, fan: ForEachStatus) -> Json:
    def kept(stored: Stored) -> Json:
        return gathered(fan, stored, "why items failed")

    try:
        return await with_stored(session, kept) if fan.failed and len(fan.stored) <= _MOST_CONFIG_MAPS else {}
    except Refusal:
        return {}


async def value_of_item(session: Session, found: Found) -> str | None:
    """Returns the value of the innermost item that the path is or lies in."""
    name, steps = found.path.steps()
    at, fan = Path.of_task(name), None
    for step in steps:
        if isinstance(step, int) and (entry := found.get(at)):
            fan = entry.for_each
        at = at.step(step)
    values = await _values(session, fan) if fan else []
    return _as_text(values[index]) if values and (index := found.path.indexes[-1]) < len(values) else None


async def about_items(visit: Visit, found: Found) -> Json:
    """Returns the page of items that the address asks for, by their state in `only` and their value in `item`."""
    if (fan := found.entry.for_each) is None:
        return {}
    phases, values = item_phases(found), await _values(visit.session, fan)
    only, needle = visit.query.get("only"), visit.query.get("item", "").strip().lower()
    chosen = [position for position, phase in enumerate(phases) if only in (None, "", phase)]
    if needle:
        chosen = [n for n in chosen if n < len(values) and needle in _as_text(values[n]).lower()]
    positions, paging = visit.paged(chosen, _ITEMS)
    has_failures = any(phases[n] is Phase.FAILED for n in positions)
    failures, items = await _failures(visit.session, fan) if has_failures else {}, []
    for n in positions:
        entry = found.get(path := found.path.item(n))
        message = entry.message if entry else failures.get(f"{n}{FAILURE}") if phases[n] is Phase.FAILED else None
        items.append(Item(path, _as_text(values[n]) if n < len(values) else None, phases[n], message))
    counts = {phase: phases.count(phase) for phase in Phase if phase in phases}
    return {"items": items, "paging": paging, "item_counts": counts}
