"""A launch's figures, from whichever of ncu's metrics were collected."""

import re
from collections.abc import Mapping

from gpuprof.readers.ncu import labels
from gpuprof.readers.ncu.records import DURATION, Advice, Record
from gpuprof.trace.replays import Flaw, Replay, Stall, count_blocks

Metrics = Mapping[str, float]

_LIMITERS = {
    "registers": "registers",
    "shared_mem": "shared memory",
    "barriers": "barriers",
    "warps": "block size",
    "blocks": "block size",  # so small that an SM runs out of slots for blocks
}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_TENSOR = re.compile(r"sm__ops_path_tensor_src_(\w+?)(_dst_[a-z]+\d+)?(_sparsity_off)?\.sum")
# Operations for an add or a multiply, of which a fused one does two. Halves come in pairs.
_PLAIN = {"d": ("fp64", 1), "f": ("fp32", 1), "h": ("fp16", 2)}
# Text logs have no names for the rules, so all formats go by the messages.
_FAULTS: dict[Flaw, str] = {
    "uncoalesced-access": r"(?i)uncoalesced global access",
    "bank-conflicts": r"(?i)way bank conflict|uncoalesced shared access",
    "small-grid": r"which is less than the GPU's \d+ multiprocessors",
    "low-occupancy": r"theoretical occupancy \S+ is limited|and measured achieved occupancy",
}


def derive_figures(record: Record, device: int) -> Replay:
    metrics, get = record.metrics, record.metrics.get
    duration = get(DURATION)
    read, written = (
        _first(metrics, f"dram__bytes_{way}.sum", f"dram__bytes_op_{way}.sum")
        for way in ("read", "write")
    )
    moved, rate = get("dram__bytes.sum"), get(labels.DRAM_RATE)
    if read is not None and written is not None:
        moved = read + written
    elif moved is None and rate is not None and duration:
        moved = rate * duration / 1e9
    if rate is None and moved is not None and duration:
        rate = moved * 1e9 / duration
    dram = _first(metrics, labels.DRAM, f"dram__throughput{labels.ELAPSED}")
    clock = _first(metrics, "smsp__cycles_elapsed.avg.per_second", labels.CLOCK)
    flops, precision, peak_per_cycle = _count_flops(metrics, clock, duration)
    conflicts, conflict_share = _count_conflicts(metrics)
    return Replay(
        name=record.name,
        mangled=record.mangled,
        device=device,
        calls=record.calls,
        grid=record.grid,
        block=record.block,
        duration_ns=_whole(duration),
        sm_percent=get(labels.SM),
        memory_percent=get(labels.MEMORY),
        dram_percent=dram,
        tensor_percent=get(f"sm__pipe_tensor_cycles_active{labels.ELAPSED}"),
        achieved_occupancy_percent=get(labels.ACHIEVED),
        theoretical_occupancy_percent=get(labels.THEORETICAL),
        occupancy_limiter=_find_limiter(metrics),
        registers=_whole(get("launch__registers_per_thread")),
        blocks=count_blocks(record.grid) or _whole(get("launch__grid_size")) or None,
        sms=_whole(_first(metrics, "launch__sm_count", "device__attribute_multiprocessor_count")),
        waves=get("launch__waves_per_multiprocessor"),
        clock_hz=clock or get("device__attribute_clock_rate", 0) * 1000 or None,
        dram_read_bytes=_whole(read),
        dram_write_bytes=_whole(written),
        bytes=_whole(moved),
        bytes_per_s=rate,
        peak_bytes_per_s=_find_bandwidth(metrics),
        flops=flops,
        precision=precision,
        peak_flops_per_s=peak_per_cycle * clock if peak_per_cycle and clock else None,
        stalls=_list_stalls(metrics),
        uncoalesced_share=_measure_excess(
            metrics,
            "memory_l2_theoretical_sectors_global",
            "memory_l2_sectors_global",
            "memory_l2_transactions_global",
        ),
        bank_conflicts=_whole(conflicts),
        bank_conflict_share=conflict_share,
        estimates=_gather_estimates(record.advice),
    )


def _first(metrics: Metrics, *names: str) -> float | None:
    return next((metrics[name] for name in names if name in metrics), None)


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def _find_limiter(metrics: Metrics) -> str | None:
    """Nothing limits a kernel that can fill its SMs."""
    limits = {own: metrics[key] for own in _LIMITERS if (key := labels.LIMIT + own) in metrics}
    if not limits or metrics.get(labels.THEORETICAL, 0) >= 100:
        return None
    least = (_LIMITERS[own] for own, blocks in limits.items() if blocks == min(limits.values()))
    return " and ".join(dict.fromkeys(least))


