"""Decides which pods are asked for a runner's report, and which reports are believed."""

import hmac
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from http import HTTPStatus

from pydantic import ValidationError

from dagwright.api.fields import Json
from dagwright.kube.cache import Key
from dagwright.kube.client import TOKEN_REVIEWS, ApiError
from dagwright.operator.caches.cluster import Cluster, is_active
from dagwright.pods.release import is_live
from dagwright.pods.reports import AUDIENCE, Address, Posted, is_token_of, reports_to

log = logging.getLogger(__name__)
# Once a report has got through, a namespace may miss this many in a row.
_MISSES_ALLOWED = 4
_PAUSE = timedelta(minutes=10)
# With this limit, whoever floods the port can spoil a pod's report but cannot load the API server.
_REVIEWS_PER_POD = 5


class Reports:
    """Holds the reports in memory. None is needed after a restart, as the kubelet says the same a second later."""

    def __init__(self, cluster: Cluster, wake_run: Callable[[Key], None]) -> None:
        self._cluster, self._wake_run = cluster, wake_run
        self.address: Address | None = None
        self.counts: Counter[str] = Counter(accepted=0, refused=0, missed=0)
        # These three are keyed by the pod's UID.
        self._posted: dict[str, Posted] = {}
        self._reviews: Counter[str] = Counter()
        self._tokens: dict[str, str] = {}
        # These two are keyed by namespace, which is what a NetworkPolicy usually goes by.
        self._misses_left: Counter[str] = Counter()
        self._paused_until: dict[str, datetime] = {}
        cluster.pods.listeners.append(self._pod_changed)

    def _pod_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and not (new and is_active(new) and new["metadata"]["uid"] == old["metadata"]["uid"]):
            self._posted.pop(old["metadata"]["uid"], None)
            self._reviews.pop(old["metadata"]["uid"], None)
            self._tokens.pop(old["metadata"]["uid"], None)

    def offer(self, namespace: str) -> Address | None:
        now = self._cluster.now()
        return self.address if self._paused_until.get(namespace, now) <= now else None

    def of(self, pod: Json) -> Posted | None:
        return self._posted.get(pod["metadata"]["uid"])

    def is_addressee(self, pod: Json) -> bool:
        return self.address is not None and reports_to(pod).startswith(f"{self.address} ")

    def _is_asked(self, pod: Json) -> bool:
        return self.is_addressee(pod) and not self.of(pod)

    def note_end(self, pod: Json) -> None:
        """Counts a missed report if the kubelet told first of a success, or of a pod that waited in vain.

        Where reports do not get through, they are paused, which spares pods the volume and the try.
        """
        if self._is_asked(pod):
            namespace = pod["metadata"]["namespace"]
            self.counts["missed"] += 1
            self._misses_left[namespace] = max(0, self._misses_left[namespace] - 1)
            if not self._misses_left[namespace] and self.offer(namespace):
                self._paused_until[namespace] = self._cluster.now() + _PAUSE
                log.info("no reports arrive from %s, so its tasks will wait for the kubelet for a while", namespace)

    async def receive(self, key: Key, token: str, read_body: Callable[[], Awaitable[bytes]]) -> HTTPStatus:
        answer = await self._receive(key, token, read_body)
        self.counts["accepted" if answer is HTTPStatus.NO_CONTENT else "refused"] += 1
        return answer

    def _awaited(self, key: Key) -> Json | None:
        pod = self._cluster.pods.get(key)
        return pod if pod and is_active(pod) and is_live(pod) and self._is_asked(pod) else None

    async def refusal_of(self, pod: Json, token: str) -> HTTPStatus | None:
        """Returns None if the token is this pod's. The API server is asked about each token only once."""
        uid, namespace = pod["metadata"]["uid"], pod["metadata"]["namespace"]
        if not (token and hmac.compare_digest(token, self._tokens.get(uid, ""))):
            if not token or self._reviews[uid] >= _REVIEWS_PER_POD:
                return HTTPStatus.FORBIDDEN
            self._reviews[uid] += 1
            try:
                asked = {"spec": {"token": token, "audiences": [AUDIENCE]}}
                review = await self._cluster.client.create(TOKEN_REVIEWS, "", asked)
            except ApiError as error:
                log.warning("a runner's token could not be checked: %s", error)
                return HTTPStatus.SERVICE_UNAVAILABLE
            # The pod's count is gone if it has left the watch meanwhile.
            if not is_token_of(review, pod) or uid not in self._reviews:
                return HTTPStatus.FORBIDDEN
            self._tokens[uid] = token
        self._misses_left[namespace] = _MISSES_ALLOWED + 1
        self._paused_until.pop(namespace, None)
        return None

    async def _receive(self, key: Key, token: str, read_body: Callable[[], Awaitable[bytes]]) -> HTTPStatus:
        if not (token and (pod := self._awaited(key))):
            return HTTPStatus.FORBIDDEN
        uid = pod["metadata"]["uid"]
        if self._reviews[uid] >= _REVIEWS_PER_POD and uid not in self._tokens:
            return HTTPStatus.FORBIDDEN
        try:
            # The body is read first, as the runner does not wait for a slow review.
            posted = Posted.model_validate_json(await read_body())
        except (ValidationError, ConnectionError):
            return HTTPStatus.BAD_REQUEST
        if (refusal := await self.refusal_of(pod, token)) is not None:
            return refusal
        if not (pod := self._awaited(key)) or pod["metadata"]["uid"] != uid:
            return HTTPStatus.FORBIDDEN
        self._posted[uid] = posted
        if run := self._cluster.run_pods.key_for(pod):
            self._wake_run(run)
        return HTTPStatus.NO_CONTENT
