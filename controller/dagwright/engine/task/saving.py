"""Keeps outputs and lists: in status while they are small, and otherwise in ConfigMaps."""

import json
from typing import Any

from dagwright.api import limits
from dagwright.api.names import digest, slug
from dagwright.api.run import Saved
from dagwright.engine import effort
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.needs import NeedsConfigMaps
from dagwright.engine.run.table import inline_bytes
from dagwright.engine.task import outputs, parts
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import Instance
from dagwright.runner.protocol import TaskError

_PIECE_CHARACTERS = 900 * limits.KIB
_IN_ASCII = json.JSONEncoder(separators=(",", ":"))


def _fits_inline(draft: Draft, size: int) -> bool:
    return size <= min(limits.INLINE_OUTPUT_BYTES, limits.ALL_INLINE_OUTPUTS_BYTES - draft.table.inline_bytes)


def _name_for(draft: Draft, text: str) -> str:
    """Names a ConfigMap by its content, as a decision that is made again after a crash may gather other items."""
    effort.spend(len(text) // 200)
    return f"{slug(draft.run.name, 20)}-output-{digest(draft.run.uid, text, length=14)}"


def _store(draft: Draft, texts: dict[str, str], what: str) -> None:
    for name in texts.keys() & draft.facts.refused:
        raise TaskError(f"{what} could not be stored: {draft.facts.refused[name]}")
    draft.store |= texts


def _store_output(draft: Draft, text: str) -> str:
    size = len(text.encode())
    if size > limits.INPUT_BYTES:
        raise TaskError("the output is over 1,000 KiB as JSON; write the data to the workspace")
    if draft.table.stored_bytes + size > limits.ALL_STORED_OUTPUTS_BYTES:
        raise TaskError(
            f"the outputs of this run would pass their limit of {limits.ALL_STORED_OUTPUTS_BYTES // limits.MIB} "
            "MiB; return data as a table, as bytes or as a file, which go to the store"
        )
    _store(draft, {(name := _name_for(draft, text)): text}, "the output")
    return name


def keep_output(draft: Draft, text: str) -> dict[str, Any]:
    """Returns the fields of an entry that hold or refer to the output. Raises TaskError."""
    if _fits_inline(draft, size := len(text.encode())):
        return {"output": text}
    return {"output_config_map": _store_output(draft, text), "output_bytes": size}


def size_of(value: Any) -> int:
    """Counts the effort of writing a value as JSON, so that a large one is not written on the event loop."""
    effort.spend(1 + (len(value) // 100 if isinstance(value, str) else 0))
    within = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(size_of, within))


def save(draft: Draft, value: Any, what: str) -> Saved:
    """Keeps a value of any size. `what` names it in an error, and is unique in the run. Raises TaskError."""

    def written() -> tuple[str, bool, dict[str, str]]:
        size_of(value)
        # In ASCII, so that it can be cut anywhere.
        text, has_parts = parts.text_of(value, _IN_ASCII.encode)
        pieces = (text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS))
        return text, has_parts, {_name_for(draft, f"{place}{piece}"): piece for place, piece in enumerate(pieces)}

    text, has_parts, pieces = draft.cache.value(("saved", what), [value], written, keep=False)
    if len(text) < 100 or _fits_inline(draft, len(text)):
        return Saved(text=text, has_parts=has_parts)
    _store(draft, pieces, what)
    return Saved(stored=list(pieces), has_parts=has_parts)


def gather(draft: Draft, item: Instance, text: str, *, has_parts: bool = False, mark: str = "") -> None:
    """Adds what is kept of an item to its `forEach`. Many are stored at a time. Raises TaskError."""
    entry = draft[item.whole]
    assert entry.for_each
    fan, position = entry.for_each, f"{item.indexes[-1]}{mark}"
    kept = fan.outputs | {position + outputs.WITH_PARTS * has_parts: text}
    kept.pop(position + outputs.WITH_PARTS * (not has_parts), None)
    effort.spend(len(kept) // 5)
    size = inline_bytes(kept.values())
    if size <= limits.GATHERED_INLINE_BYTES and _fits_inline(draft, len(text.encode())):
        draft[item.whole] = changed(entry, for_each=fan.model_copy(update={"outputs": kept}))
        return
    if len(fan.stored) >= limits.GATHERED_PARTS:
        raise TaskError(f"the items' outputs need over {limits.GATHERED_PARTS} ConfigMaps; output files")
    name = _store_output(draft, "{" + ",".join(f'"{key}":{each}' for key, each in kept.items()) + "}")
    fan = fan.model_copy(update={"outputs": {}, "stored": [*fan.stored, name]})
    draft[item.whole] = changed(entry, for_each=fan, output_bytes=entry.output_bytes + size)


def show_small_output(draft: Draft, container: Instance) -> None:
    """Writes the output of a group or a `forEach` that has ended into its entry like any other, if it is small."""
    entry, within = draft[container], draft.table.descendants(container)
    fans = [fan for each in (container, *within) if (fan := draft[each].for_each)]
    if container.indexes or len(within) > 100 or sum(fan.count for fan in fans) > 500:
        return
    if any(draft[each].output_bytes for each in (container, *within)) or not entry.started_at:
        return
    try:
        text, has_parts = parts.text_of(value := outputs.value_of(outputs.source_of(container.path, draft.get), {}, ""))
    except NeedsConfigMaps:
        # A part of it is stored, so it is not small.
        return
    if _fits_inline(draft, len(text.encode())):
        draft[container] = changed(entry, output=text, output_in_store=parts.in_words(value) if has_parts else None)
