"""The commands and the dashboard, in real Chromium, on runs that a real store has."""

import json
import re
import signal
import sys
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from dagwright.api import names
from hack.browser import dashboard
from tests.support import group, kind, manifest
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import own_controller
from tests.support.stack import command, eventually
from tests.support.stored_runs import allow, in_cluster, is_stored, send, stored_run

pytestmark = pytest.mark.stack
START, HOUR = datetime(2025, 1, 1, tzinfo=UTC), timedelta(hours=1)


@pytest.fixture(scope="module")
def proxy(store):
    with store.proxied() as proxy:
        yield proxy


@pytest.fixture(scope="module")
def link(api, proxy):  # noqa: F811
    with dashboard(**api.variables) as link:
        yield link


def run_cli(ns, *args):
    return command(sys.executable, "-m", "dagwright", *args, "-n", ns.name, check=False, **ns.api.variables)


def names_in(result):
    return [line.split()[0] for line in result.stdout.splitlines()[1:]]


def click(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_a_run_reads_the_same_once_it_and_its_pipeline_are_gone(ns, store, page, home, tmp_path):
    late = kind("late", "waitFor", ["each"], {"timeout": "1s"}, delay="1h")
    tasks = [group("each", kind("one", "empty"), kind("two", "empty", ["one"]), forEach=[*range(30)]), late]
    given = {"logicalDate": "2025-01-05", "params": {"region": "e u", "count": 2}}
    with own_controller(ns, tmp_path, *store.controller_options):
        ns.create(manifest("Pipeline", "p", tasks=tasks, params={"region": {"default": ""}, "count": {"default": 1}}))
        ns.create(manifest("PipelineRun", "r", pipeline="p", **given))
        assert ns.finished("r")["phase"] == "Failed"
        eventually(lambda: is_stored(store, ns, "r"))
        commands = (("get", "r"), ("get", "r", "each[7]", "-o", "json"))
        paths = ("/runs/r/task?task=each[7]", "/runs/r/task?task=late&tab=rendered", "/runs/r/gantt", "/runs/r")

        def seen():
            shown = [run_cli(ns, *each).stdout for each in commands]
            for path in paths:
                assert page.goto(home + path).ok
                shown.append(page.locator("main table, main pre.code, main .graph").all_text_contents())
            return shown

        before = seen()
        assert all(before)
        for plural, name in (("pipelineruns", "r"), ("pipelines", "p")):
            ns.delete(plural, name)
        eventually(lambda: not ns.list("pipelineruns"))
    ns.delete("configmaps", "")
    expect(page.locator("h1")).to_contain_text("From the store")
    assert seen() == before
    expect(page.locator("main .heading .button")).to_have_count(0)

    again = f"dagwright trigger p --date 2025-01-05T00:00:00Z --param count=2 --param 'region=e u' -n {ns.name}"
    told = ns.cli("why", "p")
    assert ("late is Failed" in told, again in told, "dagwright clear" in told) == (True, True, False)
    assert again in ns.cli("clear", "r", "--failed", code=1)
    assert page.goto(f"{home}/runs/r/mark").status == 400
    expect(page.get_by_role("alert")).to_contain_text("r ended as Failed and has left the cluster")
    assert names_in(run_cli(ns, "get", "p")) == ["r"]

    page.goto(f"{home}/runs")
    click(page, "p")
    expect(page.locator("main")).to_contain_text("There is no Pipeline of this name now")
    page.locator(".grid tbody a.Failed").click()
    expect(page.locator("h1")).to_have_text(re.compile("late.*Failed.*From the store"))
    expect(page.locator("main .heading .button")).to_have_count(0)
    page.goto(f"{home}/pipelines/p/durations")
    page.get_by_label("Of").select_option("late")
    expect(page.locator(".chart a.Failed")).to_have_count(1)
    assert page.goto(f"{home}/pipelines/q").status == 404


@pytest.fixture
def hourly(ns, store, proxy):
    """250 hours, of which every seventh failed. The cluster still has an old failure and the last two."""
    schedule = {"cron": "@hourly", "startDate": "2025-01-01", "timeZone": "Asia/Tokyo"}
    ns.create(manifest("Pipeline", "p", schedule=schedule, tasks=[kind("a", "empty")]))
    ns.patch("pipelines", "p/status", {"status": {"schedule": "@hourly Asia/Tokyo"}})
    phases = ["Failed" if hour % 7 == 0 else "Succeeded" for hour in range(250)]
    runs = [stored_run(f"h{n}", START + n * HOUR, phase=phase, every=HOUR) for n, phase in enumerate(phases)]
    runs[7], runs[248] = in_cluster(ns, runs[7], phase="Running"), in_cluster(ns, runs[248])
    in_cluster(ns, runs.pop())
    send(store, ns, [*runs, stored_run("other", START - HOUR, pipeline="q")])
    return [f"h{n}" for n in range(250)]


def test_get_reaches_every_run_once(ns, hourly):
    plain = run_cli(ns, "get", "p")
    assert (sorted(names_in(plain)), "--limit" in plain.stderr) == (sorted(["h7", *hourly[198:]]), True)
    found, more = [], []
    while more is not None:
        result = run_cli(ns, "get", "runs", "--limit", "100", *more)
        found[:0], more = names_in(result), result.stderr.split()[-2:] or None
    assert found == ["other", *hourly]
    day = ("--from", "2025-01-02", "--to", "2025-01-02")
    assert names_in(run_cli(ns, "get", "p", *day)) == hourly[15:39]
    failed = json.loads(run_cli(ns, "get", "p", "--phase", "failed", "--from", "2020-01-01", "-o", "json").stdout)
    assert [run["metadata"]["name"] for run in failed["items"]] == ["h0", *hourly[14::7]]
    assert "are for a list" in ns.cli("get", "h3", "--limit", "1", code=2)


@pytest.mark.soak
def test_the_pages_reach_every_run_once(ns, hourly, page, home):
    def walk(shown, button):
        found = [shown()]
        while page.get_by_role("link", name=button).count():
            page.goto(home.partition("/ns/")[0] + page.get_by_role("link", name=button).get_attribute("href"))
            found.append(shown())
        return found

    def columns():
        return page.locator(".grid thead a").evaluate_all("(all) => all.map((each) => each.title.split(':')[0])")

    def rows():
        return page.locator("tbody th").all_text_contents()

    page.goto(f"{home}/pipelines/p")
    assert walk(columns, "Older runs") == [hourly[150:], hourly[50:150], hourly[:50]]
    expect(page.locator(".grid thead a").nth(7)).to_have_attribute("title", re.compile("h7: Running"))
    assert walk(columns, "Newer runs") == [hourly[:50], hourly[50:150], hourly[150:]]
    page.goto(f"{home}/pipelines/p/durations?task=a")
    assert walk(page.locator("tbody th").count, "Older runs") == [200, 50]
    page.goto(f"{home}/runs")
    assert sorted(name for each in walk(rows, "Older runs") for name in each) == sorted([*hourly, "other"])
    for query, wanted in (("q=h13", [*hourly[130:140], "h13"]), ("q=2025-01-03&state=Failed", hourly[42:63:7])):
        page.goto(f"{home}/runs?{query}")
        assert sorted(rows()) == sorted(wanted)
    page.goto(f"{home}/pipelines/p/day?day=2025-01-02")
    assert rows() == hourly[15:39][::-1]
    page.goto(f"{home}/pipelines/p/day?day=2024-01-02")
    expect(page).to_have_url(re.compile("/backfill"))


def test_why_finds_the_failed_run_of_a_backfill_in_the_store(ns, store, proxy):
    made = ns.create(manifest("Backfill", "b", pipeline="p", **{"from": "2025-01-01", "to": "2025-01-03"}))
    status = {"phase": "Failed", "failed": 1, "observedGeneration": 1}
    assert ns.api.put(ns.url("backfills", "b/status"), json=made | {"status": status}).ok
    later = datetime.now(UTC) + HOUR
    other, own = (stored_run(f"run-{day}", START + 24 * day * HOUR, phase="Failed", created=later) for day in (0, 1))
    own.run["metadata"]["annotations"] = {names.BACKFILL_UID: made["metadata"]["uid"]}
    send(store, ns, [other, own])
    said = run_cli(ns, "why", "backfill/b").stdout
    assert ("run-1 Failed" in said, "run-0" in said) == (True, False), said
    assert "add --date 2025-01-02T00:00:00Z" in said


def test_a_name_means_its_latest_run_and_a_uid_any(ns, store, page, home):
    first, second = stored_run("r", START, phase="Failed"), stored_run("r", START + HOUR)
    send(store, ns, [second, first, live := in_cluster(ns, stored_run("live", START + 2 * HOUR), phase="Running")])
    assert "r Succeeded" in ns.cli("get", "r")
    assert "r Failed" in ns.cli("get", first.run["metadata"]["uid"])
    page.goto(f"{home}/pipelines/p")
    page.locator(".grid thead a").first.click()
    expect(page.locator("h1")).to_have_text(re.compile("^r .Failed"))
    page.goto(f"{home}/runs/{live.run['metadata']['uid']}")
    expect(page.get_by_role("link", name="Mark")).to_have_attribute("href", re.compile("/runs/live/mark$"))


def test_what_is_live_still_shows_while_the_store_hangs_or_is_not_for_the_user(ns, store, proxy, hourly, page, home):
    store.process.send_signal(signal.SIGSTOP)
    try:
        result = run_cli(ns, "get", "p")
        assert (result.returncode, len(names_in(result)), "are missing" in result.stderr) == (0, 3, True)
        page.goto(f"{home}/pipelines/p")
        expect(page.locator(".grid thead a")).to_have_count(3)
        expect(page.get_by_role("status")).to_contain_text("Runs that have left the cluster are missing")
    finally:
        store.process.send_signal(signal.SIGCONT)
    try:
        proxy.fault = lambda request: "502" if "/proxy/" in request.path else None
        result = run_cli(ns, "get", "p", "--phase", "succeeded")
        assert (result.returncode, names_in(result)) == (1, ["h248", "h249"])
        assert page.goto(f"{home}/runs/h3").status == 503
        proxy.mend()
        allow(ns, "someone", "pipelines", "pipelineruns")
        proxy.user = "someone"
        eventually(lambda: page.goto(f"{home}/runs").ok)
        expect(page.locator("tbody th")).to_have_count(3)
        result = run_cli(ns, "get", "p")
        assert (len(names_in(result)), result.stderr) == (3, "")
    finally:
        proxy.user = None
        proxy.mend()
