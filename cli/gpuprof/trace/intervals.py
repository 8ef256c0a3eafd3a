"""Arithmetic on half-open intervals, without a Python loop per interval.

Functions here take one thread's or one stream's intervals in *nesting order*: by start, and the
longer first. Real intervals do not always nest, so nothing here assumes that they do.
"""

import heapq
from functools import cached_property

from gpuprof.trace.arrays import UNKNOWN, Ints, Mask, look_up, np


def sort_for_nesting(start: Ints, end: Ints) -> Ints:
    """The positions in nesting order. Profilers write nearly in order, which makes this quick."""
    order = np.argsort(start, kind="stable")
    tied = np.flatnonzero(np.diff(start[order]) == 0)
    if (end[order[tied]] < end[order[tied + 1]]).any():
        tied = np.union1d(tied, tied + 1)
        rows = order[tied]
        order[tied] = rows[np.lexsort((-end[rows], start[rows]))]
    return order


def innermost(start: Ints, end: Ints, times: Ints) -> Ints:
    """For each time, the index of the last-started interval open then, or -1."""
    return _last_open(end, np.searchsorted(start, times, side="right") - 1, times)


def parents(start: Ints, end: Ints) -> Ints:
    """For each interval, the innermost earlier one that is open at its start, or -1."""
    return _last_open(end, np.arange(len(start)) - 1, start)


def self_times(start: Ints, end: Ints) -> Ints:
    """The time for which each interval is the innermost. These add up to the union."""
    totals = np.append(end - start, 0)  # the spare slot is that of index -1
    around = parents(start, end)
    if ((around < 0) | (end[around] >= end)).all():
        np.subtract.at(totals, around, end - start)
    else:
        borders, totals[:] = np.sort(np.concatenate([start, end])), 0
        np.add.at(totals, innermost(start, end, borders[:-1]), np.diff(borders))
    return totals[:-1]


def nested_lanes(start: Ints, end: Ints) -> Ints:
    """Lane 0 for intervals that nest; later lanes for those that would cross another."""
    kept = np.arange(len(start))
    while True:
        last = end[kept]
        around = parents(start[kept], last)
        crossing = (around >= 0) & (last[around] < last)
        if not crossing.any():
            return _spill(start, end, kept)
        involved = kept[np.union1d(np.flatnonzero(crossing), around[crossing])]
        kept = np.setdiff1d(kept, _misfits(start, end, involved), assume_unique=True)


def flat_lanes(start: Ints, end: Ints) -> Ints:
    """Lane 0 for intervals that overlap no earlier one; later lanes for the rest."""
    clear = np.ones(len(start), dtype=bool)
    clear[1:] = start[1:] >= np.maximum.accumulate(end)[:-1]
    return _spill(start, end, np.flatnonzero(clear))


def _misfits(start: Ints, end: Ints, indices: Ints) -> list[int]:
    """Find which of a few intervals cross an earlier one that is kept."""
    misfits, open_ends = [], list[int]()
    for index in indices:
        while open_ends and open_ends[-1] <= start[index]:
            open_ends.pop()
        if open_ends and open_ends[-1] < end[index]:
            misfits.append(index)
        else:
            open_ends.append(end[index])
    return misfits


def _spill(start: Ints, end: Ints, kept: Ints) -> Ints:
    """Pack the intervals that are not `kept` into as few lanes from 1 up as will hold them."""
    lanes = np.ones(len(start), dtype=np.int64)
    lanes[kept] = 0
    busy_until: list[tuple[int, int]] = []
    for index in np.flatnonzero(lanes):
        if busy_until and busy_until[0][0] <= start[index]:
            lane = heapq.heappop(busy_until)[1]
        else:
            lane = len(busy_until) + 1
        heapq.heappush(busy_until, (int(end[index]), lane))
        lanes[index] = lane
    return lanes


def _last_open(end: Ints, latest: Ints, times: Ints) -> Ints:
    """For each time, the highest index up to `latest` that ends after it, or -1."""
    end = np.append(end, np.iinfo(np.int64).max)  # index -1 stops every search
    # Link each interval to the nearest earlier one that ends later. Following links that are
    # still being built doubles their reach in each round.
    outer = np.arange(len(end)) - 1
    outer[:-1][np.maximum.accumulate(end[:-1]) == end[:-1]] = -1  # these would search the longest
    _follow(outer[:-1], outer, end, end[:-1])
    found = latest.copy()
    _follow(found, outer, end, times)
    return found


def _follow(positions: Ints, links: Ints, end: Ints, times: Ints) -> None:
    searching = np.flatnonzero(end[positions] <= times)
    reached, times = positions[searching], times[searching]
    while len(searching):
        positions[searching] = reached = links[reached]
        onward = np.flatnonzero(end[reached] <= times)
        searching, reached, times = searching[onward], reached[onward], times[onward]


def depths(start: Ints, end: Ints) -> Ints:
    """How many earlier intervals are open when each starts."""
    lasting = end > start
    opened: Ints = np.cumsum(lasting) - lasting
    closed = np.searchsorted(np.sort(end[lasting]), start, side="right")
    return (opened - closed).astype(np.int64)


def fresh_starts(start: Ints, end: Ints) -> Ints:
    """Where each interval first covers time that no earlier one does; its end, if it never does."""
    fresh = start.copy()
    fresh[1:] = np.clip(np.maximum.accumulate(end)[:-1], start[1:], end[1:])
    return fresh


class Union:
    """The time that any of some intervals cover, as sorted pieces that do not touch."""

    def __init__(self, start: Ints, end: Ints) -> None:
        if (start[1:] < start[:-1]).any():
            order = np.argsort(start, kind="stable")
            start, end = start[order], end[order]
        reach = np.maximum.accumulate(end)
        is_first = np.ones(len(start), dtype=bool)
        is_first[1:] = start[1:] > reach[:-1]
        self.start: Ints = start[is_first]
        self.end: Ints = reach[np.roll(is_first, -1)]
        self.total = int((self.end - self.start).sum())

    def __or__(self, other: "Union") -> "Union":
        return Union(np.append(self.start, other.start), np.append(self.end, other.end))

    def __sub__(self, other: "Union") -> "Union":
        never = np.iinfo(np.int64)
        rest = Union(np.append(never.min // 2, other.end), np.append(other.start, never.max // 2))
        return Union(*rest.clip(self.start, self.end)[1:])

    def covers(self, times: Ints) -> Mask:
        latest = np.searchsorted(self.start, times, side="right") - 1
        return look_up(self.end, latest, UNKNOWN) > times

    def within(self, start: Ints, end: Ints) -> Ints:
        """How much of each of these intervals is covered."""
        return self._up_to(end) - self._up_to(start)

    def clip(self, start: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
        """The covered parts of some intervals: whose each is, its start and its end."""
        first = np.searchsorted(self.end, start, side="right")
        counts = (np.searchsorted(self.start, end) - first).clip(0)
        rows = np.repeat(np.arange(len(start)), counts)
        piece = np.arange(len(rows)) + (first - np.cumsum(counts) + counts)[rows]
        return rows, start[rows].clip(self.start[piece]), end[rows].clip(None, self.end[piece])

    @cached_property
    def _before(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.end - self.start)])

    def _up_to(self, times: Ints) -> Ints:
        if not self.total:
            return np.zeros_like(times)
        begun = np.searchsorted(self.start, times, side="right")
        unspent = np.where(begun > 0, np.maximum(self.end[begun - 1] - times, 0), 0)
        covered: Ints = self._before[begun] - unspent
        return covered
