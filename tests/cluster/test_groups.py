"""Groups on real pods, and the commands that take a path into one."""

import json

import pytest

from tests.support import bash, env, group, kind, manifest, output, python
from tests.support.stack import eventually

pytestmark = pytest.mark.stack
JOBS = """
import time, urllib.error, urllib.request

def call(url):
    return urllib.request.urlopen(url).read().decode()

def extract(url, name):
    print("extracting", name)
    while call(f"{url}/extract/{name}") == "not yet":
        time.sleep(0.3)
    return name.upper()

def load(url, rows):
    print("loading", rows)
    call(f"{url}/load/{rows}")
    return f"{rows} loaded"
"""


@pytest.mark.soak
def test_twelve_customers_go_at_their_own_pace_and_only_the_failed_rest_runs_again(ns, web):
    def calls(step):
        return [request["path"].rpartition("/")[2] for request in web.requests if f"/{step}/" in request["path"]]

    names = [f"c{n}" for n in range(12)]
    web.replies |= {"/extract/c0": (200, {}, b"not yet"), "/load/C3": (500, {}, b"")}
    members = (
        python("extract", "jobs:extract", web.url, "{{ item }}"),
        python("load", "jobs:load", web.url, "{{ outputs.extract }}", after=["extract"]),
    )
    ns.start(
        python("list", "builtins:list", names),
        group("customer", *members, after=["list"], forEach="{{ outputs.list }}"),
        python("report", "builtins:list", "{{ outputs.customer }}", after=["customer"]),
        files={"jobs.py": JOBS},
        maxActiveTasks=4,
    )
    status = ns.until(lambda s: s.get("tasks", {}).get("customer", {}).get("forEach", {}).get("ended") == 11)
    assert (status["tasks"]["customer"]["forEach"]["succeeded"], status["items"]["customer[0].extract"]["phase"]) == (
        "1-2,4-11",
        "Running",
    )
    assert sorted(calls("load")) == sorted(name.upper() for name in names[1:])
    del web.replies["/extract/c0"]
    assert ns.finished()["message"].startswith("customer failed: 1 of 12 items failed; item 3: load failed: ")

    why = ns.cli("why", "test")
    assert "customer[3].load is Failed" in why
    assert "urllib.error.HTTPError: HTTP Error 500" in why
    assert "customer[3].load is Failed" in ns.cli("why", "test", "report")
    assert ns.cli("logs", "test", "customer[7].extract") == "extracting c7\n"
    assert "C7 loaded" in ns.cli("get", "test", "customer[7]")
    assert (
        json.loads(ns.cli("get", "test", "customer[7].load", "-o", "json"))["customer[7].load"]["output"]
        == '"C7 loaded"'
    )
    assert "did you mean 'load'" in ns.cli("logs", "test", "customer[7].laod", code=1)
    assert "customer[0].load" in ns.cli("clear", "test", "customer.load", code=1)
    assert "what failed in customer[3]" in ns.cli("clear", "test", "--failed", "--dry-run")

    web.replies.clear()
    web.requests.clear()
    ns.cli("clear", "test", "--failed", "--wait")
    assert (calls("extract"), calls("load")) == ([], ["C3"])
    assert output(ns.status(), "report") == [{"extract": n.upper(), "load": f"{n.upper()} loaded"} for n in names]

    web.requests.clear()
    ns.cli("clear", "test", "customer[7].load", "--wait")
    assert (calls("extract"), calls("load")) == ([], ["C7"])
    assert ns.cli("logs", "test", "customer[7].load", "--attempt=1") == "loading C7\n"
    ns.cli("mark", "test", "customer[5]", "failed")
    assert eventually(lambda: ns.status()["phase"] == "Failed")


def test_each_item_is_approved_alone_unless_all_are_asked_for(ns):
    ns.start(kind("ok", "approval", with_={"forEach": ["a", "b", "c", "d"]}, message="Go on with {{ item }}?"))
    ns.until(lambda status: len(status.get("items", ())) == 4)
    assert "ok[0], ok[1], ok[2] and 1 more" in ns.cli("approve", "test", "ok", code=1)
    assert "dagwright approve test 'ok[0]'" in ns.cli("why", "test")
    ns.cli("approve", "test", "ok[1]")
    ns.cli("approve", "test", "ok[2]", "--reject")
    assert "approved ok[0], ok[3]" in ns.cli("approve", "test", "ok", "--all")
    fan = ns.finished()["tasks"]["ok"]["forEach"]
    assert (fan["succeeded"], fan["failed"]) == ("0-1,3", "2")


def test_an_item_keeps_its_result_only_for_the_same_value(ns):
    def load(items):
        return bash("load", 'test "$T" != bad; echo "$T" > "$DAGWRIGHT_OUTPUT"', forEach=items, env=env(T="{{ item }}"))

    assert ns.run(load(["a", "bad", "c"]))["phase"] == "Failed"
    ns.patch("pipelines", "test", {"spec": {"tasks": [load(["a", "c", "d"])]}})
    ns.cli("clear", "test", "--failed", "--latest", "--wait")
    assert (output(ns.status(), "load"), len(ns.released())) == (["a", "c", "d"], 5)


def test_a_run_with_a_full_list_of_requests_can_be_cancelled(ns):
    ns.create(manifest("Pipeline", "test", tasks=[kind("w", "waitFor", delay="1h")]))
    requests = [{"id": str(n), "action": "Clear", "task": "w"} for n in range(200)]
    ns.create(manifest("PipelineRun", "test", pipeline="test", requests=requests))
    ns.task("w", reason="WaitingForTime")
    ns.cli("cancel", "test")
    assert ns.finished()["phase"] == "Cancelled"
