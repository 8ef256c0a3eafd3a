import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from gpuprof.tables.medians import Histogram
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part
from gpuprof.trace.names import list_spellings


@dataclass(frozen=True)
class Grouping:
    by_shape: bool = False
    module_depth: int | None = None
    fold: bool = False
    kernel: re.Pattern[str] | None = None  # only this GPU work, and what launched it


@dataclass(frozen=True)
class Tally:
    """One table of one file or more, in a form that merges."""

    rows: pl.DataFrame
    histogram: Histogram | None = None  # what medians need, to survive a merge


class SummaryTable:
    parts: Part  # what must be read for it
    searched: Sequence[str] = ("name",)  # by a filter. With none, it is never cut either
    finds_steps = False

    def tally(self, index: Index, grouping: Grouping, position: int | None) -> Tally:
        """`position` is the trace's place among those that will be merged; None if it is alone."""
        raise NotImplementedError

    def merge(self, tallies: Sequence[Tally]) -> Tally:
        return Tally(pl.concat((tally.rows for tally in tallies), how="diagonal"))

    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        """The rows as they are shown, in order."""
        raise NotImplementedError

    def cut(
        self, rows: pl.DataFrame, pattern: re.Pattern[str] | None, top: int | None
    ) -> pl.DataFrame:
        if pattern and self.searched:
            texts = {text for column in self.searched for text in rows[column].unique()}
            matching = [text for text in texts if any(map(pattern.search, list_spellings(text)))]
            rows = rows.filter(pl.any_horizontal(pl.col(self.searched).is_in(matching)))
        return rows.head(top) if top and self.searched else rows
