import json
from collections import Counter

import pytest
import requests

from hack.browser import dashboard
from tests.support import bash, env, manifest, secret
from tests.support.stack import Index, chart_values, command, controller, eventually, setting, token_for

pytestmark = [pytest.mark.stack, pytest.mark.exclusive]


@pytest.fixture
def archive(tmp_path, monkeypatch):
    index = Index()
    keys = secret("archive", hosts=setting("STACK_SEARCH_POD_URL"), index=index.name)
    command("kubectl", "-n", "dagwright", "apply", "-f", "-", stdin=json.dumps(keys))
    monkeypatch.setenv("DAGWRIGHT_ARCHIVE_hosts", setting("STACK_SEARCH_URL"))
    monkeypatch.setenv("DAGWRIGHT_ARCHIVE_index", index.name)
    # The store would be read first. tests/store/test_archiver.py has both together.
    with chart_values(tmp_path, archive={"secret": "archive"}, store={"enabled": False}):
        yield index
    controller("delete", "secret/archive")
    index.call("DELETE")


def test_an_outage_holds_up_no_run_and_loses_nothing(ns, archive):
    def documents():
        archive.call("POST", "/_refresh?ignore_unavailable=true")
        reply = requests.post(f"{archive.url}/_search", json={"query": {"term": {"namespace": ns.name}}, "size": 99})
        return [hit["_source"] for hit in reply.json()["hits"]["hits"]] if reply.ok else []

    flaky = bash("flaky", "echo try $TRY; test $TRY = 2", after=["gate"], env=env(TRY="{{ attempt }}"))
    long = bash("long", "seq 50000", after=["gate"])
    gate = {"name": "gate", "dependsOn": ["early"], "approval": {}}
    tasks = bash("early", "echo før"), gate, flaky | {"retries": 1, "retryDelay": "0s"}, long
    ns.create(manifest("Pipeline", "test", tasks=tasks, history={"succeeded": 0}))
    ns.cli("trigger", "test", "--name=test")
    eventually(documents)

    command("hack/stack", "stop-search")
    try:
        ns.cli("approve", "test", "gate", "--wait")
        controller("rollout", "restart", "deployment/dagwright")
        controller("rollout", "status", "deployment/dagwright")
        status = ns.status()
    finally:
        command("hack/stack", "resume-search")
        eventually(
            lambda: requests.get(f"{setting('STACK_SEARCH_URL')}/_cluster/health?wait_for_status=yellow").ok, 180
        )

    # It is pruned only once the archive has it.
    eventually(lambda: not ns.get("pipelineruns", "test") and not ns.list("pods"))
    found = documents()
    assert Counter((each["type"], each.get("task"), each.get("attempt")) for each in found) == {
        ("run", None, None): 1,
        **{("attempt", *each): 1 for each in (("early", 1), ("flaky", 1), ("flaky", 2), ("long", 1))},
        **{("log", *each): 1 for each in (("early", 1), ("flaky", 1), ("flaky", 2))},
        ("log", "long", 1): 3,
    }
    [run] = [each for each in found if each["type"] == "run"]
    assert (run["format"], json.loads(run["resource"])["status"]) == (1, status)
    assert {each["exitCode"] for each in found if each["type"] == "attempt" and each.get("reason") == "Error"} == {1}
    assert archive.call("GET", "/_mapping")[archive.name]["mappings"]["_meta"] == {"format": 1}
    for words, log in (
        (["early"], "før\n"),
        (["flaky"], "try 2\n"),
        (["flaky", "--attempt=1"], "try 1\n"),
        (["long"], "".join(f"{number}\n" for number in range(1, 50001))),
    ):
        assert ns.cli("logs", "test", *words) == f"{log}(the pod is gone; this is from the archive)\n"

    with dashboard("--shared") as port:
        base, viewer = f"http://127.0.0.1:{port}/ns/{ns.name}", {"Authorization": f"Bearer {token_for(ns, 'view')}"}
        stranger = {"Authorization": "Bearer " + ns.kubectl("create", "token", "default").stdout.strip()}
        for path, words in (
            ("/pipelines/test/archive", "/runs/test"),
            ("/runs/test", "From the archive"),
            ("/runs/test/task?task=long", "49999\n50000"),
            ("/runs/test/task?task=long&q=31415", "<mark>31415</mark>"),
        ):
            assert words in requests.get(base + path, headers=viewer, timeout=30).text
            assert requests.get(base + path, headers=stranger, timeout=30).status_code == 403
