"""The graphs of several processes as one, joined where they meet in a collective.

A collective ends on all ranks together, so the shortest is the transfer and the rest is waiting:

    rank 0   start . . . . slack . . . .|-- transfer --> end
    rank 1                         start|-- transfer --> end
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from gpuprof.measure.collectives import SEND_RECEIVE
from gpuprof.measure.meetings import pair_collectives
from gpuprof.replay.graph import Edges, Kind
from gpuprof.replay.program import Program
from gpuprof.trace.arrays import NONE, Ints, look_up, np, to_array


class Ranks:
    """`edges` are the programs' own, one program after another, and then those of the meetings."""

    def __init__(self, programs: Sequence[Program]) -> None:
        self.first_nodes = np.cumsum([0, *(len(p.time) for p in programs)])
        self.first_edges = np.cumsum([0, *(len(p.edges) for p in programs)])
        edges = Edges.join(
            [
                replace(p.edges, source=p.edges.source + first, target=p.edges.target + first)
                for p, first in zip(programs, self.first_nodes, strict=False)
            ]
        )
        members = _find_meetings(programs)
        rank, meeting = to_array(members["rank"]), to_array(members["meeting"])
        self.meetings = int(meeting.max(initial=NONE)) + 1
        self.nodes = int(self.first_nodes[-1]) + self.meetings
        self.edges, self.order = edges, np.arange(len(edges))
        # By edge of a meeting: whether it joins a send to its receive.
        self.is_direct = np.tile((members["kind"] == SEND_RECEIVE).to_numpy(), 2)
        if not self.meetings:
            return
        start, end = (
            to_array(members[c]) + self.first_nodes[rank] for c in ("start_node", "end_node")
        )
        waited = to_array(members["waited"])
        # Each rank's own edge keeps the transfer alone, and its twin leads from the meeting.
        own = np.full(self.nodes, NONE)
        transfers = np.flatnonzero(edges.kind == Kind.COMMUNICATION)
        own[edges.target[transfers]] = transfers
        self.twins = own[end]
        edges.delay[self.twins] -= waited
        edges.slack[self.twins] += waited
        node, zeros = self.first_nodes[-1] + meeting, np.zeros_like(meeting)
        arrivals = Edges(start, node, zeros + Kind.AFTER, zeros + NONE, zeros, waited)
        departures = replace(edges[self.twins], source=node, slack=zeros)
        self.edges = Edges.join([edges, arrivals, departures])

        # All ranks go up to a meeting before any goes past it.
        place = np.concatenate([*(p.place for p in programs), np.zeros(self.meetings, np.int64)])
        phase = np.append(
            np.zeros(self.first_nodes[-1], np.int64), 2 * np.arange(self.meetings) + 1
        )
        for number, program in enumerate(programs):
            passed = np.searchsorted(place[end[rank == number]], program.place, side="right") - 1
            nodes = slice(*self.first_nodes[number : number + 2])
            phase[nodes] = look_up(2 * meeting[rank == number] + 2, passed, 0)
        target = self.edges.target
        self.order = np.lexsort((target, place[target], phase[target]))

    def extend(self, delay: Ints) -> Ints:
        """From the delays of the programs' own edges, those of all."""
        if not self.meetings:
            return delay
        return np.concatenate([delay, np.zeros_like(self.twins), delay[self.twins]])

    def find_own(self, edges: Ints) -> Ints:
        """The program's edge that each stands for. An arrival at a meeting takes no time."""
        if not self.meetings:
            return edges
        own = np.concatenate([np.arange(self.first_edges[-1]), self.twins, self.twins])
        return look_up(own, edges)


def _find_meetings(programs: Sequence[Program]) -> pl.DataFrame:
    """Each collective that has peers, with its `meeting` and how long it `waited`, in order."""
    if len(programs) < 2:
        return pl.DataFrame(schema={"rank": pl.Int64, "meeting": pl.Int64, "kind": pl.String})
    every = pl.concat(program.list_collectives(n) for n, program in enumerate(programs))
    meeting, wait = pl.col("meeting"), pl.col("wait_ns")
    paired = pair_collectives(every, with_sends=True).drop_nulls("meeting").sort("rank", "place")
    leader = pl.struct(pl.col("rank", "place").first().over("meeting"))
    return (
        paired.with_columns(meeting=leader.rank("dense").cast(pl.Int64))
        # Ranks that met in different orders would wait for each other for ever.
        .filter(meeting == meeting.cum_max().over("rank"))
        .with_columns(
            meeting.rank("dense").cast(pl.Int64) - 1, waited=wait - wait.min().over("meeting")
        )
    )
