"""Finds the Pipeline that a command is about."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from dagwright.api.problems import listing, suggestion
from dagwright.authoring.bundle import Bundle, PipelineFile
from dagwright.authoring.writing import BuildOptions


def read_files(file: Path, extras: Sequence[Path], *, build: BuildOptions | None = None) -> Bundle:
    bundle = Bundle.read([file, *extras], build=build)
    for finding in bundle.findings:
        click.echo(finding.text.replace(": error: ", ": warning: ", finding.cluster_only), err=True)
    if any(finding.error and not finding.cluster_only for finding in bundle.findings):
        sys.exit(1)
    return bundle


def choose_pipeline(bundle: Bundle, file: Path, name: str | None) -> PipelineFile:
    found = {
        p.name: p for p in bundle.pipelines if p.definition.tasks and (name or p.document.file.is_relative_to(file))
    }
    if not found:
        raise click.ClickException(f"{file} holds no Pipeline of dagwright.dev that has tasks")
    if name is None and len(found) > 1:
        raise click.ClickException(f"{file} holds several Pipelines; choose with --pipeline: {listing(found, 10)}")
    if name is not None and name not in found:
        raise click.ClickException(f"{file} holds no Pipeline with tasks named {name!r}{suggestion(name, found)}")
    return found[name or next(iter(found))]
