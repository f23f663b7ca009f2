"""Finished runs as the archiver sends them, made without a controller."""

import uuid
from datetime import timedelta

from pydantic_core import to_json

from dagwright.api import names
from dagwright.api.store import StoredRun
from tests.support.stack import eventually


def _shown(moment):
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def stored_run(name, date, *, pipeline="p", phase="Succeeded", every=None, created=None, uid=None, **status):
    """With `every` it is a scheduled run. Its one task is `a`."""
    created = created or date
    times = {"startedAt": _shown(created), "finishedAt": _shown(created + timedelta(seconds=7))}
    tasks = {"a": {"phase": phase, "attempt": 1} | times}
    schedule = {"trigger": "Schedule", "standsUntil": _shown(date + every)} if every else {"trigger": "Manual"}
    told = {"phase": phase, "reason": phase, "message": "it has ended", "progress": "1/1", "logicalDate": _shown(date)}
    metadata = {"name": name, "uid": uid or str(uuid.uuid4()), "creationTimestamp": _shown(created), "generation": 1}
    run = {
        "apiVersion": names.API_VERSION,
        "kind": "PipelineRun",
        "metadata": metadata | {"labels": {names.PIPELINE: names.label_value(pipeline)}},
        "spec": {"pipeline": pipeline},
        "status": {"tasks": tasks, "observedGeneration": 1} | told | times | schedule | status,
    }
    return StoredRun(run=run, keep_seconds=100 * 365 * 86400)


def send(store, ns, runs):
    body = to_json(runs, by_alias=True)
    assert (reply := store.archiver(ns).put("/v1/runs", body)).ok, reply.text
    eventually(lambda: ns.get("storepasses", names.STORE_PASS))


def is_stored(store, ns, name):
    return store.viewer(ns).get("/v1/run", name=name).ok


def allow(ns, user, *resources):
    """Lets a user read only these in the namespace."""
    rule = {"apiGroups": ["", names.GROUP], "resources": resources, "verbs": ["get", "list", "watch"]}
    binding = {"roleRef": {"kind": "Role", "name": user}, "subjects": [{"kind": "User", "name": user}]}
    for plural, body in (("roles", {"rules": [rule]}), ("rolebindings", binding)):
        url = f"{ns.api.server}/apis/rbac.authorization.k8s.io/v1/namespaces/{ns.name}/{plural}"
        assert (reply := ns.api.post(url, json=body | {"metadata": {"name": user}})).ok, reply.text


def in_cluster(ns, stored, **status):
    """Creates a run with that name and status, and returns it as the archiver would send it."""
    body = stored.run
    made = ns.create(body | {"metadata": {key: body["metadata"][key] for key in ("name", "labels")}})
    reply = ns.api.put(
        ns.url("pipelineruns", f"{made['metadata']['name']}/status"), json=made | {"status": body["status"] | status}
    )
    assert reply.ok, reply.text
    return stored.model_copy(update={"run": reply.json() | {"status": body["status"]}})
