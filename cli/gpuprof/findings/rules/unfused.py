from collections import Counter

import polars as pl

from gpuprof.findings.advice import advise_compiling
from gpuprof.findings.base import Fault, Rule, describe_places, quicken, spread_savings
from gpuprof.findings.rules.unfused_optimizer import select_updates
from gpuprof.measure.rank import Gpu
from gpuprof.roofline.arguments import PRECISION_BYTES
from gpuprof.roofline.calls import find_calls
from gpuprof.roofline.peaks import LATENCY_NS
from gpuprof.roofline.traffic import REDUCTION
from gpuprof.trace.arrays import np, sum_by
from gpuprof.trace.classify import stem
from gpuprof.trace.phases import find_phases

_LONGEST_LIST = 6
_SHORTEST_RUN = 4
_BY_HAND = (
    "Write them as one kernel, or move them into compiled code, so that the data is read once."
)


def select_chains(gpu: Gpu) -> pl.DataFrame:
    """The calls in chains. Kernels that take little more than their start are a matter of
    launches."""
    calls = gpu.rank.index.once(find_calls)
    frame = calls.frame.with_row_index("call")
    frame = frame.with_columns(chain=calls.chains, start=calls.spans.start)
    is_long = pl.col("gpu_ns").mean().over("chain") > 2 * LATENCY_NS
    frame = frame.filter(calls.launched(gpu.work[~select_updates(gpu)]))
    return frame.filter(pl.len().over("chain") > 1, is_long)


def _estimate_fused_ns() -> pl.Expr:
    """Each operator is taken to feed the next, so fusing spares the write and the read between.

    Other inputs are still read, and a chain is no quicker than its longest operator.
    """
    time, moved = pl.col("gpu_ns"), pl.col("bytes")
    width = pl.col("precision").replace_strict(PRECISION_BYTES, default=1, return_dtype=pl.Int64)
    # A reduction hands on next to nothing, but may share its input with the next.
    passes = pl.when(pl.col("family") == REDUCTION).then(1).otherwise(2)
    spared = (pl.col("elements") * width * passes).shift().sum()
    moving = ((moved.sum() - spared) / (moved / time).max()).fill_nan(None)
    return pl.max_horizontal(time.max(), moving)


def _explain_by_kernels(gpu: Gpu) -> Fault | None:
    """Without shapes, a chain is a run of torch's own elementwise kernels."""
    work, index = gpu.work[gpu.work.has_kind("kernel") & ~select_updates(gpu)], gpu.rank.index
    work = work[np.lexsort((work.start, work.column("stream")))]
    is_own = work.matches(r"at::native::(\w+_)?elementwise_kernel")
    chain = np.cumsum(~is_own)[is_own]
    counts, ns_in_run = np.bincount(chain)[chain], np.bincount(chain, work.length[is_own])[chain]
    work = work[is_own][(counts >= _SHORTEST_RUN) & (ns_in_run > 2 * LATENCY_NS * counts)]
    if not len(work):
        return None
    phases, places = find_phases(index), Counter[str | None]()
    around = phases.on_processes.find_innermost(work.process, work.launch_start)
    times = sum_by(around + 1, work.length, len(phases) + 1)
    used = np.flatnonzero(times)
    for name, ns in zip(phases.name_at(used - 1), times[used].tolist(), strict=True):
        places[name and stem(name)] += ns
    lost, place = gpu.measure(work), places.most_common(1)[0][0]
    evidence = (
        f"Elementwise kernels ran back to back for {gpu.scale.time(lost)}, in "
        f"{gpu.scale.count(len(work), 'kernel')}{f' from {describe_places(places)}' * bool(place)}."
    )
    advice = advise_compiling(gpu.rank, _BY_HAND)
    # A tensor may pass through only two of them, and fusing two spares half of the traffic.
    return Fault(lost, evidence, *advice, source=gpu.locate(work), avoidable=gpu.busy_share / 2)


def _explain(gpu: Gpu) -> Fault | None:
    if not gpu.rank.index.once(find_calls).frame.height:
        return _explain_by_kernels(gpu)
    if not (calls := select_chains(gpu)).height:
        return None
    time = pl.col("gpu_ns")
    chains = (
        calls.sort("start")
        .group_by("chain")
        .agg(
            pl.col("name").cast(pl.String).str.strip_prefix("aten::"),
            ns=time.sum(),
            gain=(time.sum() - _estimate_fused_ns()).round(),
        )
    )
    kinds = chains.group_by("name").agg(pl.col("gain").sum(), first=pl.col("chain").min())
    names = kinds.sort("gain", "first")["name"][-1].to_list()
    listed = ", ".join([*names[:_LONGEST_LIST], *["…"] * (len(names) > _LONGEST_LIST)])
    evidence = (
        f"Memory-bound operators on tensors of one size ran back to back for "
        f"{gpu.scale.time(int(chains['ns'].sum()))}, in {gpu.scale.count(chains.height, 'chain')}, "
        f"led by `{listed}`."
    )
    saved = calls.join(chains, on="chain").select("call", ns=time * pl.col("gain") / pl.col("ns"))
    fault = Fault(int(chains["ns"].sum()), evidence, *advise_compiling(gpu.rank, _BY_HAND))
    return quicken(gpu, spread_savings(gpu, saved), fault)


RULE = Rule(
    "unfused",
    "each chain as one kernel",
    on_gpu=_explain,
    unpredictable="the trace has no shapes, which say what fusing would spare",
)
