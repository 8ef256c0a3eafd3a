"""A place on the roofline for each operator and shape."""

import re
from collections.abc import Iterable, Iterator, Mapping
from math import inf
from typing import Any, Literal

import msgspec
import polars as pl
from msgspec.structs import replace

from gpuprof.roofline.arguments import PRECISION_BYTES
from gpuprof.roofline.peaks import LATENCY_NS, Peaks
from gpuprof.roofline.traffic import is_compiled
from gpuprof.trace import families
from gpuprof.trace.replays import Replay

Bound = Literal["compute", "memory", "latency"]

Reason = Literal["small", "strided", "unaligned", "other-kernels", "no-tensor-cores"]
GOOD_PERCENT = 60  # of its limit: about what well-tuned work reaches
BRIEF_NS = 5 * LATENCY_NS  # starting a few kernels explains no call that is longer
_TILE_ELEMENTS = 128 * 128  # of the result, for a block of a fast matrix kernel
_LABELS = ("name", "shapes", "family", "precision")
_KEYS = (*_LABELS, "device", "flops", "bytes", "elements", "unaligned")
_NOT_VECTORISED = re.compile(r"(::|unrolled_)elementwise_kernel<")


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """Amounts are totals over its calls."""

    name: str
    shapes: str | None = None
    family: str
    precision: str | None
    gpu: str
    calls: int
    gpu_ns: int
    time_ns: int  # the same, or the host's in a trace without a GPU
    flops: float | None
    bytes: int | None
    bytes_at_least: bool = False  # they may be up to twice as many
    flops_per_s: float | None = None
    bytes_per_s: float | None = None
    intensity: float | None = None  # FLOPs for each byte
    peak_flops_per_s: float | None = None
    peak_bytes_per_s: float | None = None
    bound: Bound | None = None
    percent_of_peak: float | None = None
    recoverable_ns: int | None = None  # by reaching the limit
    kernel: str | None = None  # the longest
    reason: str | None = None  # the likely one, if it is far below its limit
    reason_id: Reason | None = None
    doubt: str | None = None
    counters: Replay | None = None  # the mean of ncu's launches of that kernel

    def with_rates(self) -> "Row":
        per_s = 1e9 / self.time_ns if self.time_ns else 0
        return replace(
            self,
            flops_per_s=self.flops * per_s if self.flops else None,
            bytes_per_s=self.bytes * per_s if self.bytes else None,
            intensity=self.flops / self.bytes if self.flops and self.bytes else None,
        )

    @property
    def at_peak_flops_ns(self) -> float:
        return (self.flops or 0) * 1e9 / self.peak_flops_per_s if self.peak_flops_per_s else 0


def list_rows(calls: pl.DataFrame, peaks: Mapping[int, Peaks]) -> Iterator[Row]:
    """`peaks` is by device."""
    groups = calls.group_by(_KEYS).agg(
        pl.col("gpu_ns", "time_ns", "matrix_ns").sum(),
        pl.col("kernel").get(pl.col("time_ns").arg_max()),
        calls=pl.len(),
    )
    placed = []
    for group in groups.iter_rows(named=True):
        own, count = peaks[group["device"]], group["calls"]
        row = Row(
            **{key: group[key] for key in (*_LABELS, "calls", "gpu_ns", "time_ns", "kernel")},
            gpu=own.gpu,
            flops=group["flops"] * count,
            bytes=group["bytes"] and round(group["bytes"] * count),
            bytes_at_least=is_compiled(group["name"]),
            peak_bytes_per_s=own.bytes_per_s,
        )
        if row.flops:
            precision = _choose_precision(row, own)
            row = replace(row, precision=precision, peak_flops_per_s=own.find_flop_rate(precision))
        placed.append((place(row), group))
    aligned = [row for row, group in placed if row.flops and not group["unaligned"]]
    for row, group in placed:
        is_slow = row.gpu_ns and (row.percent_of_peak or 100) < GOOD_PERCENT
        guess = _guess_reason(row, group, peaks[group["device"]], aligned) if is_slow else None
        yield replace(row, reason_id=guess[0], reason=guess[1]) if guess else row


