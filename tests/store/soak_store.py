"""Many kills and many transfers at once, on a folder and on a real S3 server."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.store.test_transfers import MIB, OUT, check_kills, content, on_folder, on_s3, store, task  # noqa: F401
from tests.support.control_plane import own_api as api  # noqa: F401

pytestmark = pytest.mark.stack


class Nowhere:
    def write(self, piece):
        return len(piece)


@pytest.mark.parametrize(("count", "size"), [(20, 32 * MIB), (100, 6 * MIB)])
def test_many_large_transfers_at_once_take_little_memory(store, task, tmp_path, monkeypatch, count, size):  # noqa: F811
    client, whole = task.runner(tmp_path, monkeypatch), content(size)

    def up_and_down(number):
        client.put(f"{OUT}/{number}", io.BytesIO(whole))
        client.get(f"{OUT}/{number}", Nowhere())

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(up_and_down, range(count)))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{store.process.pid}/status").read_text())[1]) * 1024 / 1e6
    print(f"{count} transfers with {store.url}: {peak:.0f} MB")
    assert peak < 200


def test_no_kill_leaves_a_half_written_object(store, task):  # noqa: F811
    check_kills(store, task, 30)
