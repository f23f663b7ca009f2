"""Writes to PostgreSQL, and reads what dbt has made there."""

import os

import polars as pl
import psycopg

_CREATE = """
CREATE TABLE IF NOT EXISTS order_lines (
    day date, order_id bigint, country text, product text, quantity bigint, price numeric(10, 2)
)"""
_WEEK = """
SELECT day, country, orders, revenue FROM daily_sales
WHERE day BETWEEN %(day)s::date - 6 AND %(day)s::date ORDER BY day, country"""
_SALES = {"day": pl.Date, "country": pl.String, "orders": pl.Int64, "revenue": pl.Decimal(18, 2)}


def _connect() -> psycopg.Connection:
    keys = {key: os.environ[f"WAREHOUSE_{key}"] for key in ("host", "username", "password", "database")}
    return psycopg.connect(host=keys["host"], user=keys["username"], password=keys["password"], dbname=keys["database"])


def replace_day(lines: pl.DataFrame, day: str) -> int:
    """Works in one transaction, so a retry or a second run of the day doubles nothing."""
    with _connect() as database, database.cursor() as cursor:
        cursor.execute(_CREATE)
        cursor.execute("DELETE FROM order_lines WHERE day = %s", [day])
        with cursor.copy("COPY order_lines FROM STDIN (FORMAT csv)") as copy:
            copy.write(lines.select(pl.lit(day).alias("day"), pl.all()).write_csv(include_header=False))
    return len(lines)


def week_until(day: str) -> pl.DataFrame:
    with _connect() as database:
        return pl.DataFrame(database.execute(_WEEK, {"day": day}).fetchall(), schema=_SALES, orient="row")
