"""Values on their way through pods."""

import hashlib
import json

import pytest

from tests.support import bash, container, env, output, phases, python, secret
from tests.support.stack import controller, eventually

pytestmark = pytest.mark.stack

CODE = """
import hashlib, random
def noise(size): return random.Random(size).randbytes(size // 2).hex()
def digest(text): return hashlib.md5(text.encode()).hexdigest()
def same(value): return value
"""


@pytest.mark.parametrize("sidecars", [0, 4])
def test_an_output_arrives_whole_or_its_producer_fails(ns, busybox, sidecars):
    extra = [{"name": f"side{n}", "image": busybox, "command": ["sleep", "600"]} for n in range(sidecars)]
    crowded = {"podTemplate": {"spec": {"containers": extra, "terminationGracePeriodSeconds": 1}}}
    sizes, tasks = (3000, 5000, 300_000, 2_000_000), []
    for size in sizes:
        tasks.append(python(f"make{size}", "code_:noise", size, **crowded))
        tasks.append(python(f"read{size}", "code_:digest", f"{{{{ outputs.make{size} }}}}", after=[f"make{size}"]))
    write = "head -c %d /dev/zero | tr '\\0' x > $DAGWRIGHT_OUTPUT"
    tasks += [container(f"c{size}", "sh", "-c", write % size, image=busybox, **crowded) for size in sizes[:2]]
    md5 = 'printf %s "$X" | md5sum | cut -c1-32 > $DAGWRIGHT_OUTPUT'
    tasks.append(bash("bash", md5, after=["make300000"], env=env(X="{{ outputs.make300000 }}")))
    status = ns.run(*tasks, files={"code_.py": CODE})

    local = {}
    exec(CODE, local)
    for size in sizes:
        assert output(status, f"read{size}") == hashlib.md5(local["noise"](size).encode()).hexdigest()
    assert output(status, "bash") == output(status, "read300000")
    limit = f"limit of {2457 if sidecars else 4096:,} bytes"
    assert limit in status["tasks"]["c5000"]["message"]
    assert limit in status["tasks"]["c3000"]["message"] if sidecars else output(status, "c3000") == "x" * 3000
    eventually(lambda: all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in ns.released()))
    assert not [found for found in ns.list("configmaps") if found["metadata"]["name"].endswith("-input")]


def test_values_keep_their_type_and_text_stays_text(ns, busybox):
    typed = {"zip": "007", "v": "1.10", "n": 42, "ok": True, "x": None, "l": [], "f": 1.0, "big": 2**70}
    nasty = 'x; touch marker $(touch marker) O\'Neil $$ $(HOME) `id` \\ "é"\n{{ 7*7 }} '
    show = 'printf "%s\\n" "$P" > $DAGWRIGHT_OUTPUT; test ! -e marker'
    status = ns.run(
        container("make", "sh", "-c", f"echo '{json.dumps(typed)}' > $DAGWRIGHT_OUTPUT", outputFormat="JSON"),
        python("typed", "builtins:repr", "{{ outputs.make }}", after=["make"]),
        python("literal", "builtins:repr", [None, {"x": None}]),
        bash("script", show, env=env(P="{{ params.p }}")),
        container("program", "sh", "-c", f'P="$1"; {show}', "sh", "{{ params.p }}", image=busybox),
        python("again", "builtins:str", "{{ outputs.script }}", after=["script"]),
        bash("array", "arr=(a b); echo ${#arr[@]} > $DAGWRIGHT_OUTPUT"),
        bash("braces", "echo '{{.Name}}' > $DAGWRIGHT_OUTPUT", templating=False),
        container("skips", "sh", "-c", "exit 99", image=busybox),
        python("null", "builtins:repr", "{{ outputs.skips }}", after=["skips"], triggerRule="none_failed"),
        params={"p": {}},
        run={"params": {"p": nasty}},
    )
    assert output(status, "typed") == repr(typed)
    assert output(status, "literal") == "[None, {'x': None}]"
    assert [output(status, name) for name in ("script", "program", "again")] == [nasty] * 3
    assert [output(status, name) for name in ("array", "braces", "null")] == ["2", "{{.Name}}", "None"]
    assert phases(status)["skips"] == "Skipped"


