"""Leads to stored runs by name and by logical date, through empty objects whose keys say all.

Each run has three of these markers:

    names/HASH/MORE-OF-IT_CREATED_FINISHED_UID
    pipelines/PIPELINE/PHASE/MONTH[/DAY[/HOUR]]/POSITION
    dates/PHASE/MONTH/DAY/HOUR/POSITION

A volume can only list a whole folder, so markers are spread over folders that stay small. A marker's key follows from
its run alone, and no object is shared by two runs, so replicas need no locks.
"""

import asyncio
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.positions import END, digits_of, position_of, uid_at
from dagwright.api.run import BY_INTERVAL
from dagwright.store.objects import Objects, checked_key

# A position's month, day and hour end after this many digits.
_MONTH, _DAY, _HOUR = 6, 8, 10
_FOLDERS_AT_ONCE = 16
_FEW = 50


def _name_prefix(name: str) -> tuple[str, str]:
    digest = names.digest(name, length=19)
    return f"names/{digest[:3]}", f"{digest[3:]}_"


def _timeline(pipeline: str | None, phase: str) -> str:
    return checked_key(f"pipelines/{names.label_value(pipeline)}" if pipeline else "dates", phase)


def _depth(status: Json) -> int:
    """Chooses how finely a pipeline's folders are divided. A daily pipeline must not cost a folder for each run."""
    if status.get("trigger") not in BY_INTERVAL or "standsUntil" not in status:
        return _DAY
    gap = datetime.fromisoformat(status["standsUntil"]) - datetime.fromisoformat(status["logicalDate"])
    return _MONTH if gap >= timedelta(hours=1) else _DAY if gap >= timedelta(minutes=1) else _HOUR


def _on(timeline: str, position: str, depth: int) -> str:
    dated = position[:depth]
    return checked_key(timeline, *filter(None, (dated[:_MONTH], dated[_MONTH:_DAY], dated[_DAY:])), position)


def markers_of(run: Json) -> list[str]:
    metadata, status, position = run["metadata"], run["status"], position_of(run)
    folder, prefix = _name_prefix(metadata["name"])
    created, finished = map(datetime.fromisoformat, (metadata["creationTimestamp"], status["finishedAt"]))
    # Creation is told in whole seconds, within which a name can be used twice.
    order = f"{digits_of(created)}_{digits_of(finished)}{finished:%f}"
    return [
        checked_key(folder, f"{prefix}{order}_{metadata['uid']}"),
        _on(_timeline(run["spec"]["pipeline"], status["phase"]), position, _depth(status)),
        _on(_timeline(None, status["phase"]), position, _HOUR),
    ]


async def uids_named(objects: Objects, name: str) -> list[str]:
    """Returns the UIDs of the runs that have had this name, the latest first."""
    folder, prefix = _name_prefix(name)
    return [uid_at(each) for each in reversed(await objects.names(folder)) if each.startswith(prefix)]


class _Item(NamedTuple):
    # For a folder, this is the first position that it could yield.
    position: str
    # These two are empty for a marker.
    folder: str = ""
    digits: str = ""


async def positions(
    objects: Objects, pipeline: str | None, phases: Iterable[str], after: str, before: str, count: int, *, latest: bool
) -> list[str]:
    """Returns the latest or the earliest positions between two others, with the outermost first.

    It lists only the folders that it must, so its cost does not grow with the number of runs.
    """
    end = END if latest else ""

    async def within(item: _Item) -> list[_Item]:
        listed = await objects.names(item.folder)
        folders = ((name, item.digits + name) for name in listed if name.isdecimal())
        return [
            *(_Item(name) for name in listed if "_" in name and after < name < before),
            *(
                _Item(digits + end, f"{item.folder}/{name}", digits)
                for name, digits in folders
                if after < digits + END and digits < before
            ),
        ]

    # What comes next is last.
    ahead, found, width = [_Item(end, _timeline(pipeline, phase)) for phase in set(phases)], list[str](), 3
    while ahead and len(found) < count:
        if not ahead[-1].folder:
            if (position := ahead.pop().position) not in found[-1:]:
                found.append(position)
            continue
        opened = [ahead.pop() for _ in range(width) if ahead and ahead[-1].folder]
        inside = [item for items in await asyncio.gather(*map(within, opened)) for item in items]
        ahead = sorted(ahead + inside, reverse=not latest)
        # Each list is a round trip to a bucket, so sparse folders are opened several at a time.
        markers = sum(not item.folder for item in inside)
        width = min(2 * width, _FOLDERS_AT_ONCE) if 0 < markers < _FEW else 1
    return found
