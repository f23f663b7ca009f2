"""Runs that files, webhooks and high-water marks lead to, on real pods and real servers."""

import contextlib
import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import obstore
import psycopg
import pytest
import requests
import yaml

from tests.support import ROOT, bash, env, manifest, output, secret
from tests.support.s3 import Relay
from tests.support.sql import postgres_url
from tests.support.stack import command, eventually, rendered_chart, setting

pytestmark = pytest.mark.stack


def ended(ns, pipeline, count):
    def found():
        runs = [run for run in ns.runs() if run["spec"]["pipeline"] == pipeline]
        return len(runs) >= count and all("finishedAt" in run["status"] for run in runs) and runs

    return eventually(found)


def test_each_file_that_lands_in_a_bucket_starts_one_run(ns, s3):
    def checks():
        return (
            (ns.get("pipelinestates", "new-files") or {"spec": {}})["spec"]
            .get("triggers", {})
            .get("poll", {})
            .get("checks", 0)
        )

    with contextlib.closing(Relay(s3.port, setting("STACK_HOST"))) as relay:
        ns.create(secret("bucket", **s3.variables | {"AWS_ENDPOINT": f"http://{relay.address}"}))
        obstore.put(s3.bucket, "inbox/b.csv", b"1\n")
        obstore.put(s3.bucket, "inbox/it's {{ 1 }} $(x).csv", b"1\n2\n")
        ns.kubectl("apply", "-f", "-", stdin=(ROOT / "dags/new-files.yaml").read_text().replace("30s", "1s"))
        first = ended(ns, "new-files", 2)
        assert sorted(output(run["status"], "count") for run in first) == [1, 2]
        for run in first:
            ns.delete("pipelineruns", run["metadata"]["name"])
        obstore.put(s3.bucket, "inbox/a.csv", b"1\n2\n3\n")
        before = checks()
        eventually(lambda: checks() >= before + 3)
        assert [output(run["status"], "count") for run in ended(ns, "new-files", 1)] == [3]
        ns.patch("pipelines", "new-files", {"spec": {"triggers": None}})
        eventually(lambda: not ns.get("pipelines", "new-files-poll"))


def test_a_poll_that_lists_nonsense_says_so_on_its_pipeline(ns):
    poll = {"interval": "1h", "bash": {"script": """echo '[{"name": "a"}]' > $DAGWRIGHT_OUTPUT"""}}
    ns.create(manifest("Pipeline", "test", triggers=[{"poll": poll}], tasks=[bash("a")]))
    error = eventually(lambda: ns.get("pipelines", "test")["status"].get("error"))
    assert "output[0]: has only id and params; put name under params" in error["message"]


@pytest.fixture
def receiver(ns):
    """The chart's receiver, with the chart's rights, for this namespace alone."""
    repository, _, tag = setting("STACK_IMAGE").rpartition(":")
    values = (
        f"--set=webhooks.enabled=true,namespaces={{{ns.name}}},image.repository={repository}",
        f"--set-string=image.tag={tag}",
    )
    text = command(
        "helm", "template", "dagwright", "charts/dagwright", "-n", ns.name, "-s", "templates/webhooks.yaml", *values
    ).stdout
    ns.kubectl("apply", "-f", "-", stdin=text)
    try:
        ns.kubectl("rollout", "status", "deployment/dagwright-webhooks", "--timeout=120s")
        forward = [
            "kubectl",
            "-n",
            ns.name,
            "port-forward",
            "--address=127.0.0.1",
            "service/dagwright-webhooks",
            ":8080",
        ]
        with subprocess.Popen(forward, stdout=subprocess.PIPE, text=True) as tunnel, ThreadPoolExecutor(1) as reader:
            try:
                address = tunnel.stdout.readline().split()[2]
                reader.submit(tunnel.stdout.read)
                yield f"http://{address}/{ns.name}"
            finally:
                tunnel.kill()
    finally:
        (role,) = (body for body in yaml.safe_load_all(text) if body and body["kind"] == "ClusterRole")
        command("kubectl", "delete", "clusterrole", role["metadata"]["name"])


def test_the_receiver_is_off_by_default():
    assert not rendered_chart(name="dagwright-webhooks")


