"""What holds each device's memory at its peak, how that grows, and what could not be allocated."""

from collections import Counter
from collections.abc import Iterator
from typing import SupportsInt

import msgspec

from gpuprof.memory.blocks import EARLIER, OTHER, Blocks, list_devices
from gpuprof.memory.growth import measure_growth
from gpuprof.trace.arrays import NONE, UNKNOWN, Mask, look_up, np, sum_by
from gpuprof.trace.index import Index
from gpuprof.trace.lines import Source
from gpuprof.trace.selection import split_by_rank

_MOST_HOLDERS, _POINTS = 50, 300


class Holder(msgspec.Struct, frozen=True):
    name: str
    bytes: int
    source: Source | None = None


class Failure(msgspec.Struct, frozen=True):
    bytes: int
    allocated_bytes: int | None
    reserved_bytes: int | None
    private_pool_bytes: int | None  # of those reserved: unused, and of no use to it
    source: Source | None


class DeviceMemory(msgspec.Struct, frozen=True):
    """Each list of what was live at the peak adds up to it, or is empty if nothing is known."""

    rank: int | None
    device: int | None  # None for the host
    peak_bytes: int
    since_capture_began: bool
    final_bytes: int
    reserved_bytes: int | None  # at the end
    reserved_at_peak_bytes: int | None
    growth_per_step_bytes: int | None
    leak: Holder | None
    holders: list[Holder]  # by line, or else by operator
    modules: list[Holder]
    roles: list[Holder]
    residents: list[Holder]  # that models and optimizers held all along
    failures: list[Failure]
    history: list[tuple[int, int]]  # times from its first change, each with the most in use


class Memory(msgspec.Struct, frozen=True):
    devices: list[DeviceMemory]


def measure(index: Index, position: int, _count: int = 1) -> list[DeviceMemory]:
    if index.trace.allocations.is_empty():
        return []
    ranks = split_by_rank(index, position)
    return [_measure(rank, blocks) for rank, own in ranks for blocks in list_devices(own)]


def sort_devices(devices: list[DeviceMemory]) -> list[DeviceMemory]:
    return sorted(devices, key=lambda row: (row.rank or 0, row.device is None, row.device or 0))


def _measure(rank: int | None, blocks: Blocks) -> DeviceMemory:
    in_use, reserved = np.append(blocks.in_use, 0), np.append(blocks.changes.column("reserved"), 0)
    (peak, whole), last = blocks.peak, len(blocks.size) - 1
    is_live, growth = blocks.find_live(peak), measure_growth(blocks)
    sizes = blocks.size[is_live].tolist()

    def add_up(names: list[str | None] | list[str], nowhere: str) -> list[Holder]:
        sums: Counter[str] = Counter()
        for name, size in zip(names, sizes, strict=True):
            sums[name or nowhere] += size
        holders = [Holder(*pair) for pair in sums.items()]
        return _complete(holders, whole) if sums.keys() - {nowhere} else []

    return DeviceMemory(
        rank=rank,
        device=blocks.device,
        peak_bytes=whole,
        since_capture_began=not blocks.is_total,
        final_bytes=int(in_use[last]),
        reserved_bytes=_if_known(reserved[last]) or None,
        reserved_at_peak_bytes=_if_known(reserved[peak]) or None,
        growth_per_step_bytes=growth.bytes_per_step if growth else None,
        leak=Holder("leak", growth.bytes_per_step, growth.source)
        if growth and growth.is_leak
        else None,
        holders=_complete(list(_list_holders(blocks, is_live)), whole),
        modules=add_up(blocks.name_spans(is_live, "module"), "outside every module"),
        roles=_name_earlier(add_up(blocks.name_roles(is_live), OTHER), blocks),
        residents=[Holder(*pair) for pair in Counter(blocks.residents).most_common()],
        failures=list(_list_failures(blocks)),
        history=_thin_out(blocks),
    )


def _list_holders(blocks: Blocks, is_live: Mask) -> Iterator[Holder]:
    stacks, stack = blocks.stacks
    weights = sum_by(stack, blocks.size * is_live, len(stacks.frames))
    by_line = stacks.add_by_line(weights)
    for line in np.flatnonzero(by_line).tolist():
        source = stacks.describe(line, weights)
        yield Holder(source.name, int(by_line[line]), source)
    has_no_line = is_live & (look_up(stacks.nearest, stack) == NONE)
    sums: Counter[str] = Counter()
    for name, size in zip(
        blocks.name_spans(has_no_line, "op"), blocks.size[has_no_line].tolist(), strict=True
    ):
        sums[name or "no line recorded"] += size
    yield from (Holder(*pair) for pair in sums.items())


def _complete(holders: list[Holder], whole: int) -> list[Holder]:
    """Without totals, a release of what was there before makes the rest less than nothing."""
    holders = sorted(holders, key=lambda holder: (-holder.bytes, holder.name))
    shown, others = holders[:_MOST_HOLDERS], holders[_MOST_HOLDERS:]
    if others:
        shown.append(Holder(f"{len(others):,} others", sum(holder.bytes for holder in others)))
    if rest := whole - sum(holder.bytes for holder in holders):
        shown.append(Holder(EARLIER if rest > 0 else f"freed, {EARLIER}", rest))
    return sorted(shown, key=lambda holder: -holder.bytes)


def _name_earlier(roles: list[Holder], blocks: Blocks) -> list[Holder]:
    """On a GPU, what was there before the capture includes the residents."""
    sums = Counter({holder.name: holder.bytes for holder in roles})
    for role, size in blocks.residents.items():
        missing = min(max(size - sums[role], 0), max(sums[EARLIER], 0))
        sums.update({role: missing})
        sums[EARLIER] -= missing
    return [Holder(name, size) for name, size in sums.most_common() if size]


def _list_failures(blocks: Blocks) -> Iterator[Failure]:
    events = blocks.failures.table.frame.tail(_MOST_HOLDERS)
    stacks, stack = blocks.find_stacks(events)
    lines = look_up(stacks.nearest, stack).tolist()
    for row, line in zip(
        events.select("bytes", "allocated", "reserved", "private").rows(), lines, strict=True
    ):
        yield Failure(
            row[0], row[1], row[2], row[3], None if line == NONE else stacks.sources[line]
        )


def _thin_out(blocks: Blocks) -> list[tuple[int, int]]:
    """The most in use in each stretch, and what it ended with."""
    if not len(blocks.time):
        return []
    time = blocks.time - blocks.time[0]
    firsts = np.flatnonzero(np.diff(time // (time[-1] // _POINTS + 1), prepend=-1))
    lasts = np.append(firsts[1:], len(time)) - 1
    times = np.column_stack([time[firsts], time[lasts]]).ravel().tolist()
    values = np.column_stack([np.maximum.reduceat(blocks.in_use, firsts), blocks.in_use[lasts]])
    return list(dict.fromkeys(zip(times, values.ravel().tolist(), strict=True)))


def _if_known(value: SupportsInt) -> int | None:
    return None if int(value) == UNKNOWN else int(value)