def place(row: Row) -> Row:
    """Matrix work has a bound only with both peaks, since either may be what limits it."""
    row = row.with_rates()
    if not (row.peak_flops_per_s if row.flops else row.peak_bytes_per_s) or not row.time_ns:
        return row
    computing, moving = row.at_peak_flops_ns, (row.bytes or 0) * 1e9 / (row.peak_bytes_per_s or inf)
    least, starting = max(computing, moving), row.calls * LATENCY_NS if row.gpu_ns else 0
    is_small = least < starting and row.time_ns <= row.calls * BRIEF_NS
    bound: Bound = "latency" if is_small else "compute" if computing >= moving else "memory"
    doubt = None
    if computing > row.time_ns:
        doubt = "above the peak FLOP/s: a wrong peak or precision, or a shortcut such as Winograd"
    elif moving > row.time_ns:
        doubt = "above the peak bandwidth: data in the cache, a broadcast input, or a wrong peak"
    row = replace(row, percent_of_peak=100 * least / row.time_ns, doubt=doubt)
    gain = round(max(row.time_ns - max(least, starting), 0))
    return replace(row, bound=bound, recoverable_ns=gain) if row.peak_bytes_per_s else row


def merge_rows(rows: Iterable[Row]) -> list[Row]:
    """Add up the rows of several ranks, the largest gain first."""
    merged: dict[tuple[Any, ...], Row] = {}
    for row in rows:
        key = row.name, row.shapes, row.precision, row.gpu, round((row.flops or 0) / row.calls)
        if other := merged.get(key):
            amounts = ("calls", "gpu_ns", "time_ns", "flops", "bytes")
            sums = {n: (getattr(row, n) or 0) + (getattr(other, n) or 0) for n in amounts}
            longer = max(row, other, key=lambda own: own.time_ns)
            row = place(replace(longer, **sums | {"bytes": sums["bytes"] or None}))
        merged[key] = row
    return sort_rows(merged.values())


def sort_rows(rows: Iterable[Row]) -> list[Row]:
    return sorted(
        rows, key=lambda r: (-(r.recoverable_ns or 0), -r.time_ns, r.name, r.shapes or "")
    )


def _choose_precision(row: Row, peaks: Peaks) -> str | None:
    """A kernel's name may not say that it uses tensor cores, but a rate beyond float32's does."""
    rates = peaks.flops_per_s
    if row.precision != "fp32" or not {"fp32", "tf32"} <= rates.keys():
        return row.precision
    is_beyond = (row.flops or 0) * 1e9 > rates["fp32"] * row.time_ns
    is_unknown = families.tensor_cores(row.kernel or "") == "unknown"
    return "tf32" if is_beyond and is_unknown and row.family != families.CONVOLUTION else "fp32"


def _guess_reason(
    row: Row, group: Mapping[str, Any], peaks: Peaks, aligned: list[Row]
) -> tuple[Reason, str] | None:
    kernel, width = row.kernel or "", PRECISION_BYTES.get(row.precision or "", 4)
    if row.bound == "latency":
        return "small", "each call is too small to fill the GPU"
    if not row.flops:
        is_plain = _NOT_VECTORISED.search(kernel)
        return (
            ("strided", "strided, broadcast or mixed-type inputs prevent wide loads")
            if is_plain
            else None
        )
    has_tensor_cores = row.precision not in (None, "fp32", "fp64")
    if has_tensor_cores and not _is_alignment_ruled_out(row, aligned):
        if group["unaligned"]:
            return (
                "unaligned",
                f"a dimension of {group['unaligned']} is not a multiple of {16 // width}",
            )
        narrow = re.search(r"_align([124])(?!\d)", kernel)
        if narrow and int(narrow[1]) * width < 16:
            return (
                "unaligned",
                f"its kernel is for dimensions that are not multiples of {16 // width}",
            )
    if (others := 1 - group["matrix_ns"] / row.gpu_ns) > 1 / 3:
        return (
            "other-kernels",
            f"{others:.0%} of its time is in other kernels, such as layout changes or a bias",
        )
    if has_tensor_cores and families.tensor_cores(kernel) == "no":
        return "no-tensor-cores", "its kernel does not use tensor cores"
    if peaks.sms and group["elements"] < peaks.sms * _TILE_ELEMENTS / 2:
        return "small", f"its result is too small to share among {peaks.sms} SMs"
    return None


def _is_alignment_ruled_out(row: Row, aligned: list[Row]) -> bool:
    """Calls of about its size that are aligned are no quicker."""
    size = (row.flops or 0) / row.calls
    peers = [
        other.percent_of_peak or 0
        for other in aligned
        if (other.name, other.precision) == (row.name, row.precision)
        and other is not row
        and 0.8 < (other.flops or 0) / other.calls / size < 1.25
    ]
    return bool(peers) and max(peers) < 1.2 * (row.percent_of_peak or 0)
