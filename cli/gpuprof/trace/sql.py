"""The tables that SQL sees, and Polars' errors in the terms of those tables."""

import difflib
import re
from collections.abc import Mapping

import polars as pl

from gpuprof.errors import GpuprofError
from gpuprof.trace import relations
from gpuprof.trace.index import Index
from gpuprof.trace.model import BLOCK, GRID, Trace

_FIRST = "name kind start_ns end_ns duration_ns"
_AROUND = "operator shapes dtypes module range line step"
_LAST = "rank source pid"
COLUMNS = {
    "activities": f"{_FIRST} device stream grid block {_AROUND} launch "
    "bytes direction source_memory "
    f"target_memory registers shared_bytes {' '.join(GRID + BLOCK)} {_LAST} id launch_id "
    "operator_id module_id",
    "calls": f"name start_ns end_ns duration_ns {_AROUND} {_LAST} tid id parent_id operator_id "
    "module_id",
    "spans": f"{_FIRST} parent {_AROUND} module_class {_LAST} tid id "
    "parent_id operator_id module_id",
    "steps": f"step {_FIRST} host_ns is_steady {_LAST} tid",
}
_SIZES = {"grid": GRID, "block": BLOCK}
_UNKNOWN = re.compile(r"""(?:(relation)|find column|column named) ["'](.*?)["']""")


def list_mentioned(sql: str) -> list[str]:
    return [table for table in COLUMNS if re.search(rf"(?i)\b({table}|tables)\b", sql)]


def present(table: str, related: pl.DataFrame) -> pl.LazyFrame:
    """From a table of `relations` that has names. Here a relation is a name, beside its `_id`."""

    def define(column: str) -> pl.Expr:
        if column in _SIZES:
            return pl.concat_str(_SIZES[column], separator="x")
        if column == "host_ns":
            return pl.col("host_end") - pl.col("host_start")
        others = (f"{column}_name", column, column.removesuffix("_ns").removesuffix("_id"), "index")
        return pl.col(next(name for name in others if name in related))

    return related.lazy().select(define(name).alias(name) for name in COLUMNS[table].split())


def describe_tables() -> pl.DataFrame:
    nothing = [relations.relate(Index(Trace()), relations.TABLES, by_name=True)]
    kinds = {pl.String: "text", pl.Boolean: "boolean"}
    rows = [
        (table, column, kinds.get(type(kind), "integer"))
        for table in COLUMNS
        for column, kind in present(table, relations.stack(nothing, table, {}))
        .collect_schema()
        .items()
    ]
    return pl.DataFrame(rows, ["table", "column", "type"], orient="row")


def execute(sql: str, tables: Mapping[str, pl.LazyFrame]) -> pl.DataFrame:
    try:
        return pl.SQLContext(tables).execute(sql, eager=False).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise GpuprofError(_explain(str(error).partition("\n")[0], sql)) from error


def _explain(said: str, sql: str) -> str:
    if not (unknown := _UNKNOWN.search(said)):
        return f"The query failed: {said.rstrip('.')[:300]}. It is in Polars' dialect of SQL."
    name = unknown[2]
    if unknown[1]:
        return f"There is no table {name!r}. The tables are {', '.join(COLUMNS)}."
    columns = [column for table in list_mentioned(sql) for column in COLUMNS[table].split()]
    if name in columns:
        return f"The column {name!r} is not in the table or subquery that it is taken from."
    nearest = difflib.get_close_matches(name.lower(), columns, 1, 0.3)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    quotes = " Text goes in 'single quotes'." if f'"{name}"' in sql else ""
    return f"There is no column {name!r}.{guess}{quotes} Without SQL, `query` lists them all."
