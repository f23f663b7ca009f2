"""The `elasticsearch` kind and the archive against the real search server, behind a gateway that makes trouble."""

import json
import socket
import subprocess
import sys
import time
import uuid
from decimal import Decimal

import pytest
import requests
from elasticsearch import BadRequestError, Elasticsearch

from dagwright.api.names import ARCHIVE_PREFIX
from dagwright.api.problems import parse
from dagwright.archive.index import ArchiveError, ArchiveIndex
from dagwright.kinds.elasticsearch import Elasticsearch as Body
from dagwright.runner.kinds import elastic
from dagwright.runner.protocol import Fail, TaskError
from tests.support import ROOT, group, kind, secret
from tests.support.scripted import reply
from tests.support.stack import Index, setting

pytestmark = pytest.mark.stack

HEADERS = {"Content_Type": "application/json", "X_Elastic_Product": "Elasticsearch"}


def passed_on(request):
    headers = {name: request.headers[name] for name in ("Accept", "Content-Type")}
    url = setting("STACK_SEARCH_URL") + request.path
    answer = requests.request(request.method, url, data=request.body, headers=headers, timeout=60)
    return reply(answer.status_code, answer.content, **HEADERS)


def then(answer):
    """The server does the work, and the client gets this instead of its reply."""
    return lambda request: passed_on(request) and answer


def altered(change):
    return lambda request: reply(
        200, json.dumps(json.loads(passed_on(request).partition(b"\r\n\r\n")[2]) | change).encode(), **HEADERS
    )


@pytest.fixture
def gateway(scripted):
    return scripted(otherwise=passed_on)


@pytest.fixture
def index():
    (index := Index()).call("PUT", body={"settings": {"number_of_shards": 3, "number_of_replicas": 0}})
    yield index
    index.call("DELETE")


@pytest.fixture
def do(perform, gateway, index):
    def run(action, instance="run/task", hosts=None, **fields):
        body = parse(Body, {"connection": "api", "action": action, "index": index.name} | fields)
        return perform(elastic.run, body.for_instance(instance), {"hosts": hosts or gateway.url})

    return run


def failure(do, *args, **fields):
    with pytest.raises(TaskError) as caught:
        do(*args, **fields)
    return caught.value


def events():
    return [{"@timestamp": "2025-01-05", "event": name} for name in "aab"]


@pytest.mark.parametrize("lost", [reply(504, b"<html>", Content_Type="text/html"), b""], ids=["504", "closed"])
def test_a_bulk_that_is_sent_again_doubles_nothing(do, gateway, index, lost):
    gateway.script.append(then(lost))
    assert do("index", documents=events()) == {"created": 3, "replaced": 0}
    assert len(gateway.requests) == 2
    assert sorted(each["event"] for each in index.documents().values()) == ["a", "a", "b"]


def test_only_the_same_task_of_the_same_run_gives_the_same_ids(do, index):
    counts = []
    for instance, documents in [("1", events()), ("1", events()), ("2", events()), ("2", [{"event": "c"}])]:
        do("index", instance, documents=documents)
        counts.append(len(index.documents()))
    assert counts == [3, 3, 6, 7]


def test_a_retry_doubles_nothing_and_each_item_and_run_adds_its_own(run_locally, gateway, index):
    write = kind("write", "elasticsearch", connection="es", action="index", index=index.name, documents=events())
    beside = [secret("es", hosts=gateway.url)]
    gateway.script.append(then(reply(500)))
    status = run_locally(write | {"retries": 1, "retryDelay": "0s"}, beside=beside)
    assert (status["phase"], status["tasks"]["write"]["attempt"], len(index.documents())) == ("Succeeded", 2, 3)
    run_locally(write, group("each", write | {"name": "inner", "forEach": [1]}, forEach=[1, 1]), beside=beside)
    assert len(index.documents()) == 3 + 9


