"""A trace's tables as arrays, in which names, threads and processes are small numbers."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Self

import polars as pl

from gpuprof.trace.arrays import NONE, UNKNOWN, Ints, Mask, look_up, np, sum_by, to_array, to_codes
from gpuprof.trace.intervals import Union
from gpuprof.trace.searching import search_all
from gpuprof.trace.tracks import Layer, Moments


class Threads:
    """Numbers for a trace's threads and processes, given out as they are met."""

    def __init__(self) -> None:
        self.pids: dict[int, int] = {}
        self.ids: dict[tuple[int, int], int] = {}

    def number_processes(self, frame: pl.DataFrame) -> Ints:
        return number_rows(frame, ["pid"], lambda key: self.pids.setdefault(key[0], len(self.pids)))

    def number_threads(self, frame: pl.DataFrame) -> Ints:
        def number(key: tuple[int, ...]) -> int:
            self.pids.setdefault(key[0], len(self.pids))
            return self.ids.setdefault((key[0], key[1]), len(self.ids))

        return number_rows(frame, ["pid", "tid"], number)

    def find_process(self, thread: Ints) -> Ints:
        return look_up(np.array([self.pids[pid] for pid, _ in list(self.ids)], np.int32), thread)


def number_rows(
    frame: pl.DataFrame, keys: Sequence[str], number: Callable[[tuple[int, ...]], int] | None = None
) -> Ints:
    """The same number for rows with the same keys: by default, in the order of the keys.

    Events come in long runs from one thread, so only the first of each run is looked up.
    """
    codes = [to_codes(frame[key]).cast(pl.Int64) for key in keys]
    if frame.height and not any(own.has_nulls() or own.min() != own.max() for own in codes):
        only = number(tuple(own[0] for own in codes)) if number else 0
        return np.full(frame.height, only, dtype=np.int32)
    columns = list(map(to_array, codes))
    is_first = np.zeros(frame.height, dtype=bool)
    is_first[:1] = True
    for column in columns:
        is_first[1:] |= column[1:] != column[:-1]
    firsts = np.flatnonzero(is_first)
    combined = np.zeros(len(firsts), dtype=np.int64)
    for column in columns:
        distinct = np.unique(column[firsts])
        combined = combined * len(distinct) + np.searchsorted(distinct, column[firsts])
    _, examples, kinds = np.unique(combined, return_index=True, return_inverse=True)
    rows = zip(*(column[firsts[examples]].tolist() for column in columns), strict=True)
    numbers = np.array([number(row) if number else n for n, row in enumerate(rows)], dtype=np.int32)
    return np.repeat(numbers[kinds], np.diff(firsts, append=frame.height))


class Columns:
    """One of a trace's tables, each of whose columns becomes an array when it is first wanted."""

    def __init__(self, frame: pl.DataFrame, threads: Threads) -> None:
        self.frame, self.threads = frame, threads
        self._arrays: dict[str, Ints] = {}
        self._found: dict[str, list[int]] = {}
        self._masks: dict[tuple[str, str], Mask] = {}

    @cached_property
    def names(self) -> list[str]:
        """In alphabetical order. An event's `name` is a position here."""
        return sorted(self._codes.values())

    @cached_property
    def kinds(self) -> list[str]:
        return list(self.frame["kind"].dtype.categories)  # type: ignore[attr-defined]

    def __getitem__(self, column: str) -> Ints:
        if column not in self._arrays:
            self._arrays[column] = self._convert(column)
        return self._arrays[column]

    def __setitem__(self, column: str, values: Ints) -> None:
        self._arrays[column] = values

    def search(self, pattern: str) -> list[int]:
        if pattern not in self._found:
            self._found[pattern] = search_all(pattern, self.names)
        return self._found[pattern]

    def holds(self, column: str, text: str) -> Mask:
        if (column, text) not in self._masks:
            values = self.frame[column]
            is_empty = values.null_count() == len(values)
            found = np.zeros(len(values), bool) if is_empty else values.eq_missing(text).to_numpy()
            self._masks[column, text] = found
        return self._masks[column, text]

    @cached_property
    def _codes(self) -> dict[int, str]:
        if self.frame.is_empty():
            return {}
        distinct = self.frame["name"].unique()
        return dict(zip(distinct.to_physical(), (name or "" for name in distinct), strict=True))

    def _convert(self, column: str) -> Ints:
        if self.frame.is_empty() and column in ("thread", "process", "name"):
            return np.zeros(0, dtype=np.int32)
        if column == "thread":
            return self.threads.number_threads(self.frame)
        if column == "process":
            return self.threads.number_processes(self.frame)
        series = to_codes(self.frame[column])
        if column != "name":
            return to_array(series, UNKNOWN if series.dtype == pl.Int64 else 0)
        codes = [
            -1 if code is None else code
            for code in sorted(self._codes, key=self._codes.__getitem__)
        ]
        positions = np.zeros(max(codes, default=0) + 2, dtype=np.int32)
        positions[codes] = np.arange(len(codes))
        return positions[to_array(series, len(positions) - 1)]


