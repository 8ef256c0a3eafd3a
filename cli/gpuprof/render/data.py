"""Results for other programs: JSON and CSV, with whole names and exact numbers."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gpuprof.render import safe
from gpuprof.render.display import Row

SCHEMA = 1


def render(fields: dict[str, Any], warnings: Sequence[str], form: str) -> str:
    fields.pop("warnings", None)
    return as_json(warnings, **fields) if form == "json" else as_csv(_flatten(fields))


def as_json(warnings: Sequence[str], **fields: Any) -> str:
    return json.dumps({"schema": SCHEMA, "warnings": warnings, **fields}, indent=1, allow_nan=False)


def as_csv(tables: Mapping[str, Sequence[Row]]) -> str:
    """One rectangle, whose first column says which table a row is from."""
    keys = dict.fromkeys(key for rows in tables.values() for row in rows for key in row)
    labelled = ({"table": table, **row} for table, rows in tables.items() for row in rows)
    return as_rectangle(["table", *keys], labelled)


def as_rectangle(keys: Sequence[str], rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, keys))
    writer.writerows([_cell(row.get(key)) for key in keys] for row in rows)
    return text.getvalue().removesuffix("\n")


def flatten_row(row: Row) -> Row:
    if isinstance(source := row.get("source"), dict):
        row = {**row, "source": f"{source['file']}:{source['line']}"}
    return {key: value for key, value in row.items() if not isinstance(value, list | tuple | dict)}


def _flatten(result: Mapping[str, Any]) -> dict[str, list[Row]]:
    """A result's lists and objects as tables, without what is nested inside their rows.

    The budget's parts are a table too, and the single values, such as a verdict, are one row.
    """

    tables = {
        name: [flatten_row(row) for row in ([value] if isinstance(value, dict) else value)]
        for name, value in result.items()
        if isinstance(value, dict)
        or (isinstance(value, list) and all(isinstance(row, dict) for row in value))
    }
    parts = [flatten_row(row) | part for row in result.get("budget", []) for part in row["parts"]]
    plain = {key: value for key, value in flatten_row(result).items() if value is not None}
    return tables | {"parts": parts, "result": [plain]}


def _cell(value: object) -> object:
    return safe.for_spreadsheet(value) if isinstance(value, str) else value
