"""A roofline: each rank is observed by itself, and the observations merge."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from gpuprof import units
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.roofline.calls import find_calls
from gpuprof.roofline.kernels import Kernel, group_replays, match_kernels, place_kernel
from gpuprof.roofline.peaks import Given, Peaks, find_peaks
from gpuprof.roofline.rows import Row, list_rows, merge_rows, sort_rows
from gpuprof.trace import families
from gpuprof.trace.arrays import NONE, look_up, np, to_series
from gpuprof.trace.backward import find_recomputation
from gpuprof.trace.events import Events
from gpuprof.trace.model import Device
from gpuprof.trace.replays import Replay
from gpuprof.wording import counted, first_few, spell

NO_SHAPES = "operators without shapes"
_MOST_UNCOUNTED = 12
_FAIR_COVERAGE = 0.9


class Uncounted(msgspec.Struct, frozen=True):
    name: str  # a cause, or an operator whose cost is not known
    ns: int


class Roofline(msgspec.Struct, frozen=True):
    """The rows cover the whole trace, and the MFU covers the analysed time."""

    mfu: float | None
    hfu: float | None  # the hardware's utilisation, which also counts recomputation
    gpu_ns: int  # of all kernels, copies and memsets: those of the rows, and the uncounted
    uncounted_ns: int
    uncounted_share: float | None
    matrix_coverage: float | None  # of the matrix kernels' time, by the FLOPs that are counted
    uncounted: list[Uncounted]
    peaks: list[Peaks]
    rows: list[Row]
    kernels: list[Row]  # those that ncu replayed
    launches: list[Replay]
    unmatched_kernels: int  # that ncu replayed, and that the trace lacks


@dataclass
class Observation:
    rows: list[Row] = field(default_factory=list)
    uncounted: Counter[str] = field(default_factory=Counter)
    peaks: list[Peaks] = field(default_factory=list)
    times: Counter[str] = field(default_factory=Counter)
    kernels: list[Kernel] = field(default_factory=list)
    launches: list[Replay] = field(default_factory=list)
    gpus: dict[str, set[str]] = field(default_factory=dict)  # by kernel
    is_beside_trace: bool = False


def identify(gpu: Gpu) -> Device | None:
    """ROCm may number a GPU's work differently from its properties."""
    listed = set(gpu.rank.trace.devices.values())
    return gpu.known or (listed.pop() if len(listed) == 1 else None)


def list_peaks(rank: Rank, given: Given) -> dict[int, Peaks]:
    """The peaks of each device. The host is NONE."""
    found = {gpu.device: find_peaks(identify(gpu), given) for gpu in rank.all_gpus}
    return found or {NONE: find_peaks(None, given, "the CPU")}


def observe(rank: Rank, given: Given) -> Observation:
    index, trace, peaks = rank.index, rank.trace, list_peaks(rank, given)
    calls = index.once(find_calls)
    seen = Observation(launches=list(trace.replays))
    if trace.extent is None:
        seen.kernels = group_replays(trace.replays)
        for kernel in seen.kernels:
            used = {replay.device for replay in kernel.replays} & trace.devices.keys()
            seen.gpus[kernel.name] = {trace.devices[device].name for device in used}
        return seen
    work = index.work
    seen.is_beside_trace, seen.kernels = True, match_kernels(work, trace.replays)
    seen.gpus = {kernel.name: {own.gpu for own in peaks.values()} for kernel in seen.kernels}
    seen.rows, seen.peaks = list(list_rows(calls.frame, peaks)), list(peaks.values())
    seen.uncounted = _explain_uncounted(rank)
    is_analysed = (
        calls.launched(work[rank.is_work_analysed]) if len(work) else rank.is_analysed(calls.spans)
    )
    is_inside = is_analysed & (calls.frame["flops"] > 0).to_numpy()
    rated = [row for row in list_rows(calls.frame.filter(is_inside), peaks) if row.peak_flops_per_s]
    is_again = is_inside & calls.spans.start_inside(index.once(find_recomputation))
    again = list_rows(calls.frame.filter(is_again), peaks)
    matrix = work[index.has_family(work, *families.MATRIX_WORK) | work.has_kind("graph")]
    matrix = matrix[rank.is_work_analysed[matrix.rows]]
    matrix = matrix[matrix.is_launched | bool(len(rank.steps))]
    rates = {row.precision for row in rated} | {"fp32"}
    has_rate = calls.frame["precision"].is_in(list(filter(None, rates))) | bool(
        given.flops_per_s or not rated
    )
    is_rated = ((calls.frame["flops"] > 0) & has_rate).fill_null(False).to_numpy()
    place = "gpu" if len(work) else "host"
    seen.times[f"{place} at peak"] = round(sum(row.at_peak_flops_ns for row in rated))
    seen.times[f"{place} recomputed"] = round(sum(row.at_peak_flops_ns for row in again))
    seen.times[f"{place} analysed"] = sum(g.analysed_ns for g in rank.gpus) or rank.analysed_ns
    seen.times.update(
        gpu=int(work.length.sum()),
        matrix=int(matrix.length.sum()),
        covered=int(matrix.length[np.append(is_rated, False)[calls.owner[matrix.rows]]].sum()),
    )
    return seen


