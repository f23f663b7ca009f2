"""Formats values for the pages. Each result is either escaped or safe markup."""

import json
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from urllib.parse import quote, urlencode

import pendulum
from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from dagwright.api.fields import format_duration
from dagwright.engine.schedule.cron import in_words
from dagwright.engine.schedule.dates import parse_zone

# A state always has its sign or its name, so that colour is never needed to tell it.
SIGNS = {
    "Waiting": "·",
    "Queued": "·",
    "Pending": "▹",
    "Running": "▶",
    "Succeeded": "✓",
    "Failed": "✗",
    "Skipped": "–",  # noqa: RUF001
    "UpstreamFailed": "!",
    "Cancelled": "■",
    "Missing": "○",
    "Unknown": "?",
    "New": "+",
    "Ended": "·",
    "Covered": "✓",
    "Stale": "↻",
    "Fresh": "✓",
    "Unsettled": "?",
}
_LANGUAGES = {"py": "python", "sh": "bash", "sql": "sql", "yaml": "yaml", "yml": "yaml", "json": "json"}
# Highlighting takes a second for this much.
_HIGHLIGHTED_CHARACTERS = 100_000
_MARKDOWN = MarkdownIt("js-default").disable("image")


def url(namespace: str | None, *steps: str, **query: object) -> str:
    path = "/".join(quote(step, safe="") for step in (*(("ns", namespace) if namespace else ()), *steps))
    given = {key: value for key, value in query.items() if value is not None and value != "" and value is not False}
    return f"/{path}" + (f"?{urlencode(given)}" if given else "")


def _moment(value: str | datetime) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


def date(value: str | datetime | None, zone: tzinfo = UTC) -> str:
    if not value:
        return ""
    local = _moment(value).astimezone(zone)
    return f"{local:%Y-%m-%d %H:%M}{f'{local::%S}' if local.second else ''} {local:%Z}"


def given_date(text: str, zone: tzinfo) -> str:
    """Returns a date as it was written, unless it is an instant, which is shown in the zone."""
    try:
        return date(text, zone) if datetime.fromisoformat(text).tzinfo else text
    except (ValueError, OverflowError):
        return text


def ago(value: str | datetime | None) -> Markup:
    if not value:
        return Markup()
    words = pendulum.instance(_moment(value)).diff_for_humans(locale="en")
    return Markup('<time datetime="{}" title="{}">{}</time>').format(_moment(value).isoformat(), date(value), words)


def length_of_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.3g}s" if seconds < 60 else format_duration(timedelta(seconds=round(seconds)))


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."


def _parts_of(summary: str) -> tuple[list[str], str, str]:
    """Splits a Pipeline's `status.schedule` into its crons or its `every`, its time zone, and what it excepts."""
    ticks, _, excepted = summary.partition(", except ")
    *others, last = ticks.split("; ")
    words, count = last.split(), 1 if last.startswith("@") else 2 if last.startswith("every ") else 5
    return [*others, " ".join(words[:count])], "".join(words[count:]) or "UTC", excepted


@lru_cache(maxsize=1024)
def zone_in(summary: str | None) -> tzinfo:
    return parse_zone(_parts_of(summary or "")[1], ())


def _cron_in_words(cron: str) -> str:
    try:
        return cron[1:].capitalize() if cron.startswith("@") else in_words(cron)
    except ValueError:
        return cron


@lru_cache(maxsize=1024)
def schedule_in_words(summary: str | None) -> str:
    crons, zone, excepted = _parts_of(summary or "")
    if not crons[0] or crons[0].startswith("every "):
        words = (crons[0] or "when triggered").capitalize()
    else:
        words = f"{'; '.join(map(_cron_in_words, crons))} ({zone})"
    return words + f", except {excepted}" * bool(excepted)


def markdown(text: str) -> Markup:
    """Renders Markdown with no raw HTML, no script links, and no image that would tell its server who is looking."""
    return Markup(_MARKDOWN.render(text))


def code(text: str, file: str) -> Markup:
    if (language := _LANGUAGES.get(file.rpartition(".")[2])) is None or len(text) > _HIGHLIGHTED_CHARACTERS:
        return Markup.escape(text)
    return Markup(highlight(text, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True)))


def indented(json_text: str) -> str:
    return json.dumps(json.loads(json_text), indent=2, ensure_ascii=False)
