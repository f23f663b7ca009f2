"""Who may do what at a real store, and how its passes and its Secret come back."""

import base64
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from dagwright.api.store import Access, Grant
from dagwright.store import adoption, cost, data, logs, runs
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import Proxy, free_address, kubeconfig_for, metric, own_controller
from tests.support.stack import eventually
from tests.support.store import Caller, pending_pod, pod_token, running_store, send_log, send_runs
from tests.support.stored_runs import stored_run

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("store-access")]

OWN, INPUT, OTHER = (f"runs/r/outputs/{pod}" for pod in ("own", "input", "other"))
ENVIRONMENT = "environments/e"
ROUTES = [(route.method, route.path) for module in (adoption, cost, data, logs, runs) for route in module.routes]


@pytest.fixture(scope="module")
def front(api):  # noqa: F811
    """The store's way to the API server."""
    yield (proxy := Proxy(api))
    proxy.close()


@pytest.fixture(scope="module")
def store(api, front, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("store")
    with running_store(api, folder, KUBECONFIG=kubeconfig_for(front, folder / "kubeconfig")) as store:
        yield store


def fill(store, ns):
    writer = store.task(ns, writes=[INPUT, OTHER, ENVIRONMENT])
    for key in (f"{INPUT}/0", f"{OTHER}/0", ENVIRONMENT):
        assert writer.put("/v1/data", ns.name.encode(), key=key).ok
    assert send_log(store.archiver(ns), "r", ns.name.encode()).ok
    send_runs(store.archiver(ns), stored_run(ns.name, datetime.now(UTC), uid="r"))


def test_a_task_reads_what_its_pass_names_and_overwrites_nothing(store, ns):
    fill(store, ns)
    task = store.task(ns, reads=[INPUT, ENVIRONMENT], writes=[OWN])
    keys = f"{INPUT}/0", ENVIRONMENT, f"{OWN}/0", f"{OTHER}/0", f"{INPUT}2/0", "runs/r/run", "runs/r/logs/pod", "name"
    assert [task.get("/v1/data", key=key).status_code for key in keys] == [200, 200, 404, 403, 403, 403, 403, 403]
    assert [task.put("/v1/data", b"x", key=key).status_code for key in keys] == [403, 403, 204, *[403] * 5]
    assert task.put("/v1/data", b"y", key=f"{OWN}/0").status_code == 409
    builder = store.task(ns, writes=[ENVIRONMENT])
    assert builder.put("/v1/data", b"other", key=ENVIRONMENT).status_code == 409
    assert task.get("/v1/data", key=ENVIRONMENT).text == ns.name


def test_a_tasks_pass_counts_only_with_its_own_pods_token(store, ns, new_namespace):
    fill(store, ns)
    task = store.task(ns, reads=[INPUT], pod=(pod := pending_pod(ns)))
    assert task.get("/v1/data", key=f"{INPUT}/0").ok
    namesake = pending_pod(elsewhere := new_namespace(), pod)
    tokens = (
        None,
        "not-a-token",
        pod_token(ns, pending_pod(ns)),
        pod_token(elsewhere, namesake),
        pod_token(ns, pod, "x"),
    )
    for token in tokens:
        assert Caller(store, task.signed_pass, token).get("/v1/data", key=f"{INPUT}/0").status_code == 403
    # A token that has just been found good is not good for another pod's pass.
    neighbour = store.task(ns, reads=[INPUT])
    assert Caller(store, neighbour.signed_pass, task.token).get("/v1/data", key=f"{INPUT}/0").status_code == 403


def test_each_role_has_its_own_requests_and_a_viewer_its_own_namespace(store, ns, new_namespace):
    fill(store, ns)
    fill(store, other := new_namespace())
    viewer, uid = store.viewer(ns), store.metadata(ns)["uid"]
    assert viewer.get("/v1/log", run="r", pod="pod", namespace=other.name).text == ns.name
    assert viewer.get("/v1/data", key=f"{INPUT}/0").text == ns.name
    assert [viewer.get("/v1/run", name=each.name).status_code for each in (ns, other)] == [200, 404]
    assert [viewer.get("/v1/data", key=key).status_code for key in (ENVIRONMENT, "runs/r/run")] == [403, 403]

    def open_to(caller):
        return {(method, path) for method, path in ROUTES if caller.send(method, path).status_code != 403}

    of_administrators = {("GET", "/v1/adopt"), ("GET", "/v1/delete")}
    assert open_to(store.task(ns)) == {("GET", "/v1/data"), ("PUT", "/v1/data")}
    assert open_to(viewer) == {route for route in ROUTES if route[0] == "GET"} - of_administrators
    assert not open_to(store.archiver(ns)) & (open_to(viewer) | of_administrators | {("PUT", "/v1/data")})
    expired = store.sign(role="viewer", namespace_uid=uid, expires_at=datetime.now(UTC) - timedelta(seconds=1))
    foreign = Grant(role="viewer", namespace_uid=uid).signed(b"the key of another store")
    for signed_pass in ("", "x.y", expired, foreign):
        assert not open_to(Caller(store, signed_pass))


def test_odd_names_and_queries_are_refused_and_lead_nowhere(store, ns, new_namespace):
    fill(store, ns)
    fill(store, other := new_namespace())
    away = f"../{store.metadata(other)['uid']}"
    odd = [
        "",
        ".",
        "..",
        f"{OWN}/../input/0",
        f"{OWN}/../../../../{away}/{INPUT}/0",
        f"../{away}/runs/r",
        "/etc/passwd",
    ]
    odd += [
        f"{OWN}//0",
        f"{OWN}/0/",
        f"{OWN}/%2e%2e",
        f"{OWN}/a\\b",
        f"{OWN}/a#1",
        f"{OWN}/\0",
        f"{OWN}/é",
        f"{OWN}/0\n",
    ]
    odd += [f"{OWN}/{'a' * 254}", OWN + f"/{'a' * 200}" * 5]
    task, viewer, before = store.task(ns, writes=[OWN]), store.viewer(ns), sorted(store.data.rglob("*"))
    for name in odd:
        assert task.put("/v1/data", b"x", key=name).status_code == 400, name
        assert viewer.get("/v1/data", key=name).status_code == 400, name
        assert viewer.get("/v1/log", run=name, pod="pod").status_code == 400, name
        assert send_log(store.archiver(ns), name, b"x").status_code == 400, name
    assert sorted(store.data.rglob("*")) == before

    good = {"key": f"{INPUT}/0", "run": "r", "pod": "pod", "name": ns.name, "count": "5", "uids": "r"}
    fields = *good, "offset", "tail", "instance", "pipeline", "phases", "after", "task"
    reads = [path for method, path in ROUTES if method == "GET" and path != "/v1/adopt"]
    for path, value in itertools.product(reads, ("", "-1", "²", "9" * 5000, away, "items/x/y")):
        for reply in viewer.each(path, [good | {field: value} for field in fields]):
            assert reply.status_code in (200, 400, 403, 404), (reply.url, reply.text)
            assert other.name not in reply.text
    for (method, path), body in itertools.product(
        ROUTES, (b"", b"\xff\n", b"[{}]\n", b'[{"run": {}, "keepSeconds": 1}]')
    ):
        if method != "GET" and path != "/v1/data":
            assert store.archiver(ns).send(method, path, body).status_code == 400, (path, body)
    for query in ({"namespace": ""}, {"namespace": ".."}, {"created": ""}, {"created": "yesterday"}):
        assert store.archiver(ns).put("/v1/runs", b"[]", **query).status_code == 400
    assert task.put("/v1/data", iter([b"x"]), key=f"{OWN}/0").status_code == 411


def test_a_flood_costs_the_api_server_little_and_its_outage_is_one_of_the_store(store, front, ns, new_namespace):
    fill(store, ns)
    task, neighbour, reviews = store.task(ns, reads=[INPUT]), store.task(new_namespace(), writes=[OWN]), []
    front.fault = lambda request: reviews.append(1) if request.path.endswith("tokenreviews") else None
    try:
        started = time.monotonic()
        assert all(reply.ok for reply in task.each("/v1/data", [{"key": f"{INPUT}/0"}] * 100))
        assert len(reviews) <= 1 + (time.monotonic() - started) // 30
        with ThreadPoolExecutor(8) as pool:
            started, reviews[:] = time.monotonic(), []
            wrong = [Caller(store, task.signed_pass, f"wrong-{number}") for number in range(8)]
            replies = pool.map(lambda caller: caller.get("/v1/data", key=f"{INPUT}/0").status_code, wrong)
            assert neighbour.put("/v1/data", b"x", key=f"{OWN}/0").ok
            assert set(replies) == {403}
        assert len(reviews) - 1 <= 4 * (time.monotonic() - started)

        newcomer, archiver = store.task(ns, reads=[INPUT]), store.archiver(new_namespace())
        front.strike("502")
        assert newcomer.get("/v1/data", key=f"{INPUT}/0").status_code == 503
        assert send_log(archiver, "r", b"x").status_code == 503
        assert store.viewer(ns).get("/v1/log", run="r", pod="pod").ok
    finally:
        front.mend()
    assert newcomer.get("/v1/data", key=f"{INPUT}/0").ok


def test_a_viewers_pass_comes_back_and_is_renewed(store, ns):
    def opens(but=None):
        token = (ns.get("storepasses", "dagwright") or {}).get("spec", {}).get("token")
        return token and token != but and Caller(store, token).get("/v1/log", run="r", pod="pod").ok

    assert ns.get("storepasses", "dagwright") is None
    fill(store, ns)
    assert opens()
    ns.delete("storepasses", "dagwright")
    eventually(opens)
    store.kill()
    soon = datetime.now(UTC) + timedelta(minutes=9)
    ageing = store.sign(role="viewer", namespace_uid=store.metadata(ns)["uid"], expires_at=soon)
    ns.patch("storepasses", "dagwright", {"spec": {"token": ageing}})
    store.start()
    eventually(lambda: opens(but=ageing))


def test_the_secret_heals_and_the_controller_follows_new_keys(store, ns, tmp_path):
    def secret():
        return store.home.get("secrets", store.name) or {}

    store.home.patch("secrets", store.name, {"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}})
    before, address = store.access, free_address()
    spoilt = {"data": {"tls.crt": base64.b64encode(b"\xff spoilt").decode()}}
    with own_controller(ns, tmp_path, *store.controller_options, "--listen", address):
        eventually(lambda: metric(address, "store_up"))
        for change in ({"data": None}, spoilt, None):
            store.home.patch("secrets", store.name, change) if change else store.home.delete("secrets", store.name)
            eventually(lambda: Access.of_secret(secret()) == before)
        assert secret()["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "Helm"}

        # This is how an administrator changes the keys.
        store.home.patch("secrets", store.name, {"data": {"signing.key": base64.b64encode(b"k" * 32).decode()}})
        assert store.process.wait(90) == 1
        store.home.delete("secrets", store.name)
        store.start()
        assert store.access.certificate != before.certificate
        eventually(lambda: store.metric('replies_total{code="204"}'))
        eventually(lambda: metric(address, "store_up"))


def test_a_store_for_listed_namespaces_leaves_the_others_alone(api, store, ns, new_namespace, tmp_path):  # noqa: F811
    fill(store, other := new_namespace())
    with running_store(api, tmp_path, "--namespace", ns.name) as own:
        fill(own, ns)
        assert send_log(own.archiver(other), "r", b"x").status_code == 403
        for each, its in ((ns, own), (other, store)):
            spec = each.get("storepasses", "dagwright")["spec"]
            assert its.name in spec["proxy"]
            assert Caller(its, spec["token"]).get("/v1/log", run="r", pod="pod").text == each.name
        assert Caller(own, spec["token"]).get("/v1/log", run="r", pod="pod").status_code == 403
