"""The host's threads as chains of instants. The gaps between calls count: Python lives there."""

from collections.abc import Callable

from gpuprof.replay.graph import LONG_NS, ORIGIN, Builder, Kind
from gpuprof.trace import classify
from gpuprof.trace.arrays import NONE, Ints, Mask, look_up, np, split_by, sum_by
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union

_TEAM_SHARE = 0.2  # of the kernel time that the busiest thread launches


class Host:
    """Each outermost call has a node for its `start` and one for its `end`.

    `marks` are more instants, as threads and times. Turns are even, to leave room for GPU work.
    """

    def __init__(self, graph: Builder, index: Index, home: int, marks: tuple[Ints, Ints]) -> None:
        self._graph, self._index, self.home = graph, index, home
        every = index.calls
        is_outermost = every.on_threads.find_outermost()
        self.calls = calls = every[is_outermost]
        around = calls.on_threads.find_innermost(every.thread, every.start)
        self.call_of = np.where(is_outermost, np.cumsum(is_outermost) - 1, around)  # by row

        marks_thread, marks_time = marks
        inside = calls.on_threads.find_innermost(marks_thread, marks_time)
        is_inside = (inside != NONE) & (look_up(calls.start, inside) < marks_time)
        marks_time = np.where(is_inside, look_up(calls.end, inside), marks_time)
        count, order = len(calls), np.argsort(np.lexsort((calls.end, calls.start)))
        thread = np.concatenate([calls.thread, calls.thread, marks_thread])
        time = np.concatenate([calls.start, calls.end, marks_time])
        # A mark comes after a call that ends at its time, and before one that starts then.
        later = np.searchsorted(np.sort(calls.start), marks_time)
        tie = np.concatenate([3 * order + 1, 3 * order + 2, 3 * later])
        ordered = np.lexsort((tie, time))
        self._time, self._thread = time[ordered], thread[ordered]
        self._nodes = graph.add_nodes(self._time, 2 * np.arange(len(time)), self._thread)
        nodes = self._nodes[np.argsort(ordered)]
        self.start, self.end, self.marks = np.split(nodes, [count, 2 * count])
        self._is_call_end = (ordered >= count) & (ordered < 2 * count)
        self._team = self._find_team()
        self._is_team = self.is_team(self._thread)

    def is_team(self, thread: Ints) -> Mask:
        return np.isin(thread, self._team)

    def find_turn(self, time: Ints) -> Ints:
        """For what was asked for at a time, by no call that is known."""
        return np.asarray(2 * np.searchsorted(self._time, time, side="right").clip(min=1) - 1)

    @property
    def last_nodes(self) -> Ints:
        """The last instant of each thread that the program waits for."""
        team = np.flatnonzero(self._is_team)
        lasts = np.array([team[own[-1]] for _, own in split_by(self._thread[team])])
        return np.asarray(self._nodes[lasts])

    def link_gaps(
        self, loading: Union, waiting: Union, link_waits: Callable[[Ints, Ints], Mask]
    ) -> None:
        """A thread that is long silent while one of the team works is waiting for that one, as the
        main thread waits for autograd's. Other threads, such as a loader's, only follow.

        `link_waits` takes the nodes around some gaps, and says which were spent waiting for a GPU.
        """
        for thread, own in split_by(self._thread):
            before = np.append(NONE, own[:-1])[~self._is_call_end[own]]
            own = own[~self._is_call_end[own]]
            others = np.flatnonzero(self._is_team & (self._thread != thread))
            other = look_up(others, np.searchsorted(others, own) - 1)
            since = look_up(self._time, before, int(self._graph.time[ORIGIN]))
            kind = np.full(len(own), Kind.HOST)
            if thread == self.home:
                kind[waiting.covers(since)] = Kind.IDLE
                kind[loading.covers(since)] = Kind.DATA
            is_long = (self._time[own] - since > LONG_NS) | (before == NONE)
            is_handed: Mask = is_long & (other > before) & (kind == Kind.HOST)
            kind[is_handed] = Kind.IDLE
            source, target = look_up(self._nodes, before, ORIGIN), self._nodes[own]
            silent = np.flatnonzero(is_long & (kind == Kind.HOST) & self._is_team[own])
            kind[silent[link_waits(source[silent], target[silent])]] = Kind.RETURN
            self._graph.link(source, target, kind)
            self._graph.link(self._nodes[other[is_handed]], target[is_handed], Kind.HOST)

    def _find_team(self) -> list[int]:
        """The threads that run the model."""
        work, ops = self._index.work, self._index.spans("op")
        kernels = work[work.has_kind("kernel", "graph")]
        launched = sum_by(kernels.thread, kernels.length, len(self._index.threads.ids))
        busy = np.flatnonzero(launched > _TEAM_SHARE * launched.max(initial=0))
        backward = np.unique(ops.thread[ops.matches(classify.GRADIENT_FUNCTION)])
        return [self.home, *busy.tolist(), *backward.tolist()]
