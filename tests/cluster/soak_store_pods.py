"""Two releases for listed namespaces, whose stores are real pods behind the real API server's proxy."""

import contextlib
import re
import subprocess
from types import SimpleNamespace

import pytest
import requests

from dagwright.api.store import Access, Grant
from tests.support.stack import command, eventually, setting
from tests.support.store import Caller, send_log

pytestmark = pytest.mark.stack

NAME, PART = "team-dagwright-store", b"0123456789abcde\n" * 2**18


@contextlib.contextmanager
def release_in(ns):
    """Yields an archiver of the store. The release has no controller, so it does not get in the shared one's way."""
    repository, _, tag = setting("STACK_IMAGE").rpartition(":")
    values = f"--set-string=image.repository={repository},image.tag={tag},namespaces={{{ns.name}}}"
    helm = "helm", "--namespace", ns.name
    command(*helm, "install", "team", "charts/dagwright", "--wait", "--set=crds.install=false,replicas=0", values)
    forward = ["kubectl", "-n", ns.name, "port-forward", "--address=127.0.0.1", f"service/{NAME}", ":https"]
    with subprocess.Popen(forward, stdout=subprocess.PIPE, text=True) as process:
        try:
            access = Access.of_secret(ns.get("secrets", NAME))
            store = SimpleNamespace(access=access, address=re.search(r"127.0.0.1:\d+", process.stdout.readline())[0])
            created = ns.get("secrets", NAME)["metadata"]["creationTimestamp"]
            yield Caller(store, Grant(role="archiver").signed(access.signing_key), namespace=ns.name, created=created)
        finally:
            process.terminate()
            command(*helm, "uninstall", "team")


def read_log(ns, **options):
    spec = ns.get("storepasses", "dagwright")["spec"]
    url, headers = f"{ns.api.server}{spec['proxy']}/v1/log?run=r&pod=pod", {"Dagwright-Pass": spec["token"]}
    return ns.api.get(url, headers=headers, **options)


def test_each_release_has_its_own_store_and_a_reply_that_breaks_off_does_not_look_whole(new_namespace):
    one, two = new_namespace(), new_namespace()
    with release_in(one) as first, release_in(two) as second:
        assert send_log(first, "r", b"one\n").ok
        assert send_log(second, "r", PART * 12).ok
        assert first.put("/v1/runs", b"[]", namespace=two.name).status_code == 403
        assert (read_log(one).content, read_log(two).content == PART * 12) == (b"one\n", True)

        # This is more than all buffers on the way can hold.
        pieces = read_log(two, stream=True).iter_content(2**16)
        next(pieces)
        two.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=store")
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            list(pieces)
        eventually(lambda: read_log(two).content == PART * 12)
    eventually(lambda: one.get("storepasses", "dagwright") is None)
    assert one.get("persistentvolumeclaims", NAME)
