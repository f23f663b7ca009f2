"""What `cut-over` decides, with no Airflow and no cluster."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagwright.airflow.cut_over import history, order, variables
from dagwright.airflow.cut_over.connections import connection_secrets
from dagwright.airflow.cut_over.report import Report
from dagwright.airflow.cut_over.settings import Choices, keys_in, manifests_of
from dagwright.api.problems import parse
from dagwright.api.run import Phase
from dagwright.api.schedule import Schedule
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.schedule import coverage, position
from dagwright.engine.schedule.timetable import timetable_of
from dagwright.runner.airflow.names import unique_name
from dagwright.runner.airflow.records import records_in
from dagwright.runner.kinds.http_request import request_for
from dagwright.runner.kinds.notify import _mail_url
from dagwright.runner.kinds.sql.address import Address
from dagwright.runner.kinds.support import Connection
from dagwright.runner.naming import digest

START, HOUR = datetime(2025, 1, 1, tzinfo=UTC), timedelta(hours=1)


def hourly(**more):
    return timetable_of(parse(Schedule, {"cron": "0 * * * *", "startDate": "2025-01-01"} | more))


def run(hour, state="success", kind="scheduled", by_tick=False, **tasks):
    date = START + hour * HOUR
    end = (date + HOUR * (not by_tick)).isoformat()
    dates = {"date": date.isoformat(), "start": date.isoformat(), "end": end, "started_at": end, "ended_at": end}
    return {"id": f"run-{hour}", "kind": kind, "state": state, "is_dated": True, "tasks": tasks} | dates


def past(*runs, paused_at=None, known_from=None):
    return {"runs": runs, "paused_here_at": paused_at and paused_at.isoformat(), "known_from": known_from}


@given(st.booleans(), st.booleans(), st.integers(0, 4), st.booleans(), st.integers(0, 59), st.integers(0, 400))
def test_each_date_is_run_once_however_long_the_handover_takes(by_tick, catchup, done, has_queued, minute, delay):
    timetable = hourly(mode="Tick" if by_tick else "Interval", catchup=catchup)
    runs = [run(hour, by_tick=by_tick) for hour in range(done)]
    made = runs + [run(done, "queued", by_tick=by_tick)] * has_queued
    paused_at = START + (len(made) - by_tick) * HOUR + timedelta(minutes=minute)
    told, now = past(*made, paused_at=paused_at), paused_at + timedelta(minutes=delay)
    state = history.state_of(told, timetable, PipelineStateSpec())
    ours = list(history.owed(told, timetable, state, now))
    state = history.having_made(state, timetable, ours, now) if ours else state
    assert not list(history.owed(told, timetable, state, now))
    place = position.adopted(timetable, state.position, now)
    while (interval := position.next_interval(timetable, place, now)).end <= now:
        ours.append(interval)
        place = position.advanced(timetable, place, interval, now)
    dates = [history.moment(each["date"]) for each in runs] + [interval.start for interval in ours]
    assert dates == list(timetable.logical_dates(START, now - HOUR * (not by_tick)))


def test_a_mapped_task_ends_as_its_worst_instance_and_older_dates_are_unknown():
    tasks = {"a": ["success", "failed"], "b": ["success", "skipped"], "c": ["removed"], "d": [None]}
    told = past(run(5, "failed", **tasks), known_from=(START + 5 * HOUR).isoformat())
    state = history.state_of(told, hourly(), PipelineStateSpec())
    phases = [coverage.task_phase(state, state.outcomes[0], name) for name in tasks]
    assert phases == [Phase.FAILED, Phase.SUCCEEDED, None, Phase.CANCELLED]
    assert coverage.is_forgotten(state, START + 4 * HOUR)


def test_the_schedule_passes_the_next_dates_that_were_run_by_hand_and_tells_of_later_ones():
    told = past(run(0), run(1, kind="manual"), run(2.5, kind="manual"), run(4, kind="manual"))
    assert history.last_tick(told, hourly()) == START + 2 * HOUR
    assert history.dates_run_ahead(told, hourly()) == [START + 4 * HOUR]


def test_the_latest_success_is_kept_after_many_failures():
    state = history.state_of(
        past(run(0), *(run(hour, "failed") for hour in range(1, 50))), hourly(), PipelineStateSpec()
    )
    assert (state.past_runs[0].name, state.past_runs[-1].name) == ("run-0", "run-49")


def test_xcoms_fit_in_their_secret_and_a_lost_latest_one_is_told():
    def xcom(task, size):
        return {"task": task, "map_index": -1, "run": "r", "date": START.isoformat(), "xcoms": {"k": "x" * size}}

    keys, incomplete = history.xcom_keys([xcom("huge", 70_000), *(xcom(f"t{n}", 60_000) for n in range(20))])
    whole = {record.task for record in records_in(keys) if record.xcoms}
    assert variables.size_of(keys) < 2**20
    assert (len(whole | incomplete), whole & incomplete, "huge" in incomplete) == (21, set(), True)


def as_set(value):
    return json.dumps({"value": value, "replaces": digest("1")})


def test_copying_again_does_not_turn_back_what_tasks_have_set():
    layers = [{"mark": as_set("9"), "edited": as_set("9")}, {"mark": "1", "edited": "3"}]
    assert variables.to_copy({"mark": "7", "edited": "7"}, layers) == {"mark": "1", "edited": "7"}


@pytest.mark.parametrize(
    ("in_airflow", "set_here", "prefer", "value", "conflicts"),
    [
        ("1", None, None, None, []),
        ("2", None, None, "2", []),
        ("1", "5", None, None, []),
        ("5", "5", None, None, []),
        ("2", "5", None, None, ["mark"]),
        ("2", "5", "airflow", "2", []),
        ("2", "5", "cluster", None, []),
    ],
)
def test_a_variable_is_carried_only_if_airflow_has_changed_it(in_airflow, set_here, prefer, value, conflicts):
    layers = [{"mark": as_set(set_here)} if set_here else {}, variables.as_keys({"mark": "1"})]
    found = variables.changes({"mark": in_airflow}, layers, prefer)
    assert (found.keys.get("mark"), found.conflicts) == (value and as_set(value), conflicts)
    again = variables.changes({"mark": in_airflow}, [layers[0] | found.keys, layers[1]], None)
    assert (again.keys, again.conflicts) == ({}, conflicts)


def settings(**given):
    empty = {name: {} for name in ("connections", "given_connections", "variables", "pools", "environment")}
    return empty | {"major": 3, "options": [], "own_secrets": [], "mentioned": [], "looked_up": []} | given


@pytest.mark.parametrize(
    "value",
    [
        "postgresql://etl:hunter2@db/sales",
        '{"db": {"user": "etl", "pass": "x"}}',
        "Server=db;Uid=etl;Pwd=x;",
        "etl/the-password-of-db",
        "https://hooks.slack.com/services/T0000/B0000/abcdefghijklmnopqrst",
        "-----BEGIN PRIVATE KEY-----",
        "q8Zr4LmN2vXw7TbY5cKd9HsA",
    ],
)
def test_what_looks_secret_stays_out_of_git_even_if_it_is_named_as_plain(value):
    told = settings(variables={"config": value, "city": "Oslo"}, connections={"db": {"password": "the-password-of-db"}})
    found = manifests_of(told, Choices([], ["*"]), {}, {}, Report(), is_applied=True)
    assert found.for_git[0]["data"].keys() == {"city", variables.COPIED}
    assert keys_in(found.secrets[1])["config"] == value


def test_what_does_not_fit_is_reported_and_the_rest_is_kept():
    told = settings(variables={"big": "x" * 2**20, "small": "1"}, connections={"wide": {"extra": "x" * 2**20}})
    found = manifests_of(told, Choices([], []), {}, {}, report := Report(), is_applied=True)
    assert keys_in(found.secrets[0]).keys() == {"small", variables.COPIED}
    assert sorted(report.lost.values()) == [["big"], ["wide"]]


def test_a_secrets_backend_is_carried_and_the_database_is_not():
    def option(section, key, value, is_known=True):
        return {"section": section, "key": key, "value": value, "is_known": is_known, "is_secret": False}

    options = [
        option("secrets", "backend", "team.secrets.Vault"),
        option("secrets", "backend_kwargs", '{"role": "r"}'),
        option("database", "sql_alchemy_conn", "sqlite:////a.db"),
        option("team", "unit", "north", is_known=False),
    ]
    told = settings(options=options, own_secrets=["sqlite:////a.db"], environment={"DB": "sqlite:////a.db"})
    found = manifests_of(told, Choices(["*"], []), {}, {}, report := Report(), is_applied=True)
    assert found.for_git[1]["data"] == {"AIRFLOW__SECRETS__BACKEND": "team.secrets.Vault"}
    assert keys_in(found.secrets[1]).keys() == {"AIRFLOW__SECRETS__BACKEND_KWARGS", "AIRFLOW__TEAM__UNIT"}
    assert list(report.lost.values()) == [["team.secrets.Vault"]]


@pytest.mark.parametrize("holder", [None, "a_b"])
def test_ids_that_share_a_name_never_get_each_others_secret(holder):
    told = settings(connections={name: {"host": name} for name in ("a-b", "a_b", "airflow_secrets")})
    found = connection_secrets(told, {"a-b": holder} if holder else {}, report := Report())
    assert (found["a-b"].get("host"), found[unique_name("a-b")]["host"]) == (holder, "a-b")
    assert found.get(unique_name("a_b"), found["a-b"])["id"] == "a_b"
    assert [*report.remarks.values(), *report.lost.values()] == [["a-b", "a_b"], ["airflow_secrets"]]


def test_native_kinds_read_the_secrets_of_connections(monkeypatch):
    login = {"login": "me", "password": "pw"}
    connections = {
        "db": {"type": "postgres", "host": "db", "schema": "sales", "extra": '{"sslmode": "require"}'} | login,
        "api": {"type": "http", "host": "api", "schema": "https", "port": "8443", "extra": '{"X-Team": "a"}'} | login,
        "odd": {"type": "http", "host": "api", "extra": '{"verify": false}'},
        "smtp_default": {"type": "smtp", "host": "mx", "extra": '{"disable_ssl": true, "from_email": "A <a@b.c>"}'},
    }
    secrets = connection_secrets(settings(connections=connections), {}, report := Report())

    def keys(name):
        for key, value in secrets[name].items():
            monkeypatch.setenv(f"IN_{name}_{key}", value)
        return Connection(name, f"IN_{name}_")

    options = Address(keys("db")).options({"host", "user", "password", "dbname", "sslmode"})
    assert {name: each.value for name, each in options.items()} == {
        "host": "db",
        "user": "me",
        "password": "pw",
        "dbname": "sales",
        "sslmode": "require",
    }
    request = request_for(keys("api"), "/v1", "GET", {}, {}, None)
    assert request.url.url == "https://api:8443/v1"
    assert (request.headers["X-Team"], request.headers["Authorization"]) == ("a", "Basic bWU6cHc=")
    assert _mail_url(keys("smtp-default")) == "mailtos://mx:25?smtp=mx&from=a%40b.c&mode=starttls"
    assert ("url" in secrets["odd"], list(report.remarks.values())) == (False, [["odd"]])


def test_a_dag_that_must_stay_holds_back_all_that_are_tied_to_it():
    def dag(is_paused=False, **links):
        return {"is_paused": is_paused} | {
            k: links.get(k, []) for k in ("waits_for", "triggers", "consumes", "produces", "pulls_from")
        }

    dags = {
        "load": dag(produces=["orders"]),
        "sum": dag(consumes=["orders"]),
        "report": dag(waits_for=["sum"]),
        "old": dag(is_paused=True, waits_for=["load"]),
    }
    pair = order.ties_of({"rates": dag(), "billing": dag(pulls_from=["rates"])}, moved=())
    assert [[*order.held_back(each, pair)] for each in (["rates"], ["billing"], ["rates", "billing"])] == [
        ["rates"],
        ["billing"],
        [],
    ]
    ties = order.ties_of(dags, moved=())
    assert {dag: tie.other for dag, tie in order.held_back({"load", "sum"}, ties).items()} == {
        "sum": "report",
        "load": "sum",
    }
    assert order.held_back({"report"}, ties) == order.held_back({"load", "sum"}, ties, gone={"report"}) == {}
