"""Draws the chart of durations as SVG. Its looks come from the style sheet, so they match the page."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pygal
from markupsafe import Markup

from dagwright.api.fields import Json
from dagwright.remote.spans import EARLIER_WORK, WORK
from dagwright.web.causes import cause_of
from dagwright.web.formats import length_of_time


class Duration(NamedTuple):
    day: str
    phase: str
    link: str
    # These are the seconds of each kind of span.
    by_kind: dict[str, float]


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


def kinds_in(durations: Sequence[Duration]) -> list[str]:
    """Returns the kinds of span that occur, work first."""
    found = {kind for each in durations for kind in each.by_kind}
    return sorted(found, key=lambda kind: (kind != WORK, kind != EARLIER_WORK, kind))


def _bar(duration: Duration, kind: str, least: float) -> Json | None:
    if (seconds := duration.by_kind.get(kind)) is None:
        return None
    cause = cause_of(kind)
    label = f"{duration.day}, {duration.phase}. {cause.words}: {length_of_time(seconds)}"
    look = f"{cause.look} {duration.phase}" if kind == WORK or WORK not in duration.by_kind else cause.look
    link = {
        "href": duration.link,
        "target": "_self",
        "class": look,
        "tabindex": "-1",
        "role": "link",
        "aria-label": label,
    }
    return {"value": max(seconds, least), "label": label, "xlink": link}


def durations(bars: Sequence[Duration]) -> Markup:
    style = pygal.style.Style(label_font_size=13, major_label_font_size=13)
    plain = {"js": [], "css": [], "show_legend": False, "explicit_size": True, "order_min": 0, "style": style}
    sizes = {"width": 1100, "height": 340, "margin": 12, "margin_right": 70, "max_scale": 8, "truncate_label": -1}
    chart = pygal.StackedBar(**plain, **sizes, value_formatter=length_of_time, show_minor_x_labels=False)
    chart.x_labels, chart.x_labels_major_count = [each.day for each in bars], min(len(bars), 5)
    # What took too little to measure must still show.
    least = max(sum(each.by_kind.values()) for each in bars) / 200 or 0.01
    for kind in kinds_in(bars):
        chart.add("", [_bar(each, kind, least) for each in bars])
    return _svg(chart, "How long each run took")
