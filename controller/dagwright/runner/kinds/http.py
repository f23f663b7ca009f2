"""Runs an `http` task."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urljoin

import requests
from requests.utils import get_environ_proxies, select_proxy
from urllib3.util import Url

from dagwright.runner.kinds import http_reply
from dagwright.runner.kinds.causes import error_for_status, is_tls_refusal
from dagwright.runner.kinds.http_request import BAD_URL, Headers, Request, origin, parsed, request_for
from dagwright.runner.kinds.support import Connection, first_cause, new_file
from dagwright.runner.kinds.tls import all_like_curl
from dagwright.runner.protocol import Fail, TaskError

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 30


class _Session(requests.Session):
    """Sends only what it is given. requests would follow redirects by its own rules, and take logins from a .netrc."""

    def __init__(self) -> None:
        super().__init__()
        self.trust_env = False
        self.headers["Accept-Encoding"] = "gzip"

    def get_redirect_target(self, resp: Any) -> None:
        return None


def _authorities(keys: Connection) -> str | bool:
    """Returns where the certificate authorities are, or True for the public ones."""
    if file := keys.ca_file():
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
        except ssl.SSLError:
            raise Fail(f"the key ca.crt of the Secret {keys.secret} is not a PEM certificate") from None
        return file
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(variable):
            if not os.path.exists(path):
                raise Fail(f"{variable} is {path}, and there is no such file")
            print(f"trusting the certificate authorities in {path}, as {variable} says")
            return path
    return True


def _proxy_for(url: Url) -> str | None:
    return select_proxy(url.url, get_environ_proxies(url.url))


def _named(request: Request, proxy: str | None) -> str:
    """Says where a request goes. The path is left out, because it may be a secret, as a webhook's is."""
    through = f" through the environment's proxy {proxy.rpartition('@')[2]}" if proxy else ""
    return f"{request.method} to {request.url.netloc}{through}"


def _is_same_origin(old: Url, new: Url) -> bool:
    """Counts a host's move from http to https, on the usual ports, as staying."""
    return origin(old) == origin(new) or (origin(old), origin(new)) == (
        ("http", old.host, 80),
        ("https", old.host, 443),
    )


def _redirected(request: Request, reply: requests.Response, answer: str) -> Request:
    """Returns the request that a redirect asks for, with nothing of the task's if it is for another origin."""
    problem = f"{answer}, a redirect to what is not an http:// or https:// URL"
    # Headers arrive as Latin-1, whatever their bytes mean.
    location = quote(reply.headers["Location"].encode("latin-1"), safe="%/:?#[]@!$&'()*+,;=")
    try:
        url = parsed(urljoin(request.url.url, location), problem)
    except ValueError:
        raise Fail(problem) from None
    stays, remedy = _is_same_origin(request.url, url), "use the new address, or add that status to expect"
    if reply.status_code == 303:
        kept = Headers({name: value for name, value in request.headers.items() if name[:8].lower() != "content-"})
        request = Request("HEAD" if request.method == "HEAD" else "GET", url, kept)
    elif request.body is not None or request.method not in ("GET", "HEAD"):
        if reply.status_code in (301, 302):
            raise Fail(f"{answer}, a redirect that drops the request's body; {remedy}")
        if not stays:
            raise Fail(f"{answer}, a redirect to {url.netloc}, which the request was not meant for; {remedy}")
    return request._replace(url=url._replace(auth=None)) if stays else Request(request.method, url, Headers())


@contextmanager
def exchange(keys: Connection, request: Request, expect: list[int], timeout: float) -> Iterator[requests.Response]:
    """Sends the request, follows its redirects, and gives the reply if its status is one that was expected."""
    follows, name = not any(300 <= status < 400 for status in expect), ""
    try:
        with all_like_curl(), _Session() as session:
            for _ in range(_MOST_REDIRECTS):
                name = _named(request, proxy := _proxy_for(request.url))
                with session.request(
                    request.method,
                    request.url.url,
                    headers={header: value.encode() for header, value in request.headers.items()},
                    data=request.body,
                    timeout=timeout,
                    verify=_authorities(keys) if request.url.scheme == "https" else True,
                    proxies={"all": proxy} if proxy else {},
                    stream=True,
                ) as reply:
                    status, reason = reply.status_code, reply.reason or ""
                    answer = f"{name} answered {status}"
                    if status in (expect or range(200, 300)):
                        print(f"{answer} {reason}".strip())
                        yield reply
                        return
                    if not (follows and status in _REDIRECTS and "Location" in reply.headers):
                        told = f"{answer} {keys.excerpt(reason, 100)}".strip()
                        told = f"{told}: {http_reply.start_of(reply, keys)}".removesuffix(": ")
                        raise error_for_status(told, status, reply.headers)
                    following = _redirected(request, reply, answer)
                if not _is_same_origin(request.url, following.url):
                    print(f"{answer}; going on to {following.url.netloc} without the task's headers and login")
                    session.cookies.clear()
                request = following
        raise Fail(f"{name} was redirected {_MOST_REDIRECTS} times")
    except (requests.exceptions.InvalidURL, requests.exceptions.InvalidSchema):
        raise Fail(f"{name} failed: {BAD_URL}") from None
    except http_reply.BROKEN as error:
        kind = Fail if is_tls_refusal(error) else TaskError
        raise kind(f"{name} failed: {keys.excerpt(first_cause(error))}") from None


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
    sender: object = None,
    output_file: str | None = None,
) -> Any:
    request = request_for(keys, url, method, headers, query, body)
    if output_file:
        with exchange(keys, request, expect, timeout) as reply:
            return http_reply.save_as_output(reply, output_file)
    if not save_to:
        with exchange(keys, request, expect, timeout) as reply:
            return http_reply.output_of(reply, keys, any_size=bool(sender))
    with new_file(save_to) as file, exchange(keys, request, expect, timeout) as reply:
        return {"file": save_to, "bytes": http_reply.save(reply, file)}
