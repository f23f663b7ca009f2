"""Decides where variables go, and which have changed in Airflow since they were copied."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from dagwright.airflow.cut_over.report import Report
from dagwright.airflow.secrets import Secrets, is_sensitive
from dagwright.runner.airflow.names import variable_key
from dagwright.runner.airflow.set_variables import record_of, still_counts, value_in
from dagwright.runner.naming import digest

Keys = dict[str, str]
# Each object that holds variables has a digest of what Airflow had for them under this key.
COPIED = "dagwright.from-airflow"
# An object holds 1 MiB. The rest is for keys that others add.
ROOM = 900_000
_NAMED_SECRET = re.compile(
    r"""(?i)(pass\w*|pwd|secret|token|credential|auth|key|sig)s?\\?["']?\s*[:=]|-----BEGIN|:\S*@"""
)
_LIKE_A_TOKEN = re.compile(r"(?=[A-Za-z+/=]*\d)(?=[\d+/=]*[A-Za-z])[A-Za-z\d+=]{20,}")


def looks_secret(name: str, value: str, known: Iterable[str] = ()) -> bool:
    by_value = _NAMED_SECRET.search(value) or _LIKE_A_TOKEN.search(value) or Secrets(set()).found_in(value)
    return bool(is_sensitive(name) or by_value or any(each in value for each in known))


def split(values: Keys, plain: Sequence[str], known: Sequence[str], report: Report) -> tuple[Keys, Keys]:
    """Returns what may go to Git, and the rest. A secret can look like anything, so only what the user names may go."""
    named = [name for name in values if any(fnmatchcase(name, pattern) for pattern in plain)]
    doubtful = {name for name in named if looks_secret(name, values[name], known)}
    report.remarks.add("These match --plain but look secret, so they stay out of the folder:", *doubtful)
    public = {name: values[name] for name in named if name not in doubtful}
    return public, {name: value for name, value in values.items() if name not in public}


def size_of(keys: Mapping[str, str]) -> int:
    return sum(len(key) + len(value.encode(errors="surrogateescape")) for key, value in keys.items())


def fitting(values: Keys, place: str, report: Report) -> Keys:
    """Leaves out the largest values until the rest fit in one object, with their digests."""
    kept, room = {}, ROOM
    for name, value in sorted(values.items(), key=lambda each: len(each[1])):
        if (room := room - size_of({name: value}) - len(name) - 20) >= 0:
            kept[name] = value
        else:
            report.lost.add(f"These do not fit in {place}, which holds 1 MiB:", name)
    return dict(sorted(kept.items()))


def _mark(value: str | None) -> str:
    return digest(value, length=16)


def _marks_in(keys: Mapping[str, str]) -> Keys:
    return {key: mark for key, _, mark in (line.partition(" ") for line in keys.get(COPIED, "").splitlines())}


def _listed(marks: Keys) -> Keys:
    return {COPIED: "".join(f"{key} {mark}\n" for key, mark in sorted(marks.items()))}


def as_keys(variables: Keys) -> Keys:
    keys = {variable_key(name): value for name, value in variables.items()}
    return keys | _listed({key: _mark(value) for key, value in keys.items()})


class Changes(NamedTuple):
    # These are to be set in the Secret that tasks write.
    keys: Keys
    carried: list[str]
    conflicts: list[str]
    # These are the keys of variables that were copied, and that Airflow no longer has.
    deleted: list[str]


def _given(layers: Sequence[Keys]) -> Keys:
    return {key: value for layer in reversed(layers[1:]) for key, value in layer.items()}


def _set_here(layers: Sequence[Keys]) -> dict[str, str | None]:
    """Returns what tasks have set or deleted."""
    given, records = _given(layers), {key: text for key, text in layers[0].items() if key != COPIED}
    return {key: value_in(text) for key, text in records.items() if still_counts(text, given.get(key))}


def to_copy(in_airflow: Keys, layers: Sequence[Keys]) -> Keys:
    """Keeps the given value of each variable that has been set in the cluster, as a new one would undo that."""
    given, in_use = _given(layers), _set_here(layers)
    kept = {key: given[key] for key in in_use if key in given}
    return {name: value for name, value in in_airflow.items() if variable_key(name) not in in_use} | kept


def changes(in_airflow: Keys, layers: Sequence[Keys], prefer: str | None) -> Changes:
    """Compares each variable in Airflow and in the cluster with what it was when it was last copied.

    `layers` has the keys of the objects in the order in which a task looks, starting with the one that tasks write.
    """
    current = {**(given := _given(layers)), **_set_here(layers)}
    copied = {key: mark for layer in reversed(layers) for key, mark in _marks_in(layer).items()}
    found, marks = Changes({}, [], [], []), _marks_in(layers[0])
    for name, value in in_airflow.items():
        key, mark = variable_key(name), _mark(value)
        if mark == copied.get(key):
            continue
        is_on_both_sides = key in current and current[key] != value and _mark(current[key]) != copied.get(key)
        if is_on_both_sides and prefer is None:
            found.conflicts.append(name)
            continue
        marks[key] = mark
        if current.get(key) != value and not (is_on_both_sides and prefer == "cluster"):
            found.keys[key] = record_of(value, given.get(key))
            found.carried.append(name)
    found.keys.update(_listed(marks) if marks != _marks_in(layers[0]) else {})
    gone = copied.keys() - {variable_key(name) for name in in_airflow}
    found.deleted.extend(key for key in gone if current.get(key) is not None)
    return found