@pytest.mark.parametrize("through_a_file", [False, True])
def test_hits_go_back_where_they_came_from(do, index, through_a_file):
    index.call("PUT", "/_doc/plain", {"sku": "a"})
    index.call("PUT", "/_doc/other-than-its-id", {"id": 5})
    for number in range(6):
        index.call("PUT", f"/_doc/routed-{number}?routing=shop", {"id": number})
    before = index.documents()

    def back(action, **fields):
        found = do("search", **{"saveTo": "hits"} if through_a_file else {})
        return do(action, **{"documentsFile": "hits"} if through_a_file else {"documents": found}, **fields)

    assert back("upsert", refresh=True) == {"created": 0, "updated": 0, "unchanged": 8}
    assert back("index", refresh=True) == {"created": 0, "replaced": 8}
    assert back("create", refresh=True) == {"created": 0, "existing": 8}
    assert index.documents() == before
    assert index.call("GET", "/_doc/routed-0?routing=shop")["_routing"] == "shop"
    assert back("delete") == {"deleted": 8, "missing": 0}


def test_a_named_id_field_wins_over_a_hits_id(do, index):
    do("index", documents=[{"_id": "old", "id": 1}], idField="id")
    do("upsert", documents=[{"_id": "old", "sku": "a"}], idField="sku")
    assert index.documents() == {"1": {"id": 1}, "a": {"sku": "a"}}


def test_long_numbers_are_kept(do, index, task_workspace):
    line = '{"_id":"1","price":12345678901234567.89,"short":0.1,"text":"é\u2028"}\n'
    (task_workspace / "in").write_bytes(("\ufeff" + line.replace("\n", "\r\n")).encode())
    do("index", documentsFile="in", refresh=True)
    stored = json.loads(requests.get(f"{index.url}/_doc/1", timeout=60).content, parse_float=Decimal)["_source"]
    assert stored["price"] == Decimal("12345678901234567.89")
    assert do("search") == [{"_id": "1", "price": "12345678901234567.89", "short": 0.1, "text": "é\u2028"}]
    do("search", saveTo="out")
    assert (task_workspace / "out").read_text() == line


def test_a_data_stream(do, gateway):
    name, server = f"stream-{uuid.uuid4().hex[:8]}", setting("STACK_SEARCH_URL")
    template = {"index_patterns": [name], "data_stream": {}}
    requests.put(f"{server}/_index_template/{name}", json=template, timeout=60).raise_for_status()
    try:
        gateway.script.append(then(reply(504)))
        assert do("index", index=name, documents=events()) == {"created": 3, "replaced": 0}
        keyed = {"index": name, "documents": [{"id": 1, "@timestamp": "2025-01-05"}], "refresh": True}
        assert [do("create", **keyed) for _ in "12"] == [{"created": 1, "existing": 0}, {"created": 0, "existing": 1}]
        error = failure(do, "upsert", **keyed)
        assert (type(error), str(error).endswith("a data stream takes action: create")) == (Fail, True), error
        assert len(do("search", index=name)) == 4
    finally:
        for thing in ("_data_stream", "_index_template"):
            requests.delete(f"{server}/{thing}/{name}", timeout=60)


@pytest.mark.parametrize(
    "change",
    [
        {"timed_out": True},
        {"terminated_early": True},
        {"_shards": {"total": 3, "successful": 2, "skipped": 1, "failed": 1}},
        {"_shards": {"total": 3, "successful": 2, "skipped": 0, "failed": 0}},
        {"_clusters": {"total": 2, "successful": 1, "skipped": 1}},
    ],
    ids=str,
)
def test_a_partial_result_is_no_result(do, gateway, change):
    for fields in ({}, {"limit": 5}):
        gateway.script.append(altered(change))
        error = failure(do, "search", **fields)
        assert (type(error), "hits may be missing" in str(error)) == (TaskError, True)


def test_a_page_that_is_lost_is_noticed_and_leaves_no_file(do, gateway, task_workspace):
    do("index", documents=[{"id": number} for number in range(2100)], refresh=True)
    for trouble, told in [
        (then(reply(504)), "only 1,100 of the search's 2,100"),
        (altered({"timed_out": True}), "cut"),
    ]:
        gateway.script += [passed_on, trouble]
        assert told in str(failure(do, "search", saveTo="hits"))
        assert list(task_workspace.iterdir()) == []
    assert [hit["id"] for hit in do("search", sort=[{"id": "asc"}])] == list(range(2100))


