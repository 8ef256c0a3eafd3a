"""Tables and their columns, which are laid out for a terminal, Markdown or a page."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from gpuprof import units
from gpuprof.wording import counted, spell

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    show: Callable[[Any], str] | None = None  # None for text, which is left-aligned and may shrink
    spare: int = 0  # in a narrow terminal, columns give way from the highest down; 0 never does
    hides_zeros: bool = False  # as those of GPU work, in a trace that has none
    keeps_empty: bool = False  # it was asked for

    def cell(self, row: Row) -> str:
        value = row.get(self.key)
        return "-" if value is None else (self.show or str)(value)


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[str] = field(default_factory=list)

    def texts(self, column: Column) -> list[str]:
        return [column.cell(row) for row in self.rows]

    @property
    def filled_columns(self) -> list[Column]:
        return [
            c
            for c in self.columns
            if c.keeps_empty or any(row.get(c.key) not in (None, "") for row in self.rows)
        ]


duration, count = partial(Column, show=units.duration), partial(Column, show=units.count)
NAME = Column("name", "Name")
RANK = Column("rank", "Rank", str)
GPU = Column("device", "GPU", str)
START = Column("start_ns", "At", units.moment)
CALLS = Column("calls", "Calls", units.count)
TOTAL = Column("total_ns", "Total", units.duration)
SELF = Column("self_ns", "Self", units.duration)
SHARE = Column("share", "Share", units.share)
SOURCE = Column("source", "Line", lambda source: source.name)
BYTES = Column("bytes", "Bytes", units.size)
BANDWIDTH = Column("bytes_per_s", "Bandwidth", units.bandwidth)


def as_rows(structs: Iterable[msgspec.Struct], share_of: str = "") -> list[dict[str, Any]]:
    """With `share_of`, each row also has its `share` of that field's sum."""
    rows = list(map(msgspec.structs.asdict, structs))
    whole = sum(row[share_of] for row in rows) if share_of else 0
    return [row | {"share": row[share_of] / (whole or 1)} for row in rows] if share_of else rows


def note_hidden_rows(count: int, shown: int) -> list[str]:
    more = counted(count - shown, "more row")
    return [f"{more}: {spell(f'--top {count}')} shows all."] if shown < count else []
