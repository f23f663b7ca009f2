"""Datasets, triggers and state in the commands that need no cluster."""

import json

import pytest
import yaml

from tests.support import ROOT, bash, env, manifest, output
from tests.support.local import dagwright

SOURCE = """
from datetime import date, timedelta

from dagwright import Bash, Dataset, Pipeline, Poll, task

orders = Dataset("orders", fresh_within=timedelta(hours=26))


@task
def new_ids(cursor):
    return [{"id": number, "params": {"number": number}} for number in range((cursor or 0) + 1, 4)]


with Pipeline("load", params={"number": 0}, triggers=[Poll(new_ids.check("{{ cursor }}"), interval="5m")]):
    Bash("load", script="true", produces=[orders], remember="last")

schedule = {"cron": ["0 6 * * *", "0 18 * * *"], "except_": {"holidays": "GB", "dates": [date(2027, 3, 1)]}}
needs = [Dataset("rates", namespace="bank"), {"dataset": orders, "offset": timedelta(hours=-6)}]
with Pipeline("report", schedule=schedule, needs=needs, when_stale="Rerun"):
    Bash("report", script="true")
"""


def test_python_builds_datasets_needs_and_a_poll_that_can_be_tried(tmp_path):
    (file := tmp_path / "shop.py").write_text(SOURCE)
    built = dagwright("build", file, "-o", "-")
    dataset, load, report = (each["spec"] for each in yaml.safe_load_all(built.stdout))
    assert (dataset, load["tasks"][0]["produces"]) == ({"freshWithin": "1d2h"}, ["orders"])
    assert report["needs"] == ["bank/rates", {"dataset": "orders", "offset": "-6h"}]
    assert report["schedule"]["except"] == {"holidays": "GB", "dates": ["2027-03-01"]}
    tried = dagwright("run", file, "--pipeline=load", "--poll", "--cursor=1").stdout
    assert tried.endswith('event 2: {"number":2}\nevent 3: {"number":3}\n2 events; the next cursor is 3\n')
    first = json.loads(dagwright("schedule", file, "--pipeline=report", "--now=2027-03-02 07:00", "--json").stdout)[0]
    assert first["dataInterval"] == {"start": "2027-02-28T18:00:00Z", "end": "2027-03-02T06:00:00Z"}
    assert first["needs"][1] == {"dataset": "orders", "start": "2027-02-28T12:00:00Z", "end": "2027-03-02T00:00:00Z"}


def test_a_local_run_is_given_its_state(run_locally):
    task = bash(
        "add", 'echo $((LAST + 1)) > "$DAGWRIGHT_OUTPUT"', remember="last", env=env(LAST="{{ state.last or 0 }}")
    )
    assert [output(run_locally(task, args=args), "add") for args in ((), ("--state=last=41",))] == ["1", "42"]


def test_lint_names_a_cycle_and_a_slip(pipeline_file):
    other = manifest(
        "Pipeline",
        "other",
        triggers=[{"datasets": {"any": ["orders", "totls"]}}],
        tasks=[bash("b", produces=["totals"])],
    )
    told = dagwright(
        "lint",
        pipeline_file(bash("a", produces=["orders"]), beside=[other], schedule={"cron": "@daily"}, needs=["totals"]),
    )
    assert told.returncode == 1
    for words in (
        "test -> [orders] -> other -> [totals] -> test",
        "did you mean 'totals'",
        "leaves a hole",
        "has no schedule",
    ):
        assert words in told.stdout


def test_lineage_is_drawn_from_files():
    told = (
        dagwright("lineage", "finance/revenue", "-f", ROOT / "examples/datasets.yaml").stdout.replace("└─", "").split()
    )
    assert told == [
        "sales/load-orders",
        "[sales/orders]",
        "finance/daily-report",
        "[finance/revenue]",
        "finance/monthly-report",
    ]


@pytest.mark.parametrize(
    ("dataset", "report", "message"),
    [
        ('Dataset("orders")', 'schedule="@daily", needs=[orders]', "has no namespace"),
        ('Dataset("orders", shared_with=["finance"])', "", "has no namespace"),
        ('Dataset("orders", namespace="sales")', "schedule=[orders]", "a Dataset is no schedule"),
        ('"orders"', 'schedule="@daily", needs=[orders]', "did you mean 'sales/orders'"),
        ('"orders"', 'schedule=since("2025-01-01"), needs=["sales/orders"]', "will go ahead with none of it"),
    ],
)
def test_lint_finds_a_dataset_that_is_not_the_one_meant(tmp_path, dataset, report, message):
    (file := tmp_path / "shop.py").write_text(f"""
from dagwright import Bash, Dataset, Pipeline

def since(day):
    return dict(cron="@daily", start_date=day, catchup=True)

orders = {dataset}
with Pipeline("load", namespace="sales", schedule=since("2025-01-02")):
    Bash("load", script="true", produces=[orders])
with Pipeline("report", namespace="finance", {report}):
    Bash("report", script="true")
""")
    assert message in dagwright("lint", file).stdout
