"""Does what is particular to `run --poll`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import click

from dagwright.api.fields import compact_json
from dagwright.api.problems import Invalid, listing
from dagwright.authoring.bundle import PipelineFile
from dagwright.engine.definition.compile import Definition, define
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.definition.poller import POLL_TASK, poller_name, poller_spec
from dagwright.engine.triggers.poll import listing_in


def poller_of(chosen: PipelineFile, title: str) -> PipelineFile:
    """Returns the Pipeline that carries out a poll. With an empty title, there must be just one."""
    polls = {trigger.title: trigger for trigger in chosen.definition.spec.triggers if trigger.poll}
    if (trigger := polls.get(title or " ".join(polls))) is None:
        raise click.ClickException(
            f"choose with --poll NAME: {listing(polls)}" if polls else f"{chosen.name} has no poll"
        )
    spec = poller_spec(chosen.spec, chosen.name, trigger)
    return replace(chosen, name=poller_name(chosen.name, trigger), spec=spec, definition=define(spec))


def show_events(outputs: Mapping[str, Any], owner: Definition, *, stderr: bool) -> None:
    try:
        found = listing_in(outputs.get(POLL_TASK))
        for event in found.events.values():
            click.echo(f"event {event.id}: {compact_json(event.params)}", err=stderr)
            resolve_params(owner.spec.params, event.params)
    except Invalid as invalid:
        raise click.ClickException(str(invalid).replace("spec.params", "params")) from None
    cursor = f"; the next cursor is {found.cursor}" if found.cursor else ""
    click.echo(f"{len(found.events)} event{'s' * (len(found.events) != 1)}{cursor}", err=stderr)
