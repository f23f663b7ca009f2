"""Prints what `-o json` and `-o yaml` ask for."""

import json

import click

from dagwright.api.fields import Json


def print_as(body: Json, output: str, separator: str = "") -> None:
    if output == "json":
        click.echo(json.dumps(body, indent=2, ensure_ascii=False))
    else:
        from dagwright.authoring.writing import to_yaml

        click.echo(separator + to_yaml(json.loads(json.dumps(body))), nl=False)
