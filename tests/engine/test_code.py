"""The pods that fetch code and build environments, as `decide` runs them and as they are made."""

import json
import random
from dataclasses import replace

import pytest

from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL
from dagwright.api.store import Grant
from dagwright.engine.code.keys import prepared_keys
from dagwright.engine.definition.compile import define
from dagwright.engine.run.cache import RunCache
from dagwright.engine.run.facts import Neighbour, Shared
from dagwright.engine.task.observations import Ended, Lack, Outcome
from dagwright.pods.manifest import PodSetting, launch_for
from dagwright.pods.store import StoreAddress
from dagwright.runner.protocol import STORE_VARIABLE
from tests.support import bash, container, env, group, kind, python, teardown
from tests.support.engine import EVICTED, FAILED, MadeUpWorld, Simulation, succeeded

GIT = {"url": "https://git.example.test/shop.git", "ref": "main", "connection": "git"}
CODE = {"git": GIT}
REFUSED = Ended(Outcome.FAILED, "Error", "no such branch", final=True)
STORE = StoreAddress("store:1", "hash", b"key")


def lacking(what):
    return Ended(Outcome.FAILED, "NotInStore", f"no {what}", lack=Lack(what, "arm64", "node-2"))


class WithStore(MadeUpWorld):
    setting, trouble, others = "setting", None, Shared()

    def pod_setting(self):
        return self.setting

    def store_trouble(self):
        return self.trouble

    def shared(self, name):
        return self.others if name.startswith("@") else Shared()

    def neighbour(self, pipeline):
        return Neighbour(None, None, ())


class Run(Simulation):
    def __init__(self, *tasks, code=CODE, world=None, **spec):
        super().__init__(*tasks, code=code, world=world or WithStore(), **spec)

    @property
    def view(self):
        return replace(self.facts, cache=RunCache()).view

    @property
    def building(self):
        return [title for title in self.open if title.startswith("@environment")]

    def made(self, title, commit="a" * 40, lock="lock"):
        recipe = self.view.recipe(self.instance(title))
        commit = recipe.work["ref"] if len(recipe.work.get("ref", "")) == 40 else commit
        told = {"key": f"{recipe.key}/{commit}", "commit": commit, "lock": lock}
        return succeeded(told if title == "@code" else {"key": f"{recipe.key}/pinned"})

    def prepare(self, **what):
        while preparing := [title for title in self.open if title.startswith("@")]:
            self.end(preparing[0], self.made(preparing[0], **what))
        return self

    def pod(self, title, template=None):
        return launch_for(self.view, self.instance(title), PodSetting("ours", template or {}, store=STORE)).pod

    def grant(self, title):
        spec = self.pod(title)["spec"]
        variables = (each for one in (*spec["containers"], *spec.get("initContainers", ())) for each in one["env"])
        signed = next(each["value"] for each in variables if each["name"] == STORE_VARIABLE).split()[-1]
        return Grant.verified(signed, STORE.signing_key)


def needing(name, *requirements, **fields):
    return {"name": name, "python": {"callable": "a:b", "requirements": list(requirements)}, **fields}


def test_tasks_wait_only_for_what_they_use_and_share_one_build():
    tasks = bash("a"), python("b", "a:b", env=env(DAY="{{ ds }}")), container("c", "true", image="theirs")
    run = Run(*tasks, kind("call", "http", url="http://example.test"), bash("many", forEach=list(range(500))))
    assert (sorted(run.open), len(run.status.items)) == (["@code", "call"], 1)
    run.end("@code", run.made("@code"))
    [build] = run.building
    assert sorted(run.open) == [build, "c", "call"]
    assert (run.grant(build).reads, len(run.grant(build).writes)) == ([f"{run.status.code.key}/lock"], 1)
    run.prepare()
    assert len(run.open) == 16
    for title in "abc":
        assert all(key.startswith("runs/") for key in run.grant(title).writes)
        assert {key.removesuffix("/files") for key in run.grant(title).reads} <= prepared_keys(run.written)


