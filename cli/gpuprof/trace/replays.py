"""A kernel launch that Nsight Compute replayed under its counters. It has no place in time."""

from math import prod
from typing import Literal

import msgspec

Flaw = Literal["uncoalesced-access", "bank-conflicts", "small-grid", "low-occupancy"]
Size = tuple[int, int, int]


class Stall(msgspec.Struct, frozen=True):
    reason: str
    share: float  # of the cycles between a warp's instructions


class Replay(msgspec.Struct, frozen=True, kw_only=True):
    """What was not collected is None. Percentages are of the peak, at the clock that it ran at."""

    name: str
    mangled: str | None = None
    device: int = 0
    calls: int = 1  # more in a log of means
    grid: Size | None = None
    block: Size | None = None
    duration_ns: int | None = None
    sm_percent: float | None = None
    memory_percent: float | None = None  # of the busiest of the caches and DRAM
    dram_percent: float | None = None
    tensor_percent: float | None = None
    achieved_occupancy_percent: float | None = None
    theoretical_occupancy_percent: float | None = None
    occupancy_limiter: str | None = None
    registers: int | None = None
    blocks: int | None = None
    sms: int | None = None
    waves: float | None = None
    clock_hz: float | None = None
    dram_read_bytes: int | None = None
    dram_write_bytes: int | None = None
    bytes: int | None = None  # to and from DRAM
    bytes_per_s: float | None = None
    peak_bytes_per_s: float | None = None
    flops: float | None = None
    precision: str | None = None  # of most of them
    peak_flops_per_s: float | None = None
    stalls: list[Stall] = []  # the largest few
    uncoalesced_share: float | None = None  # of the sectors of global memory that it asked for
    bank_conflicts: int | None = None
    bank_conflict_share: float | None = None  # of its passes over shared memory
    # The faults that ncu's rules name, each with the percentage of the time that ncu expects to
    # gain, if it says.
    estimates: dict[Flaw, float | None] = {}


def count_blocks(grid: Size | None) -> int | None:
    return prod(grid) or None if grid else None
