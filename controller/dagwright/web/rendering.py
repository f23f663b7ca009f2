"""Renders the templates, with the filters that they share."""

from datetime import UTC
from typing import Any

import jinja2

from dagwright.api import names
from dagwright.remote import spans
from dagwright.remote.timeline import is_nameless
from dagwright.remote.wording import detail_of, seconds_of
from dagwright.web import formats

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dagwright.web"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.globals.update(url=formats.url, key=names.digest, SIGNS=formats.SIGNS, zone=UTC)
_TEMPLATES.tests.update(nameless=is_nameless)
_TEMPLATES.filters.update(
    {each.__name__: each for each in (formats.date, formats.ago, formats.markdown, formats.code, formats.indented)},
    in_words=formats.schedule_in_words,
    given_date=formats.given_date,
    zone_in=formats.zone_in,
    sentence=formats.sentence,
    length_of_time=formats.length_of_time,
    took=lambda entry: formats.length_of_time(spans.total_seconds(entry)),
    attempt_took=lambda attempt: formats.length_of_time(seconds_of(attempt)),
    run_seconds=spans.seconds_of_run,
    label_value=names.label_value,
    number=lambda value: repr(value).removesuffix(".0"),
    zip=zip,
    detail=detail_of,
)


def render(template: str, values: dict[str, Any]) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)
