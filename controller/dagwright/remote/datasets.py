"""Adds an update to a Dataset, and waits for the answer."""

import asyncio
import uuid
from datetime import UTC, datetime

from dagwright.api import names
from dagwright.api.dataset import Update
from dagwright.api.fields import Json, is_object_name
from dagwright.api.problems import Invalid, suggestion
from dagwright.engine.datasets.mentions import may_read, may_write
from dagwright.engine.datasets.report import spec_of
from dagwright.engine.datasets.updates import time_written
from dagwright.engine.schedule.dates import in_utc
from dagwright.kube.client import DATASETS, PIPELINES, ApiError
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.remote.wording import error_of

_PATIENCE = 20


async def _made(session: Session, name: str) -> Json:
    """Creates the Dataset if a Pipeline mentions it. Any other name is more likely a slip."""
    client, namespace = session.client, session.namespace
    mentions = [key async for each in client.list(PIPELINES, namespace) for key in (*may_read(each), *may_write(each))]
    if (namespace, name) not in mentions:
        hint = suggestion(name, [*await session.names_of(DATASETS), *(key[1] for key in mentions)][:2000])
        raise Missing(f"no Dataset or Pipeline in {namespace} knows of {name!r}{hint or '; apply a Dataset first'}")
    body = {"apiVersion": names.API_VERSION, "kind": "Dataset", "metadata": {"name": name}, "spec": {}}
    try:
        return await client.create(DATASETS, namespace, body)
    except ApiError as error:
        if error.code != 409:
            raise
        return await session.existing(DATASETS, name)


async def _answer(session: Session, dataset: Json, update_id: str) -> str:
    name, generation = dataset["metadata"]["name"], dataset["metadata"]["generation"]
    try:
        async with asyncio.timeout(_PATIENCE):
            async for seen in session.client.follow(DATASETS, dataset):
                if (status := seen["status"])["observedGeneration"] < generation:
                    continue
                if update_id not in seen["spec"].get("updates", ()):
                    raise Refusal(f"{name} no longer lists the update; see whether its version has moved on")
                if (answer := status.get("updates", {}).get(update_id)) is None:
                    raise Refusal(f"{name} has the update, but {status['conditions'][0].get('message')}")
                if answer.startswith("refused"):
                    raise Refusal(f"{name}: {answer}")
                return str(answer)
    except TimeoutError:
        error = error_of((await session.existing(DATASETS, name))["status"])
        raise Refusal(f"{name} has the update, but {error or 'no controller has answered yet'}") from None
    raise Refusal(f"{name} was deleted")


async def update_dataset(session: Session, name: str, start: str | None, end: str | None, given_id: str | None) -> str:
    if not is_object_name(name):
        raise Refusal(f"{name!r} is not a dataset's name" + "; give its namespace with -n" * ("/" in name))
    dataset = await session.client.get(DATASETS, session.namespace, name) or await _made(session, name)
    update, zone = {"from": start and in_utc(start), "to": end and in_utc(end)}, spec_of(dataset).time_zone
    try:
        time_written(Update.model_validate(update), zone, datetime.now(UTC), ())
    except Invalid as invalid:
        raise Refusal(f"--{invalid}") from None
    update_id = given_id or uuid.uuid4().hex[:12]
    patched = await session.client.patch(DATASETS, session.namespace, name, {"spec": {"updates": {update_id: update}}})
    return await _answer(session, patched or dataset, update_id)
