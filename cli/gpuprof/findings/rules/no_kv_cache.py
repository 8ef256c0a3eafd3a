from dataclasses import replace

import polars as pl

from gpuprof.findings.advice import Advice
from gpuprof.findings.base import Fault, Rule, quicken, spread_savings
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.protocol.labels import FORWARD
from gpuprof.protocol.settings import NO_CACHE, Settings
from gpuprof.roofline.calls import find_calls
from gpuprof.roofline.peaks import LATENCY_NS, Given, find_peaks
from gpuprof.roofline.result import identify
from gpuprof.roofline.rows import GOOD_PERCENT
from gpuprof.trace.arrays import np, sum_by

_WITH_WEIGHTS = ("aten::mm", "aten::addmm")  # attention's own products grow with a cache too


def _count_tokens(rank: Rank) -> int | None:
    """Its mean length, if every step's products have one more row than the last one's."""
    index, steps = rank.index, rank.steps
    if index.is_training or len(steps) < 4:
        return None
    calls = index.once(find_calls)
    is_own = calls.spans.are_named(*_WITH_WEIGHTS)
    step = index.find_step(calls.spans.thread[is_own], calls.spans.start[is_own])
    flops = calls.frame["flops"].to_numpy()[is_own].astype(np.int64)
    flops = sum_by(step, flops, len(index.steps))[steps.rows]
    more = np.median(growth := np.diff(flops))
    # A new request starts again.
    is_even = more > 0 and np.isclose(growth, more, rtol=0.01).mean() > 0.75
    return round(flops.mean() / more) if is_even else None


def _advise(job: Settings) -> Advice:
    if job.uses_generate:
        return Advice("Give `generate` `use_cache=True`.", "kv-cache")
    return Advice(
        "Keep each layer's keys and values, and give the model only the newest token. With "
        "transformers, that is `use_cache=True` and the last call's `past_key_values`."
    )


def _report(rank: Rank, ns: int, tokens: int | None) -> Fault:
    length = f"about {tokens:,} tokens" if tokens else "every earlier token"
    evidence = (
        f"It decodes without a KV cache: each step runs the model on {length} again, for "
        f"{rank.scale.time(ns)}."
    )
    return Fault(ns, evidence, *_advise(rank.settings))


def _on_gpu(gpu: Gpu) -> Fault | None:
    tokens = _count_tokens(gpu.rank)
    if not tokens and gpu.rank.settings.cache != NO_CACHE:
        return None
    fault = _report(gpu.rank, gpu.times["compute_ns"], tokens)
    bandwidth = find_peaks(identify(gpu), Given()).bytes_per_s
    if not (tokens and bandwidth):
        return replace(fault, avoidable=gpu.busy_share)
    # For one token, a product still reads its weights, and attention the cache.
    calls, ns = gpu.rank.index.once(find_calls), pl.col("gpu_ns")
    reading = pl.col("bytes") * (pl.col("flops") > 0) * 1e11 / GOOD_PERCENT / bandwidth
    saved = (ns - pl.max_horizontal(ns / tokens, reading, LATENCY_NS)).clip(0)
    frame = calls.frame.with_row_index("call").filter(calls.launched(gpu.work))
    return quicken(gpu, spread_savings(gpu, frame.select("call", ns=saved)), fault)


def _on_host(rank: Rank) -> Fault | None:
    tokens, time = _count_tokens(rank), rank.host_time
    if not tokens and rank.settings.cache != NO_CACHE:
        return None
    is_own = time.is_in(FORWARD) | (not time.is_in(FORWARD).any())
    return _report(rank, int(time.in_operators[is_own].sum()), tokens)


RULE = Rule(
    "no-kv-cache",
    "a cache",
    on_gpu=_on_gpu,
    on_host=_on_host,
    unpredictable="that takes shapes (--shapes), and a GPU whose peaks are known",
)
