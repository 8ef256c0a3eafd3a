"""A query's rows. Numbers get no units, since a query may scale a column and keep its name."""

import json
from collections.abc import Sequence

import polars as pl

from gpuprof.render import data
from gpuprof.render.blocks import Item, Prose, lay_out
from gpuprof.render.display import Column, Table, note_hidden_rows
from gpuprof.wording import counted

_SCREEN_ROWS = 40


def render(
    rows: pl.DataFrame, warnings: Sequence[str], form: str, *, width: int, top: int | None
) -> str:
    limit = top or (_SCREEN_ROWS if form in ("table", "html") else rows.height)
    shown = rows.head(min(limit, rows.height)).with_columns(
        pl.selectors.decimal().cast(pl.Float64), pl.selectors.binary().bin.encode("hex")
    )
    records = json.loads(shown.write_json())  # which has a form for every type
    if form == "json":
        return data.as_json(warnings, rows=records)
    if form == "csv":
        return data.as_rectangle(rows.columns, records)
    columns = [
        Column(name, name, _show_number if kind.is_numeric() else None, keeps_empty=True)
        for name, kind in rows.schema.items()
    ]
    table = Table(
        counted(rows.height, "row"), columns, records, note_hidden_rows(rows.height, len(records))
    )
    return lay_out([table], form, width)


def render_tables(columns: pl.DataFrame, form: str, *, width: int) -> str:
    """What there is to ask about."""
    if form in ("json", "csv"):
        return render(columns, [], form, width=width, top=None)
    tables = columns.group_by("table", maintain_order=True).agg(pl.col("column").str.join(", "))
    items = [Item(table, [names]) for table, names in tables.rows()]
    return lay_out([Prose("Tables and their columns", items, hanging=True)], form, width)


def _show_number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.1f}" if abs(value) >= 1000 else f"{value:.6g}"
