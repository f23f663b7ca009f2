"""Keeps an optional copy of runs, attempts and logs in Elasticsearch."""

import os

from dagwright.api.names import ARCHIVE_PREFIX


def is_configured() -> bool:
    return any(name.startswith(ARCHIVE_PREFIX) for name in os.environ)
