"""What a comparison needs of one trace."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gpuprof.errors import GpuprofError
from gpuprof.measure import span_costs
from gpuprof.measure.claims import add_up_idle
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.idle import Gaps
from gpuprof.measure.pace import Timing, measure_timing
from gpuprof.measure.rank import Gpu, Rank, visit_ranks
from gpuprof.measure.side_by_side import run_side_by_side
from gpuprof.memory.blocks import list_devices
from gpuprof.protocol.settings import Settings
from gpuprof.protocol.timed_run import Spread, TimedRun
from gpuprof.roofline.calls import count_images
from gpuprof.trace.arrays import Ints, np, split_by, sum_by
from gpuprof.trace.classify import KERNEL_LAUNCH
from gpuprof.trace.events import Events
from gpuprof.trace.families import COMMUNICATION, FAMILIES, classify_kernel
from gpuprof.trace.index import Index
from gpuprof.trace.replays import Replay
from gpuprof.trace.selection import select_steps

# The breakdown's rows of idle time, and the cause of each.
IDLE_ROWS = {f"GPU idle: {cause}": str(cause) for cause in Cause}

_IDLE_NAMES = {cause: name for name, cause in IDLE_ROWS.items()}
_BUSY_PARTS = {
    "compute_ns": "GPU compute",
    "exposed_comm_ns": "exposed communication",
    "exposed_memory_ns": "exposed copies and memsets",
}


class Row(NamedTuple):
    table: str
    name: str
    ns: float  # what is compared
    calls: int = 0
    gpu_ns: int = 0  # launched by an operator or a module


@dataclass(frozen=True)
class Measure:
    """One rank's part of one run."""

    source: str
    rank: int | None
    gpus: list[str]
    profiler: str | None
    batch_size: int | None
    timing: Timing
    warm_up_steps: int  # left out of `timing` and `in_steps`
    span_ns: int | None
    in_steps: list[Row]
    whole: list[Row] | None  # only on request, where there are enough steps to do without it
    replays: Sequence[Replay] = ()
    stage: str | None = None  # if all its steps are prefill, or all decode
    per_step: Mapping[str, list[int]] = field(default_factory=dict)  # by a gate's metric
    unprofiled: Spread | None = None
    losses: Mapping[str, str] = field(default_factory=dict)  # messages, by their notice's code

    @property
    def steps(self) -> int:
        """The steady steps of all its processes."""
        return sum(map(len, self.timing.steps))


def measure(index: Index, batch_size: int | None, *, wants_whole: bool) -> list[Measure]:
    """`batch_size` is for a trace whose shapes do not give it."""
    trace = index.trace
    if trace.timed_runs:
        return [_take_timed_run(trace.source, run) for run in trace.timed_runs]
    if trace.extent is None and trace.totals.is_empty():
        raise GpuprofError(f"{trace.source} holds no times to compare. Profile the program again.")
    return visit_ranks(index, 0, partial(_measure_rank, batch_size, wants_whole))


def _measure_rank(batch_size: int | None, wants_whole: bool, rank: Rank) -> Measure:
    index, trace, steady = rank.index, rank.trace, rank.steps
    timing = measure_timing(rank)
    first = int(steady.column("index").min()) if len(steady) else 0
    bounds = _find_bounds(index.work) if len(index.work) else trace.extent
    bounds = _find_bounds(steady) if trace.is_cut_to_steps and len(steady) else bounds
    bounds = bounds if trace.has_start_times and trace.is_continuous else None
    used = trace.activities["device"].unique().drop_nulls().to_list()
    used = used or sorted({replay.device for replay in trace.replays})
    rows = _list_rows(select_steps(index, first), _find_bounds(steady)) if len(steady) else []
    return Measure(
        source=trace.source,
        rank=rank.number,
        gpus=[trace.devices[device].name for device in used if device in trace.devices],
        profiler=trace.profiler,
        batch_size=(count_images(index) or (batch_size,))[0],
        timing=timing,
        warm_up_steps=len(set(index.steps.column("index")) - set(steady.column("index"))),
        span_ns=bounds and bounds[1] - bounds[0],
        in_steps=rows,
        whole=_list_rows(index, bounds) if wants_whole or not len(steady) else None,
        replays=trace.replays,
        stage=kinds[0] if len(kinds := steady.series("kind").unique()) == 1 else None,
        per_step=_count_per_step(rank),
        unprofiled=rank.run.paid if rank.run and not trace.is_cut_to_steps else None,
        losses={notice.code: notice.message for notice in trace.notices if notice.loss},
    )


