import polars as pl

from gpuprof.findings.base import Fault, Rule, quicken, spread_savings
from gpuprof.findings.rules.unfused import select_chains
from gpuprof.measure.rank import Gpu
from gpuprof.roofline.calls import find_calls
from gpuprof.roofline.peaks import Given, find_peaks
from gpuprof.roofline.result import identify
from gpuprof.roofline.rows import BRIEF_NS, GOOD_PERCENT, Row, list_rows
from gpuprof.trace import families
from gpuprof.trace.names import quote, shorten_shapes
from gpuprof.wording import quote_command

_FAR_PERCENT = GOOD_PERCENT / 2
_ADVICE = {
    families.MATRIX_PRODUCT: "Pad dimensions to multiples of 8, or make fewer and larger products.",
    families.CONVOLUTION: "Use channel counts that are multiples of 8, channels_last, a larger "
    "batch, and torch.backends.cudnn.benchmark.",
    families.ATTENTION: "Compare attention's other back ends (torch.nn.attention.sdpa_kernel).",
}
_FOR_OTHERS = "Make its inputs contiguous and of one type, or let torch.compile write its kernel."


def _select_calls(gpu: Gpu) -> pl.DataFrame:
    """Leaves out the time that other findings answer for: chains and layout changes."""
    calls = gpu.rank.index.once(find_calls)
    frame = calls.frame.with_row_index("call").filter(calls.launched(gpu.work))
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
    advice = (
        f"{_ADVICE.get(rows[0].family, _FOR_OTHERS)} "
        f"{quote_command('roofline', gpu.rank.trace.source)} lists every operator and shape."
    )
    shares = {(row.name, row.shapes): _estimate_gain(row) / row.gpu_ns for row in rows}
    share = pl.Series([shares.get(key, 0.0) for key in calls.select("name", "shapes").rows()])
    fault = Fault(sum(row.gpu_ns for row in rows), " ".join(evidence), advice, place=rows[0].name)
    return quicken(
        gpu, spread_savings(gpu, calls.select("call", ns=pl.col("gpu_ns") * share)), fault
    )


RULE = Rule("below-peak", f"all of it at {GOOD_PERCENT}% of its peak", on_gpu=_explain)