def _find_bandwidth(metrics: Metrics) -> float | None:
    get = metrics.get
    measured = get("dram__bytes.sum.peak_sustained", 0) * get(labels.METRICS["DRAM Frequency"], 0)
    khz, bits = (
        get(f"device__attribute_{n}", 0) for n in ("memory_clock_rate", "global_memory_bus_width")
    )
    return measured or 2 * khz * 1000 * bits / 8 or None


def _count_flops(
    metrics: Metrics, clock: float | None, duration: float | None
) -> tuple[float | None, str | None, float | None]:
    """The FLOP count, the dominant precision, and the peak FLOPs per cycle."""
    cycles = clock * duration / 1e9 if clock and duration else None
    paths: list[tuple[float, str, float | None]] = []
    for letter, (precision, width) in _PLAIN.items():
        counts = [_count_instructions(metrics, letter + op, cycles) for op in ("add", "mul", "fma")]
        if counts[2] is not None:
            fused = metrics.get(
                f"sm__sass_thread_inst_executed_op_{letter}fma_pred_on.sum.peak_sustained"
            )
            total = width * (sum(filter(None, counts)) + counts[2])
            paths.append((total, precision, fused and 2 * width * fused))
    tensors = [
        found for name in metrics if "_tensor_src_" in name and (found := _TENSOR.fullmatch(name))
    ]
    for found in tensors:
        stem = found[0].removesuffix(".sum")
        # A total's peak is the sparse one, and its dense part, if listed, is counted already.
        is_part = found[3] and f"{stem.removesuffix(found[3])}.sum" in metrics
        if not is_part and "sparsity" not in found[1]:
            paths.append((metrics[found[0]], found[1], _find_dense_peak(metrics, found)))
    is_unseen = not tensors and any(
        value for name, value in metrics.items() if name.startswith("sm__pipe_tensor")
    )
    if not paths or is_unseen:  # before 2025, nothing counts what tensor cores do
        return None, None, None
    most, precision, peak = max(paths, key=lambda path: path[0])
    return sum(path[0] for path in paths), precision if most else None, peak if most else None


def _find_dense_peak(metrics: Metrics, path: re.Match[str]) -> float | None:
    ending = f"_src_{path[1]}{path[2] or ''}_sparsity_off.sum.peak_sustained"
    dense = [value for name, value in metrics.items() if name.endswith(ending)]
    return max(dense) if dense else metrics.get(f"{path[0]}.peak_sustained")


def _count_instructions(metrics: Metrics, operation: str, cycles: float | None) -> float | None:
    stems = [f"{u}__sass_thread_inst_executed_op_{operation}_pred_on.sum" for u in ("smsp", "sm")]
    if (total := _first(metrics, *stems)) is not None:
        return total
    rate = _first(metrics, *(f"{stem}.per_cycle_elapsed" for stem in stems))
    return None if rate is None or cycles is None else rate * cycles


def _list_stalls(metrics: Metrics) -> list[Stall]:
    cycles = {
        found[1]: value
        for name, value in metrics.items()
        if "_issue_stalled_" in name and (found := _STALL.fullmatch(name))
    }
    whole = sum(cycles.values())
    cycles.pop("selected", None)  # the cycle in which it issues
    largest = sorted(cycles, key=lambda reason: (-cycles[reason], reason))[:3]
    return [Stall(r.replace("_", " "), cycles[r] / whole) for r in largest if cycles[r]]


def _measure_excess(metrics: Metrics, *names: str) -> float | None:
    """The share above the ideal. ncu has renamed these twice."""
    for name in names:
        ideal = _first(metrics, f"{name}_ideal", name.replace("memory_", "memory_ideal_"))
        if metrics.get(name) and ideal is not None:
            return max(1 - ideal / metrics[name], 0)
    return None


def _count_conflicts(metrics: Metrics) -> tuple[float | None, float | None]:
    """The hardware's counter also counts waits for other clients, so the code's own comes first."""
    names = "memory_l1_wavefronts_shared", "memory_l1_sectors_shared"
    if (share := _measure_excess(metrics, *names)) is not None:
        return share * (_first(metrics, *names) or 0), share
    for endings in ([""], ["_op_ld", "_op_st"]):
        conflicts, passes = (
            [
                metrics[n]
                for end in endings
                if (n := f"l1tex__data_{what}_mem_shared{end}.sum") in metrics
            ]
            for what in ("bank_conflicts_pipe_lsu", "pipe_lsu_wavefronts")
        )
        if conflicts:
            return sum(conflicts), min(sum(conflicts) / sum(passes), 1) if sum(passes) else None
    return None, None


def _gather_estimates(advice: list[Advice]) -> dict[Flaw, float | None]:
    found: dict[Flaw, float | None] = {}
    for fault, pattern in _FAULTS.items():
        if own := [a.percent for a in advice if re.search(pattern, " ".join(a.text.split()))]:
            found[fault] = max((p for p in own if p and 0 < p <= 100), default=None)
    return found
