"""Draws charts as SVG. Their looks come from the style sheet, so they match the page."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pygal
from markupsafe import Markup

from dagwright.api.fields import Json, format_duration
from dagwright.web.formats import SIGNS

_ROW = 26


class GanttRow(NamedTuple):
    """Holds a task's times in seconds. The first three add up to the time from the run's start until work began."""

    task: str
    phase: str
    before: float
    waiting: float
    starting: float
    working: float


def in_words(value: float) -> str:
    return f"{value:.3g}s" if value < 60 else format_duration(timedelta(seconds=round(value)))


def gantt_rows(status: Json, tasks: Json, parents: Mapping[str, Sequence[str]], now: datetime) -> list[GanttRow]:
    """Returns the rows of a run's Gantt chart.

    A task waits from when its upstream tasks had ended until its latest attempt got a pod.
    """

    def at(entry: Json, field: str) -> float | None:
        return datetime.fromisoformat(entry[field]).timestamp() if field in entry else None

    moments = (at(each, field) for each in (status, *tasks.values()) for field in ("openedAt", "startedAt"))
    origin, found = int(min(filter(None, moments), default=0)), []
    for name, task in tasks.items():
        held = task["phase"] == "Waiting" and task.get("reason") not in (None, "WaitingForUpstream")
        if not held and (not task.get("attempt") or task.get("cleared")):
            continue
        end = at(task, "finishedAt") or at(status, "finishedAt") or now.timestamp()
        # A task that has no pod only ever waits.
        started = min(at(task, "startedAt") or end, end) if {"pod", "forEach", "members"} & set(task) else end
        opened = min(at(task, "openedAt") or started, started)
        # A run's start is that of its latest reopening, before which a cleared task was not waiting.
        reopened = moment if (moment := at(status, "startedAt") or 0) < opened + 1 else 0
        ends = (at(tasks[parent], "finishedAt") or 0 for parent in parents.get(name, ()))
        ready = min(max([origin, int(reopened), *ends]), opened)
        found.append(GanttRow(name, task["phase"], ready - origin, opened - ready, started - opened, end - started))
    return sorted(found, key=lambda spell: spell.before + spell.waiting)


def _svg(chart: Any, title: str) -> Markup:
    tree = chart.render_tree()
    for parent in list(tree.iter()):
        parent.attrib.pop("style", None)
        for child in list(parent):
            # The page's policy would refuse pygal's own style and script, and descriptions are for that script.
            if child.tag in ("defs", "desc", ElementTree.Comment):
                parent.remove(child)
    tree.attrib.pop("id")
    tree.attrib |= {"class": "chart", "role": "group", "aria-label": title}
    return Markup(ElementTree.tostring(tree, encoding="unicode"))


def _options(height: int) -> Json:
    style = pygal.style.Style(label_font_size=13, major_label_font_size=13)
    plain = {"js": [], "css": [], "show_legend": False, "explicit_size": True, "margin": 12, "order_min": 0}
    return plain | {"style": style, "width": 1100, "height": height, "value_formatter": in_words, "max_scale": 8}


def _bar(seconds: float, title: str, link: str, look: str) -> Json:
    return {"value": seconds, "label": title, "xlink": {"href": link, "target": "_self", "class": look}}


def gantt(rows: Sequence[GanttRow], links: Mapping[str, str]) -> Markup:
    chart = pygal.HorizontalStackedBar(**_options(70 + _ROW * len(rows)), truncate_label=34)
    rows = rows[::-1]
    chart.x_labels = [f"{SIGNS[row.phase]} {row.task}" for row in rows]
    chart.add("", [{"value": row.before, "xlink": {"class": "blank"}} for row in rows])
    # Kubernetes counts in whole seconds, and work that took less must still show.
    least = max(sum(row[2:]) for row in rows) / 200 or 0.01
    for part, words in (("waiting", "waited"), ("starting", "took to start"), ("working", "worked")):
        bars = []
        for row in rows:
            seconds, works = getattr(row, part), part == "working"
            title = f"{row.task}, {row.phase}: {words} {in_words(seconds)}"
            bars.append(_bar(max(seconds, least * works), title, links[row.task], row.phase if works else part))
        chart.add("", bars)
    return _svg(chart, "When each task waited, started and worked")


def durations(bars: Sequence[tuple[str, str, float, str]]) -> Markup:
    """Draws how long each run took. Each bar is a date, a phase, seconds and a link."""
    chart = pygal.Bar(**_options(340), show_minor_x_labels=False, truncate_label=-1, margin_right=70)
    chart.x_labels, chart.x_labels_major_count = [day for day, *_ in bars], min(len(bars), 5)
    least = max(seconds for _, _, seconds, _ in bars) / 100 or 0.01
    chart.add("", [_bar(max(s, least), f"{day}: {phase}, {in_words(s)}", link, phase) for day, phase, s, link in bars])
    return _svg(chart, "How long each run took")
