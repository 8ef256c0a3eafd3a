"""A summary in each output format."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuprof.analysis.summary import Tables
from gpuprof.protocol.choices import SORT_COLUMNS
from gpuprof.render import data
from gpuprof.render.blocks import lay_out
from gpuprof.render.columns import TRANSFERS, choose_layout
from gpuprof.render.display import Table, note_hidden_rows
from gpuprof.trace.model import Name
from gpuprof.trace.names import renamed, shorten_shapes
from gpuprof.wording import spell

DEFAULT_ROWS = 20


def render(
    found: Tables, warnings: Sequence[str], form: str, *, width: int, sort: str, rows: int | None
) -> str:
    """`rows` limits each table on a screen."""
    if form in ("json", "csv"):
        records = {name: frame.to_dicts() for name, frame in found.items()}
        return data.as_csv(records) if form == "csv" else data.as_json(warnings, tables=records)
    return lay_out(list_tables(found, sort, None if form == "markdown" else rows), form, width)


def render_after_run(found: Tables, mode: str, *, width: int, sort: str, rows: int) -> str:
    """Only what the mode asks for: the rest is for `gpuprof summary`."""
    has_both = "gpu" in found and "ops" in found
    wanted = ["gpu", "counters", "ops", "modules"]
    wanted += [] if has_both and mode == "kAll" else ["api"]
    chosen = {name: frame for name, frame in found.items() if name in wanted} or found
    tables = [table for table in list_tables(chosen, sort, rows) if table.columns is not TRANSFERS]
    return lay_out([replace(table, notes=[]) for table in tables], "table", width)


def list_tables(found: Tables, sort: str, limit: int | None) -> Iterator[Table]:
    for name, frame in found.items():
        title, every = choose_layout(name, frame)
        columns = [
            replace(column, spare=0) if column.key == SORT_COLUMNS[sort] else column
            for column in every
            if not (column.hides_zeros and column.key in frame and not frame[column.key].sum())
        ]
        shown = frame[: min(limit or frame.height, frame.height)]
        notes = note_hidden_rows(frame.height, shown.height)
        if name == "modules" and shown["name"].str.contains("*", literal=True).any():
            notes.append(
                f"A * stands for the numbers of like blocks: {spell('--no-fold')} shows each."
            )
        if name == "launches":
            shown = shown.with_columns(renamed(shown["shapes"].cast(Name), shorten_shapes))
        yield Table(title, columns, shown.to_dicts(), notes)
        if name == "gpu" and (transfers := frame.drop_nulls("bytes").to_dicts()):
            yield Table("Copies and memsets", TRANSFERS, transfers)