def test_a_failure_costs_each_task_an_attempt_and_alerts_still_go_out():
    alert = {"notify": {"connection": "slack", "message": "{{ error }}"}}
    run = Run(bash("a"), bash("again", retries=1), callbacks={"failure": alert}).end("@code", REFUSED)
    assert (run.phases, run.open) == ({"a": "Failed", "again": "Waiting"}, [])
    run.step(10).end("@code", FAILED).step(2).end("@code", EVICTED).end("@code", REFUSED)
    assert run.status.message == "a failed: the code could not be fetched: no such branch (also failed: again)"
    assert run.open == ["on failure"]
    run.finish().ask(action="Clear", failed=True)
    assert run.prepare().finish().status.phase == "Succeeded"


def test_only_a_clear_onto_the_latest_definition_resolves_again():
    run = Run(bash("a")).prepare().finish()
    run.ask(action="Clear")
    assert (run.open, run.status.code.commit) == (["a"], "a" * 40)
    run.finish().ask(action="Clear", latest=True)
    assert (run.open, run.status.code) == (["@code"], None)
    assert run.prepare(commit="b" * 40).status.code.commit == "b" * 40
    assert run.status.preparations["@code"].message.endswith(f"before clear --latest had {'a' * 12}")


def test_what_the_store_has_lost_is_made_again_at_no_cost_to_the_task():
    run = Run(bash("a")).prepare().end("a", lacking("code"))
    assert run.view.recipe(run.instance("@code")).work["ref"] == "a" * 40
    run.world.others = Shared(run.written["preparations"].popitem()[1].get("output"), "stale")
    run.prepare(commit="b" * 40).end("a", lacking("environment"))
    assert run.pod(*run.building)["spec"]["nodeSelector"] == {"kubernetes.io/arch": "arm64"}
    assert (run.prepare().finish().status.phase, run.status.code.commit) == ("Succeeded", "a" * 40)
    run = Run(bash("a")).prepare()
    for _ in range(5):
        run.end("a", lacking("environment")).prepare()
    assert run.status.message == "a failed: no environment"


def test_nothing_is_set_up_before_its_teardown_can_run_and_a_cancel_stops_the_rest():
    create = kind("create", "http", url="http://example.test")
    run = Run(create, needing("work", "a==1", dependsOn=["create"]), teardown(bash("destroy"), "create"))
    run.end("@code", run.made("@code"))
    assert run.open == run.building != []
    [build] = run.prepare().end("create").building
    run.ask(action="Cancel")
    assert (run.stops, sorted(run.open)) == ([build], [build, "destroy"])
    assert run.finish({build: FAILED}).status.phase == "Cancelled"
    assert run[build].phase == "Cancelled"


@pytest.mark.parametrize(("requirement", "is_reused"), [("a==1", True), ("a", False)])
def test_a_run_uses_what_another_has_built_or_is_building(requirement, is_reused):
    first = Run(needing("a", requirement), code=None)
    made = first.made(*first.building).output
    (world := WithStore()).others = Shared(building=("p", "other"))
    run = Run(needing("a", requirement), code=None, world=world)
    assert (run.open, run.status.reason, run.decision.subscriptions) == ([], "WaitingForBuild", {"p"})
    world.others, world.runs["other"] = Shared(made, "a-third"), {"status": first.prepare().written}
    assert run.step().open == ["a"]
    assert (Run(needing("a", requirement), code=None, world=world).open == ["a"]) == is_reused


def test_a_build_cannot_send_tasks_to_another_key():
    run = Run(needing("a", "a==1"), code=None)
    run.end(build := run.building[0], succeeded({"key": "environments/another/pinned"}))
    assert (run[build].reason, run.open) == ("InvalidOutput", [])


def with_main(*volumes, **main):
    return {"spec": {"containers": [{"name": "main", **main}], "volumes": list(volumes)}}