def _explain_uncounted(rank: Rank) -> Counter[str]:
    index, times = rank.index, Counter[str]()
    work, spans = index.work, index.all_spans
    work = work[index.once(find_calls).owner == NONE] if len(work) else work
    in_graph = np.append(index.calls.matches("GraphLaunch"), False)[work.launch]
    operator = index.launching_operators[work.rows]
    has_shapes = spans.series("shapes").gather(to_series(operator)).is_not_null().to_numpy()
    causes = {
        "communication": index.has_family(work, families.COMMUNICATION),
        "CUDA graphs": in_graph | work.has_kind("graph"),
        "copies and memsets": work.has_kind("memcpy", "memset"),
        "kernels outside any operator": operator == NONE,
        NO_SHAPES: ~has_shapes,
    }
    is_left = np.ones(len(work), dtype=bool)
    for cause, is_own in causes.items():
        times[cause] = int(work.length[is_left & is_own].sum())
        is_left &= ~is_own
    launchers: Events = spans[look_up(operator, np.flatnonzero(is_left))]
    times.update(launchers.sum_by_name(work.length[is_left]))
    return +times


def merge(parts: Sequence[Observation]) -> Observation:
    whole = Observation(is_beside_trace=any(part.is_beside_trace for part in parts))
    by_name: dict[str, Kernel] = {}
    for part in parts:
        whole.uncounted.update(part.uncounted)
        whole.times.update(part.times)
        whole.peaks += [
            peaks for n, peaks in enumerate(part.peaks) if peaks not in whole.peaks + part.peaks[:n]
        ]
        for name, gpus in part.gpus.items():
            whole.gpus.setdefault(name, set()).update(gpus)
        # Beside traces, every rank has the same launches.
        whole.launches = part.launches if part.is_beside_trace else whole.launches + part.launches
        for own in part.kernels:
            if other := by_name.get(own.name):
                replays = own.replays if part.is_beside_trace else other.replays + own.replays
                own = Kernel(own.name, own.calls + other.calls, own.ns + other.ns, replays)
            by_name[own.name] = own
    whole.rows = merge_rows(row for part in parts for row in part.rows)
    whole.kernels = list(by_name.values())
    return whole


