import json
import random
from datetime import timedelta

import pytest

from dagwright.api.state import PipelineStateSpec
from dagwright.api.usage import PastTask, Usage
from dagwright.engine.run.experience import with_experience
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.observations import Ended, Idle, Outcome, Running, Unused
from dagwright.pods.ahead import hand_over, waiting_pod
from dagwright.pods.manifest import PodSetting, launch_for
from dagwright.pods.observe import NodeState, observe
from dagwright.pods.reports import Address, report_parts
from dagwright.pods.store import StoreAddress
from tests.support import bash, container, env, group, kind, python, teardown
from tests.support.engine import FAILED, MadeUpWorld, Simulation, succeeded

ACCOUNT = {"spec": {"serviceAccountName": "admin"}}
SETTING = PodSetting(
    "ours", report=report_parts(Address("host", 1, "hash"), "ns", "pod"), store=StoreAddress("s:1", "hash", b"key")
)


class Reachable(MadeUpWorld):
    def __init__(self, template=None, **seconds):
        super().__init__()
        self.template, self.has_room = template or {}, True
        self.past = PipelineStateSpec(tasks={name: PastTask(seconds=each) for name, each in seconds.items()})

    def can_hand_over(self):
        return True

    def has_room_to_spare(self):
        return self.has_room

    def pod_template(self):
        return self.template

    def state(self):
        return self.past


def started(*tasks, world=None, **spec):
    return Simulation(*tasks, world=world or Reachable(), **spec).step()


def chain(count, **fields):
    return [bash(f"t{n}", after=[f"t{n - 1}"] * bool(n), **fields) for n in range(count)]


def test_the_next_task_gets_a_pod_and_its_attempt_adopts_it():
    run = started(*chain(3))
    assert run.ahead == ["t1"]
    pod = run["t1"].waiting_pod
    assert (run["t1"].phase, run["t1"].attempt) == ("Waiting", 0)
    run.step(2).end("t0")
    assert (run["t1"].pod, run["t1"].pod_uid, run["t1"].attempt, run.starts) == (pod, "uid-t1", 1, ["t1"])


def test_a_pod_that_proves_of_no_use_is_replaced_within_the_attempt():
    run = started(*chain(2)).end("t0")
    adopted = run["t1"].pod
    run.step(t1=Unused())
    assert run.starts == ["t1"]
    assert run["t1"].pod != adopted
    assert (run["t1"].attempt, run["t1"].spent, run["t1"].history, run["t1"].pod_uid) == (1, None, [], None)


def test_no_job_is_handed_over_before_the_pods_uid_is_known():
    run = started(*chain(2)).step(t1=Idle()).end("t0")
    assert run["t1"].pod_uid is None
    assert run.step(t1=Idle()).starts == []
    assert run.step(t1=Idle("late")).starts == ["t1"]
    assert run["t1"].pod_uid == "late"


def test_the_time_that_a_pod_has_waited_does_not_count_against_its_timeout():
    run = started(bash("a"), bash("b", after=["a"], timeout="2s"))
    since = run.now
    run.step(3).end("a").step(1, b=Running("uid-b", "node", since))
    assert (run["b"].stopping, run["b"].started_at) == (None, (since + timedelta(seconds=3)).replace(microsecond=0))
    assert run.step(2).stops == ["b"]


@pytest.mark.parametrize("how", ["fails", "chooses another", "is cancelled", "is late", "is retried"])
def test_a_pod_is_given_up_when_its_task_is_no_longer_next(how):
    run = started(bash("a", branch=True, retries=int(how == "is retried")), bash("b", after=["a"]))
    assert run.ahead == ["b"]
    {
        "fails": lambda: run.end("a", FAILED),
        "is retried": lambda: run.end("a", FAILED),
        "chooses another": lambda: run.end("a", succeeded([])),
        "is cancelled": lambda: run.ask(action="Cancel"),
        "is late": lambda: run.step((run.decision.wake_at - run.now).total_seconds()),
    }[how]()
    assert (run.step().ahead, run["b"].attempt) == ([], 0)


