"""Decides which pods are asked for a runner's report, and which reports are believed."""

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
        # These two are keyed by the pod's UID.
        self._posted: dict[str, Posted] = {}
        self._reviews: Counter[str] = Counter()
        # These two are keyed by namespace, which is what a NetworkPolicy usually goes by.
        self._misses_left: Counter[str] = Counter()
        self._paused_until: dict[str, datetime] = {}
        cluster.pods.listeners.append(self._pod_changed)

    def _pod_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and not (new and is_active(new) and new["metadata"]["uid"] == old["metadata"]["uid"]):
            self._posted.pop(old["metadata"]["uid"], None)
            self._reviews.pop(old["metadata"]["uid"], None)

    def offer(self, namespace: str) -> Address | None:
        now = self._cluster.now()
        return self.address if self._paused_until.get(namespace, now) <= now else None

    def of(self, pod: Json) -> Posted | None:
        return self._posted.get(pod["metadata"]["uid"])

    def _is_asked(self, pod: Json) -> bool:
        return self.address is not None and reports_to(pod).startswith(f"{self.address} ") and not self.of(pod)

    def note_success(self, pod: Json) -> None:
        """Counts a missed report if the kubelet told of the pod's success first.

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

    async def _receive(self, key: Key, token: str, read_body: Callable[[], Awaitable[bytes]]) -> HTTPStatus:
        if not (token and (pod := self._awaited(key))) or self._reviews[pod["metadata"]["uid"]] >= _REVIEWS_PER_POD:
            return HTTPStatus.FORBIDDEN
        self._reviews[uid := pod["metadata"]["uid"]] += 1
        try:
            # The body is read first, as the runner does not wait for a slow review.
            posted = Posted.model_validate_json(await read_body())
            asked = {"spec": {"token": token, "audiences": [AUDIENCE]}}
            if not is_token_of(await self._cluster.client.create(TOKEN_REVIEWS, "", asked), pod):
                return HTTPStatus.FORBIDDEN
        except ApiError as error:
            log.warning("a runner's report could not be checked: %s", error)
            return HTTPStatus.SERVICE_UNAVAILABLE
        except (ValidationError, ConnectionError):
            return HTTPStatus.BAD_REQUEST
        if not (pod := self._awaited(key)) or pod["metadata"]["uid"] != uid:
            return HTTPStatus.FORBIDDEN
        self._posted[uid] = posted
        self._misses_left[key[0]] = _MISSES_ALLOWED + 1
        self._paused_until.pop(key[0], None)
        if run := self._cluster.run_pods.key_for(pod):
            self._wake_run(run)
        return HTTPStatus.NO_CONTENT