def conclude(parts: Sequence[Observation]) -> Roofline:
    seen = merge(parts)
    times, uncounted = seen.times, seen.uncounted
    replayed = sort_rows(
        place_kernel(kernel, first_few(sorted(seen.gpus[kernel.name]))) for kernel in seen.kernels
    )
    counters = {row.name: row.counters for row in replayed}
    # Beside GPUs, a process that uses none is a front end, and no part of the MFU.
    place = "gpu" if times["gpu"] else "host"
    at_peak, analysed = times[f"{place} at peak"], times[f"{place} analysed"]
    rows = [row for row in seen.rows if row.gpu_ns or place == "host"]
    rows = [replace(row, counters=counters.get(row.kernel or "")) for row in rows]
    whole = times["gpu"] or sum(row.gpu_ns for row in replayed)
    if replayed and not rows:
        rest = whole - sum(row.gpu_ns for row in replayed)
        rows, uncounted = replayed, +Counter({"work that ncu did not replay": rest})
    largest = sorted(uncounted.items(), key=lambda item: (-item[1], item[0]))
    if rest := sum(ns for _, ns in largest[_MOST_UNCOUNTED:]):
        largest[_MOST_UNCOUNTED:] = [("other operators", rest)]
    matched = {replay.name for kernel in seen.kernels for replay in kernel.replays}
    return Roofline(
        mfu=(at_peak - times[f"{place} recomputed"]) / analysed if at_peak and analysed else None,
        hfu=at_peak / analysed if at_peak and analysed else None,
        gpu_ns=whole,
        uncounted_ns=uncounted.total(),
        uncounted_share=uncounted.total() / whole if whole else None,
        matrix_coverage=times["covered"] / times["matrix"] if times["matrix"] else None,
        uncounted=[Uncounted(*item) for item in largest],
        peaks=seen.peaks,
        rows=rows,
        kernels=replayed,
        launches=seen.launches,
        unmatched_kernels=sum(k.name not in matched for k in group_replays(seen.launches)),
    )


def state_mfu(roofline: Roofline) -> str:
    if roofline.mfu is None:
        return ""
    least = "at least " if (roofline.matrix_coverage or 1) < 0.995 else ""
    text = f"MFU {least}{units.share(roofline.mfu)}"
    if roofline.hfu and roofline.hfu > roofline.mfu:
        text += f" (with recomputation, the hardware's utilisation is {units.share(roofline.hfu)})"
    return text


def doubt_mfu(roofline: Roofline) -> Iterator[str]:
    if (roofline.hfu or 0) > 1:
        yield "The MFU is above 100%, so a peak, a precision or the trace's times are wrong."
    if roofline.launches and roofline.peaks and not roofline.kernels:
        yield "None of Nsight Compute's kernels is in the trace. Are they of the same program?"
    elif roofline.unmatched_kernels:
        yield (
            f"Left out {counted(roofline.unmatched_kernels, 'kernel')} of Nsight Compute's that "
            "the trace does not have. Give the report by itself to see them all."
        )


def list_doubts(roofline: Roofline) -> Iterator[str]:
    yield from doubt_mfu(roofline)
    if roofline.mfu and (coverage := roofline.matrix_coverage or 1) < _FAIR_COVERAGE:
        yield (
            f"The MFU is too low: only {units.share(coverage)} of the matrix kernels' time has "
            "counted FLOPs. Work in CUDA graphs and in custom operators has no shapes to count."
        )
    if any(max(r.sm_percent or 0, r.memory_percent or 0) > 100 for r in roofline.launches):
        yield "In doubt: a launch is above 100% of a peak, so ncu's passes over it disagree."
    doubtful = [row for row in roofline.rows if row.doubt]
    for doubt, count in Counter(row.doubt for row in doubtful).items():
        names = list(dict.fromkeys(row.name[:60] for row in doubtful if row.doubt == doubt))
        verb = "is" if count == 1 else "are"
        yield f"In doubt: {counted(count, 'row')} ({first_few(names)}) {verb} {doubt}."
    unplaced = [row for row in roofline.rows if row.bound is None and row not in roofline.kernels]
    if gpus := list(dict.fromkeys(row.gpu for row in unplaced)):
        kinds = {row.precision or "an unknown precision" for row in unplaced}
        has_some = any(peaks.bytes_per_s for peaks in roofline.peaks)
        what = f" at {first_few(sorted(kinds))}" if has_some else ""
        yield (
            f"The peaks of {first_few(gpus)}{what} are not known, so there are rates but no "
            f"limits. Give {spell('--peak-flops')} and {spell('--peak-bandwidth')}."
        )
    has_no_shapes = any(part.name == NO_SHAPES for part in roofline.uncounted)
    if not roofline.rows and (has_no_shapes or not roofline.gpu_ns) and not roofline.launches:
        yield (
            f"No shapes were recorded. PyTorch's are, with {spell('--shapes')} "
            "(record_shapes=True)."
        )
    elif not roofline.rows and not roofline.launches:
        yield "No GPU work could be counted. `gpuprof run --backend ncu` measures any CUDA kernel."
