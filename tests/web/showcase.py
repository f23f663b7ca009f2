"""Fills a namespace with objects in every state that a page has to cope with."""

import io

import pyarrow.parquet

from tests.support import bash, env, group, kind, manifest, python
from tests.support.stack import eventually

FUTURE = {"cron": "@daily", "startDate": "2100-01-01"}


def _jobs():
    """The image has no library for tables, so the task writes one that is made here."""
    pyarrow.parquet.write_table(
        pyarrow.table({"region": ["eu", "<b>us</b>"], "total": [1.5, None]}), file := io.BytesIO()
    )
    return f"""
from pathlib import Path

def raw():
    Path("totals.parquet").write_bytes({file.getvalue()!r})
    return {{"totals": Path("totals.parquet"), "raw": b"abc", "count": 2}}
"""


def _with_datasets(ns):
    def daily(name, task, **spec):
        schedule = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-06", "timeZone": "Europe/Berlin"}
        ns.create(manifest("Pipeline", name, schedule=schedule, paused=True, tasks=[task], **spec))

    ns.create(manifest("Dataset", "orders", description="Every **order**.", freshWithin="1s"))
    ns.create(manifest("Dataset", "never-written"))
    daily("load-orders", kind("load", "empty", with_={"produces": ["orders"]}))
    daily("report", kind("sum", "empty", with_={"produces": ["revenue"]}), needs=["orders"])
    for name, pipeline, day in (
        ("o1", "load-orders", 1),
        ("o2", "load-orders", 2),
        ("o4", "load-orders", 4),
        ("r1", "report", 1),
        ("r2", "report", 2),
        ("o1-again", "load-orders", 1),
    ):
        ns.create(manifest("PipelineRun", name, pipeline=pipeline, logicalDate=f"2025-01-0{day}"))
        ns.finished(name)
    ns.create(manifest("PipelineRun", "r3", pipeline="report", logicalDate="2025-01-03"))


def _with_odd_objects(ns):
    invalid = {"schedule": FUTURE, "tasks": [bash("a", after=["nothing"])]}
    for name, spec in (("invalid", invalid), ("base", {}), ("orphan", {"extends": "nothing"})):
        ns.create(manifest("Pipeline", name, **spec))
        ns.create(manifest("PipelineRun", f"of-{name}", pipeline=name))
    ns.create(
        manifest(
            "Pipeline",
            "heir",
            extends="base",
            schedule=FUTURE,
            params={"n": {"default": 1}},
            tasks=[kind("a", "empty")],
        )
    )
    ns.create(manifest("PipelineRun", "of-nothing", pipeline="nothing"))
    ns.start(kind("a", "empty"), name="bad-date", run={"logicalDate": "yesterday"})
    ns.create(manifest("PipelineRun", "bad-request", pipeline="heir", requests=[{"id": "1"}, {"action": "Clear"}]))
    ns.create(manifest("Backfill", "fills-invalid", pipeline="invalid", **{"from": "2025-01-01", "to": "2025-01-02"}))
    ns.create(manifest("Backfill", "bad-range", pipeline="heir", **{"from": "soon"}))
    ns.create(manifest("Backfill", "long-" + "x" * 80, pipeline="heir", **{"from": "2025-01-01", "to": "2025-01-02"}))
    ns.create(manifest("Dataset", "bad-zone", timeZone="Mars/Olympus"))
    for body in (
        manifest("PipelineRun", "restored", pipeline="heir"),
        manifest("Backfill", "restored", pipeline="heir"),
    ):
        body["metadata"]["annotations"] = {"dagwright.dev/uid": "another"}
        ns.create(body)


def fill(ns):
    ns.create(manifest("Pool", "warehouse", slots=1, rate="100/1m", description="Connections to the warehouse"))
    flaky = "echo 'attempt {{ attempt }}'; sleep 1; test {{ attempt }} = 2"
    body = manifest(
        "Pipeline",
        "nightly",
        description="Loads each region, and then publishes.",
        files={"jobs.py": _jobs()},
        tasks=[
            bash("extract", flaky, retries=1, retryDelay="2s"),
            bash("first-in-the-pool", "sleep 2", ["extract"], pool="warehouse", priority=5),
            bash(
                "load",
                "echo loading $REGION; sleep 1; test $REGION = eu",
                ["extract"],
                pool="warehouse",
                forEach=["eu", "us"],
                env=env(REGION="{{ item }}"),
            ),
            group(
                "checks",
                kind("pause", "waitFor", delay="2s"),
                python("raw", "jobs:raw", after=["pause"]),
                after=["extract"],
            ),
            kind("notify", "runPipeline", ["checks"], pipeline="nowhere"),
            kind("publish-the-tables-of-every-region-to-all", "empty", ["load", "checks"]),
        ],
    )
    body["metadata"]["labels"] = {"team": "data", "tier": "gold"}
    ns.create(body)
    ns.create(manifest("PipelineRun", "nightly", pipeline="nightly", comment="after the migration"))
    ns.start(kind("gate", "approval", message="Ship it?"), name="release", lateAfter="1s")
    ns.start(bash("a", pool="missing"), name="unpooled")
    ns.start(kind("a", "waitFor", pipeline="nothing"), name="waiter", run={"logicalDate": "2025-01-01"})
    ns.run(kind("a", "empty"), name="gone")
    _with_odd_objects(ns)
    _with_datasets(ns)
    ns.finished("nightly")
    eventually(lambda: "dagwright.dev/stored" in ns.get("pipelineruns", "gone")["metadata"].get("annotations", {}))
    ns.delete("pipelineruns", "gone")
    ns.delete("pipelines", "gone")