def _take_timed_run(source: str, run: TimedRun) -> Measure:
    timing = Timing(0, [], 0, 0, 0, None, None, [], False, Settings())
    memory = {"memory": [run.peak_bytes]} if run.peak_bytes else {}
    return Measure(
        source, 0, [], None, None, timing, 0, None, [], [], per_step=memory, unprofiled=run.steps
    )


def _count_per_step(rank: Rank) -> dict[str, list[int]]:
    """In each steady step, or else in all. What the trace cannot say is left out."""
    index, found = rank.index, {}

    def add_up(thread: Ints, time: Ints, values: Ints) -> list[int]:
        if not len(rank.steps):
            return [int(values.sum())]
        return list(
            sum_by(index.find_step(thread, time), values, len(index.steps))[
                rank.steps.rows
            ].tolist()
        )

    kernels, calls = index.work[index.work.has_kind("kernel", "graph")], index.calls
    if len(calls) or rank.trace.is_cpu_capture:
        found["launches"] = add_up(
            calls.thread, calls.start, calls.matches(KERNEL_LAUNCH).astype(np.int64)
        )
        found["syncs"] = add_up(calls.thread, calls.start, index.blocks.astype(np.int64))
    if kernels.is_launched.any():
        kernels = kernels[~index.has_family(kernels, COMMUNICATION)]  # which hold waits for others
        found["kernel-time"] = add_up(kernels.thread, kernels.launch_start, kernels.length)
    peaks = [(blocks.device is not None, blocks.peak[1]) for blocks in list_devices(index)]
    if peak := rank.settings.peak_bytes or max(peaks, default=(False, 0))[1]:
        found["memory"] = [peak]
    return found


def _find_bounds(events: Events) -> tuple[int, int]:
    return int(events.start.min()), int(events.end.max())


def _list_rows(index: Index, bounds: tuple[int, int] | None) -> list[Row]:
    breakdown, costs = run_side_by_side(
        index,
        lambda: list(_break_down(index, *bounds)) if bounds else [],
        lambda: _list_costs(index),
    )
    return [*breakdown, *costs]


def _list_costs(index: Index) -> list[Row]:
    work, kernels = index.work, index.work[index.work.has_kind("kernel", "graph")]
    ops, own = span_costs.measure_operators(index)
    modules, passes = span_costs.measure_modules(index)
    rows = [
        *_sum_rows("kernels", work, work.length),
        *(
            Row("families", FAMILIES[family], int(kernels.length[own].sum()), len(own))
            for family, own in split_by(index.families[kernels.rows])
        ),
        *_sum_rows("operators", ops, own["self_ns"], own["gpu_ns"]),
        *_sum_rows(
            "modules", modules, modules.length + passes.get("backward_ns", 0), passes["gpu_ns"]
        ),
    ]
    tables = {"gpu": "kernels", "ops": "operators", "modules": "modules"}
    for total in index.trace.totals.iter_rows(named=True):
        figures = total["name"], total["total_ns"] or 0, total["calls"] or 0
        if total["table"] in tables:
            rows.append(Row(tables[total["table"]], *figures))
        if total["kind"] == "kernel":
            rows.append(Row("families", classify_kernel(figures[0]), *figures[1:]))
    return rows


def _sum_rows(table: str, events: Events, ns: Ints, gpu_ns: Ints | None = None) -> list[Row]:
    calls, on_gpu = events.sum_by_name(), {} if gpu_ns is None else events.sum_by_name(gpu_ns)
    times = events.sum_by_name(ns).items()
    return [Row(table, name, time, calls[name], on_gpu.get(name, 0)) for name, time in times]


def _break_down(index: Index, start: int, end: int) -> Iterator[Row]:
    """Parts that add up to the time between the bounds: on the GPUs, or else on the host."""
    with closing(Rank(index, None, {})) as rank:
        gpus, times = rank.all_gpus, Counter[str]() if rank.all_gpus else rank.host_time.split()
    for gpu in gpus:
        times.update(_break_down_gpu(gpu, start, end))
    scale = max(len(np.unique(index.steps.process)), 1) / len(gpus) if gpus else 1
    return (Row("breakdown", name, round(ns * scale)) for name, ns in times.items())


def _break_down_gpu(gpu: Gpu, start: int, end: int) -> Counter[str]:
    rank, whole = gpu.rank, gpu.parts.split_one(start, end)
    times = Counter({title: whole[key] for key, title in _BUSY_PARTS.items()})
    gaps = Gaps(rank.index, rank.host, gpu.all_work, gpu.parts.busy, (start, end))
    for (cause, _), ns in add_up_idle(gaps).items():
        times[_IDLE_NAMES[cause]] += ns
    return times
