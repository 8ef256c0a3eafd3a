"""What the GPUs ran: by family, by kernel, and by kind of copy."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpuprof.measure.rank import Rank
from gpuprof.sections.base import TOP_ROWS, Conclusions, Section, add_up, make_sums
from gpuprof.trace import families
from gpuprof.trace.arrays import UNKNOWN, split_by
from gpuprof.trace.events import number_rows
from gpuprof.trace.lines import Source


class Family(msgspec.Struct, frozen=True):
    family: str
    calls: int
    total_ns: int
    tensor_core_ns: int
    no_tensor_core_ns: int
    analysed_ns: int


class Kernel(msgspec.Struct, frozen=True):
    name: str
    calls: int
    total_ns: int
    source: Source | None  # that launched most of it


class Copies(msgspec.Struct, frozen=True):
    direction: str
    memory: str
    calls: int
    total_ns: int
    bytes: int | None
    analysed_ns: int
    bytes_per_s: float | None = None


def _observe_families(rank: Rank) -> Iterator[Family]:
    every = rank.index.work[rank.index.work.has_kind("kernel", "graph")]
    for family, positions in split_by(rank.index.families[every.rows]):
        kernels = every[positions]
        times = kernels.sum_by_name(kernels.length)
        yes, no = (
            sum(ns for name, ns in times.items() if families.tensor_cores(name) == use)
            for use in ("yes", "no")
        )
        analysed = int(kernels.length[rank.is_work_analysed[kernels.rows]].sum())
        yield Family(
            families.FAMILIES[family], len(kernels), sum(times.values()), yes, no, analysed
        )


def _observe_kernels(rank: Rank) -> Iterator[Kernel]:
    work, lines = rank.index.work, rank.lines
    kernels = work[work.has_kind("kernel", "graph") & rank.is_work_analysed]
    times = kernels.sum_by_name(kernels.length)
    top = sorted(times, key=lambda name: -times[name])[: 2 * TOP_ROWS] if lines else []
    sources = {name: lines.locate_launches(kernels[kernels.are_named(name)]) for name in top}
    return (
        Kernel(name, n, times[name], sources.get(name)) for name, n in kernels.sum_by_name().items()
    )


def _observe_copies(rank: Rank) -> Iterator[Copies]:
    every = rank.index.work[rank.index.work.has_kind("memcpy")]
    columns = ["name", "direction", "source_memory", "target_memory"]
    kinds = rank.trace.activities.select(columns)[every.rows]
    for _, positions in split_by(number_rows(kinds, columns)):
        copies, (name, direction, *ends) = every[positions], kinds.row(int(positions[0]))
        size = None if UNKNOWN in copies.column("bytes") else int(copies.column("bytes").sum())
        analysed = int(copies.length[rank.is_work_analysed[copies.rows]].sum())
        kind = direction or "unknown", _name_memory(name, ends)
        yield Copies(*kind, len(copies), int(copies.length.sum()), size, analysed)


def _name_memory(name: str, ends: list[str | None]) -> str:
    if name.startswith("[CUDA Unified"):
        return "managed"
    on_device = "device" if set(ends) <= {"device", "array"} else "unknown"
    return next((kind for kind in ("pageable", "pinned", "managed") if kind in ends), on_device)


def _add_up_copies(rows: list[Copies], _job: Conclusions | None = None) -> list[Copies]:
    unsized = {(row.direction, row.memory) for row in rows if row.bytes is None}
    return [
        replace(row, bytes=None, bytes_per_s=None)
        if (row.direction, row.memory) in unsized
        else replace(
            row, bytes_per_s=(row.bytes or 0) * 1e9 / row.total_ns if row.total_ns else None
        )
        for row in add_up(rows, ("direction", "memory"), "total_ns")
    ]


FAMILIES = make_sums("families", _observe_families, ["family"], "total_ns")
KERNELS = make_sums("kernels", _observe_kernels, ["name"], "total_ns")
COPIES = Section("copies", _observe_copies, _add_up_copies, _add_up_copies)
