"""What gives way to a quota."""

import decimal
from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from dagwright.api import names
from dagwright.api.quantities import amount
from dagwright.engine.schedule.retention import spare_pods
from dagwright.engine.schedule.room import make_room
from dagwright.pods.quota import excess_in, is_in_scope
from tests.support.engine import START

USAGES = st.fixed_dictionaries({"count": st.just(1), "bytes": st.integers(0, 9)}).map(Counter)
FREE = st.fixed_dictionaries({"count": st.integers(-2, 2), "bytes": st.integers(-9, 9)}).map(Counter)


@given(FREE, st.dictionaries(st.sampled_from("abc"), USAGES), st.dictionaries(st.sampled_from("uvwxyz"), USAGES))
def test_enough_goes_and_nothing_that_could_stay(free, wanted, spare):
    def fit(new, deleted):
        needed, gained = (
            sum((of[name] for name in chosen), Counter()) for of, chosen in ((wanted, new), (spare, deleted))
        )
        return all(needed[resource] <= free[resource] + gained[resource] for resource in needed)

    to_delete, fitting = make_room(free, wanted, spare)
    assert fit(fitting, to_delete)
    assert not any(fit(fitting, set(to_delete) - {name}) for name in to_delete)
    assert not any(fit(fitting | {name}, spare) for name in wanted.keys() - fitting)


@given(st.integers(0, 10**6), st.sampled_from(["", "m", "k", "M", "G", "E", "Ki", "Mi", "Gi", "Ti", "e3", "E3"]))
def test_quantities_are_read_as_by_the_kubernetes_client(number, unit):
    # Other tests import pipelines that lower this.
    with decimal.localcontext(prec=50):
        assert 0 <= amount(text := f"{number}{unit}") - parse_quantity(text) < 1


@pytest.mark.parametrize(
    ("exceeded", "plural"),
    [("count/pods=1k", "pods"), ("pods=1", None), ("count/pods=1,requests.cpu=100m", None), ("count/pods=many", None)],
)
def test_only_what_outlasts_a_pod_is_made_room_for(exceeded, plural):
    excess = excess_in(
        f'pods "a" is forbidden: exceeded quota: q, requested: {exceeded}, used: {exceeded}, limited: {exceeded}'
    )
    assert (excess and excess.plural) == plural


@pytest.mark.parametrize(
    ("operator", "matching"),
    [("In", ["high"]), ("NotIn", ["low", None]), ("Exists", ["high", "low"]), ("DoesNotExist", [None])],
)
def test_a_scope_of_priority_classes(operator, matching):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}
    assert [
        each for each in ("high", "low", None) if is_in_scope({"spec": {"priorityClassName": each}}, scope)
    ] == matching


def test_what_the_archive_lacks_goes_last_and_not_at_once():
    def pod(name, outcome, seconds):
        marks = {"labels": {names.OUTCOME: outcome}, "annotations": {names.RUN_UID: "uid"}}
        since = (START - timedelta(seconds=seconds)).isoformat()
        return {"name": name, "uid": name, "creationTimestamp": since} | marks

    pods = [pod("fresh", "succeeded", 5), pod("behind", "succeeded", 99), pod("bad", "failed", 50)]
    lacking = {"fresh", "behind"}
    assert spare_pods(pods, START, lacking=lacking, awaited=lacking) == ["bad", "behind"]
    # Nothing waits for an archive that is down.
    assert spare_pods(pods, START, lacking=lacking, awaited=()) == ["bad", "behind", "fresh"]
    pods.append(pod("check", "checked", 1))
    assert spare_pods(pods, START, lacking=(), awaited=()) == ["check", "behind", "fresh", "bad"]
