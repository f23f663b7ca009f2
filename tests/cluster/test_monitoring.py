"""The metrics, the alerts and the dashboard, with a real Prometheus."""

import contextlib
import json
import math
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import requests
import yaml

from tests.support import bash, manifest
from tests.support.stack import command, eventually, rendered_chart

pytestmark = pytest.mark.stack

EVERYTHING = "--set=metrics.alerts=true,metrics.dashboard=true,metrics.serviceMonitor=true,metrics.labels.team=sre"


@pytest.fixture
def metrics_address():
    forward = ["kubectl", "-n", "dagwright", "port-forward", "--address=127.0.0.1", "service/dagwright", ":metrics"]
    with subprocess.Popen(forward, stdout=subprocess.PIPE, text=True) as process:
        yield re.search(r"127.0.0.1:\d+", process.stdout.readline())[0]
        process.terminate()


@pytest.fixture
def query(metrics_address, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    chart = rendered_chart(EVERYTHING)
    job = {"job_name": chart["Service"]["metadata"]["name"], "static_configs": [{"targets": [metrics_address]}]}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(chart["PrometheusRule"]["spec"]))
    config = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": ["rules.yaml"]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config | {"scrape_configs": [job]}))

    def values(expression):
        reply = requests.get(f"http://{address}/api/v1/query", params={"query": expression}, timeout=30)
        assert reply.ok, reply.text
        return [number for each in reply.json()["data"]["result"] if not math.isnan(number := float(each["value"][1]))]

    flags = [f"--web.listen-address={address}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen(["prometheus", *flags], cwd=tmp_path) as process:
        try:
            eventually(lambda: command("curl", "-fs", f"http://{address}/-/ready", check=False).returncode == 0, 30)
            eventually(lambda: values("dagwright_leader == 1"), 30)
            yield values
        finally:
            process.terminate()


def test_prometheus_sees_what_happens(ns, query, metrics_address):
    ours = f'namespace="{ns.name}"'
    ns.create(manifest("Pool", "db", slots=2))
    ns.create(manifest("Pipeline", "ticking", tasks=[{"name": "a", "empty": {}}], schedule={"every": "5s"}))
    ns.create(manifest("Dataset", "feed", updates={"first": {}}))
    ns.create(manifest("Pipeline", "waiting", tasks=[bash("a")], schedule={"cron": "@daily"}, needs=["feed"]))
    ns.start(bash("slow", "sleep 600", pool="db"), lateAfter="1s", name="slow")
    ns.run(bash("good"), bash("bad", "false"))
    for expression, value in {
        f'dagwright_runs_total{{{ours},pipeline="test",phase="Failed"}}': 1,
        f'sum(dagwright_tasks_total{{{ours},pipeline="test"}})': 2,
        f"dagwright_pool_used_slots{{{ours}}}": 1,
        f'ALERTS{{{ours},alertname="DagwrightRunFailed",pipeline="test"}}': 1,
        f'ALERTS{{{ours},alertname="DagwrightRunLate",pipeline="slow"}}': 1,
    }.items():
        eventually(lambda expression=expression, value=value: query(expression) == [value])
    assert query('ALERTS{alertname="DagwrightControllerStuck"}') == []

    panels = json.loads(rendered_chart(EVERYTHING)["ConfigMap"]["data"]["dagwright.json"])["panels"]
    expressions = [target["expr"].replace("$namespace", ns.name) for panel in panels for target in panel["targets"]]
    assert len(expressions) > 12
    with contextlib.suppress(AssertionError):
        eventually(lambda: all(map(query, expressions)), 20)
    assert [expression for expression in expressions if not query(expression)] == []
    command("promtool", "check", "metrics", stdin=requests.get(f"http://{metrics_address}/metrics", timeout=30).text)

    ns.kubectl("delete", "dwp,dwpool,dwd", "--all")
    eventually(lambda: not query(f'count({{__name__=~"dagwright.*",{ours}}})'))


def test_each_alert_fires_and_ends_when_it_should(tmp_path):
    rules = rendered_chart(EVERYTHING)["PrometheusRule"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    cases = Path(shutil.copy(Path(__file__).with_name("alerts_test.yaml"), tmp_path))
    result = command("promtool", "test", "rules", cases, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert {rule["alert"] for rule in rules["groups"][0]["rules"]} == set(
        re.findall(r"Dagwright\w+", cases.read_text())
    )


def test_the_service_monitor_selects_both_services():
    chart = rendered_chart(EVERYTHING)
    monitor = chart["ServiceMonitor"]["spec"]
    for service in (chart["Service"], rendered_chart(name="dagwright-store")["Service"]):
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
        assert f'job="{service["metadata"]["name"]}"' in str(chart["PrometheusRule"])
    assert all(chart[kind]["metadata"]["labels"]["team"] == "sre" for kind in ("ServiceMonitor", "ConfigMap"))
