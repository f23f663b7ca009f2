"""Copies finished pods and runs to the store."""

import asyncio
import contextlib
import re

from pydantic_core import to_json

from dagwright.api import names
from dagwright.api.logs import LogPart, LogState, Progress, packed_parts
from dagwright.api.schedule import History
from dagwright.api.store import StoredRun
from dagwright.engine.schedule.retention import archive_mark
from dagwright.kube.cache import key_of
from dagwright.kube.client import CONFIG_MAPS, PODS, ApiError
from dagwright.operator.caches.cluster import annotations, labels, needs_work, pipeline_key
from dagwright.operator.caches.store import StoreError
from dagwright.operator.services import Services
from dagwright.pods.secrets import log_may_hold_secret
from dagwright.runner.protocol import without_frame

_OUTPUT = re.compile(r"[-a-z0-9]{1,20}-output-[0-9a-f]{14}")


async def copy_to_store(services: Services) -> None:
    cluster, client, sent = services.cluster, services.cluster.client, set[tuple[str, str]]()
    while True:
        await asyncio.sleep(1)
        for run in list(cluster.runs.all()):
            if needs_work(run) or "finishedAt" not in run.get("status", {}) or cluster.run_pods[key_of(run)]:
                continue
            (namespace, name), uid = key_of(run), run["metadata"]["uid"]
            if (uid, archive_mark(run)) in sent:
                continue
            query = {"namespace": namespace, "created": run["metadata"]["creationTimestamp"]}
            with contextlib.suppress(ApiError, StoreError):
                selector = f"{names.OUTCOME},{names.RUN}={names.label_value(name)}"
                async for pod in client.list(PODS, namespace, labelSelector=selector):
                    text = without_frame(await client.log(*key_of(pod), names.MAIN)).encode()
                    part = LogPart(
                        run=uid,
                        pod=pod["metadata"]["name"],
                        instance=annotations(pod)[names.INSTANCE],
                        attempt=int(labels(pod)[names.ATTEMPT]),
                        created_at=pod["metadata"]["creationTimestamp"],
                        masked=not log_may_hold_secret(pod),
                        offset=0,
                        progress=Progress(size=len(text), state=LogState.COMPLETE),
                        text=text,
                    )
                    await services.store.request("PUT", "/v1/logs", packed_parts([part]), **query)
                wanted = [*filter(None, [run["status"].get("revision")]), *_OUTPUT.findall(str(run["status"]))]
                found: dict[str, dict[str, str]] = {}
                for each in wanted:
                    if each not in found and (config_map := await client.get(CONFIG_MAPS, namespace, each)):
                        found[each] = config_map["data"]
                        wanted += _OUTPUT.findall(str(config_map["data"]))
                await services.catalog.check(pipeline_key(run))
                outline = services.catalog.find(pipeline_key(run))
                keep = int((outline.history if outline else History()).keep.total_seconds())
                stored = StoredRun(run=run, config_maps=found, keep_seconds=keep)
                await services.store.request("PUT", "/v1/runs", to_json([stored], by_alias=True), **query)
                sent.add((uid, archive_mark(run)))
