"""Writes the week's sales as a web page."""

from pathlib import Path

import jinja2
import polars as pl


def write(sales: pl.DataFrame, rejects: pl.DataFrame, day: str) -> Path:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("shop"), autoescape=True)
    values = {"day": day, "sales": sales.to_dicts(), "total": sales["revenue"].sum(), "rejects": len(rejects)}
    path = Path(f"sales-{day}.html")
    path.write_text(pages.get_template("report.html").render(values), encoding="utf-8")
    return path
