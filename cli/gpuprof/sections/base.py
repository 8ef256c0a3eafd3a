from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec

from gpuprof.measure.pace import Pace, measure_timing
from gpuprof.measure.rank import Rank

TOP_ROWS = 20
_Row = TypeVar("_Row")
_Result = TypeVar("_Result")
_Struct = TypeVar("_Struct", bound=msgspec.Struct)


@dataclass(frozen=True)
class Section(Generic[_Row, _Result]):
    """Each rank is observed by itself, perhaps on another machine, so its rows must be small."""

    name: str
    observe: Callable[[Rank], Iterable[_Row]]
    conclude: Callable[[list[_Row], "Conclusions"], _Result]  # from all ranks' rows
    compact: Callable[[list[_Row]], list[_Row]] = list  # so that they do not grow with the ranks
    is_slow: bool = False  # it is worth observing beside the others, in a large trace


class Conclusions:
    """All ranks' rows. Indexing with a section gives its result, which is worked out once."""

    def __init__(self, rows: Mapping[str, list[Any]], offsets: Mapping[str, int]) -> None:
        self._rows, self._offsets = rows, offsets
        self._results: dict[str, Any] = {}

    def __getitem__(self, section: Section[Any, _Result]) -> _Result:
        if section.name not in self._results:
            self._results[section.name] = section.conclude(self._rows[section.name], self)
        result: _Result = self._results[section.name]
        return result

    def place(self, source: str, row: _Struct) -> _Struct:
        """With its `start_ns` on the clock of all the files."""
        offset = self._offsets.get(source)
        return msgspec.structs.replace(row, start_ns=row.start_ns + offset) if offset else row  # type: ignore[attr-defined]


def derive(name: str, conclude: Callable[[Conclusions], _Result]) -> Section[None, _Result]:
    """A section that follows from others."""
    return Section(name, lambda _: (), lambda _, job: conclude(job))


def make_sums(
    name: str,
    observe: Callable[[Rank], Iterable[_Struct]],
    keys: Sequence[str],
    by: str,
    *,
    is_slow: bool = False,
) -> Section[_Struct, list[_Struct]]:
    """A section of the largest sums over the ranks."""
    add = partial(add_up, keys=keys, by=by)
    return Section(name, observe, lambda rows, _: add(rows)[:TOP_ROWS], add, is_slow)


def add_up(
    rows: Sequence[_Struct], keys: Sequence[str], by: str = "", sums: Sequence[str] = ()
) -> list[_Struct]:
    """One row for each value of the keys, with the largest field `by` first.

    It has the sums of the fields in `sums`, or else of all numbers, and the first row's others.
    """

    def sort(rows: Iterable[_Struct]) -> list[_Struct]:
        return sorted(rows, key=lambda r: (-getattr(r, by), *(str(getattr(r, k)) for k in keys)))

    joined: dict[tuple[Any, ...], _Struct] = {}
    for row in sort(rows) if by else rows:
        first = joined.setdefault(key := tuple(getattr(row, name) for name in keys), row)
        if first is not row:
            names = sums or [name for name in row.__struct_fields__ if name not in keys]
            terms = {name: (getattr(first, name), getattr(row, name)) for name in names}
            numbers = {n: [x for x in pair if type(x) in (int, float)] for n, pair in terms.items()}
            joined[key] = msgspec.structs.replace(
                first, **{n: sum(x) for n, x in numbers.items() if x}
            )
    return sort(joined.values()) if by else list(joined.values())


def sort_by_rank(rows: list[Any], _job: Conclusions | None = None) -> list[Any]:
    return sorted(rows, key=lambda row: (row.rank is None, row.rank or 0))


PACE = Section("pace", lambda rank: [measure_timing(rank)], lambda timings, _: Pace(timings))
