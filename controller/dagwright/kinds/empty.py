"""The `empty` and `latestOnly` kinds do no work of their own."""

from dagwright.kinds.base import Kind


class Empty(Kind):
    is_instant = True
