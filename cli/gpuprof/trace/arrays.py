"""numpy, and grouping with it.

It is loaded on first use, since importing it takes a sixth of the time of a large plain summary.
"""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars as pl

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Ints = NDArray[np.signedinteger[Any]]
    Mask = NDArray[np.bool_]
else:

    class _Numpy:
        def __getattr__(self, name: str) -> Any:
            setattr(self, name, getattr(importlib.import_module("numpy"), name))
            return getattr(self, name)

    np, Ints, Mask = _Numpy(), Any, Any

__all__ = ["Ints", "Mask", "np"]

NONE = -1  # in place of a row or an id. As an index, it finds what `look_up` appends
_FEW_KEYS = 8
UNKNOWN = -(1 << 63)  # in place of a null, which for a time is before all others


def to_array(column: pl.Series, null: int = UNKNOWN) -> Ints:
    return (column.fill_null(null) if column.null_count() else column).to_numpy()


def to_codes(column: pl.Series) -> pl.Series:
    """Names and kinds as their numbers. Most calls of Polars cost 0.1 ms, even to do nothing."""
    is_plain = column.dtype.is_integer() or column.dtype == pl.Boolean
    return column if is_plain else column.to_physical()


def to_series(values: Ints, null: int = NONE) -> pl.Series:
    series = pl.Series(values)
    return series.scatter(np.flatnonzero(values == null), None) if null in values else series


def look_up(values: Ints, positions: Ints, default: int = NONE) -> Ints:
    """`values[positions]`, with a default for NONE and for the position after the last."""
    if len(values) > 4 * len(positions):  # which would be slow to copy
        is_outside = (positions == NONE) | (positions == len(values))
        return np.where(is_outside, values.dtype.type(default), values.take(positions, mode="wrap"))
    found: Ints = np.append(values, np.array([default], dtype=values.dtype)).take(positions)
    return found


def sum_by(keys: Ints, values: Ints, count: int) -> Ints:
    """Exact sums for keys from 0 up to `count`. Those of NONE are left out."""
    sums = np.zeros(count + 1, dtype=np.int64)
    np.add.at(sums, keys, values)
    return sums[:-1]


def split_by(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each key, in order, with its positions."""
    if not len(keys):
        return
    least, most = int(keys.min()), int(keys.max())
    if least == most:
        yield least, np.arange(len(keys), dtype=np.int32)
        return
    if most - least < _FEW_KEYS:  # a pass for each is quicker than sorting
        found = ((key, np.flatnonzero(keys == key)) for key in range(least, most + 1))
        yield from ((key, own.astype(np.int32)) for key, own in found if len(own))
        return
    narrow = (keys - least).astype(np.uint16) if most - least < 1 << 16 else keys  # a radix sort
    order = np.argsort(narrow, kind="stable").astype(np.int32)
    for positions in np.split(order, np.flatnonzero(np.diff(narrow[order])) + 1):
        yield int(keys[positions[0]]), positions


def find_median(values: Ints) -> float | None:
    return float(np.median(values)) if len(values) else None
