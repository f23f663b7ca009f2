"""Reads the proxy variables as kubectl does. Python's own reading knows no ranges, which NO_PROXY often holds."""

import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from yarl import URL


class Proxy(NamedTuple):
    variable: str
    url: str


def with_scheme(address: str) -> str:
    return address if "://" in address else f"http://{address}"


def for_aiohttp(proxy: str) -> URL:
    """Spells out each byte of the proxy's login as a character, because aiohttp sends those as Latin-1."""
    url = URL(proxy)
    user, password = (part and unquote(part, "latin-1") for part in (url.raw_user, url.raw_password))
    return url.with_user(user).with_password(password)


def _lies_in(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


def is_loopback(url: URL) -> bool:
    return url.host == "localhost" or any(_lies_in(url.host or "", each) for each in ("127.0.0.0/8", "::1"))


def _is_exempt(url: URL, rule: str) -> bool:
    host = url.raw_host or ""
    if with_port := re.fullmatch(r"(\[.*]|[^:]*):(\d+)", rule):
        return int(with_port[2]) == url.port and _is_exempt(url, with_port[1].strip("[]"))
    if rule == "*" or _lies_in(host, rule):
        return True
    # A name covers its subdomains too, and with a dot before it only those.
    is_address = _lies_in(host, host)
    return not is_address and (host == rule or host.endswith("." + re.sub(r"^\*?\.", "", rule)))


def proxy_for(url: URL, environment: Mapping[str, str]) -> Proxy | None:
    def variable(name: str) -> str:
        return name.upper() if environment.get(name.upper()) else name

    name, rules = variable(f"{url.scheme}_proxy"), environment.get(variable("no_proxy"), "").lower().split(",")
    if not environment.get(name) or is_loopback(url) or any(_is_exempt(url, each.strip()) for each in rules if each):
        return None
    return Proxy(name, environment[name])
