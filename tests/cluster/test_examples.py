"""The examples in dags/ that no other test runs, on real pods against real servers."""

import io
import json
import zipfile

import pytest

from tests.support import ROOT, manifest, output, phases, secret
from tests.support.stack import eventually

pytestmark = pytest.mark.stack


def start(ns, example, date="2025-01-05"):
    ns.kubectl("apply", "-f", f"dags/{example}.yaml")
    ns.create(manifest("PipelineRun", "test", pipeline=example, logicalDate=date))


def run(ns, example):
    start(ns, example)
    status = ns.finished()
    assert status["phase"] == "Succeeded", status["message"]
    return status


def test_every_example_is_run_by_some_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    examples = [path.stem for path in (ROOT / "dags").glob("*.yaml")]
    assert [name for name in examples if f"dags/{name}.yaml" not in tests and f'(ns, "{name}"' not in tests] == []


def test_sql(ns, database):
    ns.create(secret("warehouse", **database))
    assert output(run(ns, "sql"), "totals") == [{"day": "2025-01-05", "customer": "O'Neil", "total": "20.10"}]


def test_http(ns, web):
    ns.create(secret("api", url=web.url))
    sent = json.loads(output(run(ns, "http"), "publish")["body"])
    assert sent["weather"]["path"] == "/weather/S%C3%A3o%20Paulo?day=2025-01-05"


def test_alerts(ns, web):
    ns.create(secret("slack", url=web.url))
    run(ns, "alerts")
    ns.until(lambda status: [callback["phase"] for callback in status["callbacks"].values()] == ["Succeeded"] * 3)
    texts = sorted(json.loads(request["body"])["text"].partition("\n")[2] for request in web.requests)
    assert texts[:2] == ["Done, with 7 rows.", "flaky will be retried: exit code 1: the first attempt always fails"]
    assert [text[:30] for text in texts[2:]] == ["the run has not ended after 2s"]


def test_sensors(ns):
    status = run(ns, "sensors")
    assert (output(status, "function"), phases(status)["optional_file"]) == ("found", "Skipped")
    eventually(lambda: len(ns.released()) <= 2)


def test_fan_out(ns):
    status = run(ns, "fan-out")
    assert (output(status, "count"), output(status, "total")) == ([5, 5, 4], 14)
    ns.released()
    assert len(ns.list("pods", labelSelector="dagwright.dev/index,dagwright.dev/outcome=succeeded")) == 3


def test_pools(ns):
    tasks = run(ns, "pools")["tasks"]
    assert tasks["urgent"]["finishedAt"] <= tasks["tidy"]["startedAt"]


def test_release(ns):
    ns.kubectl("apply", "-f", "dags/hello.yaml")
    start(ns, "release")
    assert ns.task("sign_off", reason="WaitingForApproval")["message"] == "Publish the figures of 2025-01-05?"
    assert not ns.list("pods")
    uid = ns.get("pipelineruns", "test")["metadata"]["uid"]
    requests = [
        {"id": "typo", "action": "Approve", "tsak": "x"},
        {"id": "ok", "action": "Approve", "task": "sign_off", "runUid": uid},
    ]
    ns.patch("pipelineruns", "test", {"spec": {"requests": requests}})
    status = ns.finished()
    assert status["requests"] == {
        "typo": "refused: tsak: unknown field; did you mean 'task'?",
        "ok": "approved sign_off",
    }
    assert output(ns.status(output(status, "publish")), "long_greeting") == "Good day, readers. It is 2025-01-05."


def test_trading_report(ns):
    start(ns, "trading-report", "2018-09-28")
    assert (
        "no valid Pipeline is named trading-london" in ns.task("london_loaded", reason="WaitingForPipeline")["message"]
    )
    ns.kubectl("apply", "-f", "dags/trading.yaml")
    waited = ns.finished()["tasks"]
    assert waited["report"]["startedAt"] >= ns.status("trading-london-20180928-001500")["tasks"]["load"]["finishedAt"]


def test_custom_task(ns, web):
    # Pods reach no package index here, so the test serves a stand-in for the package.
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as package:
        package.writestr("humanize.py", "def intcomma(number): return f'{number:,}'")
        package.writestr("humanize-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: humanize\nVersion: 1\n")
        package.writestr("humanize-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        package.writestr("humanize-1.dist-info/RECORD", "")
    name = "humanize-1-py3-none-any.whl"
    web.replies = {
        "/humanize/": (200, {"Content-Type": "text/html"}, f'<a href="/{name}">{name}</a>'.encode()),
        f"/{name}": (200, {}, wheel.getvalue()),
    }
    index = [{"name": "PIP_INDEX_URL", "value": web.url}, {"name": "PIP_TRUSTED_HOST", "value": web.url[7:]}]
    ns.kubectl("apply", "-f", "dags/custom-task.yaml")
    missing = {"name": "missing", "python": {"callable": "os:getcwd", "requirements": ["humanize==2"]}}
    status = ns.run(missing, extends="custom-task", defaults={"env": index})
    assert output(status, "check_orders") == "12,500 rows"
    assert "No matching distribution found for humanize==2" in status["tasks"]["missing"]["message"]


def test_daily_sales(ns, postgres, mailbox):
    ns.create(secret("warehouse", **postgres))
    ns.create(secret("mail", **mailbox.keys))
    status = run(ns, "daily-sales")
    assert "not yet" in ns.log(status["tasks"]["parts"]["pod"])
    [mail] = mailbox.messages()
    assert (mail["Subject"], mail["Text"].strip()) == ("Sales for 2025-01-05", "3 sales, worth 14.75.")
    ns.delete("pipelineruns", "test")
    eventually(lambda: not ns.list("persistentvolumeclaims"))
