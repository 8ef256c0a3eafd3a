"""`Profile.summary`, and its result."""

import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from gpuprof.analysis import summary
from gpuprof.api.shown import Shown
from gpuprof.inputs import Inputs
from gpuprof.inputs.per_file import Task
from gpuprof.render.summary import DEFAULT_ROWS, render
from gpuprof.tables import find_table
from gpuprof.tables.base import Grouping
from gpuprof.wording import spell


class Summary(Shown, dict[str, pl.DataFrame]):
    """The tables that have rows, by name. Their columns are the JSON's keys."""

    warnings: list[str]

    def __init__(
        self, tables: summary.Tables, warnings: list[str], sort: str, top: int | None = None
    ) -> None:
        dict.__init__(self, tables)
        self.warnings, self._sort, self._top = warnings, sort, top

    def render(
        self, form: str = "table", *, width: int | None = None, rows: int | None = None
    ) -> str:
        return self._lay_out(
            render, form, width, sort=self._sort, rows=rows or self._top or DEFAULT_ROWS
        )


def summarise(
    inputs: Inputs,
    names: Sequence[str],
    grouping: Grouping,
    sort: str,
    pattern: re.Pattern[str] | None,
    top: int | None,
) -> Summary:
    tally = partial(summary.tally, names, grouping)
    parts = summary.list_parts(names, grouping)
    finds_steps = any(find_table(name).finds_steps for name in names)
    gathered = inputs.gather(Task(tally, summary.merge, parts, finds_steps=finds_steps))
    tallies = summary.align(gathered.result, gathered.offsets)
    tables, doubts = summary.finish(
        tallies, sort, pattern, top, only_launchers=bool(grouping.kernel)
    )
    warnings = [*gathered.warnings, *doubts]
    if {"gpu", "launches"} & set(names) and gathered.no_gpu_work:
        warnings += gathered.no_gpu_work
    elif not tables:
        where = "match the filter" if pattern or grouping.kernel else "are in the tables asked for"
        warnings.append(f"No rows {where}.")
    if list(names) == ["lines"] and not gathered.result["lines"].rows.height:
        warnings.append(
            "No Python lines were recorded. Capture with `gpuprof run`, or give torch.profiler "
            "with_stack=True."
        )
    if grouping.by_shape and "ops" in tables and tables["ops"]["shapes"].is_null().all():
        warnings.append(
            f"No shapes were recorded. Profile with {spell('--shapes')} (record_shapes=True)."
        )
    return Summary(tables, warnings, sort, top)