class Events:
    """Some rows of a table. Indexing with a mask or with positions gives fewer."""

    def __init__(self, table: Columns, rows: Ints | None = None) -> None:
        self.table, self._rows = table, rows

    def __len__(self) -> int:
        return self.table.frame.height if self._rows is None else len(self._rows)

    def __getitem__(self, which: Ints | Mask) -> Self:
        if which.dtype == bool and len(which) == len(self) and which.all():
            return self
        positions = np.flatnonzero(which) if which.dtype == bool else which
        rows = positions if self._rows is None else self._rows.take(positions)
        return type(self)(self.table, rows.astype(np.int32, copy=False))

    def column(self, name: str) -> Ints:
        return self.table[name] if self._rows is None else self.table[name].take(self._rows)

    def series(self, name: str) -> pl.Series:
        whole = self.table.frame[name]
        return whole if self._rows is None else whole[self._rows]

    @property
    def rows(self) -> Ints:
        """The events' ids, which are their positions in the whole table."""
        return np.arange(len(self), dtype=np.int32) if self._rows is None else self._rows

    @property
    def start(self) -> Ints:
        return self.column("start")

    @property
    def end(self) -> Ints:
        return self.column("end")

    @property
    def length(self) -> Ints:
        return self.end - self.start

    @property
    def name(self) -> Ints:
        return self.column("name")

    @property
    def thread(self) -> Ints:
        return self.column("thread")

    @property
    def process(self) -> Ints:
        return self.column("process")

    @property
    def names(self) -> list[str]:
        return self.table.names

    @cached_property
    def used_names(self) -> list[int]:
        return np.flatnonzero(np.bincount(self.name)).tolist()

    def map_names(self, function: Callable[[str], int]) -> Ints:
        """For each event. The function is called once for each distinct name."""
        values = np.zeros(len(self.names), dtype=np.int32)
        values[self.used_names] = [function(self.names[name]) for name in self.used_names]
        return values[self.name]

    def has_name(self, test: Callable[[str], object]) -> Mask:
        names = self.names
        return self._has_any([name for name in self.used_names if test(names[name])])

    def matches(self, pattern: str) -> Mask:
        return self._has_any(self.table.search(pattern))

    def _has_any(self, names: list[int]) -> Mask:
        if not names:
            return np.zeros(len(self), dtype=bool)
        passed = np.zeros(len(self.names), dtype=bool)
        passed[names] = True
        return passed.take(self.name)

    def has_text(self, column: str, *texts: str) -> Mask:
        masks = (self.table.holds(column, text) for text in texts)
        whole = reduce(np.logical_or, masks)
        return whole if self._rows is None else whole[self._rows]

    def has_kind(self, *kinds: str) -> Mask:
        return np.array([kind in kinds for kind in self.table.kinds])[self.column("kind")]

    def sum_by_name(self, values: Ints | None = None) -> dict[str, int]:
        """Without values, counts."""
        count, names = len(self.names), self.names
        sums = (
            np.bincount(self.name, minlength=count)
            if values is None
            else sum_by(self.name, values, count)
        )
        return dict(
            zip((names[n] for n in self.used_names), sums[self.used_names].tolist(), strict=True)
        )

    def name_at(self, positions: Ints) -> list[str | None]:
        return [
            None if n == NONE else self.names[n] for n in look_up(self.name, positions).tolist()
        ]

    def unite(self) -> Union:
        return Union(self.start, self.end)

    @cached_property
    def on_threads(self) -> Layer:
        return Layer(self.thread, self.start, self.end)

    @cached_property
    def on_processes(self) -> Layer:
        return Layer(self.process, self.start, self.end)

    def are_named(self, *names: str) -> Mask:
        return self.has_name(names.__contains__)

    def keep_outermost(self) -> Self:
        return self[self.on_threads.find_outermost()]

    def start_inside(self, others: "Events") -> Mask:
        """Which of these start inside one of the others, on the same thread."""
        if not len(others):
            return np.zeros(len(self), dtype=bool)
        return others.on_threads.covers(self.thread, self.start)

    def count_starts_of(self, others: "Events") -> Ints:
        """How many of the others start inside each of these, on the same thread."""
        return Moments(others.thread, others.start).count_within(self.thread, self.start, self.end)

    def sum_within(self, moments: Moments) -> Ints:
        return moments.sum_within(self.thread, self.start, self.end)


class Work(Events):
    """Kernels, copies and the like. A piece's `thread` is the one that launched them, or NONE."""

    @property
    def launch(self) -> Ints:
        """The row of the API call, or NONE."""
        return self.column("launch")

    @property
    def launch_start(self) -> Ints:
        """UNKNOWN without a launch."""
        return self.column("launch_start")

    @property
    def is_launched(self) -> Mask:
        return np.asarray(self.launch != NONE)


def drop_unclosed(spans: Events) -> Events:
    unclosed = spans.table.frame["unclosed"]
    return spans[~to_array(unclosed, 0)[spans.rows]] if unclosed.any() else spans
