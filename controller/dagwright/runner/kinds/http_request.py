"""Makes the request of an `http` task from its fields and its connection."""

import base64
import json
import os
import re
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes, urlencode

from requests.structures import CaseInsensitiveDict
from urllib3 import encode_multipart_formdata
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from dagwright.runner.kinds.http_reply import content_type
from dagwright.runner.kinds.support import Connection
from dagwright.runner.protocol import Fail

Headers = CaseInsensitiveDict[str]

BAD_URL = "the URL is not valid; it must start with http:// or https:// and name a host"
_PORTS = {"http": 80, "https": 443}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Request(NamedTuple):
    method: str
    url: Url
    # These come from the task and its connection, so they are for this URL's origin alone.
    headers: Headers
    body: bytes | None = None


def parsed(url: str, problem: str = BAD_URL) -> Url:
    try:
        parts = parse_url(url)
    except LocationParseError:
        raise Fail(problem) from None
    if parts.scheme not in _PORTS or not parts.host:
        raise Fail(problem)
    return parts


def origin(url: Url) -> tuple[str | None, str | None, int]:
    return url.scheme, url.host, url.port or _PORTS[str(url.scheme)]


def _with_query(url: Url, *queries: str | None) -> Url:
    return url._replace(query="&".join(filter(None, (url.query, *queries))) or None)


def _target(keys: Connection, url: str) -> tuple[Url, Url | None]:
    """Returns the URL that the task asks for, and its connection's."""
    is_whole = url.lower().startswith(("http://", "https://"))
    if not (is_whole or keys.secret):
        raise Fail("url must start with http:// or https://, unless a connection gives the server")
    if is_whole and not keys.get("url", "").strip():
        return parsed(url), None
    base = parsed(keys["url"].strip(), f"the url of the Secret {keys.secret} is not an http:// or https:// URL")
    if is_whole:
        if origin(target := parsed(url)) != origin(base):
            raise Fail(f"url is for another server than the Secret {keys.secret}; give only the path")
        return target, base
    root = base._replace(auth=None, query=None, fragment=None).url
    joined = root + url if url[:1] in ("", "?") else f"{root.rstrip('/')}/{url.lstrip('/')}"
    return _with_query(parsed(joined), base.query), base


def _basic(login: bytes) -> str:
    return f"Basic {base64.b64encode(login).decode()}"


def _login_in(url: Url | None) -> dict[str, str]:
    if not (url and url.auth):
        return {}
    return {"Authorization": _basic(unquote_to_bytes(url.auth if ":" in url.auth else f"{url.auth}:"))}


def _login_of(keys: Connection) -> dict[str, str]:
    headers = {}
    if token := keys.first("token"):
        headers["Authorization"] = f"Bearer {token.strip()}"
    elif user := keys.first("username", "user"):
        headers["Authorization"] = _basic(f"{user}:{keys['password']}".encode())
    if key := keys.first("apikey"):
        headers[keys.get("apikeyheader", "X-API-Key").strip()] = key
    return headers


def _headers(*sources: dict[str, str]) -> Headers:
    """Joins sets of headers, of which the later win."""
    headers = Headers()
    for source in sources:
        names = [name.lower() for name in source]
        for name, value in source.items():
            if "\n" in name + value or "\r" in name + value:
                raise Fail(f"the header {name!r} holds a line break")
            if not _HEADER_NAME.fullmatch(name) or "\0" in value:
                raise Fail(f"the header {name!r} holds a character that HTTP does not allow there")
            if names.count(name.lower()) > 1:
                raise Fail(f"the header {name!r} is given twice, in different case; keep one")
            headers[name] = value.strip()
    return headers


def _pairs(fields: dict[str, Any]) -> list[tuple[str, str]]:
    """Returns the fields of a query or a form. A list repeats its key, null is left out, and all but text is JSON."""
    return [
        (name, each if isinstance(each, str) else json.dumps(each))
        for name, value in fields.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]


def _content_of(path: "os.PathLike[str]") -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _encoded(body: Any, headers: Headers) -> bytes | None:
    """Returns the body as its Content-Type asks for, and sets that header where the body decides it."""
    if body is None:
        return None
    if isinstance(body, bytes | os.PathLike):
        headers.setdefault("Content-Type", "application/octet-stream")
        return body if isinstance(body, bytes) else _content_of(body)
    declared = content_type(headers.get("Content-Type", ""))
    media_type, charset = declared.get_content_type(), declared.get_content_charset() or "utf-8"
    try:
        if isinstance(body, str):
            return body.encode(charset)
        if media_type not in ("application/x-www-form-urlencoded", "multipart/form-data"):
            headers.setdefault("Content-Type", "application/json")
            return json.dumps(body).encode(charset)
        if not isinstance(body, dict):
            raise Fail(f"body must be a map or text, as the Content-Type is {media_type}")
        if media_type == "multipart/form-data":
            form, headers["Content-Type"] = encode_multipart_formdata(_pairs(body))
            return form
        return urlencode(_pairs(body), encoding=charset).encode()
    except (LookupError, UnicodeError):
        raise Fail(f"body cannot be written in the charset {charset}") from None


def request_for(
    keys: Connection, url: str, method: str | None, headers: dict[str, str], query: dict[str, Any], body: Any
) -> Request:
    target, base = _target(keys, url)
    joined = _headers(_login_in(base), _login_of(keys), _login_in(target), headers)
    content = _encoded(body, joined)
    if "Transfer-Encoding" in joined or joined.pop("Content-Length", None) not in (None, str(len(content or b""))):
        raise Fail("the headers Content-Length and Transfer-Encoding follow from the body; leave them out")
    target = _with_query(target._replace(auth=None), urlencode(_pairs(query)))
    return Request(method or ("GET" if body is None else "POST"), target, joined, content)
