"""Outputs that go through the store, between real pods and to the people who ask for them."""

import hashlib
import json
import random

import pytest
from playwright.sync_api import expect

from tests.support import bash, messages, output, python
from tests.support.stack import nodes, setting

pytestmark = pytest.mark.stack

JOBS = """
import hashlib, pathlib, random

def make():
    pathlib.Path("site").mkdir()
    pathlib.Path("site/data").write_bytes(random.Random(1).randbytes(5_000_000))
    pathlib.Path("report.html").write_text("<script>alert(1)</script>")
    paths = {"site": pathlib.Path("site"), "report": pathlib.Path("report.html")}
    return {"rows": list(range(200_000)), "raw": b"\\xff", **paths}

def digest(folder, rows, raw):
    return [hashlib.sha256((folder / "data").read_bytes()).hexdigest(), sum(rows), raw.hex()]
"""
DATA = random.Random(1).randbytes(5_000_000)
DIGEST = [hashlib.sha256(DATA).hexdigest(), sum(range(200_000)), "ff"]


def test_data_passes_between_nodes_and_images_and_outlasts_its_pods(ns, page, home, tmp_path):
    def on(node):
        return {"podTemplate": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}}

    oldest, given = setting("STACK_PYTHON"), ("{{ outputs.copy }}", "{{ outputs.make.rows }}", "{{ outputs.make.raw }}")
    copy = bash("copy", 'cp -r "$SITE" "$DAGWRIGHT_OUTPUT"', ["make"], outputFormat="File", **on(nodes()[1]))
    status = ns.run(
        python("make", "jobs:make", image=oldest, **on(nodes()[0])),
        copy | {"env": [{"name": "SITE", "value": "{{ outputs.make.site }}"}]},
        python("read", "jobs:digest", *given, after=["copy"], image=oldest, **on(nodes()[0])),
        files={"jobs.py": JOBS},
    )
    assert output(status, "read") == DIGEST, messages(status)
    assert "a folder named output, 5 MB" in ns.cli("get", "test")

    for pod in ns.released():
        ns.delete("pods", pod["metadata"]["name"])
    ns.cli("clear", "test", "read")
    ns.task("read", attempt=2, phase="Succeeded")
    assert output(ns.finished(), "read") == DIGEST

    page.goto(f"{home}/runs/test/task?task=make&tab=output")
    with page.expect_download() as download:
        page.get_by_role("row", name="a file named report.html").get_by_role("link").click()
    assert download.value.suggested_filename == "report.html"
    assert download.value.path().read_text() == "<script>alert(1)</script>"
    expect(page.get_by_role("link", name="Download")).to_have_count(4)

    assert "has bytes under raw; add those keys" in ns.cli("output", "test", "make", code=1)
    assert ns.cli("output", "test", "make", "rows", "199999") == "199999\n"
    ns.cli("output", "test", "make", "--to", tmp_path / "all")
    assert (tmp_path / "all/site/site/data").read_bytes() == DATA
    assert json.loads((tmp_path / "all/rows.json").read_text()) == list(range(200_000))
    assert json.dumps(DIGEST, separators=(",", ":")) in ns.cli("output", "test", "read")
