"""Keeps finished runs, and finds them again by name."""

from aiohttp import web
from pydantic import TypeAdapter

from dagwright.api.store import StoredRun, run_key
from dagwright.store.access import caller_of
from dagwright.store.objects import Objects, checked_name

routes = web.RouteTableDef()


def _name_key(stored: StoredRun) -> str:
    metadata = stored.run["metadata"]
    created = metadata["creationTimestamp"].replace(":", "")
    return f"names/{checked_name(metadata['name'])}/{created}_{checked_name(metadata['uid'])}"


async def keep(objects: Objects, stored: StoredRun) -> None:
    """Writes a run, and then what leads to it. Writing it again replaces it."""
    key = run_key(checked_name(stored.run["metadata"]["uid"]))
    await objects.write(f"{key}/run", stored.model_dump_json(by_alias=True).encode())
    await objects.write(_name_key(stored), b"")


async def forget(objects: Objects, uid: str) -> None:
    """Removes what leads to a run. What lies below the run's own key is the caller's to remove afterwards."""
    if content := await objects.read(f"{run_key(uid)}/run"):
        await objects.delete(_name_key(StoredRun.model_validate_json(content)))


@routes.put("/v1/runs")
async def write(request: web.Request) -> web.Response:
    caller = await caller_of(request, "archiver")
    for stored in TypeAdapter(list[StoredRun]).validate_json(await request.read()):
        await keep(caller.objects, stored)
    return web.Response(status=204)


@routes.get("/v1/run")
async def read(request: web.Request) -> web.Response:
    objects = (await caller_of(request, "viewer")).objects
    for latest in reversed(await objects.names(f"names/{checked_name(request.query['name'])}")):
        if content := await objects.read(f"{run_key(latest.partition('_')[2])}/run"):
            return web.Response(body=content, content_type="application/json")
    raise web.HTTPNotFound(text="the store has no run of that name")
