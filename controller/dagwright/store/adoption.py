"""Hands the data of a deleted namespace to a later one of the same name."""

import asyncio
import logging

from aiohttp import web

from dagwright.store import ages
from dagwright.store.access import GATE
from dagwright.store.data import BYTES
from dagwright.store.namespaces import HEIR, NAME, Namespace, Namespaces
from dagwright.store.objects import checked_name
from dagwright.store.replies import asked
from dagwright.store.room import Room

log = logging.getLogger(__name__)

routes = web.RouteTableDef()
_SIGN_OF_LIFE_SECONDS = 5
_moves: dict[str, asyncio.Task[None]] = {}


async def _earlier(namespaces: Namespaces, heir: Namespace, uid: str | None) -> Namespace:
    found = [each for each in await namespaces.all() if each.name == heir.name and each.uid != heir.uid]
    if not found:
        raise web.HTTPNotFound(text=f"the store has nothing of an earlier namespace {heir.name}")
    if len(chosen := [each for each in found if uid in (None, each.uid)]) != 1:
        uids = ", ".join(each.uid for each in found)
        raise web.HTTPConflict(text=f"name one of the earlier namespaces with --from: {uids}")
    return chosen[0]


async def _move(namespaces: Namespaces, room: Room | None, earlier: Namespace, heir: Namespace) -> None:
    """It goes on from where it was, if it is interrupted and asked for again."""
    await earlier.objects.write(HEIR, heir.uid.encode())
    # What leads to a run follows the run, and what would get it removed comes last.
    folders = [name for name in await earlier.objects.names() if name not in (NAME, HEIR)]
    for folder in sorted(folders, key=lambda name: (name in (ages.ENDS, ages.UNSTORED, ages.USED), name != "runs")):
        await earlier.objects.move_folder(folder, heir.objects)
    await namespaces.remove(earlier)
    if room:
        room.forget_sizes()
    log.info("the namespace %s has adopted the data of %s", heir.name, earlier.uid)


# This is a GET as the API server's proxy is opened for nothing else.
@routes.get("/v1/adopt", allow_head=False)
async def adopt(request: web.Request) -> web.StreamResponse:
    """Sends empty lines while it works, and at last the UID whose data it has moved."""
    (gate := request.app[GATE]).grant_of(request, "administrator")
    heir = await gate.namespace_named(checked_name(asked(request, "namespace")))
    earlier = await _earlier(gate.namespaces, heir, request.query.get("from"))
    await gate.prepare_for_writing(heir)
    if earlier.uid not in _moves or _moves[earlier.uid].done():
        _moves[earlier.uid] = asyncio.create_task(_move(gate.namespaces, gate.room, earlier, heir))
    move = _moves[earlier.uid]
    await (response := web.StreamResponse(headers={"Content-Type": BYTES})).prepare(request)
    while not (await asyncio.wait([move], timeout=_SIGN_OF_LIFE_SECONDS))[0]:
        await response.write(b"\n")
    move.result()
    await response.write(earlier.uid.encode())
    return response
