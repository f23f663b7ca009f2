"""Tells what kind of thing a requirement names. Installing it is left to pip."""

from __future__ import annotations

import re
from collections.abc import Iterable

_ARCHIVE = r"\.(whl|zip|tar\.gz|tgz|tar\.bz2)(#\S*)?$"
# pip fills in ${NAME} from the environment.
_ELSEWHERE = r"\$\{|(git|hg|svn|bzr)\+|.*://"
_NAME = r"([\w.-]+)\s*(\[[^\]]*\])?\s*"


def _without_marker(requirement: str) -> str:
    return re.split(r"\s;|;\s|\s--" if "://" in requirement else r";|\s--", requirement)[0].strip()


def local_path(requirement: str) -> str | None:
    """Returns the file or the folder that a requirement names, if it is not found through the network."""
    target = re.sub(rf"^{_NAME}@\s*", "", _without_marker(requirement))
    if re.match(r"(\w+\+)?file:", target):
        return re.sub(r"^[^:]*:(//)?|#.*", "", target)
    if not re.match(_ELSEWHERE, target) and re.search(rf"^[.~]|/|{_ARCHIVE}", target):
        return re.sub(r"\[[^\]]*\]$", "", target)
    return None


def without_editable(target: str) -> str:
    """Returns what `-e` names as a plain requirement. To `-e`, a bare name is a folder, not a package of the index."""
    return target if re.match(rf"\.\.?(/|\[|$)|[/~]|file:|{_ELSEWHERE}", target) else f"./{target}"


def is_local(requirement: str) -> bool:
    return local_path(requirement) is not None


def _is_exact(requirement: str) -> bool:
    if "://" not in requirement:
        return re.search(r"===?\s*[\w.!+-]+\s*(,|\)|$)", requirement) is not None
    # A Git server makes an archive of any branch, whose name may look like a version.
    is_of_a_ref = re.search(r"/(archive|get)/(?!refs/tags/)", requirement)
    has_a_version = not is_of_a_ref and re.search(rf"\d\.\d[^/]*{_ARCHIVE}", requirement)
    return bool(has_a_version or re.search(r"(@|/archive/)[0-9a-f]{40}\b|#sha256=", requirement))


def leaves_open(requirements: Iterable[str], constraints: Iterable[str] = ()) -> bool:
    """Tells whether a requirement could be another version tomorrow. What it depends on is not looked at."""

    def name_of(requirement: str) -> str:
        return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()

    def marker_of(requirement: str) -> str:
        return re.sub(r"\s--.*|[\s;\"']", "", requirement.strip()[len(_without_marker(requirement)) :])

    asked = [(_without_marker(each), marker_of(each)) for each in requirements if not is_local(each)]
    bounds = [*asked, *((_without_marker(each), marker_of(each)) for each in constraints)]
    # A pin with a marker may not be for this Python.
    pins = {(name_of(each), marker) for each, marker in bounds if _is_exact(each)}
    return any(
        not _is_exact(each) and ("://" in each or pins.isdisjoint({(name_of(each), ""), (name_of(each), marker)}))
        for each, marker in asked
    )
