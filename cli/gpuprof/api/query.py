"""`Profile.query` and its result, and a profile's events as frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from gpuprof.api.shown import Shown
from gpuprof.inputs import Gathered, Inputs, join_lists
from gpuprof.inputs.per_file import Task
from gpuprof.render.query import render, render_tables
from gpuprof.render.safe import measure_width
from gpuprof.trace import relations, sql
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part


@dataclass(frozen=True)
class Answer(Shown):
    """The result of a query."""

    rows: pl.DataFrame
    warnings: Sequence[str] = ()

    def render(
        self, form: str = "table", *, width: int | None = None, top: int | None = None
    ) -> str:
        return self._lay_out(
            lambda _, *rest, **named: render(self.rows, *rest, **named), form, width, top=top
        )


def ask(inputs: Inputs, query: str) -> Answer:
    tables = sql.list_mentioned(query)
    found = _gather(inputs, tables, by_name=True)
    frames = {
        table: sql.present(table, relations.stack(found.result, table, found.offsets))
        for table in tables
    }
    doubts = found.no_gpu_work if "activities" in tables else []
    return Answer(sql.execute(query, frames), [*found.warnings, *doubts])


def list_tables(form: str) -> str:
    return render_tables(sql.describe_tables(), form, width=measure_width())


def list_events(inputs: Inputs, table: str) -> tuple[pl.DataFrame, list[str]]:
    """With warnings."""
    found = _gather(inputs, [table], by_name=False)
    return relations.stack(found.result, table, found.offsets), found.warnings


def _gather(
    inputs: Inputs, tables: list[str], *, by_name: bool
) -> Gathered[list[relations.Related]]:
    task = Task(
        partial(_relate, tables, by_name),
        join_lists,
        Part.EVENTS | Part.LAUNCH_SHAPES,
        finds_steps=True,
        needs_times=by_name,
        takes_baselines=not by_name,
        events_for="a query" if by_name else "",
    )
    return inputs.gather(task, here=True)


def _relate(
    tables: list[str], by_name: bool, index: Index, _position: int, _count: int
) -> list[relations.Related]:
    return [relations.relate(index, tables, by_name=by_name)]
