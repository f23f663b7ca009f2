"""The example project, on real pods from a Git server. The oracle adds the orders up in plain Python."""

import threading
from collections import Counter
from decimal import Decimal
from http.server import HTTPServer

import psycopg
import pytest
import yaml

from examples.shop.demo_api import Orders, orders_of
from tests.support import ROOT, manifest, phases, secret
from tests.support.stack import setting

pytestmark = pytest.mark.stack
SHOP, DAY = ROOT / "examples/shop", "2025-01-05"


@pytest.fixture
def shop_api(host):
    with HTTPServer((host, 0), Orders) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{host}:{server.server_port}"
        server.shutdown()


def revenue_by_country(day):
    latest, revenue = {order["id"]: order for order in sorted(orders_of(day), key=lambda o: o["version"])}, Counter()
    for order in latest.values():
        usable = (line for line in order["lines"] if line["price"] != "n/a")
        revenue[order["country"].strip().upper()] += sum(line["quantity"] * Decimal(line["price"]) for line in usable)
    return dict(revenue)


def test_the_shop_runs_across_two_nodes_and_its_gate_holds(ns, repository, package_index, postgres, shop_api, tmp_path):
    package_index.add_real("-r", str(SHOP / "requirements.txt"))
    repository.push(SHOP)
    pipeline = yaml.safe_load((SHOP / "pipeline.yaml").read_text())
    spec, nodes = pipeline["spec"], setting("STACK_NODES").split()
    spec |= {"paused": True, "defaults": {"env": package_index.env}, "code": {"git": {"url": repository.url}}}
    for place, task in enumerate(spec["tasks"]):
        task["podTemplate"] = {"spec": {"nodeSelector": {"kubernetes.io/hostname": nodes[place % 2]}}}
    for body in (secret("shop-api", url=shop_api), secret("warehouse", **postgres), pipeline):
        ns.create(body)

    ns.create(manifest("PipelineRun", "good", pipeline="shop", logicalDate=DAY))
    status = ns.until(lambda status: "finishedAt" in status, "good", seconds=600)
    assert status["phase"] == "Succeeded", ns.cli("why", "good")
    assert ns.list("persistentvolumeclaims") == []
    login = {"host": postgres["host"], "user": postgres["username"], "password": postgres["password"]}
    with psycopg.connect(**login, dbname=postgres["database"]) as database:
        assert dict(database.execute("SELECT country, revenue FROM daily_sales")) == (
            expected := revenue_by_country(DAY)
        )
    ns.cli("output", "good", "report", "--to", tmp_path / "report.html")
    assert f"Revenue was {sum(expected.values())}." in (tmp_path / "report.html").read_text()

    package_index.requests.clear()
    ns.create(manifest("PipelineRun", "strict", pipeline="shop", logicalDate="2025-01-06", params={"tolerance": 0.001}))
    status = ns.until(lambda status: "finishedAt" in status, "strict", seconds=300)
    assert (phases(status)["gate"], phases(status)["load"], package_index.requests) == ("Failed", "UpstreamFailed", [])
    assert "of the order lines are unusable" in status["message"]
