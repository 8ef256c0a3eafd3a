"""Instants, the dependencies between them, and when each instant comes once the delays change.

    source ---- delay ---->. . . slack . . . target

A replay works out how far each instant moves, not when it is, so ranks need no common clock.
"""

from dataclasses import dataclass, fields
from enum import IntEnum, auto

from gpuprof.trace.arrays import NONE, Ints, Mask, np, split_by
from gpuprof.trace.waits import CLOCK_ERROR_NS

ORIGIN = 0  # the node that comes first, and never moves
LONG_NS = CLOCK_ERROR_NS  # no latency is this long
LAST = 1 << 62  # the turn of a node that nothing but its like depends on


class Kind(IntEnum):
    # Work, which takes as long as it did.
    HOST = 0
    DATA = auto()
    CALL = auto()
    KERNEL = auto()
    COPY = auto()
    MEMSET = auto()
    COMMUNICATION = auto()
    # Waits, which take the usual latency unless they were what held their target up.
    LAUNCH = auto()
    STAGING = auto()  # the launch of a copy that the driver first moves to a buffer of its own
    STREAM = auto()
    IN_GRAPH = auto()
    EVENT = auto()
    SYNC = auto()
    UPLOAD = auto()  # a host that a copy to the GPU blocks
    QUEUE = auto()
    RETURN = auto()  # what a blocking call takes when there is nothing to wait for
    # Order alone.
    AFTER = auto()
    IDLE = auto()  # a thread that waits for another, which is what holds it up


def is_latency(kind: Ints) -> Mask:
    return np.asarray((kind >= Kind.LAUNCH) & (kind < Kind.AFTER))


@dataclass(frozen=True)
class Edges:
    """Every edge into a node comes before any edge out of it."""

    source: Ints
    target: Ints
    kind: Ints
    work: Ints  # the row of the GPU work that it is part of or leads to, or NONE
    delay: Ints
    slack: Ints

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, which: Ints | Mask) -> "Edges":
        return Edges(*(getattr(self, field.name)[which] for field in fields(self)))

    @classmethod
    def join(cls, parts: list["Edges"]) -> "Edges":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def has_kind(self, *kinds: Kind) -> Mask:
        return np.array([kind in kinds for kind in Kind])[self.kind]


class Builder:
    """A node has a measured `time`, and a `turn`: its place in the order that the host asked in.

    Clocks disagree, and a kernel can seem to start before its launch, so only turns give order.
    """

    def __init__(self, origin: int) -> None:
        self.time: Ints = np.array([origin])
        self.turn: Ints = np.array([NONE])
        self.thread: Ints = np.array([NONE])
        self._edges: list[list[Ints]] = []

    def add_nodes(self, time: Ints, turn: Ints | int, thread: Ints | int = NONE) -> Ints:
        """Nodes of one turn keep the order in which they were added."""
        first = len(self.time)
        self.time = np.append(self.time, time)
        self.turn = np.append(self.turn, np.broadcast_to(turn, len(time)))
        self.thread = np.append(self.thread, np.broadcast_to(thread, len(time)))
        return np.arange(first, len(self.time))

    def link(
        self, source: Ints | int, target: Ints, kind: Ints | int, work: Ints | int = NONE
    ) -> None:
        self._edges.append([np.broadcast_to(c, len(target)) for c in (source, target, kind, work)])

    def finish(self) -> tuple[Edges, Ints, int]:
        """The edges, each node's place in their order, and the number of edges that went against
        that order. Those are left out, since they could close a cycle."""
        place = np.empty(len(self.time), dtype=np.int64)
        place[np.argsort(self.turn, kind="stable")] = np.arange(len(place))
        edges = np.concatenate([np.array(own, dtype=np.int64) for own in self._edges], axis=1)
        edges = edges[:, (is_forward := place[edges[0]] < place[edges[1]])]
        alone = np.flatnonzero(np.bincount(edges[1], minlength=len(place)) == 0)[1:]
        fixed = np.array(np.broadcast_arrays(ORIGIN, alone, int(Kind.AFTER), NONE))
        edges = np.concatenate([edges, fixed], axis=1)
        source, target, kind, work = edges[:, np.argsort(place[edges[1]], kind="stable")]
        gap = self.time[target] - self.time[source]
        delay = _share_out(target, kind, gap)
        dropped = int((~is_forward).sum())
        return Edges(source, target, kind, work, delay, gap - delay), place, dropped


def _share_out(target: Ints, kind: Ints, gap: Ints) -> Ints:
    """Each edge's delay. One edge into every node takes its whole gap, so a replay is exact."""
    never = np.where(kind == Kind.IDLE, LAST, 0)
    came_last = _find_least(target, gap + never)
    usual = find_usual_latencies(kind[came_last], gap[came_last])
    delay = np.where(kind < Kind.LAUNCH, gap, np.minimum(gap, usual[kind]))
    held_up = _find_least(target, gap - delay + never)
    delay[held_up] = gap[held_up]
    return delay


def find_usual_latencies(kind: Ints, delay: Ints) -> Ints:
    """By kind, from edges that held their target up."""
    usual = np.zeros(len(Kind), dtype=np.int64)
    is_sound = is_latency(kind) & ((delay <= LONG_NS) | (kind == Kind.STAGING))
    for own, positions in split_by(kind[is_sound]):
        usual[own] = np.median(delay[is_sound][positions])
    return usual


def _find_least(target: Ints, values: Ints) -> Ints:
    """For each run of one target, the position of its least value."""
    is_first = np.diff(target, prepend=NONE) != 0
    least = np.minimum.reduceat(values, np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    found = np.flatnonzero(values == least)
    return np.asarray(found[np.diff(target[found], prepend=NONE) != 0])


@dataclass(frozen=True)
class Replay:
    edges: Edges
    delay: Ints  # the new ones
    moved: Ints  # by node: how much later it comes than it did

    @classmethod
    def run(cls, edges: Edges, delay: Ints, nodes: int) -> "Replay":
        moved = [0] * nodes
        gains = (delay - edges.delay - edges.slack).tolist()
        latest = NONE
        for source, target, gain in zip(
            edges.source.tolist(), edges.target.tolist(), gains, strict=True
        ):
            shift = moved[source] + gain
            if target != latest or shift > moved[target]:
                moved[latest := target] = shift
        return cls(edges, delay, np.array(moved))

    def walk_back(self, ends: list[int], lengths: list[int]) -> tuple[Ints, Ints]:
        """The edges of the critical path that leads to each end, and how much of each counts.

        They add up to the lengths. NONE stands for time before anything that was recorded.
        """
        edges, delay = self.edges, self.delay.clip(min=0)
        arrival = self.moved[edges.source] + self.delay - edges.delay - edges.slack
        # Of edges that tie, the shortest has the source that came last.
        cost = np.where(arrival == self.moved[edges.target], delay, LAST)
        chosen = _find_least(edges.target, cost)
        into = np.full(len(self.moved), NONE)
        into[edges.target[chosen]] = chosen
        edge_into, sources, delays = into.tolist(), edges.source.tolist(), delay.tolist()
        path, spent = [], []
        for node, left in zip(ends, lengths, strict=True):
            while left > 0:
                edge = edge_into[node]
                if ns := left if edge == NONE else min(delays[edge], left):
                    path.append(edge)
                    spent.append(ns)
                node, left = sources[edge], left - ns
        return np.array(path[::-1], dtype=np.int64), np.array(spent[::-1], dtype=np.int64)
