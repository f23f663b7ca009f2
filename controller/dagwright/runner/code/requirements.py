"""Tells what kind of thing a requirement names. Installing it is left to pip."""

from __future__ import annotations

import re
from collections.abc import Iterable

_ARCHIVE = r"\.(whl|zip|tar\.gz|tgz|tar\.bz2)(#\S*)?$"
_NAME = r"([\w.-]+)\s*(\[[^\]]*\])?\s*"


def _without_marker(requirement: str) -> str:
    return re.split(r"\s;|;\s|\s--" if "://" in requirement else r";|\s--", requirement)[0].strip()


def local_path(requirement: str) -> str | None:
    """Returns the file or the folder that a requirement names, if it is not found through the network."""
    target = re.sub(rf"^{_NAME}@\s*", "", _without_marker(requirement))
    if re.match(r"(\w+\+)?file:", target):
        return re.sub(r"^[^:]*:(//)?|#.*", "", target)
    if "://" not in target and (re.search(rf"^[.~]|/|{_ARCHIVE}", target)):
        return re.sub(r"\[[^\]]*\]$", "", target)
    return None


def is_local(requirement: str) -> bool:
    return local_path(requirement) is not None


def _is_exact(requirement: str) -> bool:
    if "://" not in requirement:
        return re.search(r"===?\s*[\w.!+-]+\s*(,|\)|$)", requirement) is not None
    return re.search(rf"@[0-9a-f]{{40}}(#|$)|#sha256=|\d\.\d[^/]*{_ARCHIVE}", requirement) is not None


def leaves_open(requirements: Iterable[str], constraints: Iterable[str] = ()) -> bool:
    """Tells whether a requirement could be another version tomorrow. What it depends on is not looked at."""

    def name_of(requirement: str) -> str:
        return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()

    asked = [_without_marker(each) for each in requirements if not is_local(each)]
    pinned = {name_of(each) for each in (*asked, *map(_without_marker, constraints)) if _is_exact(each)}
    return any(not _is_exact(each) and ("://" in each or name_of(each) not in pinned) for each in asked)
