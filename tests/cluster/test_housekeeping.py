"""One tenant's objects do not keep another's from being tidied up. The API server is the test's own."""

import pytest

from tests.support.admission import plain_pod, undeletable
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import own_controller
from tests.support.stack import eventually

pytestmark = pytest.mark.stack
OFTEN = "from dagwright.operator import main; main._HOUSEKEEPING_SECONDS = 1; import dagwright.__main__"
LONG_AGO = "2020-01-01T00:00:00Z"


def leave_behind(ns, name, stamp):
    pod, marks = plain_pod(name), {"dagwright.dev/released-at": stamp, "dagwright.dev/pinned-at": stamp}
    pod["metadata"] |= {"labels": {"dagwright.dev/outcome": "failed"}, "annotations": marks}
    ns.create(pod)
    ns.create({"kind": "ConfigMap", "metadata": pod["metadata"] | {"labels": {"dagwright.dev/revision": "true"}}})


def test_what_is_odd_or_cannot_be_deleted_holds_up_nothing_after_it(ns, tmp_path):
    eventually(lambda: ns.get("serviceaccounts", "default"))
    for number, stamp in enumerate(("x", "2025-01-01", "9999-12-31T23:59:59-12:00")):
        leave_behind(ns, f"a-odd-{number}", stamp)
    for name in (*(f"b-held-{number}" for number in range(10)), "z-old"):
        leave_behind(ns, name, LONG_AGO)
    with undeletable(ns, "b-held"), own_controller(ns, tmp_path, program=("-c", OFTEN)):
        eventually(lambda: not (ns.get("pods", "z-old") or ns.get("configmaps", "z-old")))
        assert len(ns.list("pods")) == 13
