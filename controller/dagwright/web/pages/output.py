"""Shows the output of any path of a run, and sends the parts of it that are in the store as downloads."""

import contextlib
from functools import partial
from typing import Any
from urllib.parse import quote

from aiohttp import web
from cachetools import TTLCache

from dagwright.api.fields import Json, compact_json
from dagwright.engine.task.outputs import source_of
from dagwright.engine.task.parts import Part, parts_in, size_in_words, split
from dagwright.remote.attempts import Wanted, wanted_entry
from dagwright.remote.entries import Found
from dagwright.remote.outputs import fetcher, file_name, output_of, read_part
from dagwright.remote.session import Missing, Refusal
from dagwright.runner.outputs import PATHS, written
from dagwright.web.first_rows import first_rows
from dagwright.web.pages import run
from dagwright.web.viewer import Viewer
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
_MOST_CONFIG_MAPS = 20
_PARTS_SHOWN = 300
_TABLES: TTLCache[tuple[Viewer, str, Part], Json] = TTLCache(50, ttl=60)


async def _value(visit: Visit, found: Found) -> Any:
    if len(stored := getattr(source_of(found.path, found.get), "stored", ())) > _MOST_CONFIG_MAPS:
        raise Refusal(f"that needs outputs from {len(stored)} ConfigMaps, too much for a page; use dagwright output")
    return await output_of(visit.session, found)


def _is_table(part: Part) -> bool:
    return part.type not in ("json", "bytes", *PATHS) or (part.type == "file" and str(part.name).endswith(".parquet"))


async def _table(visit: Visit, run_uid: str, part: Part) -> Json:
    """Rows that were read for one viewer are not shown to another, who may have no right to the store."""
    if (rows := _TABLES.get(key := (visit.viewer, run_uid, part))) is None:
        try:
            rows = _TABLES[key] = await first_rows(part.bytes, partial(read_part, visit.session, run_uid, part))
        except Refusal as refusal:
            return {"trouble": f"its first rows cannot be shown, as {refusal}"}
    return rows


async def about_output(visit: Visit, body: Json, found: Found) -> dict[str, Any]:
    """Returns what the task's page shows under its tab for the output. `part` chooses among several tables."""
    value = await _value(visit, found)
    if not (parts := list(parts_in(value))):
        return {"output": None if value is None else compact_json(value)}
    rows = [(written(at), part, size_in_words(part.bytes)) for at, part in parts[:_PARTS_SHOWN]]
    tables = [place for place, (_, part, _) in enumerate(rows) if _is_table(part)]
    rest, chosen = split(value)["value"], visit.number("part")
    shown = {"output": rest and compact_json(rest), "stored_parts": rows, "more_parts": len(parts) - len(rows)}
    if tables:
        chosen = chosen if chosen is not None and chosen in tables else tables[0]
        shown |= {
            "tables": tables,
            "chosen": chosen,
            "table": await _table(visit, body["metadata"]["uid"], rows[chosen][1]),
        }
    return shown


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
