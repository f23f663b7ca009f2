"""Every page, for objects in every state: none breaks, each is accessible, and what they say is so.

With SCREENSHOTS set to a folder, each kind of page is also saved there: light and dark, wide and narrow.
"""

import html
import os
import re
from pathlib import Path

import pytest
import requests
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect
from yarl import URL

from tests.support.browser import click
from tests.support.stack import own_namespace
from tests.web import showcase

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("showcase")]
PAGES = [
    *("", "/attention", "/runs", "/backfills", "/backfills/fills-invalid/cancel", "/pools", "/pools/missing"),
    *("/approvals", "/datasets", "/datasets/orders", "/datasets/revenue", "/lineage", "/runs/gone", "/runs/nowhere"),
    *(f"/pipelines/nightly{each}" for each in ("", "/graph", "/durations?task=extract", "/definition")),
    *("/pipelines/load-orders/calendar", "/pipelines/heir/trigger", "/pipelines/heir/pause", "/pipelines/invalid"),
    "/pipelines/load-orders/backfill?from=2025-01-01&to=2025-01-06",
    *(f"/runs/nightly{each}" for each in ("", "/gantt", "/timeline", "/clear?failed=on")),
    *(f"/runs/nightly/task?task={each}" for each in ("extract", "load", "checks.raw&tab=output")),
    *("/runs/release/approve?task=gate", "/cost"),
]


@pytest.fixture(scope="module")
def ns(api):
    with own_namespace(api) as ns:
        showcase.fill(ns)
        yield ns


def test_every_link_leads_to_a_page(ns, link):
    """Months and folds go on for ever, so each is followed one step."""
    root, inside = link.partition("/?")[0], f"/ns/{ns.name}"
    views = (
        "",
        "/graph",
        "/calendar",
        "/durations",
        "/definition",
        "/trigger",
        "/backfill",
        "/pause",
        "/day?day=2025-01-01",
    )
    typed = [
        f"{inside}/pipelines/{name}{view}"
        for name in ("invalid", "base", "orphan", "gone", "nothing")
        for view in views
    ]
    found, statuses = (
        dict.fromkeys([*(inside + each for each in PAGES), "/", "/runs", "/pools", "/cost", "/ns", "/lineage", *typed]),
        {},
    )
    with requests.Session() as browser:
        for address in (waiting := list(found)):
            statuses[address] = (reply := browser.get(root + address, timeout=60)).status_code
            if (
                URL(address).query.keys() & {"month", "fold", "then", "attempt", "tab"}
                or "html" not in reply.headers["Content-Type"]
            ):
                continue
            for each in map(html.unescape, re.findall(r'<a [^>]*href="([^"#]+)', reply.text)):
                if each.startswith(inside) and each not in found:
                    found[each] = address
                    waiting.append(each)
    assert len(statuses) > 300
    assert {address: status for address, status in statuses.items() if status >= 500} == {}
    # These name what does not exist, or is gone.
    absent = re.compile(r"/pipelines/(nothing|gone)")
    assert {
        each: found[each]
        for each, status in statuses.items()
        if status == 404 and found[each] and not absent.search(each)
    } == {}


