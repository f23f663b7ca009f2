import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwright.api.run import Phase
from dagwright.engine.run.trigger_rules import verdict
from tests.support import bash, recorded
from tests.support.engine import FAILED, SKIPPED, Simulation, succeeded

PHASES = {"success": "Succeeded", "failed": "Failed", "skipped": "Skipped", "upstream_failed": "UpstreamFailed"}
RULES = sorted({case["rule"] for case in recorded("trigger-rules.jsonl")})


def test_every_trigger_rule_decides_as_airflow_does():
    waits = Counter()
    for case in recorded("trigger-rules.jsonl"):
        seen = frozenset(Phase(PHASES[state]) for state in case["upstream"] if state != "running")
        decided = verdict(case["rule"], seen, case["upstream"].count("running"))
        if decided is None and case["decision"] != "wait":
            waits[case["rule"], case["decision"]] += 1
        else:
            assert (decided.value if decided else "wait") == case["decision"], case
    # The one place where Airflow's early answer depends on order: a failure may still follow a skip.
    assert set(waits) == {("all_success", "skipped")}


def simulate(tasks, pick, **spec):
    definitions, endings = [], {}
    for task in tasks:
        behaviour, fields = task["behaviour"], {"triggerRule": task["triggerRule"], **task.get("fields", {})}
        if isinstance(behaviour, dict):
            fields["branch"], ending = True, succeeded(behaviour["branch"])
        elif behaviour == "shortCircuit":
            fields["shortCircuit"], ending = True, succeeded(False)
        else:
            ending = {"succeed": succeeded(True), "fail": FAILED, "skip": SKIPPED}[behaviour]
        definitions.append(bash(task["name"], after=task["dependsOn"], **fields))
        endings[task["name"]] = ending
    run = Simulation(*definitions, **spec).finish(endings, pick)
    assert len(run.created) == len(set(run.created))
    return run


@pytest.mark.parametrize("case", recorded("dag-outcomes.jsonl"), ids=lambda case: case["name"])
def test_a_graph_ends_as_in_airflow(case):
    allowed = [
        (PHASES[ending["run"]], {name: PHASES.get(state) for name, state in ending["tasks"].items()})
        for ending in case.get("possibleOutcomes", [case["expected"]])
    ]
    for pick in (min, max, random.Random(1).choice):
        run = simulate(case["tasks"], pick, verdict="Leaves")
        assert (run.status.phase, run.phases) in allowed


@st.composite
def graphs(draw):
    names = [f"t{index}" for index in range(draw(st.integers(2, 8)))]
    parents = {name: [other for other in names[:i] if draw(st.integers(0, 2)) == 0] for i, name in enumerate(names)}
    tasks = []
    for name in names:
        behaviour = draw(st.sampled_from(["succeed", "succeed", "fail", "skip", "branch", "shortCircuit"]))
        fields = {"allowFailure": draw(st.integers(0, 4)) == 0}
        if behaviour == "branch":
            behaviour = {"branch": [child for child in names if name in parents[child] and draw(st.booleans())]}
        elif behaviour in ("succeed", "fail") and draw(st.integers(0, 3)) == 0:
            fields["shortCircuit"] = True
        if parents[name] and draw(st.integers(0, 3)) == 0:
            fields["when"] = f"outputs.{draw(st.sampled_from(parents[name]))}"
        rule = draw(st.sampled_from(RULES))
        tasks.append(
            {"name": name, "dependsOn": parents[name], "triggerRule": rule, "behaviour": behaviour, "fields": fields}
        )
    return tasks


@settings(max_examples=300)
@given(graphs(), st.integers(0, 2**32))
def test_the_order_in_which_tasks_finish_never_changes_the_outcome(tasks, seed):
    orders = [(min, 16), (max, 16), (min, 1), *((random.Random(seed + n).choice, 2 + n) for n in range(3))]
    runs = [simulate(tasks, pick, maxActiveTasks=slots) for pick, slots in orders]
    for run in runs:
        assert run.status.phase.final
        assert (run.status.phase, run.phases) == (runs[0].status.phase, runs[0].phases)
        assert set(run.created) == set(runs[0].created)
