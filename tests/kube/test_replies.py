"""What the client makes of a bad reply, and when it asks again."""

import asyncio
import json
import subprocess
import sys
import time

import pytest

from dagwright.kube.client import RUNS, ApiError, Client
from dagwright.kube.errors import NO_LOGIN
from dagwright.kube.patience import Patience
from tests.support.fronts import kubeconfig
from tests.support.scripted import reply

JSON = "application/json"
RUN = {"kind": "PipelineRun", "metadata": {"name": "a", "namespace": "ns", "uid": "u", "resourceVersion": "1"}}
FINE = reply(200, json.dumps(RUN).encode(), Content_Type=JSON)
WRITES = {
    "create": lambda client: client.create(RUNS, "ns", RUN),
    "replace": lambda client: client.replace(RUNS, RUN),
    "patch": lambda client: client.patch(RUNS, "ns", "a", {}),
    "delete": lambda client: client.delete(RUNS, "ns", "a"),
}


def get(client):
    return client.get(RUNS, "ns", "a")


def status(code, reason, message="not now", **headers):
    body = {"kind": "Status", "message": message, "reason": reason}
    return reply(code, json.dumps(body).encode(), Content_Type=JSON, **headers)


@pytest.fixture
def server(scripted, tmp_path, monkeypatch):
    server = scripted(otherwise=FINE)
    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "config", {"server": server.url}, {}))
    return server


def outcome(work):
    async def connected():
        async with Client() as client:
            return await work(client)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        return error


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        (reply(502, Content_Type=JSON), 502, "answered 502"),
        (reply(502, b"<html><h1>Bad\x1b Gateway</h1></html>", Content_Type="text/html"), 502, "Reason: Bad Gateway"),
        (reply(500, b'["a"]', Content_Type=JSON), 500, 'answered 500 Reason: ["a"]'),
        (reply(500, b'{"message": {"a": 1}}', Content_Type=JSON), 500, "answered 500"),
        (reply(503, b'{"mess', Content_Type=JSON, Content_Length=99), 503, "answered 503"),
        (reply(404, b"\xff\xfe", Content_Type=JSON), 404, "answered 404"),
        (status(403, "Forbidden"), 403, "not now"),
        (reply(200, b"<html><title>Sign in</title></html>"), 0, "'Sign in' and not JSON"),
        (reply(200, Content_Type=JSON), 0, "an empty body"),
        (reply(200, b"null"), 0, "not JSON"),
        (reply(200, b"{}"), 0, "holds no object"),
        (reply(200, b'{"kind": "Pipel', Content_Length=None), 0, "cut off"),
        (reply(200, b'{"kind": "Pipel', Content_Length=99), 0, "cut off"),
        (reply(200, b"9\r\n{", Content_Length=None, Transfer_Encoding="chunked"), 0, "cut off"),
        (reply(200, b"not gzip", Content_Encoding="gzip"), 0, "its reply"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", 0, "cannot be read as HTTP"),
        (b"", 0, "Server disconnected"),
    ],
)
def test_a_bad_reply_is_an_api_error_and_no_write_is_repeated(server, answer, code, words):
    server.otherwise = answer
    for name, work in (WRITES | {"get": get}).items():
        server.requests.clear()
        error = outcome(work)
        assert (error.code, words in str(error)) == (code, True), str(error)
        assert name == "get" or len(server.requests) == 1
        assert ("may have been made" in str(error)) == (code == 0 and name != "get")


def test_an_object_is_not_taken_for_an_empty_list(server):
    assert "did not answer with a list" in str(outcome(lambda client: anext(client.list(RUNS, "ns"))))


def test_a_bad_reply_ends_a_watch_and_fails_a_log(server):
    async def watched(client):
        return [event async for event in client.watch(RUNS, "ns", "1")]

    async def log(client):
        return [piece async for piece in client.log_stream("ns", "a", "main", None, follow=True)]

    event = {"type": "ADDED", "object": RUN}
    server.script += [reply(200, json.dumps(event).encode() + b"\n" + rest) for rest in (b'{"type": "MOD', b"[]\n")]
    server.script.append(reply(200, b"x" * 2**23))
    found = outcome(lambda client: asyncio.gather(*(watched(client) for _ in range(3))))
    assert sorted(found, key=len) == [[], [event], [event]]
    server.script += [reply(502, Content_Type=JSON), reply(200, b"a", Content_Length=9)]
    assert [outcome(log).code, outcome(log).code] == [502, 0]


