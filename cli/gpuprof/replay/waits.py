"""Which work a stream or a call waited for: as the trace records it, or else as its times show."""

from dataclasses import dataclass

import polars as pl

from gpuprof.replay.graph import LONG_NS, Builder, Kind
from gpuprof.replay.host import Host
from gpuprof.replay.streams import Streams
from gpuprof.trace.arrays import NONE, UNKNOWN, Ints, look_up, np, split_by, to_array
from gpuprof.trace.index import Index

_STREAM_WAIT = "StreamWaitEvent"


@dataclass(frozen=True)
class Recorded:
    """Pairs of a call and the work that it waits for, which may be NONE."""

    call: Ints
    work: Ints


def link_waits(graph: Builder, index: Index, host: Host, streams: Streams) -> Recorded:
    """Makes streams wait for each other, and gives what is recorded of the calls that block."""
    call, lane, work = _follow_records(graph, index, host, streams)
    is_for_stream = host.calls.matches(_STREAM_WAIT)
    own = is_for_stream[call]
    waiter = streams.find_next(lane[own], graph.turn[host.start[call[own]]])
    streams.link_work(work[own], waiter)
    if len(streams.lanes) > 1:
        is_for_stream[call] = False
        _infer_from_calls(graph, host, streams, np.flatnonzero(is_for_stream))
        if not own.any():
            _infer_for_collectives(host, streams)
        _infer_from_late_starts(graph, streams)
    return Recorded(call[~own], work[~own])


def _follow_records(
    graph: Builder, index: Index, host: Host, streams: Streams
) -> tuple[Ints, Ints, Ints]:
    """Triples of a call, the lane that it names, and work that it waits for.

    A wait passes through a stream that runs nothing, so each stream keeps what it has awaited.
    """
    waits = _place_waits(index, host)
    call, record = to_array(waits["call"]), to_array(waits["record"], NONE)
    stream, event_stream = to_array(waits["stream"]), to_array(waits["event_stream"])
    is_for_stream = host.calls.matches(_STREAM_WAIT)[call]
    # Synchronising a stream is waiting for an event that is recorded on it there and then.
    is_whole = host.calls.matches("StreamSynchronize")[call]
    record = np.where(is_whole, call, record)
    event_stream = np.where(is_whole, stream, event_stream)
    ids = streams.work.column("stream")
    by_size = sorted(streams.lanes.items(), key=lambda item: len(item[1]))
    lanes = {int(ids[own[0]]): lane for lane, own in by_size}
    lane, event_lane = (
        np.array([lanes.get(one, NONE) for one in own.tolist()], dtype=np.int64)
        for own in (stream, event_stream)
    )
    turns = graph.turn[np.concatenate([look_up(host.start, record, 0), host.start[call]])]
    last = streams.find_last(event_lane, turns[: len(call)]).tolist()
    is_known = np.tile((record != NONE) & (event_stream != UNKNOWN), 2)
    awaited: dict[int, dict[int, int]] = {}  # by stream, the latest work of each other stream
    events: dict[int, dict[int, int]] = {}
    found: list[tuple[int, int]] = []
    order = np.argsort(turns, kind="stable")
    for position in order[is_known[order]].tolist():
        is_wait, row = divmod(position, len(call))
        if not is_wait:
            events[row] = awaited.get(event_stream[row], {}) | {event_stream[row]: last[row]}
        elif row in events:
            found += [(row, work) for work in events[row].values()]
            if is_for_stream[row]:
                own = awaited.setdefault(stream[row], {})
                own |= {key: max(work, own.get(key, NONE)) for key, work in events[row].items()}
    rows, work = np.array(found, dtype=np.int64).reshape(-1, 2).T
    return call[rows], np.where(lane[rows] == NONE, len(streams.lanes), lane[rows]), work


