"""Shows the output of any path of a run, and sends the parts of it that are in the store as downloads."""

import contextlib
from typing import Any
from urllib.parse import quote

from aiohttp import web

from dagwright.api.fields import compact_json
from dagwright.engine.task.outputs import source_of
from dagwright.engine.task.parts import parts_in, size_in_words, split
from dagwright.remote.attempts import Wanted, wanted_entry
from dagwright.remote.entries import Found
from dagwright.remote.outputs import fetcher, file_name, output_of
from dagwright.remote.session import Missing, Refusal
from dagwright.runner.outputs import written
from dagwright.web.pages import run
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
_MOST_CONFIG_MAPS = 20
_PARTS_SHOWN = 300


async def _value(visit: Visit, found: Found) -> Any:
    if len(stored := getattr(source_of(found.path, found.get), "stored", ())) > _MOST_CONFIG_MAPS:
        raise Refusal(f"that needs outputs from {len(stored)} ConfigMaps, too much for a page; use dagwright output")
    return await output_of(visit.session, found)


async def about_output(visit: Visit, found: Found) -> dict[str, Any]:
    """Returns what the task's page shows under its tab for the output."""
    value = await _value(visit, found)
    if not (parts := list(parts_in(value))):
        return {"output": None if value is None else compact_json(value)}
    rows = [(written(at), part, size_in_words(part.bytes)) for at, part in parts[:_PARTS_SHOWN]]
    rest = split(value)["value"]
    return {"output": rest and compact_json(rest), "stored_parts": rows, "more_parts": len(parts) - len(rows)}


@routes.get(run.PATH + "/task/output")
async def download(request: web.Request) -> web.StreamResponse:
    """Sends a part as a file. No browser shows it in place, as a task's HTML would run with the viewer's login."""
    visit = Visit(request)
    about, asked = await run.about_run(visit), (visit.query.get("pod"), visit.query.get("number"))
    found = await wanted_entry(visit.session, about["run"], Wanted(visit.name, visit.query.get("task", "")))
    parts = ((at, part) for at, part in parts_in(await _value(visit, found)) if (part.pod, str(part.number)) == asked)
    if (wanted := next(parts, None)) is None:
        raise Missing(f"the output of {found.path} no longer has that part")
    at, part = wanted
    name = part.name + ".tar" * (part.type == "folder") if part.name else file_name((str(found.path), *at), part)
    headers = {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Length": str(part.bytes),
        "X-Accel-Buffering": "no",
    }
    response = web.StreamResponse(headers=headers)
    async with contextlib.aclosing(fetcher(visit.session, about["run"]["metadata"]["uid"])(part)) as pieces:
        # The first is empty. Until it has come, a refusal can still be a page.
        await anext(pieces)
        await response.prepare(request)
        try:
            async for piece in pieces:
                await response.write(piece)
        except (ConnectionError, Refusal):
            # The browser then knows by the length that the file is not whole.
            response.force_close()
    return response
