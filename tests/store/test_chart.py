"""The store's part of the chart, with real Helm against an API server that has no node and no StorageClass."""

import contextlib
import json
import shutil

import pytest
import yaml

from dagwright.api.store import Access
from tests.support import ROOT
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import Proxy, kubeconfig_for
from tests.support.release import RELEASE
from tests.support.stack import Namespace, command, eventually, rendered_chart
from tests.support.store import Store, send_log

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("store-chart")]

CHART, NAME = "charts/dagwright", "dagwright-store"


def rendered(*options):
    return rendered_chart(*options, name=NAME)


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def test_from_the_last_release_to_an_uninstall_that_keeps_the_data(api, ns, tmp_path):  # noqa: F811
    home = Namespace(api, "default")

    def helm(*words):
        return command("helm", *words, "--namespace", home.name, **api.variables).stdout

    def kinds():
        return set(home.kubectl("get", "pvc,deployments", "--output=name").stdout.split())

    command("git", "archive", "--output", tmp_path / "release.tar", RELEASE, CHART)
    command("tar", "-xf", tmp_path / "release.tar", "-C", tmp_path)
    helm("install", "dagwright", tmp_path / CHART, f"--set=crds.install=false,namespaces={{{ns.name}}}")
    notes = helm("upgrade", "dagwright", CHART, "--reuse-values")
    assert "--set store.volume.storageClass=NAME" in notes
    assert kinds() == {"deployment.apps/dagwright"}

    default = {"name": "disk", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    body = {"metadata": default, "provisioner": "example.com/disk"}
    assert api.post(f"{api.server}/apis/storage.k8s.io/v1/storageclasses", json=body).ok
    assert "NOT INSTALLED" not in helm("upgrade", "dagwright", CHART, "--reuse-values")
    assert kinds() == {"deployment.apps/dagwright", f"deployment.apps/{NAME}", f"persistentvolumeclaim/{NAME}"}

    # This process stands in for the pod, with the rights that the chart gives.
    [main] = json.loads(home.kubectl("get", f"deployment/{NAME}", "-ojson").stdout)["spec"]["template"]["spec"][
        "containers"
    ]
    options = [word for word in main["args"] if word.startswith(("--owner", "--namespace", "--size"))]
    with contextlib.ExitStack() as stack:
        front = stack.enter_context(contextlib.closing(Proxy(api)))
        front.user = f"system:serviceaccount:default:{NAME}"
        store = Store(api, tmp_path, *options, KUBECONFIG=kubeconfig_for(front, tmp_path / "kubeconfig"))
        store.name = NAME
        stack.callback(store.kill)
        store.start()
        assert store.task(ns, writes=["code"]).put("/v1/data", b"x", key="code/c").ok
        assert send_log(store.archiver(ns), "r", b"x").ok
        for where, plural, name in ((home, "secrets", NAME), (ns, "storepasses", "dagwright")):
            where.delete(plural, name)
            eventually(lambda where=where, plural=plural, name=name: where.get(plural, name))
        eventually(lambda: Access.of_secret(home.get("secrets", NAME)) == store.access)
        assert "WARNING" not in store.log.read_text()

    for url in ("s3://bucket/path", ""):
        helm("upgrade", "dagwright", CHART, "--reuse-values", f"--set=store.url={url}")
    assert Access.of_secret(home.get("secrets", NAME)) == store.access
    helm("uninstall", "dagwright", "--no-hooks")
    assert (kinds(), home.get("secrets", NAME)) == ({f"persistentvolumeclaim/{NAME}"}, None)
    eventually(lambda: ns.get("storepasses", "dagwright") is None)
    helm("install", "dagwright", CHART, "--set=crds.install=false")


def test_the_defaults_are_the_same_without_any_store_values(tmp_path):
    shutil.copytree(ROOT / CHART, chart := tmp_path / "chart")
    values = yaml.safe_load((chart / "values.yaml").read_text())
    del values["store"]
    (chart / "values.yaml").write_text(yaml.safe_dump(values))
    assert (
        command("helm", "template", "dagwright", chart).stdout == command("helm", "template", "dagwright", CHART).stdout
    )


def test_a_template_has_a_claim_and_no_keys_and_leaves_the_group_to_openshift():
    plain = rendered()
    assert "PersistentVolumeClaim" in plain
    assert plain["Secret"].keys() == {"apiVersion", "kind", "metadata"}
    asked = [(), ["--api-versions=security.openshift.io/v1"], ["--set=store.volume.fsGroup=none"]]
    asked += [["--set-json=store.volume.fsGroup=1000650000"]]
    groups = [pod_of(rendered(*options))["securityContext"].get("fsGroup") for options in asked]
    assert groups == [65532, None, None, 1000650000]


def test_a_bucket_has_replicas_and_no_volume():
    values = (
        "url=s3://b/p secret=keys env.AWS_REGION=eu-west-1 replicas=2 serviceAccountAnnotations.role=r podLabels.use=id"
    )
    objects = rendered(*(f"--set=store.{value}" for value in values.split()))
    [main] = pod_of(objects)["containers"]
    assert "PodDisruptionBudget" in objects
    assert ("PersistentVolumeClaim" in objects, "volumes" in pod_of(objects)) == (False, False)
    assert (main["envFrom"], main["env"][-1]["value"]) == ([{"secretRef": {"name": "keys"}}], "eu-west-1")
    assert objects["ServiceAccount"]["metadata"]["annotations"] == {"role": "r"}
    assert objects["Deployment"]["spec"]["template"]["metadata"]["labels"]["use"] == "id"


@pytest.mark.parametrize(
    ("values", "told"),
    [
        ("store.replicas=2", "only with a bucket"),
        ("store.url=s3://b,store.volume.existingClaim=c", "two places"),
        ("store.secret=keys", "needs store.url"),
        ("store.url=https://b", "store/url"),
        ("store.volume.size=10m", "store/volume/size"),
    ],
)
def test_values_that_cannot_work_are_refused(values, told):
    assert told in command("helm", "template", CHART, f"--set={values}", check=False).stderr


def test_a_controller_whose_egress_is_limited_still_reaches_the_store():
    limited = "--set=networkPolicy.egress[0].ports[0].port=6443"
    own, to_store, to_dns = rendered_chart(limited)["NetworkPolicy"]["spec"]["egress"]
    deployment = rendered()["Deployment"]["spec"]
    assert (own, to_dns["ports"][0]) == ({"ports": [{"port": 6443}]}, {"port": 53, "protocol": "UDP"})
    assert to_store["to"] == [{"podSelector": deployment["selector"]}]
    assert to_store["ports"][0]["port"] == deployment["template"]["spec"]["containers"][0]["ports"][0]["containerPort"]
    assert rendered_chart(limited, "--set=store.enabled=false")["NetworkPolicy"]["spec"]["egress"] == [own]
    assert rendered("--set=store.enabled=false") == {}