def _place_waits(index: Index, host: Host) -> pl.DataFrame:
    """With the position of each one's `call`, and of the call that made its `record`."""
    calls = index.trace.calls.select("pid", "correlation", call=host.call_of.astype(np.int64))
    calls = calls.filter(pl.col("call") != NONE).unique(["pid", "correlation"], keep="first")
    records = calls.rename({"correlation": "event_correlation", "call": "record"})
    waits = index.trace.waits.join(calls, on=["pid", "correlation"], maintain_order="left")
    return waits.join(records, on=["pid", "event_correlation"], how="left", maintain_order="left")


def _infer_from_calls(graph: Builder, host: Host, streams: Streams, waits: Ints) -> None:
    """The next work that a thread launches after asking for a wait is taken to wait for the last
    collective of each other stream, if that had in fact finished by then."""
    thread = look_up(host.calls.thread, streams.call)
    for own_thread, own in split_by(host.calls.thread[waits]):
        launched = np.flatnonzero(thread == own_thread)
        launched = launched[np.argsort(streams.turn[launched], kind="stable")]
        turn = graph.turn[host.start[waits[own]]]
        waiter = look_up(launched, np.searchsorted(streams.turn[launched], turn))
        for lane in streams.lanes:
            others = np.where(look_up(streams.lane, waiter) == lane, NONE, waiter)
            last = streams.find_last(lane, turn)
            is_real = (look_up(streams.kind, last) == Kind.COMMUNICATION) & (others != NONE)
            is_real &= streams.has_ended(last, look_up(streams.work.start, others))
            waiters, latest = np.unique(others[is_real][::-1], return_index=True)
            last = last[is_real][::-1][latest]
            streams.link_work(_take_in_turn(last, int(streams.lanes[lane][0])), waiters)


def _take_in_turn(last: Ints, first: int) -> Ints:
    """Where several waits follow the same `last` collective, they are for those not yet awaited,
    one each and in order, as for DDP's buckets. The final wait is for all that are left."""
    position = np.arange(len(last))
    opened = np.maximum.accumulate(np.where(np.diff(last, prepend=NONE) != 0, position, 0))
    in_turn = look_up(last, opened - 1, first - 1) + 1 + position - opened
    return np.where(np.diff(last, append=NONE) != 0, last, np.minimum(in_turn, last))


def _infer_for_collectives(host: Host, streams: Streams) -> None:
    """A collective waits for the last compute that was launched before it, a loader's aside."""
    is_compute = (streams.kind == Kind.KERNEL) & host.is_team(streams.work.thread)
    for _, own in split_by(streams.work.column("device")):
        compute = own[is_compute[own]]
        compute = compute[np.argsort(streams.turn[compute], kind="stable")]
        waiter = own[streams.kind[own] == Kind.COMMUNICATION]
        last = np.searchsorted(streams.turn[compute], streams.turn[waiter]) - 1
        streams.link_work(look_up(compute, last), waiter)


def _infer_from_late_starts(graph: Builder, streams: Streams) -> None:
    """Work that could have started sooner, and starts just after other work ends, waited for it.

    No trace records the waits inside a CUDA graph, or those of the default stream.
    """
    work = streams.work
    launched = look_up(graph.time, streams.launch, UNKNOWN)
    ready = np.maximum(launched, look_up(work.end, streams.before, UNKNOWN))
    delay = work.start - np.where(ready == UNKNOWN, work.start - LONG_NS, ready)
    is_queued = ready > launched
    is_late = np.zeros(len(work), dtype=bool)
    for own in (is_queued, ~is_queued):
        if own.any():
            is_late[own] = delay[own] > min(3 * np.median(delay[own]), LONG_NS - 1)
    late = np.flatnonzero(is_late)
    # It must explain most of the delay, since on a busy GPU something has always just ended.
    since = work.start[late] - np.minimum(delay[late] // 2, LONG_NS)
    streams.link_work(streams.find_just_ended(since, work.start[late], streams.turn[late]), late)
