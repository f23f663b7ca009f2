"""Turns the API's orders into a table of order lines."""

import polars as pl

_LINE = pl.Struct({"product": pl.String, "quantity": pl.Int64, "price": pl.String})
_ORDER = {"id": pl.Int64, "version": pl.Int64, "country": pl.String, "lines": pl.List(_LINE)}


def clean(orders: list[dict]) -> dict[str, pl.DataFrame]:
    """Keeps the latest version of each order, and sets apart the lines that cannot be used."""
    lines = (
        pl.DataFrame(orders, schema=_ORDER)
        .sort("id", "version")
        .unique("id", keep="last", maintain_order=True)
        .filter(pl.col("lines").list.len() > 0)
        .explode("lines")
        .unnest("lines")
        .select(
            order_id="id",
            country=pl.col("country").str.strip_chars().str.to_uppercase(),
            product="product",
            quantity="quantity",
            price=pl.col("price").cast(pl.Decimal(10, 2), strict=False),
        )
    )
    is_usable = pl.all_horizontal(pl.all().is_not_null()) & (pl.col("quantity") > 0)
    return {"lines": lines.filter(is_usable), "rejects": lines.filter(~is_usable)}
