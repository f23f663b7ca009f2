"""Data goes through a real store whole or not at all, on a folder and on a real S3 server."""

import contextlib
import io
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import obstore
import pytest
import requests

from dagwright.runner.protocol import TaskError
from dagwright.runner.store import Missing
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.stack import eventually
from tests.support.store import Store, running_store, send_log

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("store-transfers")]

MIB = 2**20
OUT = "runs/r/outputs/p"


def content(size, seed=0):
    return random.Random(seed).randbytes(size)


@pytest.fixture(scope="module")
def on_folder(api, tmp_path_factory):  # noqa: F811
    with running_store(api, tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture(scope="module")
def on_s3(api, s3, tmp_path_factory):  # noqa: F811
    with running_store(api, tmp_path_factory.mktemp("store"), url="s3://data/some/path", **s3.variables) as store:
        yield store


@pytest.fixture(params=["on_folder", "on_s3"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def task(store, ns):
    return store.task(ns, writes=[OUT])


def fetched(client, key):
    client.get(key, target := io.BytesIO())
    return target.getvalue()


def test_what_is_put_comes_back_and_is_never_replaced(task, tmp_path, monkeypatch):
    client = task.runner(tmp_path, monkeypatch)
    for size in (0, 1, MIB // 2, 5 * MIB, 11 * MIB + 1):
        key = f"{OUT}/{size}"
        assert not client.has(key)
        client.put(key, io.BytesIO(content(size)))
        client.put(key, io.BytesIO(b"other" * MIB))
        assert client.has(key)
        assert fetched(client, key) == content(size)
        assert task.get("/v1/data", key=key, offset=size // 3).content == content(size)[size // 3 :]
        assert task.get("/v1/data", key=key, offset=size).content == b""
    for missing in (f"{OUT}/none", f"{OUT}/1/below", OUT):
        with pytest.raises(Missing):
            fetched(client, missing)
    with pytest.raises(TaskError, match="this pod may not write runs/r/outputs/p2"):
        client.put(f"{OUT}2", io.BytesIO(content(30 * MIB)))


def test_a_key_is_not_both_an_object_and_a_folder_on_a_volume(on_folder, ns):
    task = on_folder.task(ns, writes=[OUT])
    assert task.put("/v1/data", b"x", key=f"{OUT}/a/b").ok
    for key in (f"{OUT}/a", f"{OUT}/a/b/c", f"{OUT}/a/b/c/d"):
        reply = task.put("/v1/data", b"y", key=key)
        assert (reply.status_code, reply.text) == (400, "a key cannot be both an object and a folder")
    assert task.get("/v1/data", key=f"{OUT}/a/b").content == b"x"


@pytest.mark.parametrize("size", [1000, 12 * MIB])
def test_an_upload_that_is_broken_off_leaves_nothing(store, task, size):
    with contextlib.closing(task.begin("PUT", key := f"{OUT}/0", Content_Length=size)) as line:
        line.send(content(size - 1))
        assert task.get("/v1/data", key=key).status_code == 404
    assert task.put("/v1/data", b"whole", key=key).status_code == 204
    assert task.get("/v1/data", key=key).content == b"whole"
    eventually(lambda: not list(store.data.glob("incoming/*")))
    assert "Traceback" not in store.log.read_text()


def test_of_writers_that_race_one_wins_whole(task):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda n: task.put("/v1/data", content(6 * MIB, n), key=f"{OUT}/0"), range(4)))
    codes = [reply.status_code for reply in replies]
    assert sorted(codes) == [204, 409, 409, 409]
    assert task.get("/v1/data", key=f"{OUT}/0").content == content(6 * MIB, codes.index(204))


def test_replicas_share_keys_and_data_and_do_not_overwrite_each_other(api, on_s3, s3, ns, tmp_path):  # noqa: F811
    other = Store(api, tmp_path, "--address", on_s3.address, url=on_s3.url, **s3.variables)
    other.name = on_s3.name
    with contextlib.ExitStack() as stack:
        stack.callback(other.kill)
        other.start()
        first, second = (each.task(ns, writes=[OUT]) for each in (on_s3, other))
        assert other.access == on_s3.access
        slow = stack.enter_context(contextlib.closing(first.begin("PUT", f"{OUT}/0", Content_Length=40 * MIB)))
        slow.send(content(40 * MIB - 1))
        assert second.put("/v1/data", b"quick", key=f"{OUT}/0").status_code == 204
        slow.send(b"!")
        assert slow.getresponse().status == 409
        assert first.get("/v1/data", key=f"{OUT}/0").content == b"quick"


class Target(io.BytesIO):
    """Calls a function once the first piece has come."""

    def __init__(self, meanwhile):
        super().__init__()
        self._meanwhile = meanwhile

    def write(self, piece):
        if not self.tell():
            self._meanwhile()
        return super().write(piece)


def test_a_download_goes_on_after_a_kill_but_not_with_another_object(store, task, ns, s3, tmp_path, monkeypatch):
    client, whole = task.runner(tmp_path, monkeypatch), content(40 * MIB)
    client.put(key := f"{OUT}/0", io.BytesIO(whole))

    def restart(replacement=None):
        store.kill()
        if replacement and store.url.startswith("s3:"):
            obstore.put(s3.bucket, f"some/path/namespaces/{store.metadata(ns)['uid']}/{key}", replacement)
        elif replacement:
            (store.folder_of(ns) / key).write_bytes(replacement)
        store.start()

    client.get(key, target := Target(restart))
    assert target.getvalue() == whole
    with pytest.raises(TaskError, match="has been replaced since its download began"):
        client.get(key, Target(lambda: restart(whole[::-1])))


def check_kills(store, task, rounds):
    """Kills the store while several write. What it has confirmed must be there, and all that is there be whole."""
    chance, numbers, confirmed, tried = random.Random(1), itertools.count(), set(), set()

    def of(number):
        return content((10, 70_000, 6 * MIB)[number % 3], number)

    def write_until_killed():
        with contextlib.suppress(requests.RequestException):
            for number in iter(numbers.__next__, None):
                tried.add(number)
                assert task.put("/v1/data", of(number), key=f"{OUT}/{number}").status_code == 204
                confirmed.add(number)

    for _ in range(rounds):
        with ThreadPoolExecutor(3) as pool:
            writers, before = [pool.submit(write_until_killed) for _ in range(3)], len(confirmed)
            try:
                eventually(lambda before=before: len(confirmed) > before)
                threading.Event().wait(chance.random() / 10)
            finally:
                store.kill()
            for writer in writers:
                writer.result()
        store.start()
        assert not list(store.data.glob("incoming/*"))
        for number in tried:
            reply = task.get("/v1/data", key=f"{OUT}/{number}")
            assert (reply.status_code == 404 and number not in confirmed) or reply.content == of(number)
        tried.clear()


def test_a_kill_leaves_no_half_written_object(store, task):
    check_kills(store, task, 1)


def test_a_task_outlasts_an_outage_of_the_bucket_in_either_direction(on_s3, s3, ns, tmp_path, monkeypatch, capsys):
    client, whole = on_s3.task(ns, writes=[OUT]).runner(tmp_path, monkeypatch), content(20 * MIB)
    for work in (lambda: client.put(f"{OUT}/0", io.BytesIO(whole)), lambda: fetched(client, f"{OUT}/0")):
        with ThreadPoolExecutor(1) as pool:
            s3.relay.cut(after=8 * MIB)
            try:
                done = pool.submit(work)
                eventually(lambda: "waiting for the store: the store's bucket has failed" in capsys.readouterr().err)
                assert on_s3.archiver(ns).get("/v1/check").status_code == 503
            finally:
                s3.relay.mend()
            assert done.result() in (None, whole)
    assert done.result() == whole
    assert "test-secret" not in on_s3.log.read_text()


def test_a_reply_that_fails_midway_does_not_look_whole(on_s3, s3, ns):
    viewer = on_s3.viewer(ns)
    text = content(4 * MIB)
    assert send_log(on_s3.archiver(ns), "r", text).ok
    assert viewer.get("/v1/log", run="r", pod="pod").content == text
    assert on_s3.task(ns, writes=[OUT]).put("/v1/data", text, key=f"{OUT}/0").ok
    for path, query in (("/v1/log", {"run": "r", "pod": "pod"}), ("/v1/data", {"key": f"{OUT}/0"})):
        s3.relay.cut(after=2 * MIB)
        try:
            with pytest.raises(requests.exceptions.ChunkedEncodingError):
                viewer.get(path, **query)
        finally:
            s3.relay.mend()


def test_one_namespaces_stalled_uploads_starve_no_other(store, task, ns, new_namespace):
    with contextlib.ExitStack() as stack:
        for number in range(60):
            line = task.begin("PUT", f"{OUT}/{number}", Content_Length=20 * MIB, Expect="100-continue")
            stack.callback(line.close)
        eventually(lambda: store.metric('replies_total{code="429"}'))
        other = store.task(new_namespace(), writes=[OUT])
        assert other.put("/v1/data", content(6 * MIB), key=f"{OUT}/0").status_code == 204
        assert send_log(store.archiver(ns), "r", b"text\n").ok
        assert store.viewer(ns).get("/v1/log", run="r", pod="pod").content == b"text\n"
    eventually(lambda: task.put("/v1/data", b"x", key=f"{OUT}/0").ok)
    assert "Traceback" not in store.log.read_text()


def test_a_store_that_cannot_use_its_url_says_why_and_does_not_announce_itself(api, s3, tmp_path):  # noqa: F811
    (tmp_path / "later").mkdir()
    (tmp_path / "later/format").write_text("2\n")
    for url, variables, told in (
        (f"file://{tmp_path}/later", {}, "holds data in format 2, and this release of Dagwright knows only format 1"),
        (f"file://{tmp_path}/none", {}, "No such file or directory"),
        ("ftp://127.0.0.1/x", {}, "must start with file:///, s3://, gs:// or az://"),
        ("s3://data/x", s3.variables | {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
    ):
        (store := Store(api, tmp_path, url=url, **variables)).launch()
        try:
            assert store.process.wait(90) == 1
        finally:
            store.kill()
        assert told in store.log.read_text()
        assert "Traceback" not in store.log.read_text()
        assert "data" not in store.home.get("secrets", store.name)