def mounting(path, **source):
    return with_main({"name": "v", **source}, volumeMounts=[{"name": "v", "mountPath": path}])


def test_requirements_are_installed_in_the_task_where_no_other_pod_could():
    for task in (
        needing("a", "./library"),
        needing("a", "a==1", env=env(PIP_CONSTRAINT="constraints.txt")),
        needing("a", "a==1", env=env(PIP_FIND_LINKS="/workspace/wheels")),
        needing("a", "a==1", env=env(PIP_FIND_LINKS="/w"), podTemplate=mounting("/w", nfs={})),
    ):
        assert Run(task, code=None).open == ["a"]
    for change in ({"setting": None}, {"trouble": "it is down"}):
        vars(world := WithStore()).update(change)
        assert Run(needing("a", "a==1"), code=None, world=world).open == ["a"]
    run = Run(needing("a", "a==1"), code=None)
    for _ in range(2):
        run.prepare().end("a", lacking("environment"))
    assert (run.open, run["a"].environment) == (["a"], None)
    assert Run(bash("a"), world=world).status.reason == "WaitingForStore"


def test_all_that_a_build_is_given_is_in_its_key_or_only_places_it():
    def build_of(**fields):
        run = Run(needing("a", "a==1", **fields), code=None)
        return run.grant(*run.building).writes[0], json.dumps(run.pod(*run.building))

    login = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "theirs", "key": "k"}}}
    key, _ = build_of()
    for fields in (
        {"connections": ["theirs"], "env": [login, *env(PYTHONPATH="theirs")]},
        {"podTemplate": mounting("/usr/local/lib", secret={"secretName": "theirs"})},
        {"podTemplate": with_main(command=["theirs"], envFrom=[{"prefix": "DB_", "secretRef": {"name": "theirs"}}])},
        {"podTemplate": {"spec": {"initContainers": [{"name": "theirs", "image": "theirs"}]}}},
        {
            "podTemplate": {"metadata": {"annotations": {"inject": "theirs"}}},
            "resources": {"limits": {"theirs/gpu": 1}},
        },
    ):
        same, pod = build_of(**fields)
        assert (same, "theirs" in pod) == (key, False)
    builds = [
        build_of(image="theirs"),
        build_of(connections=[{"name": "theirs", "prefix": "PIP_"}]),
        build_of(env=env(PIP_INDEX_URL="https://theirs")),
        build_of(env=[login], podTemplate=with_main(env=env(PIP_INDEX_URL="https://$(KEY)@host"))),
        build_of(podTemplate=mounting("/etc/pip.conf", configMap={"name": "theirs"})),
        build_of(podTemplate=with_main(image="theirs")),
        build_of(podTemplate=with_main(envFrom=[{"configMapRef": {"name": "theirs"}}])),
        build_of(podTemplate={"spec": {"hostAliases": [{"ip": "10.0.0.1", "hostnames": ["theirs"]}]}}),
    ]
    assert all("theirs" in pod for _, pod in builds)
    assert len({key, *(each for each, _ in builds)}) == len(builds) + 1


def test_the_clusters_template_reaches_a_preparation_without_its_secrets():
    template = with_main(env=env(HTTPS_PROXY="http://proxy", PIP_INDEX_URL="ours", TOKEN="theirs"))
    template["spec"]["nodeSelector"] = {"pool": "batch"}
    run = Run(bash("a", env=env(PIP_INDEX_URL="own")))
    pods = [run.pod("@code", template), run.end("@code", run.made("@code")).pod(*run.building, template)]
    for pod, index in zip(pods, (None, "own"), strict=True):
        variables = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}
        assert (variables["HTTPS_PROXY"], variables.get("PIP_INDEX_URL")) == ("http://proxy", index)
        assert (pod["spec"]["nodeSelector"], "theirs" in str(pod)) == ({"pool": "batch"}, False)


