import polars as pl

from gpuprof.findings.advice import Advice, advise_channels_last, advise_compiling, phrase
from gpuprof.findings.base import Fault, Rule, quicken, spread_savings
from gpuprof.findings.rules.unfused import select_chains
from gpuprof.findings.rules.unfused_optimizer import select_updates
from gpuprof.measure.rank import Gpu
from gpuprof.roofline.arguments import PRECISION_BYTES
from gpuprof.roofline.calls import find_calls
from gpuprof.roofline.peaks import Given, find_peaks
from gpuprof.roofline.result import identify
from gpuprof.roofline.rows import BRIEF_NS, GOOD_PERCENT, Row, list_rows
from gpuprof.trace import families
from gpuprof.trace.names import quote, shorten_shapes
from gpuprof.wording import quote_command

_FAR_PERCENT = GOOD_PERCENT / 2


def _select_calls(gpu: Gpu) -> pl.DataFrame:
    """Leaves out the time that other findings answer for: chains and layout changes."""
    calls = gpu.rank.index.once(find_calls)
    frame = calls.frame.with_row_index("call").filter(
        calls.launched(gpu.work[~select_updates(gpu)])
    )
    frame = frame.join(select_chains(gpu), on="call", how="anti")
    own_ns = pl.when(pl.col("matrix_ns") > 0).then("matrix_ns").otherwise("gpu_ns")
    return frame.with_columns(gpu_ns=own_ns, time_ns=own_ns, device=gpu.device)


def _find_percent(row: Row) -> float:
    """The highest share of its peak that the row may have reached."""
    return (row.percent_of_peak or 100) * (2 if row.bytes_at_least else 1)


def _estimate_gain(row: Row) -> int:
    reachable = max(row.gpu_ns * _find_percent(row) / GOOD_PERCENT, row.calls * BRIEF_NS)
    return max(round(row.gpu_ns - reachable), 0)


def _describe(row: Row, gpu: Gpu) -> str:
    shapes = shorten_shapes(row.shapes)[:80]
    most = "most " if row.bytes_at_least else ""
    text = (
        f"{quote(row.name)} on {shapes} takes {gpu.scale.time(row.gpu_ns)}, at "
        f"{most}{_find_percent(row):.0f}% of the {row.bound} peak"
    )
    return f"{text}, probably because {row.reason}." if row.reason else f"{text}."


def _advise(row: Row, gpu: Gpu) -> Advice:
    job = gpu.rank.settings
    if row.reason_id == "unaligned":
        return Advice(
            f"Pad that dimension to a multiple of {16 // PRECISION_BYTES[row.precision or '']}."
        )
    if row.reason_id == "small":
        return Advice("Give each call more work, with a larger batch.")
    if row.family == families.ATTENTION:
        return Advice("Compare attention's other back ends, with `torch.nn.attention.sdpa_kernel`.")
    if row.family == families.CONVOLUTION and row.reason_id == "other-kernels":
        return advise_channels_last(job)
    if row.family == families.CONVOLUTION and not job.tunes_convolutions:
        plain = "If the shapes stay the same, set `torch.backends.cudnn.benchmark = True`."
        return Advice(phrase(job, plain, lightning="benchmark=True"), "cudnn-benchmark")
    if row.flops:
        return Advice(
            "Let the compiler search for a quicker kernel, with "
            '`mode="max-autotune-no-cudagraphs"`.'
        )
    return advise_compiling(gpu.rank, "Make its inputs contiguous and of one type.")


def _explain(gpu: Gpu) -> Fault | None:
    if not gpu.rank.index.once(find_calls).frame.height:
        return None
    calls = _select_calls(gpu)
    every = list_rows(calls, {gpu.device: find_peaks(identify(gpu), Given())})
    if not (rows := [r for r in every if _find_percent(r) < _FAR_PERCENT and _estimate_gain(r)]):
        return None
    rows.sort(key=lambda row: (-_estimate_gain(row), row.name, row.shapes))
    others = sum(row.gpu_ns for row in rows[2:])
    evidence = [_describe(row, gpu) for row in rows[:2]]
    if others:
        evidence.append(f"Other work under {_FAR_PERCENT:.0f}% takes {gpu.scale.time(others)}.")
    text, fix = _advise(rows[0], gpu)
    advice = (
        f"{text} {quote_command('roofline', gpu.rank.trace.source)} lists every operator and shape."
    )
    shares = {(row.name, row.shapes): _estimate_gain(row) / row.gpu_ns for row in rows}
    share = pl.Series([shares.get(key, 0.0) for key in calls.select("name", "shapes").rows()])
    fault = Fault(
        sum(row.gpu_ns for row in rows), " ".join(evidence), advice, fix, place=rows[0].name
    )
    return quicken(
        gpu, spread_savings(gpu, calls.select("call", ns=pl.col("gpu_ns") * share)), fault
    )


RULE = Rule("below-peak", f"all of it at {GOOD_PERCENT}% of its peak", on_gpu=_explain)
