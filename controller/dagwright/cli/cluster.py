"""Runs a command's work against a cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from dagwright.api.problems import Invalid
from dagwright.kube.client import ApiError, Client
from dagwright.kube.credentials import NoCluster
from dagwright.remote.session import Refusal, Session, advice

T = TypeVar("T")


def against_cluster(
    context: str | None, namespace: str | None, work: Callable[[Session], Awaitable[T]], *, anonymous: bool = False
) -> T:
    async def connected() -> T:
        async with Client(context, anonymous=anonymous) as client:
            flags = "".join(f" {flag} {value}" for flag, value in (("--context", context), ("-n", namespace)) if value)
            return await work(Session(client, namespace or client.namespace, flags))

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise click.ClickException(advice(error)) from None
    except (Invalid, NoCluster, Refusal) as error:
        raise click.ClickException(str(error)) from None