@pytest.mark.parametrize(
    "task",
    [
        bash("b", startAhead=False),
        container("b", "work"),
        bash("b", image="own:1"),
        python("b", "m:f", image="own"),
        python("b", "m:f", image="own:latest"),
        bash("b", podTemplate={"spec": {"containers": [{"name": "side", "image": "i"}]}}),
        bash("b", podTemplate={"spec": {"initContainers": [{"name": "first", "image": "i"}]}}),
        bash("b", podTemplate={"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}}),
        bash("b", podTemplate={"spec": {"activeDeadlineSeconds": 5}}),
        bash("b", podTemplate={"spec": {"containers": [{"name": "main", "workingDir": "/workspace/made"}]}}),
        bash("b", env=env(PATH="/workspace/venv/bin:/usr/bin")),
        bash("b", env=env(PYTHONPATH="{{ outputs.a }}")),
        bash("b", triggerRule="one_failed"),
        bash("b", forEach=[1]),
        teardown(bash("b"), "a"),
    ],
    ids=json.dumps,
)
def test_a_task_that_would_not_do_the_same_is_left_out(task):
    assert started(bash("a"), task | {"dependsOn": ["a"]}).ahead == []


@pytest.mark.parametrize(
    "between", [kind("m", "approval"), kind("m", "waitFor", delay="1h"), bash("m", sensor={}), bash("m", forEach=[1])]
)
def test_nothing_waits_behind_a_wait(between):
    run = started(bash("a"), between | {"dependsOn": ["a"]}, bash("z", after=["m"]), world=Reachable(a=0, m=0))
    assert "z" not in run.ahead + run.end("a").step().ahead


def test_no_pod_reads_its_secrets_while_a_task_before_it_could_change_them():
    tasks = bash("a", podTemplate=ACCOUNT), bash("b", after=["a"]), bash("c", after=["b"], connections=["db"])
    run = started(*tasks, world=Reachable(a=0, b=0))
    assert run.ahead == ["b"]
    assert run.end("a").ahead == ["c"]
    assert started(bash("a"), bash("b", after=["a"], connections=["db"]), world=Reachable(ACCOUNT)).ahead == []


def test_a_projected_token_counts_as_a_way_to_change_secrets():
    volumes = [{"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}]
    first = bash("a", podTemplate={"spec": {"automountServiceAccountToken": False, "volumes": volumes}})
    assert started(first, bash("b", after=["a"], connections=["db"])).ahead == []


KUBECONFIG = {"name": "KUBECONFIG_TEXT", "valueFrom": {"secretKeyRef": {"name": "admin", "key": "config"}}}


@pytest.mark.parametrize(
    ("first", "is_ahead"),
    [
        (bash("a", connections=["admin"]), False),
        (python("a", "jobs:rotate", env=[KUBECONFIG]), False),
        (bash("a", podTemplate={"spec": {"volumes": [{"name": "k", "secret": {"secretName": "admin"}}]}}), False),
        (kind("a", "http", connection="admin", url="/api"), False),
        (kind("a", "sql", connection="db", query="SELECT 1"), True),
        (bash("a", podTemplate={"spec": {"imagePullSecrets": [{"name": "registry"}]}}), True),
    ],
)
def test_a_secret_that_a_task_holds_may_be_a_way_to_change_others(first, is_ahead):
    reader = bash("b", after=["a"], connections=["db"])
    assert started(first, reader).ahead == ["b"] * is_ahead
    assert started(first, bash("b", after=["a"])).ahead == ["b"]
    assert started(first, reader | {"startAhead": True}).ahead == ["b"]
    assert started(first, reader, defaults={"startAhead": True}).ahead == ["b"]


def test_pods_are_started_through_groups_and_empty_tasks():
    inner = group("g", bash("first"), bash("second", after=["first"]), after=["join"])
    run = started(bash("a"), kind("join", "empty", ["a"]), inner, bash("z", after=["g"]))
    assert run.ahead == ["g.first"]
    assert run.end("a").ahead == ["g.second"]
    assert run.end("g.first").ahead == ["z"]


def test_waiting_pods_stay_within_max_active_tasks_and_give_way_to_a_shortage():
    world = Reachable(**{f"t{n}": 0 for n in range(30)})
    assert len(started(*chain(30), world=world, maxActiveTasks=30).ahead) == 16
    assert started(*chain(30), world=world, maxActiveTasks=3).ahead == ["t1", "t2"]
    world.has_room = False
    assert started(*chain(30), world=world).ahead == []


def test_a_pod_waits_only_a_moment_for_a_pool():
    world = Reachable()
    world.pool_hold = lambda *_: Hold(Reason.WAITING_FOR_POOL, "it is full")
    run = started(bash("a"), bash("b", after=["a"], pool="few"), world=world).end("a")
    assert (run.ahead, run["b"].pool) == (["b"], None)
    assert run.step(2).ahead == []


def _waiting_share(world, seconds):
    """Plays a chain in steps of half a second. Returns the share of waiting, and how many pods were there in time."""
    run, waited, in_time = started(*chain(len(seconds)), world=world), 0, 0
    for number, length in enumerate(seconds):
        for _ in range(2 * length):
            waited += 0.5 * len(run.step(0.5).ahead)
        in_time += f"t{number + 1}" in run.ahead
        run.end(f"t{number}", succeeded(usage=Usage(seconds=length)))
    world.past = with_experience(world.past, run.definition, run.status)
    return waited / sum(seconds), in_time


def test_tasks_of_a_minute_are_waited_for_briefly_and_from_the_second_run_on_in_time():
    dice, world = random.Random(1), Reachable()
    seconds = [dice.randint(50, 70) for _ in range(4)]
    assert _waiting_share(world, seconds)[0] < 0.05
    share, in_time = _waiting_share(world, seconds)
    assert (share < 0.05, in_time) == (True, 3)


def _variables(pod):
    return {each["name"]: each.get("value", "").replace("$$", "$") for each in pod["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize(
    "task",
    [
        bash("b", "echo {{ ds }} {{ attempt }}", env=env(A="{{ outputs.a }}", B="$(A) $$ {{ attempt }}")),
        python("b", "m:f", "{{ outputs.a }}", image="own:1", connections=["db"], resources={"limits": {"cpu": "1"}}),
        kind("b", "http", url="http://x/{{ outputs.a }}"),
        kind("b", "sql", connection="db", query="select :a", params={"a": "{{ outputs.a }}"}),
    ],
    ids=json.dumps,
)
def test_a_waiting_pod_with_its_job_has_all_that_an_ordinary_pod_has(task):
    tasks, ending = (bash("a"), task | {"dependsOn": ["a"]}), succeeded("x$(A)$$y")
    run, plain = started(*tasks), Simulation(*tasks).end("a", ending)
    pod = waiting_pod(run.facts.view, run.instance("b"), SETTING)
    assert "x$" not in json.dumps(pod)
    run.end("a", ending)
    handed = hand_over(run.facts.view, run.instance("b"), SETTING, pod).decode()
    handed = json.loads(handed.replace(run["b"].pod, plain["b"].pod))
    ordinary = _variables(launch_for(plain.facts.view, plain.instance("b"), SETTING).pod)
    assert handed["job"] == json.loads(ordinary.pop("DAGWRIGHT_JOB"))
    got = _variables(pod) | handed["variables"]
    # The pass for the store names the pod.
    assert ordinary.keys() <= got.keys()
    assert all(got[name] == value for name, value in ordinary.items() if name != "DAGWRIGHT_STORE")


def test_no_job_goes_to_a_pod_that_would_differ_from_one_made_now():
    refers = {"spec": {"containers": [{"name": "main", "env": env(B="$(A)")}]}}
    run = started(
        bash("a"), bash("b", after=["a"], env=env(A="{{ outputs.a }}"), podTemplate=refers), bash("c", after=["a"])
    )
    pods = {name: waiting_pod(run.facts.view, run.instance(name), SETTING) for name in "bc"}
    run.end("a", succeeded("x"))
    assert hand_over(run.facts.view, run.instance("b"), SETTING, pods["b"]) is None
    assert hand_over(run.facts.view, run.instance("c"), SETTING, pods["c"])
    assert hand_over(run.facts.view, run.instance("c"), PodSetting("newer", report=SETTING.report), pods["c"]) is None


def _killed(size):
    return Ended(Outcome.FAILED, "OOMKilled", "the task ran out of memory", usage=Usage(memory_limit=size << 20))


def _memory(run, title):
    resources = launch_for(run.facts.view, run.instance(title), SETTING).pod["spec"]["containers"][0]["resources"]
    return resources["requests"]["memory"], resources["limits"]["memory"]


GROWS = {
    "onOutOfMemory": {"max": "300Mi"},
    "resources": {"requests": {"memory": "50Mi"}, "limits": {"memory": "100Mi"}},
}


@pytest.mark.parametrize("code", [0, 99])
@pytest.mark.parametrize("task", [bash("a"), container("a", "run", image="own:1")])
def test_a_task_that_overlooks_a_kill_for_memory_fails(task, code):
    run = started(task)
    pod = launch_for(run.facts.view, run.instance("a"), SETTING).pod
    pod["metadata"]["uid"] = "u"
    pod["spec"]["containers"][0].setdefault("terminationMessagePolicy", "File")
    state = {"terminated": {"exitCode": code, "reason": "OOMKilled"}}
    pod["status"] = {"containerStatuses": [{"name": "main", "state": state}]}
    ended = observe(pod, run.facts.view.rendered(run.instance("a")), NodeState())
    assert (ended.outcome, ended.reason, ended.output) == (Outcome.FAILED, "OOMKilled", None)


def test_memory_grows_apart_from_retries_and_stops_at_the_maximum():
    run = started(bash("a", retries=1, retryDelay="0s", **GROWS))
    assert _memory(run.end("a", _killed(100)), "a") == ("100Mi", "200Mi")
    assert _memory(run.end("a", _killed(200)), "a") == ("150Mi", "300Mi")
    assert (run["a"].spent.out_of_memory, run["a"].spent.retries) == (2, 0)
    assert _memory(run.end("a", _killed(300)), "a") == ("150Mi", "300Mi")
    assert run.end("a", _killed(300))["a"].message.endswith("with 300Mi; raise onOutOfMemory.max")
    assert run.status.phase == "Failed"


@pytest.mark.parametrize(("more", "title"), [({}, "a"), ({"forEach": [1]}, "a[0]")])
def test_the_next_run_starts_from_the_size_that_worked_until_resources_are_edited(more, title):
    world = Reachable()
    run = started(bash("a", **GROWS, **more), world=world).end(title, _killed(100))
    run.end(title, succeeded(usage=Usage(memory_limit=200 << 20)))
    world.past = with_experience(world.past, run.definition, run.status)
    assert _memory(started(bash("a", **GROWS, **more), world=world), title) == ("100Mi", "200Mi")
    edited = GROWS | {"resources": {"requests": {"memory": "60Mi"}, "limits": {"memory": "120Mi"}}}
    assert _memory(started(bash("a", **edited, **more), world=world), title) == ("60Mi", "120Mi")


def test_what_items_use_is_summed_in_their_for_each():
    run = started(bash("a", forEach=[1, 2]))
    for index in (0, 1):
        run.end(f"a[{index}]", succeeded(usage=Usage(seconds=2, cpu_seconds=1.5, peak_memory=10 + index)))
    assert run["a"].for_each.usage == {"a": Usage(attempts=2, seconds=4, cpu_seconds=3, peak_memory=11)}


@pytest.mark.parametrize(
    ("fields", "spec", "seconds"),
    [
        ({}, {}, 120),
        ({"timeout": "30s"}, {}, 120),
        ({"timeout": "30s", "image": "own:1"}, {}, 0),
        ({"env": env(N="{{ attempt + 1 }}")}, {}, 0),
        ({"sensor": {"interval": "5s", "podPerCheck": True}}, {}, 0),
        ({"sensor": {"interval": "5s", "timeout": "20s"}}, {}, 10),
        ({"sensor": {"interval": "1m"}}, {}, 0),
        ({"pool": "few"}, {}, 0),
        ({}, {"maxActiveTasks": 1}, 0),
    ],
)
def test_a_sensor_stays_in_its_pod_only_where_it_keeps_nothing_out(fields, spec, seconds):
    assert started(bash("a", **{"sensor": {"interval": "5s"}} | fields), **spec)["a"].checks_for == seconds


def test_a_sensor_leaves_its_pod_when_other_work_lacks_room_and_then_checks_in_pods_of_their_own():
    run = started(bash("a", sensor={"interval": "5s"}), world=(world := Reachable()))
    world.has_room = False
    assert run.step().stops == ["a"]
    run.end("a", Ended(Outcome.FAILED, "Error", "exit code 1", checks=3))
    assert (run["a"].reason, run["a"].checks) == ("NotYet", 3)
    assert (run.step(5).starts, run["a"].checks_for, run.step().stops) == (["a"], 0, [])
