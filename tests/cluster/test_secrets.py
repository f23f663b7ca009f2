"""A canary that real pods print, raise and return reaches nothing that Dagwright writes."""

import json
import random

import pytest
import requests

from tests.cluster.test_archive import archive  # noqa: F401
from tests.support import bash, container, env, messages, output, phases, python, secret
from tests.support.canaries import HOLDERS, LEAKY, leaks, new_canary
from tests.support.stack import controller, eventually, setting

pytestmark = [pytest.mark.stack, pytest.mark.exclusive]


def main_has(volumes=(), **fields):
    return {"podTemplate": {"spec": {"containers": [{"name": "main", **fields}], "volumes": list(volumes)}}}


def test_a_canary_is_in_no_masked_log_status_event_config_map_or_archive(ns, busybox, archive):  # noqa: F811
    chance, theirs, canaries, masked = random.Random(3), setting("STACK_PYTHON"), [], []
    for name, image in (("password", None), ("url-query", theirs), ("json-base64", None), ("pem", theirs)):
        canaries.append(canary := new_canary(chance))
        ns.create(secret(name, **HOLDERS[name](canary)))
        fields = {"connections": [{"name": name, "prefix": "VAULT_"}], "templating": False}
        fields |= {"image": image} if image else {}
        masked += [
            python(f"{how}-{name}", f"leaky:{how}", canary[::-1], chance.randrange(99), **fields)
            for how in ("fail", "give")
        ]
    canaries.append(plain := "Kq7vR2mX9pL4wT8zN3bY6cJ1")
    ns.create(secret("db", licence=plain))
    volume = {"name": "v", "secret": {"secretName": "db"}}
    mounted = main_has([volume], volumeMounts=[{"name": "v", "mountPath": "/v"}])
    whole = main_has(envFrom=[{"secretRef": {"name": "db"}}])
    masked += [
        bash("whole", "echo with $licence; exit 1", **whole),
        bash("mounted", "echo with $(cat /v/licence); exit 1", **mounted),
    ]
    db, give = {"connections": ["db"]}, "echo $DB_licence | base64 | tee $DAGWRIGHT_OUTPUT"
    unmasked = [
        bash("their-bash", give, image=theirs, **db),
        bash("their-mount", "tee $DAGWRIGHT_OUTPUT </v/licence", image=theirs, **mounted),
        bash("their-failure", "echo $DB_licence; exit 1", image=theirs, **db),
        container("whole-secret", "sh", "-c", "echo $licence > $DAGWRIGHT_OUTPUT", image=busybox, **whole),
        container("program", "sh", "-c", give, image=busybox, **db),
        container("failing", "sh", "-c", f"{give}; exit 1", image=busybox, **db),
    ]
    harmless = [
        bash("harmless", "seq 70000 > $DAGWRIGHT_OUTPUT", image=theirs, **mounted),
        container("fine", "sh", "-c", "echo a/b.csv > $DAGWRIGHT_OUTPUT", image=busybox, **db),
    ]
    callback = {"bash": {"script": 'echo "$ERROR"'}, "env": env(ERROR="{{ error }}")}
    status = ns.run(*masked, *unmasked, *harmless, files={"leaky.py": LEAKY}, callbacks={"failure": callback})
    assert {name for name, phase in phases(status).items() if phase != "Failed"} == {"harmless", "fine"}
    assert output(status, "fine") == "a/b.csv"
    told = messages(status)
    assert told["whole"] == told["mounted"] == "exit code 1: with ***"
    assert all(
        "holds a password" in told[name]
        for name in ("their-bash", "their-mount", "whole-secret", "program", "give-pem")
    )

    def documents():
        archive.call("POST", "/_refresh?ignore_unavailable=true")
        reply = requests.post(f"{archive.url}/_search", json={"query": {"term": {"namespace": ns.name}}, "size": 999})
        found = [hit["_source"] for hit in reply.json()["hits"]["hits"]] if reply.ok else []
        ended = {each["pod"] for each in found if "exitCode" in each}
        has_logs = ended >= {task["pod"] for task in status["tasks"].values() if "pod" in task}
        return found if has_logs and any(each["type"] == "run" for each in found) else None

    archived, pods = eventually(documents), ns.released()
    logs = [ns.log(status["tasks"][task["name"]]["pod"]) for task in masked]
    kept = ns.list("configmaps")
    assert all("***" in json.dumps(each) for each in (archived, kept, logs))
    places = [ns.status(), [pod["spec"] for pod in pods], ns.list("events"), kept, archived]
    everything = json.dumps(places, ensure_ascii=False) + "".join(logs) + controller("logs", "deployment/dagwright")
    assert [leaks(canary, everything) for canary in canaries] == [[]] * len(canaries)
