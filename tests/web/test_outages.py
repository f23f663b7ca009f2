"""What a page says while the cluster is away, and that it recovers by itself."""

import json

import pytest
from playwright.sync_api import expect
from yarl import URL

from hack.browser import dashboard
from tests.support import kind, manifest
from tests.support.slow_link import slow_link
from tests.support.stack import command

pytestmark = pytest.mark.stack


def test_pages_outlast_an_outage_and_blame_the_cluster(ns, page, tmp_path):
    config = json.loads(command("kubectl", "config", "view", "--minify", "--flatten", "-o", "json").stdout)
    server = URL((cluster := config["clusters"][0]["cluster"])["server"])
    with slow_link(server.port, server.host, one_way=0) as way:
        cluster |= {"server": f"https://127.0.0.1:{way.port}", "tls-server-name": server.host}
        (tmp_path / "config").write_text(json.dumps(config))
        with dashboard("-n", ns.name, KUBECONFIG=str(tmp_path / "config")) as link:
            page.goto(link)
            way.cut(True)
            expect(page.locator("#offline")).to_contain_text("check that the cluster is up")
            late = page.context.new_page()
            assert late.goto(link).status == 502
            ns.create(manifest("Pipeline", "meanwhile", tasks=[kind("a", "empty")]))
            way.cut(False)
            for each in (page, late):
                expect(each.get_by_role("link", name="Trigger meanwhile")).to_be_visible()
                expect(each.locator("#offline")).to_be_hidden()
        expect(page.locator("#offline")).to_contain_text("The dashboard does not answer")
