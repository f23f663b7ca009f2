"""Decides who may look and who may act: the owner of the kubeconfig, or each viewer by their own token."""

import os
import re
import secrets
from pathlib import Path
from typing import Protocol

from aiohttp import web
from cachetools import TTLCache
from yarl import URL

from dagwright.kube.client import Client
from dagwright.web.viewer import Offer, Viewer

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_PROXY_HEADERS = ("X-Forwarded-Access-Token", "X-Auth-Request-Access-Token")
_SOCKETS = Path("/proc/net/tcp")
SESSION_COOKIE = "dagwright"


class Denied(Exception):
    pass


class NotLoggedIn(Exception):
    pass


class Access(Protocol):
    def viewer_of(self, request: web.Request) -> Viewer:
        """Returns whom this request acts for. Raises Denied or NotLoggedIn."""

    def remember(self, request: web.Request, response: web.StreamResponse) -> None: ...


def refuse_other_sites(request: web.Request) -> None:
    """Refuses any request from another site but a link to a page. Another port of the host counts as another site."""
    headers, reading = request.headers, request.method in ("GET", "HEAD")
    if site := headers.get("Sec-Fetch-Site"):
        ours = site in ("same-origin", "none") or (reading and headers.get("Sec-Fetch-Dest") == "document")
    else:
        host = headers.get("X-Forwarded-Host", request.host)
        ours = "Origin" not in headers or headers["Origin"].partition("://")[2] == host
    if not ours:
        raise Denied("another site cannot use the dashboard")


def set_cookie(request: web.Request, response: web.StreamResponse, name: str, value: str) -> None:
    secure = request.headers.get("X-Forwarded-Proto") == "https"
    response.set_cookie(name, value, httponly=True, samesite="Lax", secure=secure)


def _is_own_user(request: web.Request) -> bool:
    """Returns whether the connection is from this user, who can read the kubeconfig anyway. Only Linux can tell."""
    if request.transport is None or not _SOCKETS.exists():
        return False
    theirs, ours = (request.transport.get_extra_info(end)[1] for end in ("peername", "sockname"))
    line = rf" 0100007F:{theirs:04X} 0100007F:{ours:04X} 01 \S+ \S+ \S+ +{os.getuid()} "
    return re.search(line, _SOCKETS.read_text()) is not None


class OwnAccess:
    def __init__(self, client: Client, offer: Offer) -> None:
        self._viewer, self.token = Viewer(client, offer), secrets.token_urlsafe(24)

    def _is_token(self, text: str) -> bool:
        return text.isascii() and secrets.compare_digest(text, self.token)

    def _cookie(self, request: web.Request) -> str:
        """Returns the cookie's name, which includes the port, as browsers share a host's cookies among its ports."""
        return f"{SESSION_COOKIE}-{request.url.port}"

    def viewer_of(self, request: web.Request) -> Viewer:
        # A name that an attacker's DNS points here would make their site ours.
        if not re.fullmatch(r"[\w.:\[\]]+", request.host) or URL(f"//{request.host}").host not in _LOOPBACK_NAMES:
            raise Denied("the dashboard answers only to localhost")
        given = request.query.get("token") or request.cookies.get(self._cookie(request), "")
        if not (self._is_token(given) or (request.method in ("GET", "HEAD") and _is_own_user(request))):
            raise Denied("this needs the token in the link that dagwright ui printed; open that link first")
        return self._viewer

    def remember(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._is_token(request.query.get("token", "")):
            set_cookie(request, response, self._cookie(request), self.token)


def token_from_proxy(request: web.Request) -> str | None:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    given = (bearer if scheme.lower() == "bearer" else "", *map(request.headers.get, _PROXY_HEADERS))
    return next(filter(None, given), None)


class SharedAccess:
    def __init__(self, anonymous: Client, offer: Offer) -> None:
        self._anonymous, self._offer = anonymous, offer
        self._viewers: TTLCache[str, Viewer] = TTLCache(1000, ttl=600)

    def with_token(self, token: str) -> Viewer:
        if not re.fullmatch(r"[!-~]+", token):
            raise NotLoggedIn
        if (viewer := self._viewers.get(token)) is None:
            viewer = self._viewers[token] = Viewer(self._anonymous.acting_as(token), self._offer)
        return viewer

    def viewer_of(self, request: web.Request) -> Viewer:
        return self.with_token(token_from_proxy(request) or request.cookies.get(SESSION_COOKIE, ""))

    def remember(self, request: web.Request, response: web.StreamResponse) -> None:
        pass