@pytest.mark.parametrize(
    ("answer", "repeats_a_read", "repeats_a_write"),
    [
        (reply(429, b"Too many requests", Retry_After=0), True, True),
        (status(429, "TooManyRequests", Retry_After="Sat, 01 Jan 2000 00:00:00 GMT"), True, True),
        (status(503, "ServiceUnavailable", Retry_After=0), True, True),
        (status(409, "Conflict", 'Operation cannot be fulfilled on resourcequotas "q"'), False, True),
        (status(409, "Conflict", 'Operation cannot be fulfilled on pipelineruns "a"'), False, False),
        (reply(503, Retry_After=0), True, False),
        (status(504, "Timeout", Retry_After=0), True, False),
        (status(500, "InternalError", Retry_After=0), True, False),
        (reply(429), False, False),
        (reply(429, Retry_After="soon"), False, False),
        (reply(429, Retry_After=3600), False, False),
        (status(403, "Forbidden", Retry_After=0), False, False),
        (reply(302, Location="/elsewhere"), True, False),
    ],
)
def test_what_is_tried_again(server, answer, repeats_a_read, repeats_a_write):
    for work, repeats in ((get, repeats_a_read), *((write, repeats_a_write) for write in WRITES.values())):
        server.script[:], server.requests[:] = [answer, answer], []
        assert (outcome(work) == RUN, len(server.requests)) == (repeats, 3 if repeats else 1)


def test_it_waits_as_asked_and_gives_up_after_ten_retries(server):
    server.script.append(reply(429, Retry_After=1))
    began = time.monotonic()
    assert (outcome(get), time.monotonic() - began >= 1) == (RUN, True)
    server.otherwise, server.requests[:] = reply(429, Retry_After=0), []
    assert (outcome(get).code, len(server.requests)) == (429, 11)


def test_a_replica_that_stops_leading_does_not_try_again(server):
    async def write(client):
        client.may_write = lambda: not server.requests
        return await client.replace(RUNS, RUN)

    server.script.append(reply(429, Retry_After=0))
    assert (str(outcome(write)), len(server.requests)) == ("this replica no longer leads", 1)


def test_patience_has_an_end_and_is_only_for_reads_from_a_server_that_has_answered(server):
    told, away = [], reply(502)

    async def work(client):
        client = client.with_patience(Patience(told.append, seconds=60))
        for answers, step, fails in (
            ([away], get, True),
            ([FINE], get, False),
            ([away, status(403, "Forbidden"), FINE], get, False),
            ([status(403, "Forbidden")], get, True),
            ([reply(429, Retry_After=3600)], get, True),
            ([away], WRITES["create"], True),
        ):
            server.script[:], server.requests[:] = answers, []
            [result] = await asyncio.gather(step(client), return_exceptions=True)
            assert (isinstance(result, ApiError), len(server.requests)) == (fails, len(answers))

    outcome(work)
    assert told == [f"Trying again: {server.url} answered 502 Reason"]


def test_patience_outlasts_a_login_that_fails_for_long(monkeypatch):
    monkeypatch.setattr("dagwright.kube.patience._LONGEST_PAUSE", 0)
    failures = [ApiError(401, "the plugin has failed", NO_LOGIN)] * 20

    async def read():
        if failures:
            raise failures.pop()
        return RUN

    assert asyncio.run(Patience(print).repeat(read)) == RUN


def test_a_command_does_not_load_the_slow_kubernetes_package(server):
    code = "from dagwright.cli.main import main; main(['get', '-ojson'], standalone_mode=False); import sys"
    server.otherwise = reply(200, b'{"metadata": {"resourceVersion": "1"}, "items": []}')
    subprocess.run([sys.executable, "-c", f"{code}; assert 'kubernetes' not in sys.modules"], check=True, timeout=60)
