"""Reads and writes Kubernetes' quantities, such as `500m` and `1Gi`."""

import math
import re
from fractions import Fraction

QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)([KMGTPE]i|[numkMGTPE])?")
_FACTORS = {
    **{prefix: Fraction(1000) ** power for power, prefix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}


def exactly(quantity: str) -> Fraction:
    """Reads a quantity that is known to be valid."""
    found = QUANTITY.fullmatch(quantity)
    assert found, quantity
    return Fraction(found[1]) * _FACTORS[found[2] or ""]


def amount(quantity: str) -> int:
    """Rounds a quantity up, as a quota does."""
    return math.ceil(exactly(quantity))


def as_memory(size: int) -> str:
    """Writes a number of bytes exactly, in the largest unit that divides it."""
    units = (unit for unit in ("Ti", "T", "Gi", "G", "Mi", "M", "Ki", "k") if size and not size % _FACTORS[unit])
    return f"{size // _FACTORS[unit := next(units, '')]}{unit}"
