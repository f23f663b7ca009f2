"""Lets a viewer choose among the namespaces that they may look at."""

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES
from dagwright.web.formats import url
from dagwright.web.viewer import LOOK
from dagwright.web.visit import Visit, go_to

routes = web.RouteTableDef()
_LISTS = ("runs", "datasets", "lineage", "backfills", "pools", "approvals", "attention", "cost")


async def choice(visit: Visit, section: str) -> web.Response:
    """Each choice leads to this list of that namespace."""
    may_see_all, found = await visit.viewer.may(LOOK, None), await visit.viewer.namespaces()
    in_use = {row["namespace"] for row in await visit.table(PIPELINES)} if may_see_all else set(found)
    steps = [section] if section in _LISTS else []
    shown: Json = {"in_use": sorted(in_use), "others": [each for each in found if each not in in_use]}
    return await visit.page("namespace", steps=steps, may_see_all=may_see_all, **shown)


@routes.get("/ns")
async def choose(request: web.Request) -> web.Response:
    section = request.query.get("then", "")
    if "namespace" not in request.query:
        return await choice(Visit(request), section)
    return go_to(url(request.query["namespace"].strip(), *[section] * (section in _LISTS)))
