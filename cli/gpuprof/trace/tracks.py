"""Relating moments to intervals, on many tracks at once. A track is a thread, process or stream."""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property

from gpuprof.trace import intervals
from gpuprof.trace.arrays import NONE, Ints, Mask, look_up, np, split_by

BLOCK_ROWS = 1 << 16  # few enough to stay in the processor's cache


class Track:
    """One track's intervals in nesting order, and their `positions` among all tracks'."""

    def __init__(self, positions: Ints, start: Ints, end: Ints) -> None:
        self.positions, self.start, self.end = positions, start, end

    def __getitem__(self, which: Ints | slice) -> "Track":
        return Track(self.positions[which], self.start[which], self.end[which])

    def around(self, first: int, last: int) -> "Track":
        """The intervals that are open at some time from `first` to `last`."""
        since = int(np.searchsorted(self._block_reach, first, side="right")) * BLOCK_ROWS
        until = int(np.searchsorted(self.start, last, side="right"))
        # Those that start in that time are all kept, so only the few before need a look.
        begun = max(int(np.searchsorted(self.start, first, side="right")), since)
        earlier, later = (
            self[since + np.flatnonzero(self.end[since:begun] > first)],
            self[begun:until],
        )
        columns = ("positions", "start", "end")
        return Track(
            *(np.concatenate([getattr(own, c) for own in (earlier, later)]) for c in columns)
        )

    def find_innermost(self, times: Ints) -> Ints:
        return look_up(self.positions, intervals.innermost(self.start, self.end, times))

    def split(self) -> Iterator["Track"]:
        """In blocks that no interval spans, so that each can be worked on alone."""
        cuts = []
        if len(self.start) > BLOCK_ROWS:
            clear = np.flatnonzero(self.start[1:] > np.maximum.accumulate(self.end)[:-1]) + 1
            cuts = clear[np.flatnonzero(np.diff(clear // BLOCK_ROWS)) + 1].tolist()
        return (self[slice(*block)] for block in itertools.pairwise([0, *cuts, len(self.start)]))

    @cached_property
    def union(self) -> intervals.Union:
        return intervals.Union(self.start, self.end)

    @cached_property
    def _block_reach(self) -> Ints:
        blocks = np.arange(0, len(self.end), BLOCK_ROWS)
        return np.maximum.accumulate(np.maximum.reduceat(self.end, blocks))


class Layer:
    """Intervals of one sort. Results are in the order in which they were given."""

    def __init__(self, track: Ints, start: Ints, end: Ints) -> None:
        self._count = len(track)
        self.tracks: dict[int, Track] = {}
        for key, own in split_by(track):
            own = own[intervals.sort_for_nesting(start[own], end[own])]
            self.tracks[key] = Track(own, start[own], end[own])

    def compute(self, function: Callable[[Ints, Ints], Ints]) -> Ints:
        """What one of the functions in `intervals` gives for each."""
        values = np.zeros(self._count, dtype=np.int64)
        for track in self.tracks.values():
            for block in track.split():
                values[block.positions] = function(block.start, block.end)
        return values

    def find_parents(self) -> Ints:
        parents = np.full(self._count, NONE, dtype=np.int32)
        for track in self.tracks.values():
            around = intervals.parents(track.start, track.end)
            parents[track.positions] = look_up(track.positions, around)
        return parents

    def find_outermost(self) -> Mask:
        """Which intervals start inside no other."""
        is_outermost = np.ones(self._count, dtype=bool)
        for track in self.tracks.values():
            is_clear = track.start[1:] >= np.maximum.accumulate(track.end)[:-1]
            is_outermost[track.positions[1:]] = is_clear
        return is_outermost

    def find_unnested(self) -> Mask:
        """Which intervals lie wholly inside no other."""
        is_unnested = np.ones(self._count, dtype=bool)
        for track in self.tracks.values():
            is_unnested[track.positions[1:]] = track.end[1:] > np.maximum.accumulate(track.end)[:-1]
        return is_unnested

    def find_innermost(self, track: Ints, time: Ints) -> Ints:
        """For each moment, the position of the innermost interval around it, or NONE."""
        found = np.full(len(time), NONE, dtype=np.int32)
        for own, positions in self._pair_with(track):
            for first in range(0, len(positions), BLOCK_ROWS):
                block = positions[first : first + BLOCK_ROWS]
                times = time[block]
                found[block] = own.around(times.min(), times.max()).find_innermost(times)
        return found

    def covers(self, track: Ints, time: Ints) -> Mask:
        covered = np.zeros(len(time), dtype=bool)
        for own, positions in self._pair_with(track):
            covered[positions] = own.union.covers(time[positions])
        return covered

    def _pair_with(self, track: Ints) -> Iterator[tuple[Track, Ints]]:
        for key, positions in split_by(track) if self.tracks else ():
            if key in self.tracks:
                yield self.tracks[key], positions


class Moments:
    """Instants with a weight each, from which the count and the sum inside any interval follow."""

    def __init__(self, track: Ints, time: Ints, weight: Ints | None = None) -> None:
        self._tracks: dict[int, tuple[Ints, Ints]] = {}
        for key, own in split_by(track):
            own = own[np.argsort(time[own], kind="stable")]
            running = np.zeros(len(own) + 1, dtype=np.int64)
            if weight is not None:
                np.cumsum(weight[own], out=running[1:])
            self._tracks[key] = time[own], running

    def count_within(self, track: Ints, start: Ints, end: Ints) -> Ints:
        return self.measure_within(track, start, end)[0]

    def sum_within(self, track: Ints, start: Ints, end: Ints) -> Ints:
        return self.measure_within(track, start, end)[1]

    def measure_within(self, track: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        counts, sums = np.zeros(len(track), dtype=np.int64), np.zeros(len(track), dtype=np.int64)
        for first in range(0, len(track) if self._tracks else 0, BLOCK_ROWS):
            for key, own in split_by(track[first : first + BLOCK_ROWS]):
                if key in self._tracks:
                    (times, running), own = self._tracks[key], own + first
                    since = np.searchsorted(times, start[own])
                    until = np.searchsorted(times, end[own])
                    counts[own], sums[own] = until - since, running[until] - running[since]
        return counts, sums
