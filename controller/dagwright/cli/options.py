"""Defines the options that several commands share."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

EXISTING_PATH = click.Path(exists=True, path_type=Path)


def pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for text in given:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not of the form {option.metavar}")
    return dict(text.split("=", 1) for text in given)


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def comment_option(command: F) -> F:
    return click.option("--comment", help="Why, for the record.")(command)


def param_option(command: F) -> F:
    return click.option("--param", "params", metavar="NAME=VALUE", multiple=True, callback=pairs, help="A parameter.")(
        command
    )


def pipeline_option(command: F) -> F:
    return click.option("--pipeline", metavar="NAME", help="Which Pipeline, if FILE holds several.")(command)


def context_option(command: F) -> F:
    return click.option("--context", metavar="NAME", help="The kubeconfig context. Default: the current one.")(command)


def local_run_options(command: F) -> F:
    return together(
        click.option("--date", metavar="DATE", help="The logical date, such as 2025-01-05. Default: now."),
        param_option,
        click.option(
            "--state", metavar="NAME=JSON", multiple=True, callback=pairs, help="A value that was remembered."
        ),
        click.option(
            "--with", "extras", type=EXISTING_PATH, multiple=True, help="A file of Secrets, ConfigMaps or bases."
        ),
        pipeline_option,
    )(command)


def cluster_options(command: F) -> F:
    namespace = click.option("-n", "--namespace", metavar="NAME", help="Default: that of the kubeconfig context.")
    return together(namespace, context_option)(command)


def _program(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    if (found := shutil.which(name)) is None:
        raise click.BadParameter(f"{name} is not a program; name an interpreter, such as .venv/bin/python")
    # The path is not resolved, because a virtual environment works only through its link to the interpreter.
    return str(Path(found).absolute())


def python_option(help_text: str) -> Callable[[F], F]:
    return click.option("--python", metavar="PY", callback=_program, help=help_text)


def backfill_named(argument: str) -> str | None:
    kind, _, name = argument.partition("/")
    return name if kind in ("backfill", "dwb") else None