@pytest.mark.parametrize(
    ("scheme", "width"),
    [
        ("light", 1280),
        pytest.param("dark", 390, marks=pytest.mark.soak),
        pytest.param("dark", 1280, marks=pytest.mark.soak),
        pytest.param("light", 390, marks=pytest.mark.soak),
    ],
)
def test_no_page_has_a_serious_fault_of_accessibility_or_is_wider_than_the_screen(page, home, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    faults = []
    for number, path in enumerate(PAGES):
        page.goto(home + path)
        page.evaluate(AXE_SCRIPT)
        found = page.evaluate("axe.run({resultTypes: ['violations']}).then((all) => all.violations)")
        faults += [
            (path, each["id"], each["nodes"][0]["html"][:200])
            for each in found
            if each["impact"] in ("serious", "critical")
        ]
        faults += [(path, "too wide")] * page.evaluate("+(document.documentElement.scrollWidth > innerWidth)")
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{scheme}-{width}-{number:02}.png"), full_page=True)
    assert faults == []


def test_the_front_page_opens_with_what_needs_a_person(page, home):
    for kind, names in {
        "failed": {"nightly", "bad-date"},
        "stuck": {"waiter", "fills-invalid"}
        | {"unpooled", "restored", "invalid", "orphan", "of-invalid", "of-base", "of-orphan", "of-nothing"},
        "late": {"release", "orders"},
        "stale": {"report"},
        "awaiting approval": {"release"},
    }.items():
        page.goto(home)
        click(page, f"{len(names)} {kind}")
        expect(page.locator("tbody th")).to_have_count(len(names))
        assert set(page.locator("tbody th").all_inner_texts()) == names
    page.goto(f"{home}?q=team=data,tier=gold&state=Failed")
    expect(page.locator("tbody th > a:first-child")).to_have_text(["nightly"])


def test_the_gantt_chart_tells_work_from_waits(page, home):
    def looks(task):
        bars = page.get_by_role("row").filter(has=page.locator(f"th a[title^='{task}:']")).locator("rect")
        return {
            " ".join(each.split())
            for each in bars.evaluate_all("(all) => all.map((each) => each.getAttribute('class'))")
        } - {"starting"}

    page.goto(f"{home}/runs/nightly/gantt")
    assert looks("extract") == {"earlier Failed", "for-retry", "work Succeeded"}
    assert looks("load") == {"for-pool", "work Failed"}
    assert looks("checks.pause") == {"for-time"}
    expect(page.locator("main")).to_contain_text("Critical path: extract → ")
    page.goto(f"{home}/pipelines/nightly/durations?task=extract")
    for look in ("earlier", "for-retry", "work"):
        expect(page.locator(f".chart a.{look}")).to_have_count(1)


def test_a_task_shows_what_belongs_to_the_attempt_or_the_item(page, home):
    page.goto(f"{home}/runs/nightly/task?task=extract&attempt=1&tab=rendered")
    expect(page.locator("pre")).to_contain_text("test 1 = 2")
    click(page, "Output")
    expect(page.locator(".empty")).to_contain_text("Only the output of the latest attempt is kept")
    page.goto(f"{home}/runs/nightly/task?task=load")
    expect(page.locator("tbody code")).to_have_text(["eu", "us"])
    click(page, "load[0]")
    expect(page.get_by_role("row", name="Attempt 1")).to_contain_text("Succeeded")
    with page.expect_download() as download:
        click(page, "Download")
    assert download.value.suggested_filename == "nightly.load.0.log"
    page.goto(f"{home}/runs/nightly/task?task=checks.raw&tab=output")
    expect(page.locator(".rows td")).to_have_text(["eu", "1.5", "<b>us</b>", "null"])
    page.goto(f"{home}/runs/nightly/task?task=notify")
    expect(page.locator("main")).not_to_contain_text("It started")


def test_groups_fold_in_the_grid_and_the_graph(page, home):
    for path, tasks in (("/pipelines/nightly", ".grid tbody th"), ("/runs/nightly", ".graph a:has(title)")):
        page.goto(home + path)
        expect(page.locator(tasks)).to_have_count(8)
        click(page, "Fold checks")
        expect(page.locator(tasks)).to_have_count(6)
        click(page, "Unfold checks")
        expect(page.locator(tasks)).to_have_count(8)


def test_a_dataset_shows_what_is_covered_missing_and_stale(page, home):
    def days(look):
        return [int(each.split()[0]) for each in page.locator(f".months .{look}").all_inner_texts()]

    page.goto(f"{home}/lineage")
    expect(page.locator(".graph title")).to_have_text(
        ["load-orders", "report", "[bad-zone]", "[never-written]", "[orders]", "[revenue]"]
    )
    page.locator(".graph a", has_text="[revenue]").click()
    expect(page.locator("h1")).to_have_text("revenue")
    assert (days("Stale"), days("Covered"), days("Missing")) == ([1], [2], [3, 4, 5, 6])
    page.goto(f"{home}/datasets/orders")
    assert (days("Covered"), days("Missing")) == ([1, 2, 4], [3, 5, 6])
    click(page, "Backfill load-orders")
    expect(page.locator("h2")).to_have_text("2 of 2 would run")


def test_the_cost_page_has_what_real_pods_used(page, home):
    page.goto(f"{home}/cost?pipeline=nightly")
    click(page, "Peak memory")
    expect(page.locator("tbody th").first).to_contain_text("checks.raw")
    for task in ("extract", "load"):
        row = page.get_by_role("row").filter(has=page.get_by_role("rowheader", name=f"{task} nightly"))
        expect(row.locator("[data-label=Attempts]")).to_have_text("2")
        expect(row.locator("pre")).to_contain_text(re.compile(r"requests: \{cpu: \d+m, memory: \d+Mi\}"))
    expect(page.locator(".warning")).to_have_count(0)


def test_pools_list_who_waits_for_one_that_is_missing(page, home):
    page.goto(f"{home}/pools")
    expect(page.get_by_role("row", name="There is no such Pool")).to_contain_text("unpooled / a")
    page.goto(f"{home}/backfills")
    page.get_by_role("link", name="long-x").click()
    click(page, "Its runs")
    expect(page.locator("tbody tr")).to_have_count(2)