@pytest.mark.parametrize(
    ("git", "spec", "message"),
    [
        ({"url": "https://me:Kq7vR2mX@host/a.git"}, {}, r"spec.code.git.url: holds a login"),
        ({"url": "https://Kq7vR2mX@host/a.git"}, {}, r"spec.code.git.url: holds a login"),
        ({"url": "file:///etc"}, {}, "url: must be like"),
        ({"url": "ext::sh"}, {}, "url: must be like"),
        ({"ref": "--all"}, {}, "ref: '--all' is not the name"),
        ({"ref": 1.10}, {}, "spec.code.git.ref"),
        ({"path": "a/../.."}, {}, "path: .* must be a relative path"),
        ({"ref": "{{ params.free }}"}, {}, "spec.code.git.ref: params.free could be any text"),
        ({"connection": "{{ params.free }}"}, {}, "spec.code.git.connection: params.free could be any text"),
        ({}, {"defaults": {"env": env(HTTPS_PROXY="{{ params.free }}")}}, "defaults: for spec.code, params.free"),
        ({}, {"files": {"requirements.txt": ""}}, "installed only from the repository"),
    ],
)
def test_what_is_refused(git, spec, message):
    with pytest.raises(Invalid, match=message) as refusal:
        define({"code": {"git": GIT | git}, "params": {"free": {"default": "x"}}, "tasks": [bash("a")]} | spec)
    assert "Kq7vR2mX" not in str(refusal.value)


def test_a_variable_may_name_the_ref_and_is_checked_then():
    spec = {"code": {"git": GIT | {"ref": "{{ vars.ref }}"}}, "varsFrom": ["release"]}
    run = Run(bash("a"), variables={"ref": "v2"}, **spec)
    assert run.view.recipe(run.instance("@code")).work["ref"] == "v2"
    assert "spec.code.git.ref: '-x' is not the name" in Run(bash("a"), variables={"ref": "-x"}, **spec).status.message


@pytest.mark.parametrize("seed", range(8))
def test_any_history_ends_and_no_task_starts_unprepared(seed):
    """Each step also checks the decision against one that is made with no cache."""
    chance, callback = random.Random(seed), {"python": {"callable": "a:b", "requirements": ["alert==1"]}}
    tasks = [
        bash("create", retries=1, retryDelay="0"),
        needing("each", "a=={{ item_index }}", forEach=[1, 2], dependsOn=["create"]),
        group("both", bash("one"), needing("two", "b"), forEach=[1, 2], callbacks={"failure": callback}),
        teardown(needing("destroy", "c==1"), "create"),
    ]
    run = Run(*tasks, callbacks={"failure": callback}, maxActiveTasks=2)
    requests = [{"action": "Cancel"}, {"action": "Clear"}, {"action": "Clear", "latest": True}]
    requests += [{"action": "Mark", "task": name, "phase": "Succeeded"} for name in ("create", "each")]
    for step in range(200):
        is_rough = step < 25
        if is_rough and chance.random() < 0.15:
            run.ask(**chance.choice(requests))
        elif is_rough and chance.random() < 0.1:
            run.world.trouble = chance.choice([None, "it is down"])
            run.step()
        elif run.open:
            title = chance.choice(run.open)
            troubles = [FAILED, REFUSED, EVICTED, *[lacking("code")] * (title != "@code")]
            troubles += [lacking("environment")] * (title[0] != "@")
            good = run.made(title) if title[0] == "@" else succeeded()
            run.end(title, chance.choice(troubles) if is_rough and chance.random() < 0.3 else good)
        else:
            run.world.trouble = None
            if run.step(30).status.finished_at and not (is_rough or run.open):
                break
        for title in run.starts:
            assert title[0] == "@" or (run[title].environment and run.status.code)
            assert run.pod(title)
    assert run.step(30).status.finished_at
    assert all(entry.phase in FINAL for entry in (*run.status.preparations.values(), *run.status.callbacks.values()))
