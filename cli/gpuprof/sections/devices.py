"""Each GPU's span, in parts that add up, and each place's peak of memory."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpuprof.measure.breakdown import PARTS
from gpuprof.measure.rank import Rank
from gpuprof.memory.blocks import list_devices
from gpuprof.sections.base import Conclusions, Section, add_up, sort_by_rank
from gpuprof.trace.arrays import NONE, np


class DeviceTime(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    rank: int | None
    device: int
    span_ns: int
    busy_ns: int
    compute_ns: int
    exposed_comm_ns: int
    exposed_memory_ns: int
    idle_ns: int
    communication_ns: int | None = None
    overlap: float | None = None  # the share of communication that compute hides
    name: str | None


class MemoryPeak(msgspec.Struct, frozen=True):
    rank: int | None
    place: str
    peak_bytes: int
    since_capture_began: bool
    operator: str | None  # that was running when it was first reached
    module: str | None


def _observe(rank: Rank) -> Iterator[DeviceTime]:
    for gpu in rank.all_gpus:
        yield DeviceTime(
            rank=rank.number,
            device=gpu.device,
            span_ns=gpu.span[1] - gpu.span[0],
            **gpu.parts.split_one(*gpu.span),
            communication_ns=gpu.parts.communication_ns or None,
            name=gpu.known.name if gpu.known else None,
        )


def _conclude(rows: list[DeviceTime], _job: Conclusions) -> list[DeviceTime]:
    sums = ("span_ns", "busy_ns", *PARTS, "communication_ns")
    return [
        replace(row, overlap=1 - row.exposed_comm_ns / row.communication_ns)
        if row.communication_ns
        else row
        for row in sort_by_rank(add_up(rows, ("rank", "device"), sums=sums))
    ]


def _observe_memory(rank: Rank) -> Iterator[MemoryPeak]:
    for blocks in list_devices(rank.index):
        position, size = blocks.peak
        if position != NONE:
            at_peak = np.arange(len(blocks.size)) == position
            running = (blocks.name_spans(at_peak, kind)[0] for kind in ("op", "module"))
            place = "CPU" if blocks.device is None else f"GPU {blocks.device}"
            yield MemoryPeak(rank.number, place, size, not blocks.is_total, *running)


SECTION = Section("devices", _observe, _conclude)
MEMORY = Section("memory", _observe_memory, sort_by_rank, is_slow=True)