def test_a_password_reaches_its_task_and_nothing_else(ns, busybox):
    canary = "canary-7f3a9c"
    ns.create(secret("db", password=canary, hosts=f"http://me:{canary}@127.0.0.1:9"))
    whole_secret = {"name": "main", "envFrom": [{"secretRef": {"name": "db"}}]}
    code = "import os\ndef leak(): raise ValueError(os.environ['DB_hosts'])"
    status = ns.run(
        bash("length", "echo ${#DB_password} > $DAGWRIGHT_OUTPUT"),
        bash("script", "echo login with $DB_password failed; exit 1"),
        python("function", "leaky:leak"),
        bash("whole", "echo $password; exit 1", podTemplate={"spec": {"containers": [whole_secret]}}),
        container("program", "sh", "-c", "echo $DB_password | tee $DAGWRIGHT_OUTPUT; exit 1", image=busybox),
        {"name": "search", "elasticsearch": {"connection": "db", "index": "i", "documents": [{"id": 1}]}},
        files={"leaky.py": code},
        defaults={"connections": ["db"]},
    )
    assert output(status, "length") == str(len(canary))
    assert status["tasks"]["script"]["message"] == "exit code 1: login with *** failed"
    assert "cannot reach the server of db" in status["tasks"]["search"]["message"]
    pods = ns.released()
    logs = [ns.log(status["tasks"][name]["pod"]) for name in ("script", "function", "whole", "search")]
    places = [status, [pod["spec"] for pod in pods], ns.list("events"), ns.list("configmaps"), logs]
    assert canary not in json.dumps(places) + controller("logs", "deployment/dagwright")


def test_a_task_that_annotates_its_own_pod_is_followed(ns):
    ns.kubectl("create", "serviceaccount", "chooser")
    ns.kubectl("create", "role", "chooser", "--verb=patch", "--resource=pods")
    ns.kubectl("create", "rolebinding", "chooser", "--role=chooser", f"--serviceaccount={ns.name}:chooser")
    code = """
import json, os, ssl, urllib.request
def choose():
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    namespace, token = (open(f"{account}/{name}").read() for name in ("namespace", "token"))
    request = urllib.request.Request(
        f"https://{os.environ['KUBERNETES_SERVICE_HOST']}/api/v1/namespaces/{namespace}/pods/{os.environ['POD']}",
        json.dumps({"metadata": {"annotations": {"dagwright.dev/branch": '["b", "c"]'}}}).encode(),
        {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"},
        method="PATCH",
    )
    urllib.request.urlopen(request, context=ssl.create_default_context(cafile=f"{account}/ca.crt"))
    return "a"
"""
    pod_name = {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    template = {"spec": {"serviceAccountName": "chooser"}}
    status = ns.run(
        python("pick", "own:choose", branch=True, env=[pod_name], podTemplate=template),
        bash("no-token", "test ! -e /var/run/secrets/kubernetes.io"),
        *({"name": name, "dependsOn": ["pick"], "empty": {}} for name in "abc"),
        files={"own.py": code},
    )
    assert status["tasks"]["pick"]["chosen"] == ["b", "c"]
    assert [phases(status)[name] for name in ("a", "b", "no-token")] == ["Skipped", "Succeeded", "Succeeded"]


@pytest.mark.soak
def test_a_burst_of_log_lines_costs_neither_its_end_nor_the_output(ns):
    script = "seq 1000 9999 | tr -d '\\n' > $DAGWRIGHT_OUTPUT; seq 50000"
    status = ns.run(*(bash(f"t{number}", script) for number in range(3)))
    assert status["phase"] == "Succeeded"
    assert all("\n49999\n50000\n" in ns.log(task["pod"]) for task in status["tasks"].values())
