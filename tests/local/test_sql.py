import json

import pytest

from dagwright.runner.masking import Secrets
from dagwright.runner.outputs.sending import Sender
from dagwright.runner.protocol import TaskError
from tests.support import kind, messages, output, python, secret
from tests.support.servers import PASSWORD
from tests.support.sql import run_sql

pytestmark = pytest.mark.stack

NASTY = "x'); DROP TABLE t; -- \\ %s :other é\n"


def sql(name, query, after=(), connection="db", **body):
    return kind(name, "sql", after, {"triggerRule": "all_done"}, connection=connection, query=query, **body)


def test_values_stay_values_and_rows_keep_their_types(run_locally, database):
    table = "{{ params.table | ident }}"
    status = run_locally(
        sql("create", f"CREATE TABLE {table} (id int, note text, price numeric(30, 10), day date, at timestamp NULL)"),
        sql(
            "fill",
            "-- a comment; with :id in it\n"
            f"INSERT INTO {table} VALUES (:id, :note, :price, '2025-01-05', :at);"
            "\n/* the end; */",
            ["create"],
            params={"note": "{{ params.note }}", "at": "2025-01-05 06:30:00"},
            rows=[{"id": 1, "price": "12345678901234567890.0000000001"}, {"id": 2, "price": None}],
        ),
        sql("no-rows", f"INSERT INTO {table} (id) VALUES (:id)", ["fill"], rows=[]),
        sql(
            "read",
            f"SELECT 1; SELECT t.*, ';:id 100%' AS text FROM {table} t WHERE note LIKE 'x%' AND id > :id ORDER BY id",
            ["no-rows"],
            params={"id": 0},
        ),
        sql("nothing", f"SELECT id FROM {table} WHERE note LIKE '%nope'", ["fill"]),
        params={"table": {"default": "my orders"}, "note": {"default": NASTY}},
        beside=[secret("db", **database)],
    )
    assert status["phase"] == "Succeeded", status["message"]
    same = {"note": NASTY, "day": "2025-01-05", "at": "2025-01-05T06:30:00", "text": ";:id 100%"}
    assert output(status, "read") == [
        {"id": 1, "price": "12345678901234567890.0000000001"} | same,
        {"id": 2, "price": None} | same,
    ]
    assert output(status, "nothing") == output(status, "fill") == []


def test_statements_share_one_transaction(run_locally, database):
    status = run_locally(
        sql("create", "CREATE TABLE t (id int PRIMARY KEY)"),
        sql("clash", "INSERT INTO t VALUES (1); INSERT INTO t VALUES (1)", ["create"]),
        sql("twice", "INSERT INTO t VALUES (2); SELECT 1 AS a, 2 AS a", ["clash"]),
        sql("count", "SELECT count(*) AS total FROM t", ["twice"]),
        sql("name", "SELECT * FROM {{ params.table | ident }}"),
        params={"table": {"default": 't"; DROP TABLE t; --'}},
        beside=[secret("db", **database)],
    )
    told = messages(status)
    assert told["clash"].lower().startswith("statement 2 failed: duplicate")
    assert "two columns are named a" in told["twice"]
    assert "cannot be a SQL name" in told["name"]
    assert output(status, "count") == [{"total": 0}]


def test_many_rows_go_through_the_store_to_python_and_back_to_sql(run_locally, database):
    rows = "{{ outputs.read }}"
    status = run_locally(
        sql("create", "CREATE TABLE t (id int, note text)"),
        python("make", "jobs:make"),
        sql("fill", "INSERT INTO t VALUES (:id, :note)", ["create", "make"], rows="{{ outputs.make }}"),
        sql("read", "SELECT * FROM t ORDER BY id", ["fill"]),
        python("same", "jobs:same", rows, "{{ outputs.read | length }}", "{{ outputs.read[-1].id }}", after=["read"]),
        sql("decides", "SELECT * FROM t", ["fill"]) | {"shortCircuit": True},
        files={
            "jobs.py": "def make(): return [{'id': n, 'note': 'é' * 300} for n in range(1100)]\n"
            "def same(rows, *more): return [rows == make(), *more]"
        },
        beside=[secret("db", **database)],
    )
    assert output(status, "same") == [True, 1100, 1099]
    assert "select only the rows that decide" in messages(status)["decides"]


