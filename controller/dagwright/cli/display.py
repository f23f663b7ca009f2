"""How runs and tasks look in a terminal. Users' text is never read as markup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter

from rich.console import Console
from rich.text import Text

from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.remote.wording import detail_of, duration_of

_LOOKS = {
    "Waiting": ("·", "dim"),
    "Queued": ("·", "dim"),
    "Pending": ("▸", "cyan"),
    "Running": ("▸", "cyan"),
    "Succeeded": ("✓", "green"),
    "Failed": ("✗", "red"),
    "Skipped": ("-", "magenta"),
    "UpstreamFailed": ("✗", "yellow"),
    "Cancelled": ("✗", "yellow"),
}
_DEEPEST = 12
# Control characters in a name or a message would be orders to the terminal.
_PRINTABLE = dict.fromkeys([*range(32), *range(127, 160)], " ")

Cell = str | tuple[str, str]


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)


def phase_cell(phase: str) -> tuple[str, str]:
    symbol, style = _LOOKS.get(phase, (" ", ""))
    return f"{symbol} {phase}", style


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Text:
    """Columns as kubectl sets them. rich's own tables take seconds for thousands of rows."""
    lines = [[(heading.upper(), "bold") for heading in headings]]
    lines += [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(len(line[column][0]) for line in lines) + 2 for column in range(len(headings))]
    text = Text()
    for line in lines:
        last = max((column for column, (word, _) in enumerate(line) if word), default=0)
        for column, (word, style) in enumerate(line[: last + 1]):
            text.append(word.translate(_PRINTABLE).ljust(widths[column] if column < last else 0), style)
        text.append("\n")
    return text[:-1]


def _tree(parents: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str]]:
    """Each task with the lines that lead to it. One with several parents goes where their paths parted."""
    above: dict[str, str | None] = {}
    depth: dict[str | None, int] = {None: 0}
    for name in TopologicalSorter(parents).static_order():
        meeting: set[str | None] = set(parents[name])
        while len(meeting) > 1:
            meeting.add(above[str(deepest := max(meeting, key=depth.__getitem__))])
            meeting.remove(deepest)
        above[name] = next(iter(meeting), None)
        depth[name] = depth[above[name]] + 1
    below: dict[str | None, list[str]] = {}
    for name in sorted(parents, key=lambda each: len(parents[each]) > 1):
        below.setdefault(above[name], []).append(name)
    stack = [(name, "", "") for name in reversed(below.get(None, []))]
    while stack:
        name, own, inherited = stack.pop()
        yield name, own
        children = below.get(name, [])
        for place, child in reversed(list(enumerate(children))):
            if len(children) == 1 or len(inherited) > 2 * _DEEPEST:
                # A chain stays in one column, or a long one would run off the screen.
                stack.append((child, inherited + "↳ ", inherited))
            else:
                last = place == len(children) - 1
                stack.append((child, inherited + ("└ " if last else "├ "), inherited + ("  " if last else "│ ")))


def task_tree(status: Json, parents: Mapping[str, Sequence[str]]) -> Text:
    def row(title: str, task: Json) -> list[Cell]:
        return [title, phase_cell(task["phase"]), str(task.get("attempt", "")), duration_of(task), detail_of(task)]

    tasks, items, rows = tasks_in(status), dict[str, list[tuple[int, Json]]](), []
    for key, item in status.get("items", {}).items():
        position, _, name = key.partition("/")
        items.setdefault(name, []).append((int(position), item))
    for name, lines in _tree({name: parents.get(name, ()) for name in (parents or tasks) if name in tasks}):
        rows.append(row(lines + name, tasks[name]))
        rows += [row(f"{' ' * len(lines)}  [{position}]", item) for position, item in sorted(items.get(name, ()))[:20]]
    for key, callback in status.get("callbacks", {}).items():
        event, _, name = key.split("/", 2)
        rows.append(row(f"({name} on {event})".replace("( ", "("), callback))
    return table(("task", "phase", "tries", "time", "detail"), rows)


def verdict(name: str, status: Json) -> Text:
    phase = status.get("phase", "Queued")
    return Text.assemble(
        (f"{name} {phase}", _LOOKS[phase][1]),
        f": {status.get('message', 'the controller has not seen it yet')}".translate(_PRINTABLE),
    )
