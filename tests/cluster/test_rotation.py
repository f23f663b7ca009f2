"""A real kubelet changes a mounted Secret while its task runs."""

import pytest

from tests.cluster.test_secrets import main_has
from tests.local.test_rotation import NEW, OLD
from tests.support import bash, secret
from tests.support.stack import eventually

pytestmark = pytest.mark.stack
SCRIPT = """
old=$(cat /v/token); echo ready
while [ "$(cat /v/token)" = "$old" ]; do sleep 0.1; done
echo "from $old to $(cat /v/token)"; cat /v/token > "$DAGWRIGHT_OUTPUT"
"""


def test_both_values_are_masked_and_the_new_one_is_refused_as_an_output(ns):
    ns.create(secret("api", token=OLD))
    volume = {"name": "v", "secret": {"secretName": "api"}}
    ns.start(bash("a", SCRIPT, **main_has([volume], volumeMounts=[{"name": "v", "mountPath": "/v"}])))
    pod = ns.task("a", phase="Running")["pod"]
    eventually(lambda: "ready" in ns.log(pod))
    ns.patch("secrets", "api", {"stringData": {"token": NEW}})
    # A change to the pod has the kubelet look at its volumes now, and not within a minute or two.
    ns.patch("pods", pod, {"metadata": {"annotations": {"rotated": "yes"}}})
    status = ns.finished(seconds=180)
    assert (status["phase"], "secret" in status["tasks"]["a"]["message"]) == ("Failed", True)
    assert "from *** to ***" in (log := ns.log(pod))
    assert not any(value in f"{log} {status}" for value in (OLD, NEW))
