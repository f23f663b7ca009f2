"""The one merge rule: maps by key, lists of named things by name, and anything else is replaced."""

from typing import Any

from pydantic.alias_generators import to_camel

from dagwright.api.task import KINDS

# Their items are users' data, which may happen to have names.
_REPLACED_LISTS = frozenset({"args", "documents", "default", "enum", "rows", "items", "forEach", "body", "sort"})
# Several mounts can share a volume's name.
_LIST_KEYS = {"volumeMounts": "mountPath"}
# Setting one of these drops the others.
_ALTERNATIVES = {
    "env": {"value", "valueFrom"},
    "schedule": {"cron", "every"},
    "tasks": {to_camel(kind) for kind in KINDS},
}


def _keyed(items: Any, key: str) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) and isinstance(item.get(key), str) for item in items)


def merge(base: Any, over: Any, field: str = "") -> Any:
    """`field` says what is being merged: the key that it stands under, or that the list it is an item of does."""
    if over is None:
        return base
    if isinstance(base, dict) and isinstance(over, dict):
        alternatives = _ALTERNATIVES.get(field, set())
        chosen = {key for key in alternatives if over.get(key) is not None}
        kept = {key: value for key, value in base.items() if not chosen or key in chosen or key not in alternatives}
        return kept | {
            key: merge(kept.get(key), value, "tasks" if field in ("templates", "callbacks") else key)
            for key, value in over.items()
        }
    if field == "envFrom" and isinstance(base, list) and isinstance(over, list):
        return base + [source for source in over if source not in base]
    key = _LIST_KEYS.get(field, "name")
    if field in _REPLACED_LISTS or not (_keyed(base, key) and _keyed(over, key)):
        return over
    # A name that is used twice stays so, to be reported.
    merged, places = list(base), {item[key]: place for place, item in enumerate(base)}
    for item in over:
        if (place := places.pop(item[key], None)) is None:
            merged.append(item)
        else:
            merged[place] = merge(merged[place], item, field)
    return merged
