"""Admission for one test namespace: any validating policy, and an imitation of OpenShift's restricted-v2."""

import base64
import contextlib
import json

from tests.support import secret
from tests.support.stack import command, eventually, setting

FIRST_ID = 1000650000
_API = "admissionregistration.k8s.io/v1"
_SECURED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}

# Like OpenShift, it gives the fsGroup to the pod and the user to each container, and sets no group.
_WEBHOOK = f"""
import base64, http.server, json, signal, ssl, sys

class Assigning(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        spec = request["object"]["spec"]
        context = spec.setdefault("securityContext", {{}})
        context.setdefault("fsGroup", {FIRST_ID})
        for container in spec["containers"] if "runAsUser" not in context else ():
            container.setdefault("securityContext", {{}}).setdefault("runAsUser", {FIRST_ID})
        patch = base64.b64encode(json.dumps([dict(op="replace", path="/spec", value=spec)]).encode()).decode()
        review["response"] = dict(uid=request["uid"], allowed=True, patchType="JSONPatch", patch=patch)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply := json.dumps(review).encode())))
        self.end_headers()
        self.wfile.write(reply)

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tls/crt", "/tls/key")
server = http.server.ThreadingHTTPServer(("", 8443), Assigning)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""
_RESTRICTED_V2 = (
    f"object.spec.securityContext.?fsGroup.orValue(0) == {FIRST_ID}",
    "object.spec.containers.all(c, c.securityContext.?runAsUser.or(object.spec.securityContext.?runAsUser).orValue(0)"
    f" / 10000 == {FIRST_ID // 10000})",
    "object.spec.containers.all(c, !c.securityContext.allowPrivilegeEscalation"
    " && 'ALL' in c.securityContext.capabilities.drop)",
    "object.spec.securityContext.seccompProfile.type == 'RuntimeDefault'",
    "object.spec.?volumes.orValue([]).all(v, has(v.configMap) || has(v.downwardAPI) || has(v.emptyDir)"
    " || has(v.persistentVolumeClaim) || has(v.projected) || has(v.secret))",
)


def plain_pod(name, *arguments, image=None, **spec):
    """Returns someone else's pod, which passes the restricted level."""
    main = {"name": "main", "image": image or setting("STACK_BUSYBOX"), "command": arguments or ["true"]}
    context = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {
        "restartPolicy": "Never",
        "securityContext": context,
        "containers": [main | {"securityContext": _SECURED}],
    } | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def _dry_run(ns, pod):
    return ns.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(pod), check=False)


def _scope(ns, *operations):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": operations}
    return rule, {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}}


@contextlib.contextmanager
def _applied(ns, **kinds):
    items = [{"apiVersion": _API, "kind": kind, "metadata": {"name": ns.name}} | body for kind, body in kinds.items()]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    ns.kubectl("create", "-f", "-", stdin=text)
    try:
        yield
    finally:
        ns.kubectl("delete", "--wait=false", "-f", "-", stdin=text)


@contextlib.contextmanager
def policy(ns, *expressions):
    """Denies each create and update of a pod for which an expression is false. It is in force on entry."""
    rule, selector = _scope(ns, "CREATE", "UPDATE")
    validations = [{"expression": "object.metadata.name != 'probe'", "message": "the policy is in force"}]
    validations += ({"expression": each, "reason": "Forbidden"} for each in expressions)
    with _applied(
        ns,
        ValidatingAdmissionPolicy={
            "spec": {"matchConstraints": {"resourceRules": [rule]} | selector, "validations": validations}
        },
        ValidatingAdmissionPolicyBinding={"spec": {"policyName": ns.name, "validationActions": ["Deny"]}},
    ):
        eventually(lambda: "in force" in _dry_run(ns, plain_pod("probe")).stderr)
        yield


@contextlib.contextmanager
def undeletable(ns, prefix):
    """Denies deleting what has a name with this prefix. There must be a pod named PREFIX-0."""
    rule, selector = _scope(ns, "DELETE")
    constraints = {"resourceRules": [rule | {"resources": ["pods", "configmaps"]}]} | selector
    validations = [{"expression": f"!oldObject.metadata.name.startsWith('{prefix}')"}]
    with _applied(
        ns,
        ValidatingAdmissionPolicy={"spec": {"matchConstraints": constraints, "validations": validations}},
        ValidatingAdmissionPolicyBinding={"spec": {"policyName": ns.name, "validationActions": ["Deny"]}},
    ):
        eventually(lambda: ns.kubectl("delete", "--dry-run=server", f"pod/{prefix}-0", check=False).returncode)
        yield


def _serve_webhook(home, folder):
    """Returns the certificate of the webhook, which runs in a pod."""
    name = "-subj", "/CN=scc", "-addext", f"subjectAltName=DNS:scc.{home.name}.svc"
    command(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *name,
        "-keyout",
        folder / "key",
        "-out",
        folder / "crt",
    )
    home.create(secret("tls", crt=(folder / "crt").read_text(), key=(folder / "key").read_text()))
    volumes = [{"name": "tls", "secret": {"secretName": "tls"}}]
    pod = plain_pod("scc", "python3", "-c", _WEBHOOK, image=setting("STACK_IMAGE"), volumes=volumes)
    pod["metadata"]["labels"] = {"app": "scc"}
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "tls", "mountPath": "/tls"}]
    eventually(lambda: home.get("serviceaccounts", "default"))
    home.create(pod)
    home.kubectl("expose", "pod/scc", "--port=443", "--target-port=8443")
    return (folder / "crt").read_bytes()


@contextlib.contextmanager
def restricted_v2(ns, home, folder):
    """Makes the namespace like a project on OpenShift. The webhook's pod runs in the namespace `home`."""
    rule, selector = _scope(ns, "CREATE")
    authority = base64.b64encode(_serve_webhook(home, folder)).decode()
    webhook = selector | {
        "name": "scc.example.com",
        "rules": [rule],
        "clientConfig": {"service": {"namespace": home.name, "name": "scc"}, "caBundle": authority},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    ranges = (f"openshift.io/sa.scc.{each}={FIRST_ID}/10000" for each in ("uid-range", "supplemental-groups"))
    ns.kubectl("annotate", "namespace", ns.name, *ranges)
    unassigned = plain_pod("unassigned")
    del unassigned["spec"]["securityContext"]["runAsUser"]
    with policy(ns, *_RESTRICTED_V2), _applied(ns, MutatingWebhookConfiguration={"webhooks": [webhook]}):
        eventually(lambda: not _dry_run(ns, unassigned).returncode)
        assert "runAsUser" in _dry_run(ns, plain_pod("fixed")).stderr
        yield


def quota(ns, name, scopes=(), **hard):
    """Creates a ResourceQuota, and waits until it has counted."""
    ns.create({"kind": "ResourceQuota", "metadata": {"name": name}, "spec": {"hard": hard, "scopes": scopes}})
    eventually(lambda: ns.get("resourcequotas", name).get("status", {}).get("used", {}).keys() == hard.keys())


def job_task(ns, name, script, *, user=1000):
    """Returns a `resource` task that runs a Job, and makes the account that it needs."""
    ns.kubectl("create", "serviceaccount", name)
    ns.kubectl("create", "role", name, "--verb=create,get,list,watch,delete", "--resource=jobs,pods,pods/log")
    ns.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={ns.name}:{name}")
    spec = plain_pod(name, "sh", "-c", script, terminationGracePeriodSeconds=1)["spec"]
    spec["securityContext"]["runAsUser"] = user
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": spec}}}
    return {"name": name, "resource": {"manifest": job}, "podTemplate": {"spec": {"serviceAccountName": name}}}
