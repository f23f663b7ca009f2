"""People reach the store's pod through the real API server's proxy."""

import base64
import json

import pytest
import requests

from tests.support import kind
from tests.support.stack import command, eventually, token_for

pytestmark = pytest.mark.stack


def certificate_for(ns, folder):
    """Has the cluster sign a client certificate, for a user who may view the namespace."""
    key, certificate = folder / "key", folder / "certificate"
    options = "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-subj", f"/CN={ns.name}"
    request = base64.b64encode(command("openssl", "req", "-new", *options).stdout.encode()).decode()
    spec = {"request": request, "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]}
    url = f"{ns.api.server}/apis/certificates.k8s.io/v1/certificatesigningrequests"
    assert ns.api.post(url, json={"metadata": {"name": ns.name}, "spec": spec}).ok
    ns.kubectl("certificate", "approve", ns.name)
    signed = eventually(lambda: ns.api.get(f"{url}/{ns.name}").json()["status"].get("certificate"))
    certificate.write_bytes(base64.b64decode(signed))
    ns.kubectl("create", "rolebinding", "person", "--clusterrole=dagwright-view", f"--user={ns.name}")
    return str(certificate), str(key)


def test_a_viewer_reads_their_own_namespace_with_a_token_or_a_certificate(ns, new_namespace, tmp_path):
    other = new_namespace()
    for each in (ns, other):
        each.run(kind("a", "empty"), name=each.name)
    logins = (
        {"headers": {"Authorization": f"Bearer {token_for(ns, 'dagwright-view')}"}},
        {"cert": certificate_for(ns, tmp_path)},
    )
    eventually(lambda: other.get("storepasses", "dagwright"))
    for login in logins:
        with requests.Session() as person:
            person.trust_env, person.verify, person.cert = False, ns.api.verify, login.get("cert")
            person.headers.update(login.get("headers", {}))
            spec = eventually(lambda: person.get(ns.url("storepasses", "dagwright")).json().get("spec"))
            url, given = f"{ns.api.server}{spec['proxy']}/v1/run", {"Dagwright-Pass": spec["token"]}
            own = eventually(lambda url=url, given=given: person.get(url, params={"name": ns.name}, headers=given))
            assert json.loads(own.content)["run"]["metadata"]["name"] == ns.name
            assert person.get(url, params={"name": other.name}, headers=given).status_code == 404
            assert person.get(url, params={"name": ns.name}).status_code == 403
            assert person.get(other.url("storepasses", "dagwright")).status_code == 403
            metrics = spec["proxy"].replace("https:dagwright-store:https", "http:dagwright-store:metrics")
            assert person.get(f"{ns.api.server}{metrics}/metrics").status_code == 403
