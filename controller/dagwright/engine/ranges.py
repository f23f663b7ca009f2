"""Sets of positions written like `0-99,101`, as in an Indexed Job."""

from collections.abc import Iterable, Iterator


def spans(text: str) -> Iterator[tuple[int, int]]:
    for part in filter(None, text.split(",")):
        first, _, last = part.partition("-")
        yield int(first), int(last or first)


def add(text: str, positions: Iterable[int]) -> str:
    merged: list[list[int]] = []
    for first, last in sorted([*spans(text), *((position, position) for position in positions)]):
        if merged and first <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in merged)


def size(text: str) -> int:
    return sum(last - first + 1 for first, last in spans(text))


def holds(text: str, position: int) -> bool:
    return any(first <= position <= last for first, last in spans(text))


def gaps(texts: Iterable[str], count: int) -> Iterator[int]:
    """The positions below `count` that are in none of the sets."""
    position = 0
    for first, last in sorted(span for text in texts for span in spans(text)):
        yield from range(position, first)
        position = max(position, last + 1)
    yield from range(position, count)