def test_failures_by_cause(do, gateway, scripted):
    do("index", documents=[{"id": 1, "n": 1}])
    for expected, told, fields in [
        (Fail, "unknown query [nonsense]", {"query": {"nonsense": {}}}),
        (TaskError, "index_not_found_exception", {"index": "not-there-yet"}),
        (TaskError, "Connection refused", {"hosts": "http://127.0.0.1:1"}),
        (Fail, "answered 401", {"hosts": scripted(reply(401)).url}),
        (Fail, "is not Elasticsearch", {"hosts": scripted(reply(200, b"{}", Content_Type="application/json")).url}),
        (Fail, "1 of 1 documents failed", {"action": "index", "documents": [{"id": 2, "n": "text"}]}),
    ]:
        error = failure(do, **{"action": "search"} | fields)
        assert (type(error), told in str(error)) == (expected, True), error
    gateway.script.append(altered({"items": [{"index": {"status": 503, "error": {"type": "unavailable_shards"}}}]}))
    assert type(failure(do, "index", documents=[{"id": 1}])) is TaskError


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after(do, gateway, status):
    def limited(_):
        gateway.open_at = time.monotonic() + 1
        return reply(status, Retry_After=1)

    gateway.script += [
        limited,
        lambda request: passed_on(request) if time.monotonic() >= gateway.open_at else reply(400),
    ]
    assert do("upsert", documents=[{"id": 1}])["created"] == 1
    gateway.script.append(reply(status, Retry_After=600))
    assert (failure(do, "upsert", documents=[{"id": 1}]).retry_after, len(gateway.requests)) == (600, 3)


@pytest.fixture
def version_8():
    """The search server behind the checks that Elasticsearch 8 makes of a request's media types."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-u", ROOT / "hack/search_proxy.py", "127.0.0.1", str(port)]
    with subprocess.Popen([*command, setting("STACK_SEARCH_URL"), "8"], stdout=subprocess.PIPE) as proxy:
        assert b"Running on" in proxy.stdout.readline()
        yield f"http://127.0.0.1:{port}"
        proxy.terminate()


def test_the_kind_and_the_archive_work_with_version_8(do, version_8, gateway, monkeypatch):
    with pytest.raises(BadRequestError, match="media_type_header_exception"):
        Elasticsearch(version_8).info()
    assert do("upsert", hosts=version_8, documents=[{"id": 1}], refresh=True)["created"] == 1
    assert do("search", hosts=version_8) == do("search", hosts=version_8, limit=1) == [{"_id": "1", "id": 1}]

    archive = Index()
    monkeypatch.setenv(f"{ARCHIVE_PREFIX}HOSTS", version_8)
    monkeypatch.setenv(f"{ARCHIVE_PREFIX}INDEX", archive.name)
    assert (list(ArchiveIndex().find(type="log")), ArchiveIndex().run("ns", "none")) == ([], None)
    chunk = {"type": "log", "namespace": "ns", "pod": "p", "chunk": 0, "log": "hello"}
    ArchiveIndex().write([("log/p/0", chunk)])
    try:
        archive.call("POST", "/_refresh")
        assert (list(ArchiveIndex().find(type="log")), list(ArchiveIndex().log("ns", "p"))) == ([chunk], ["hello"])
        monkeypatch.setenv(f"{ARCHIVE_PREFIX}HOSTS", gateway.url)
        gateway.script.append(altered({"timed_out": True}))
        with pytest.raises(ArchiveError, match="hits may be missing"):
            list(ArchiveIndex().log("ns", "p"))
    finally:
        archive.call("DELETE")
        requests.delete(f"{setting('STACK_SEARCH_URL')}/_index_template/{archive.name}", timeout=60)


@pytest.mark.parametrize("limit", [None, 10])
def test_a_sorted_search_has_the_documents_that_lack_the_field(do, limit):
    do("index", documents=[{"id": 1, "n": 1}, {"id": 2}, {"id": 3, "n": 3}, {"id": 4, "n": 2}], refresh=True)
    hits = do("search", query={"match_all": {}}, sort=[{"n": "desc"}], limit=limit)
    assert [hit["id"] for hit in hits] == [3, 4, 1, 2]
