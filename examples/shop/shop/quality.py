"""Keeps a bad day out of the warehouse."""

import polars as pl

from dagwright import Fail


def check(lines: pl.DataFrame, rejects: pl.DataFrame, tolerance: float) -> dict[str, int]:
    """Raises Fail, as the same data would fail again in a retry."""
    if lines.is_empty():
        raise Fail("the day has no usable order line")
    if (share := len(rejects) / (len(lines) + len(rejects))) > tolerance:
        print(rejects)
        raise Fail(f"{share:.1%} of the order lines are unusable, and {tolerance:.1%} may be")
    return {"lines": len(lines), "rejects": len(rejects)}
