"""Runs an `http` task."""

import email.message
import json
import os
from typing import Any
from urllib.parse import urlencode, urlsplit

import requests

from dagwright.runner.kinds.support import Connection, first_cause, new_file
from dagwright.runner.protocol import OUTPUT_BYTES, TaskError

_CHUNK = 1 << 16
_FORM = "application/x-www-form-urlencoded"


class _Session(requests.Session):
    """Drops the API key too on a redirect to another host, where requests drops only `Authorization`."""

    key_header = ""

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        if self.should_strip_auth(response.request.url, prepared_request.url):  # type: ignore[no-untyped-call]
            for header in ("Authorization", self.key_header):
                prepared_request.headers.pop(header, None)


def _session(keys: Connection) -> _Session:
    session = _Session()
    if token := keys.first("token"):
        session.headers["Authorization"] = f"Bearer {token.strip()}"
    elif user := keys.first("username", "user"):
        session.auth = user.encode(), keys["password"].encode()  # type: ignore[assignment]
    if key := keys.first("apikey"):
        session.key_header = keys.get("apikeyheader", "X-API-Key")
        session.headers[session.key_header] = key.strip()
    return session


def _target(keys: Connection, url: str) -> str:
    base = keys.get("url", "").strip()
    if not url.lower().startswith(("http://", "https://")):
        if not keys.secret:
            raise TaskError("url must start with http:// or https://, unless a connection gives the server")
        root, _, own_query = keys["url"].strip().partition("?")
        target = f"{root.rstrip('/')}/{url.lstrip('/')}" if url else root
        return f"{target}{'&' if '?' in target else '?'}{own_query}" if own_query else target
    if base and urlsplit(base)[:2] != urlsplit(url)[:2]:
        raise TaskError(f"url is for another server than the Secret {keys.secret}; give only the path")
    return url


def _as_text(value: Any) -> Any:
    return (
        [*map(_as_text, value)]
        if isinstance(value, list)
        else value
        if value is None or isinstance(value, str)
        else json.dumps(value)
    )


def _decoded(reply: requests.Response, content: bytes) -> Any:
    """Decodes the reply as its Content-Type says, and guesses nothing."""
    declared = email.message.Message()
    declared["Content-Type"] = reply.headers.get("Content-Type", "text/plain")
    try:
        text = content.decode(declared.get_content_charset("utf-8"))
        return json.loads(text.removeprefix("\ufeff")) if declared.get_content_type().endswith("json") else text
    except (ValueError, LookupError) as error:
        raise TaskError(
            f"the {declared.get_content_type()} reply cannot be read as an output ({error}); use saveTo"
        ) from None


def _read(reply: requests.Response, save_to: str | None) -> Any:
    if save_to:
        # The file gets its name only once it is whole.
        with open((path := new_file(save_to)) + ".part", "wb") as file:
            file.writelines(reply.iter_content(_CHUNK))
        os.replace(file.name, path)
        return {"file": save_to, "bytes": os.path.getsize(path)}
    content = b""
    for chunk in reply.iter_content(_CHUNK):
        if len(content := content + chunk) > OUTPUT_BYTES:
            raise TaskError(f"the reply passes the limit of {OUTPUT_BYTES // 1024} KiB for an output; use saveTo")
    return _decoded(reply, content) if content else None


def run(
    keys: Connection,
    url: str,
    method: str | None,
    headers: dict[str, str],
    query: dict[str, Any],
    body: Any,
    expect: list[int],
    timeout: float,
    save_to: str | None,
) -> Any:
    target, method = _target(keys, url), method or ("GET" if body is None else "POST")
    # The path may be a secret, as a webhook's is.
    server = urlsplit(target).netloc.rpartition("@")[2]
    for name, value in headers.items():
        if "\n" in name + value or "\r" in name + value:
            raise TaskError(f"the header {name!r} holds a line break")
    if isinstance(body, dict) and _FORM in requests.structures.CaseInsensitiveDict(headers).get("Content-Type", ""):
        body = urlencode({name: _as_text(value) for name, value in body.items() if value is not None}, doseq=True)
    try:
        with _session(keys) as session:
            reply = session.request(
                method,
                target,
                params={name: _as_text(value) for name, value in query.items()},
                headers={name: value.strip().encode() for name, value in headers.items()},
                data=body.encode() if isinstance(body, str) else None,
                json=None if isinstance(body, str) else body,
                timeout=timeout,
                verify=keys.ca_file() or True,
                allow_redirects=not any(300 <= status < 400 for status in expect),
                stream=True,
            )
            for hop in reply.history:
                if hop.status_code in (301, 302) and hop.request.method not in ("GET", "HEAD"):
                    raise TaskError(
                        f"{method} to {server} answered {hop.status_code}, a redirect that drops the request's body; "
                        "use the new address, or add that status to expect"
                    )
            summary = f"{method} to {server} answered {reply.status_code} {reply.reason or ''}".strip()
            if reply.status_code not in (expect or range(200, 300)):
                start = next(reply.iter_content(300), b"").decode(errors="replace")
                raise TaskError(f"{summary}: {' '.join(start.split())}".removesuffix(": "))
            print(summary)
            return _read(reply, save_to)
    except (requests.exceptions.InvalidURL, requests.exceptions.InvalidSchema, requests.exceptions.MissingSchema):
        raise TaskError("the URL is not valid; it must start with http:// or https:// and name a host") from None
    except requests.RequestException as error:
        raise TaskError(f"{method} to {server} failed: {first_cause(error)}") from None