def test_rows_that_the_store_does_not_take_undo_the_transaction(database, tmp_path):
    (tmp_path / "full").touch()
    sender = Sender({"outputKey": "a", "trustOutput": True}, str(tmp_path), Secrets([], []), str(tmp_path / "full"))
    run_sql(database, "CREATE TABLE t (id int)")
    with pytest.raises((TaskError, OSError)):
        run_sql(database, "INSERT INTO t VALUES (1); SELECT repeat('x', 600000) AS a", sender=sender)
    assert run_sql(database, "SELECT * FROM t") == []


def test_a_large_json_document_stays_data(run_locally, postgres):
    status = run_locally(
        sql("read", "SELECT jsonb_build_object('a', repeat('x', 600000)) AS doc"),
        python("keys", "builtins:list", "{{ outputs.read[0].doc }}", after=["read"]),
        beside=[secret("db", **postgres)],
    )
    assert output(status, "keys") == ["a"]


def test_what_only_postgres_has(run_locally, postgres):
    function = "CREATE FUNCTION f() RETURNS text AS $body$ BEGIN RETURN 'a;b'; END; $body$ LANGUAGE plpgsql"
    select = r"SELECT f(), 'c:\' AS path, 2 = ANY(:ids) AS has, :doc AS doc, '1 month'::interval AS span"
    select += ", 'NaN'::float AS nan"
    status = run_locally(
        sql("select", f"{function}; {select}", params={"ids": [1, 2], "doc": {"a": [1]}}),
        sql("vacuum", "VACUUM", transaction=False),
        beside=[secret("db", **postgres)],
    )
    assert status["phase"] == "Succeeded", status["message"]
    assert output(status, "select") == [
        {"f": "a;b", "path": "c:\\", "has": True, "doc": {"a": [1]}, "span": "1 mon", "nan": "nan"}
    ]


def test_a_bad_connection_is_told_in_one_line(run_locally, postgres, mariadb):
    secrets = {
        "pg-password": (postgres | {"password": "wrong-canary"}, "password authentication failed"),
        "my-password": ({"url": mariadb["url"].replace(PASSWORD, "wrong-canary")}, "Access denied"),
        "pg-refused": (postgres | {"port": "1"}, "Connection refused"),
        "my-refused": (mariadb | {"port": "1"}, "Connection refused"),
        "no-host": ({"password": "wrong-canary"}, "the Secret no-host has no key url or host"),
        "oracle": ({"url": "oracle://u:wrong-canary@h/d"}, "use postgresql, mysql or mariadb"),
    }
    status = run_locally(
        *(sql(name, "SELECT 1", connection=name) for name in secrets),
        beside=[secret(name, **keys) for name, (keys, _) in secrets.items()],
    )
    for name, (_, told) in secrets.items():
        assert told in messages(status)[name]
    assert not any(word in json.dumps(status) for word in ("canary", "Traceback"))


def test_rows_give_all_their_results_and_never_override_a_param(run_locally, database):
    replace = "DELETE FROM t WHERE a = :a; INSERT INTO t VALUES (:a)"
    status = run_locally(
        sql("fill", "CREATE TABLE t (a int); INSERT INTO t VALUES (:a) RETURNING a", rows=[{"a": 1}, {"a": 2}]),
        sql("clash", replace, ["fill"], params={"a": 2}, rows=[{"a": 1}]),
        sql("typo", "DELETE FROM t WHERE a = :aa", ["fill"], params={"a": 2}),
        sql("read", "SELECT a FROM t ORDER BY a", ["clash", "typo"]),
        beside=[secret("db", **database)],
    )
    assert output(status, "fill") == output(status, "read") == [{"a": 1}, {"a": 2}]
    assert "one value in params and another in rows" in messages(status)["clash"]
    assert ":aa is not in params" in messages(status)["typo"]