def test_a_webhook_that_is_delivered_three_times_starts_one_run_and_a_wrong_token_none(ns, receiver):
    def post(path="test", token="right", **options):
        return requests.post(f"{receiver}/{path}", headers={"Authorization": f"Bearer {token}"}, timeout=30, **options)

    hook = {"tokenSha256": hashlib.sha256(b"right").hexdigest()}
    task = bash("echo", 'printf %s "$TEXT" > $DAGWRIGHT_OUTPUT', env=env(TEXT="{{ params.text }}"))
    ns.create(
        manifest("Pipeline", "test", params={"text": {"type": "string"}}, triggers=[{"webhook": hook}], tasks=[task])
    )
    eventually(lambda: post(json={}).status_code == 422)
    event = {"id": "order-1", "params": {"text": "$(exit 1) {{ ds }}"}}
    refusals = [post(token="wrong", json=event), post("absent", json=event), post(token="", json=event)]
    assert {(each.status_code, each.text) for each in refusals} == {(401, refusals[0].text)}
    assert post(json={"id": "2", "params": {"text": 5}}).json()["error"].startswith("params.text: ")
    assert post(json={"id": "3", "params": {"text": "x" * 300_000}}).status_code == 413
    assert not ns.list("pipelineruns")

    with ThreadPoolExecutor(3) as senders:
        replies = list(senders.map(lambda _: post(json=event), range(3)))
    assert sorted(each.status_code for each in replies) == [200, 200, 201]
    (name,) = {each.json()["run"] for each in replies}
    assert [run["metadata"]["name"] for run in ns.list("pipelineruns")] == [name]
    assert output(ns.finished(name), "echo") == event["params"]["text"]
    ns.delete("pipelineruns", name)
    again = requests.post(f"{receiver}/test/webhook", auth=("anyone", "right"), json=event, timeout=30)
    assert (again.status_code, again.json()["duplicate"], ns.list("pipelineruns")) == (200, True, [])

    ns.cli("pause", "test")
    name = post(json=event | {"id": "order-2"}).json()["run"]
    ns.until(lambda status: status.get("reason") == "Paused", name)
    ns.cli("resume", "test")
    assert ns.finished(name)["phase"] == "Succeeded"
    with requests.Session() as flood:
        flood.headers["Authorization"] = "Bearer right"
        assert any(flood.post(f"{receiver}/test", json={}, timeout=30).status_code == 429 for _ in range(2000))


def test_an_incremental_load_misses_and_doubles_no_row_over_holidays_a_failure_and_a_backfill(ns, postgres):
    ns.create(secret("warehouse", **postgres))
    times = [datetime(2024, 12, 20, tzinfo=UTC) + timedelta(hours=5 * number) for number in range(100)]
    with psycopg.connect(postgres_url(postgres), autocommit=True) as database:

        def copied():
            return [row[0] for row in database.execute("SELECT id FROM events_copy ORDER BY id")]

        database.execute(
            "CREATE TABLE events (id serial, created_at timestamptz); CREATE TABLE events_copy (LIKE events)"
        )
        database.cursor().executemany("INSERT INTO events (created_at) VALUES (%s)", [[each] for each in times])
        # A sequence outlasts a rollback, so the first try at a row of the 27th fails, and no later one.
        once = "CASE WHEN created_at::date = '2024-12-27' THEN nextval('tries') > 1 ELSE true END"
        database.execute(f"CREATE SEQUENCE tries; ALTER TABLE events_copy ADD CHECK ({once})")
        ns.kubectl("apply", "-f", "dags/incremental.yaml")
        runs = {run["status"]["logicalDate"][5:10]: run["status"] for run in ended(ns, "incremental", 8)}
        assert list(runs) == ["12-20", "12-23", "12-24", "12-27", "12-30", "12-31", "01-02", "01-03"]
        assert [day for day, status in runs.items() if status["phase"] == "Failed"] == ["12-27"]
        expected = [number for number, time in enumerate(times, 1) if time < datetime(2025, 1, 6, tzinfo=UTC)]
        assert copied() == expected
        assert sum(
            output(status, "load")[0]["copied"] for status in runs.values() if status["phase"] == "Succeeded"
        ) == len(expected)

        remembered = ns.get("pipelinestates", "incremental")["spec"]["remembered"]
        ns.cli("backfill", "incremental", "--from", "2024-12-24", "--to", "2024-12-27", "--rerun", "all")
        again = [
            output(run["status"], "load")[0]["copied"] for run in ns.runs() if run["status"]["trigger"] == "Backfill"
        ]
        days = [range(24, 27), range(27, 30)]
        assert again == [sum(time.month == 12 and time.day in each for time in times) for each in days]
        assert copied() == expected
        assert ns.get("pipelinestates", "incremental")["spec"]["remembered"] == remembered
