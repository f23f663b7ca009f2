"""Gets a request to the API server: with the login, through any proxy, and again where that is safe."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import aiohttp

from dagwright.kube.credentials import Credential, Login
from dagwright.kube.errors import BROKEN, NO_LOGIN, ApiError, no_answer, refusal_in
from dagwright.kube.kubeconfig import Config, NoCluster
from dagwright.kube.proxies import for_aiohttp

# client-go tries again as often.
_RETRIES = 10
# A longer Retry-After is an error, so that nothing hangs without a word.
_LONGEST_PAUSE = 60


def _lost_quota_race(error: ApiError) -> bool:
    """Tells whether admission gave up on counting a new object, as others kept changing the quota."""
    return error.code == 409 and "cannot be fulfilled on resourcequotas" in str(error)


def _was_turned_away(error: ApiError) -> bool:
    """Tells whether a write has certainly not happened. After a proxy's 503, or a timeout's 504, it may have."""
    return error.code == 429 or (error.code, error.reason) == (503, "ServiceUnavailable") or _lost_quota_race(error)


class Transport:
    def __init__(self, config: Config, login: Login, errors: Counter[int]) -> None:
        self._config, self._login, self._errors, self._server = config, login, errors, config.cluster.server
        self.has_answered = False
        self._server_name = config.cluster.tls_server_name or None
        self._session = self._new_session()

    async def close(self) -> None:
        await self._session.close()

    def _new_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        encoding = {"Accept-Encoding": "identity"} if self._config.cluster.disable_compression else {}
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            middlewares=middlewares,
            headers={"User-Agent": "dagwright"} | encoding,
            proxy=for_aiohttp(self._config.proxy) if self._config.proxy else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**21,
            # The server sends a header for each of its warnings, such as for each variable that a pod sets twice.
            max_headers=4096,
        )

    def session_for_others(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """Returns a session that logs in by itself, for a library that makes its own requests and retries."""

        async def log_in(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
            refused = None
            while True:
                try:
                    credential = await self._login.current(refused)
                except NoCluster as error:
                    raise aiohttp.ClientConnectionError(str(error)) from None
                headers = self._login.headers(credential)
                for name, _ in headers:
                    request.headers.popall(name, None)
                request.headers.extend(headers)
                # aiohttp has no public way to give one request the certificate that a plugin has just renewed.
                request._ssl, request.server_hostname = self._login.tls, self._server_name
                if (response := await send(request)).status != 401 or refused:
                    return response
                response.release()
                refused = credential

        return self._new_session(*middlewares, log_in)

    async def _credential(self, refused: Credential | None = None) -> Credential:
        try:
            return await self._login.current(refused)
        except NoCluster as error:
            raise ApiError(401, str(error), NO_LOGIN) from None

    def broken(self, error: BaseException, method: str = "GET") -> ApiError:
        self._errors[0] += 1
        return no_answer(error, self._server, method)

    async def _only_once(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
        """Hides a lost connection from aiohttp, which would send a PUT or a DELETE again."""
        try:
            return await send(request)
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
            raise self.broken(error, request.method) from None

    async def _try(
        self, method: str, path: str, headers: list[tuple[str, str]], options: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        try:
            response = await self._session.request(
                method,
                self._server + path,
                headers=headers,
                ssl=self._login.tls,
                server_hostname=self._server_name,
                # A redirect can turn a write into a read, which then seems to have worked.
                allow_redirects=method == "GET",
                middlewares=() if method == "GET" else (self._only_once,),
                **options,
            )
        except BROKEN as error:
            raise self.broken(error, method) from None
        if response.status < 300:
            self.has_answered = True
            return response
        # "Not found" and "already exists" are ordinary answers.
        if response.status not in (404, 409):
            self._errors[response.status] += 1
        body = b""
        with contextlib.suppress(*BROKEN):
            body = await response.read()
        raise refusal_in(response, body, self._server)

    async def open(
        self, method: str, path: str, headers: dict[str, str], before_try: Callable[[], None], **options: Any
    ) -> aiohttp.ClientResponse:
        """Returns a successful reply, whose body is still to be read, or raises ApiError.

        It tries again once with a renewed login, and as often as client-go when the server sends a Retry-After.
        """
        retries, is_renewed, credential = 0, False, await self._credential()
        while True:
            before_try()
            try:
                return await self._try(method, path, [*headers.items(), *self._login.headers(credential)], options)
            except ApiError as error:
                if error.code == 401 and not is_renewed:
                    if (renewed := await self._credential(refused=credential)) == credential:
                        raise
                    is_renewed, credential = True, renewed
                    continue
                if _lost_quota_race(error):
                    error.retry_after = 0.1
                may_repeat = error.is_outage if method == "GET" else _was_turned_away(error)
                if not may_repeat or error.retry_after is None or retries == _RETRIES:
                    raise
                if error.retry_after > _LONGEST_PAUSE:
                    error.args = (f"{error}; it asks for a pause of {error.retry_after:.0f} seconds",)
                    raise
                await asyncio.sleep(error.retry_after)
            retries, credential = retries + 1, await self._credential()
