"""Formats runs and tasks for a terminal. Users' text is never read as markup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter

from rich.console import Console
from rich.text import Text

from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.engine.task.path import Path
from dagwright.remote.wording import detail_of, duration_of, summary_of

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
_HEADINGS = ("task", "phase", "tries", "time", "detail")
_DEEPEST = 12
_ITEMS_SHOWN = 20
_ITEMS_OF_ONE_TASK = 1000
# Control characters in a name or a message would be orders to the terminal.
_PRINTABLE = dict.fromkeys([*range(32), *range(127, 160)], " ")

Cell = str | tuple[str, str]


def printable(text: str) -> str:
    return text.translate(_PRINTABLE)


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)


def phase_cell(phase: str) -> tuple[str, str]:
    symbol, style = _LOOKS.get(phase, (" ", ""))
    return f"{symbol} {phase}", style


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Text:
    """Sets columns as kubectl does. rich's own tables take seconds for thousands of rows."""
    lines = [[(heading.upper(), "bold") for heading in headings]]
    lines += [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(len(line[column][0]) for line in lines) + 2 for column in range(len(headings))]
    text = Text()
    for line in lines:
        last = max((column for column, (word, _) in enumerate(line) if word), default=0)
        for column, (word, style) in enumerate(line[: last + 1]):
            text.append(printable(word).ljust(widths[column] if column < last else 0), style)
        text.append("\n")
    return text[:-1]


def _tree(parents: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str]]:
    """Yields each task with the lines that lead to it. One with several parents goes where their paths parted."""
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


class _Rows:
    """Lays out entries as a tree, with the tasks of each group and the live items of each `forEach` below it."""

    def __init__(self, status: Json, parents: Mapping[str, Sequence[str]], more: Mapping[Path, Json]) -> None:
        self.tasks, self._parents = tasks_in(status), parents
        self._in_items = {Path("items", key): entry for key, entry in status.get("items", {}).items()} | dict(more)
        self._items: dict[str, list[Path]] = {}
        for path in sorted(self._in_items, key=lambda each: each.indexes):
            if isinstance(path.steps()[1][-1], int):
                self._items.setdefault(str(path).rpartition("[")[0], []).append(path)

    def _entry(self, path: Path) -> Json | None:
        return self.tasks.get(path.key) if path.section == "tasks" else self._in_items.get(path)

    def _stale(self, path: Path, entry: Json) -> str:
        """Tells if the attempt read an output of its own graph that has been made again since."""
        for name, attempt in entry.get("inputs", {}).items():
            prefix = (
                path.key.rpartition(".")[0]
                if path.section == "items" or path.key.partition(".")[0] in self.groups
                else ""
            )
            source = (prefix and self._entry(Path(path.section, f"{prefix}.{name}"))) or self.tasks.get(name, {})
            if source.get("attempt", 0) > attempt > 0 and not entry.get("forEach"):
                return f" (made from attempt {attempt} of {name}, which has run again)"
        return ""

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        return {name: entry["members"] for name, entry in self.tasks.items() if "members" in entry}

    def of(self, path: Path, title: str, indent: str, most_items: int = _ITEMS_SHOWN) -> Iterator[list[Cell]]:
        if (entry := self._entry(path)) is None:
            return
        yield _row(title, entry, self._stale(path, entry))
        for item in self._items.get(str(path), ())[:most_items] if "forEach" in entry else ():
            yield from self.of(item, f"{indent}  [{item.indexes[-1]}]", indent + "  ")
        if members := entry.get("members"):
            yield from self.of_graph(
                {f"{path.task}.{name}": (path.member(name), name) for name in members}, indent + "  "
            )

    def of_graph(self, tasks: Mapping[str, tuple[Path, str]], indent: str) -> Iterator[list[Cell]]:
        edges = {name: [each for each in self._parents.get(name, ()) if each in tasks] for name in tasks}
        for name, lines in _tree(edges):
            yield from self.of(tasks[name][0], indent + lines + tasks[name][1], indent + " " * len(lines))


def _row(title: str, entry: Json, more: str = "") -> list[Cell]:
    return [
        title,
        phase_cell(entry["phase"]),
        str(entry.get("attempt", "")),
        duration_of(entry),
        (detail_of(entry) + more).strip(),
    ]


def task_tree(status: Json, parents: Mapping[str, Sequence[str]]) -> Text:
    layout = _Rows(status, parents, {})
    inner = {f"{group}.{name}" for group, members in layout.groups.items() for name in members}
    outer = (name for name in (parents or layout.tasks) if name in layout.tasks and name not in inner)
    rows = list(layout.of_graph({name: (Path.of_task(name), name) for name in outer}, ""))
    rows[:0] = [_row(name, entry) for name, entry in status.get("preparations", {}).items()]
    rows += [_row(f"({Path('callbacks', key)})", callback) for key, callback in status.get("callbacks", {}).items()]
    return table(_HEADINGS, rows)


def subtree(status: Json, parents: Mapping[str, Sequence[str]], path: Path, more: Mapping[Path, Json]) -> Text:
    """Shows one path. `more` has entries that the status itself no longer holds."""
    return table(_HEADINGS, _Rows(status, parents, more).of(path, str(path), "", _ITEMS_OF_ONE_TASK))


def verdict(name: str, status: Json) -> Text:
    phase = status.get("phase", "Queued")
    return Text.assemble((f"{name} {phase}", _LOOKS[phase][1]), printable(f": {summary_of(status)}"))
