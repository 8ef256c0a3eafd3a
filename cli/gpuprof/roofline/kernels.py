"""Nsight Compute's launches by kernel, and the kernels of a trace that they belong to."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpuprof.roofline.peaks import LATENCY_NS
from gpuprof.roofline.rows import GOOD_PERCENT, Bound, Row
from gpuprof.trace import families
from gpuprof.trace.events import Work
from gpuprof.trace.replays import Replay, Stall
from gpuprof.trace.spelling import base_name, without_spelling

# Figures that are means over a kernel's time, and those that are means over its launches.
_RATES = (
    *("sm_percent", "memory_percent", "dram_percent", "tensor_percent", "clock_hz"),
    *("achieved_occupancy_percent", "theoretical_occupancy_percent", "waves"),
    *("bytes_per_s", "peak_bytes_per_s", "uncoalesced_share", "bank_conflict_share"),
)
_TRAFFIC = ("bytes", "dram_read_bytes", "dram_write_bytes")
_AMOUNTS = ("duration_ns", "flops", "bank_conflicts", *_TRAFFIC)


class Kernel(NamedTuple):
    """With its name, calls and time in the trace, if there is one."""

    name: str
    calls: int
    ns: int
    replays: list[Replay]


def group_replays(replays: Iterable[Replay]) -> list[Kernel]:
    """Launches that have no duration, as after a failure, count for nothing."""
    groups = defaultdict(list)
    for replay in replays:
        if replay.duration_ns:
            groups[replay.name].append(replay)
    return [
        Kernel(name, sum(r.calls for r in own), sum(map(weigh, own)), own)
        for name, own in groups.items()
    ]


def weigh(replay: Replay) -> int:
    return (replay.duration_ns or 0) * replay.calls


def match_kernels(work: Work, replays: Sequence[Replay]) -> list[Kernel]:
    """The trace's kernels that ncu replayed. A bare name will do if neither side has two of it."""
    if not replays:
        return []
    from gpuprof.system import demangler

    work, profiled = work[work.has_kind("kernel")], group_replays(replays)
    calls, times = work.sum_by_name(), work.sum_by_name(work.length)
    mangled = [kernel.replays[0].mangled or "" for kernel in profiled]
    plain = demangler.demangle(set(filter(demangler.is_mangled, mangled)))
    by_key = {
        _simplify(name): kernel
        for kernel, symbol in zip(profiled, mangled, strict=True)
        for name in (kernel.name, plain.get(symbol, kernel.name))
    }
    theirs = Counter(base_name(kernel.name) for kernel in profiled)
    own = Counter(map(base_name, calls))
    by_base = {b: k for k in profiled if theirs[b := base_name(k.name)] == own[b] == 1}
    found = []
    for name in calls:
        kernel = by_key.get(_simplify(name))
        if not kernel and (kernel := by_base.get(base_name(name))):
            kernel = None if "<" in name and "<" in kernel.name else kernel  # another instance
        if kernel:
            found.append(Kernel(name, calls[name], times[name], kernel.replays))
    return found


def _simplify(name: str) -> str:
    """ncu's logs drop namespaces."""
    return re.sub(r"(\b\w+)?::", "", without_spelling(name))


def average(replays: Sequence[Replay]) -> Replay:
    """What has no mean is that of the longest launch."""

    def find_mean(field: str, weights: Iterable[int]) -> Any:
        pairs = zip((getattr(replay, field) for replay in replays), weights, strict=True)
        known = [(value, weight) for value, weight in pairs if value is not None]
        if not (whole := sum(weight for _, weight in known)):
            return None
        mean = sum(value * weight for value, weight in known) / whole
        return round(mean) if field in _AMOUNTS and field != "flops" else mean

    stalls: defaultdict[str, float] = defaultdict(float)
    sampled = sum(weigh(replay) for replay in replays if replay.stalls)
    for replay in replays:
        for stall in replay.stalls:
            stalls[stall.reason] += stall.share * weigh(replay) / sampled
    return replace(
        max(replays, key=weigh),
        calls=sum(replay.calls for replay in replays),
        stalls=[Stall(*item) for item in sorted(stalls.items(), key=lambda item: -item[1])[:3]],
        **{field: find_mean(field, map(weigh, replays)) for field in _RATES},
        **{field: find_mean(field, (r.calls for r in replays)) for field in _AMOUNTS},
    )


def place_kernel(kernel: Kernel, gpu: str) -> Row:
    """As ncu judges: by its busiest unit, and by latency if none is busy."""
    mean, share = average(kernel.replays), kernel.ns / sum(map(weigh, kernel.replays))
    # A trace's launches may be of other sizes, so amounts are only those that ncu measured.
    is_own = share == 1 and kernel.calls == mean.calls
    compute, memory = mean.sm_percent, mean.memory_percent
    row = Row(
        name=kernel.name,
        family=families.classify_kernel(kernel.name),
        precision=mean.precision,
        gpu=gpu,
        calls=kernel.calls,
        gpu_ns=kernel.ns,
        time_ns=kernel.ns,
        flops=mean.flops * kernel.calls if is_own and mean.flops is not None else None,
        bytes=mean.bytes * kernel.calls if is_own and mean.bytes is not None else None,
        flops_per_s=mean.flops * 1e9 / mean.duration_ns
        if mean.flops and mean.duration_ns
        else None,
        bytes_per_s=mean.bytes_per_s,
        intensity=mean.flops / mean.bytes if mean.flops and mean.bytes else None,
        peak_flops_per_s=mean.peak_flops_per_s,
        peak_bytes_per_s=mean.peak_bytes_per_s,
        kernel=kernel.name,
        counters=mean,
    )
    if compute is None or memory is None:
        return row
    percent = max(compute, memory)
    least = max(kernel.ns * percent / 100, kernel.calls * LATENCY_NS)
    bound: Bound = "compute" if compute > memory else "memory"
    return replace(
        row,
        bound="latency" if percent < GOOD_PERCENT else bound,
        percent_of_peak=percent,
        recoverable_ns=round(max(kernel.ns - least, 0)),
        doubt="above the peak: ncu's passes disagree" if percent > 100 else None,
    )
