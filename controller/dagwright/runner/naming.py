"""Turns any text into a part of a name that Kubernetes accepts."""

from __future__ import annotations

import hashlib
import re

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


def digest(*parts: object, length: int = 10) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:length]


def slug(name: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:length].strip("-") or "x"


def label_value(name: str) -> str:
    return name if _LABEL_VALUE.fullmatch(name) else f"{slug(name, 52)}-{digest(name)}"
