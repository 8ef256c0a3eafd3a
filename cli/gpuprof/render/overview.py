"""An analysis in a line for each subject."""

from collections.abc import Callable
from functools import partial
from statistics import median

from gpuprof import units
from gpuprof.analysis.analyze import Analysis
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.scale import LARGE_SHARE, Scale
from gpuprof.measure.whole_run import ORDINARY, PAUSE, Part
from gpuprof.roofline.result import state_mfu
from gpuprof.sections.budget import IDLE_IN_SET_UP, Budget
from gpuprof.sections.slow_steps import SlowStep
from gpuprof.sections.steps import Stage
from gpuprof.sections.work import Copies
from gpuprof.trace import families
from gpuprof.trace.classify import stem
from gpuprof.trace.names import REPEAT, quote
from gpuprof.trace.replays import Replay
from gpuprof.wording import counted, first_few, list_shares

SMALL_SHARE = 0.01
_NAMED_CAUSES = (Cause.RANGE, Cause.DISPATCH, Cause.API_CALL, Cause.ALLOCATION, Cause.START_UP)


def find_scale(analysis: Analysis) -> Scale:
    """For sums over all the ranks, so that they come out as those of one step of one process."""
    return Scale(
        sum(rank.steps for rank in analysis.ranks) if all(r.steps for r in analysis.ranks) else 0
    )


def _describe_steps(analysis: Analysis) -> str:
    if not (times := analysis.step_time):
        return ""
    mean, least, most = map(units.duration, (times.mean_ns, times.min_ns, times.max_ns))
    name, ranks = analysis.steps[0].name, len(analysis.ranks)
    spread = f"{times.count} of {quote(stem(name))}"
    if name == REPEAT:
        spread = f"{counted(times.count, 'repeat')} of the launches"
    note = " while profiled" if times.unprofiled_ns else ""
    if times.count == 1:
        return f"{mean}{note} ({spread})"
    if ranks > 1:
        spread += f" on {ranks} ranks"
    elif (processes := len({step.pid for step in analysis.steps})) > 1:
        spread += f" in {processes} processes"
    spread += f", from {least} to {most}"
    if abs(times.mean_ns - times.median_ns) > LARGE_SHARE * times.median_ns:
        spread += f", median {units.duration(times.median_ns)}"
    text = f"{mean} on average{note}{' on the slowest rank' if ranks > 1 else ''} ({spread})"
    odd = [f"step {s.index}" + (f" of rank {s.rank}" if ranks > 1 else "") for s in times.outliers]
    odd = list(dict.fromkeys(odd))  # a rank may have several processes
    if len(odd) > max(times.count / 4, 3):
        return f"{text}; they are uneven, with {len(odd)} far from the median"
    return text + (f"; outliers: {first_few(odd)}" if odd else "")


def _describe_run(analysis: Analysis) -> str:
    def describe(part: Part) -> str:
        name = counted(part.steps, "ordinary step") if part.name == ORDINARY else part.name
        if part.name == PAUSE:
            name = f"{part.cause or 'pauses'} at {part.source.name if part.source else '?'}"
        return f"{name} {units.duration(part.ns)}"

    if not (run := next(iter(analysis.whole_run), None)):
        return ""
    large = [part for part in run.parts if part.ns >= SMALL_SHARE * run.total_ns]
    text = f"{units.duration(run.total_ns)}: {', '.join(map(describe, large))}"
    if run.drift and run.first_ns and run.last_ns:
        first, last = map(units.duration, (run.first_ns, run.last_ns))
        text += f". Steps drift from {first} in its first third to {last} in its last"
    return text


def _describe_work(busy_ns: int, budget: Budget) -> str:
    is_notable = busy_ns > SMALL_SHARE * budget.total_ns
    return f", in which the GPU worked for {units.duration(busy_ns)}" if is_notable else ""


def _describe_set_up(analysis: Analysis) -> str:
    budget = max(analysis.budget, key=lambda row: row.set_up_ns)
    place = budget.rank, next((s.pid for s in analysis.steps if s.rank == budget.rank), None)
    first = [step for step in analysis.steps if not step.steady and (step.rank, step.pid) == place]
    if budget.set_up_ns <= SMALL_SHARE * budget.total_ns:
        return ""
    times = first_few([units.duration(step.duration_ns) for step in first])
    steps = f", with {counted(len(first), 'first step')} ({times})" if first else ""
    text = (
        f"{units.duration(budget.set_up_ns)}{steps}{_describe_work(budget.set_up_busy_ns, budget)}"
    )
    if (inside := budget.add(IDLE_IN_SET_UP)) > SMALL_SHARE * budget.total_ns:
        text += f"; {units.duration(inside)} of it lies in the analysed time"
    return f"{text}. It is taken to be paid once, and is in no finding"


def _describe_outside(analysis: Analysis) -> str:
    budget = max(analysis.budget, key=lambda row: row.after_ns)
    if budget.after_ns <= SMALL_SHARE * budget.total_ns:
        return ""
    what = "the steps" if budget.steps else "the GPU's work"
    work = _describe_work(budget.after_busy_ns, budget)
    return f"{units.duration(budget.after_ns)} after {what}{work}"


def _describe_slow_steps(analysis: Analysis) -> str:
    def describe(step: SlowStep) -> str:
        rank = f" of rank {step.rank}" if len(analysis.ranks) > 1 else ""
        parts = ", ".join(f"{part.name} +{units.duration(part.ns)}" for part in step.extra)
        line = f", at {step.source}" if step.source else ""
        more = units.duration(step.duration_ns - step.typical_ns)
        cause = parts or "a little of everything"
        return f"Step {step.index}{rank} took {more} longer than usual: {cause}{line}."

    return " ".join(map(describe, analysis.slow_steps[:2]))


def _describe_inference(analysis: Analysis) -> str:
    def describe(stage: Stage) -> str:
        name = "prefill mixed with decode" if stage.kind == "mixed" else stage.kind
        unit = "per token of a request" if stage.per_token_ns else "per step"
        count = counted(stage.steps, "step")
        if abs(stage.mean_ns - stage.median_ns) > LARGE_SHARE * stage.median_ns:
            count = f"median of {count}; mean {units.duration(stage.mean_ns)}"
        steps = [step for step in analysis.steps if step.kind == stage.kind and step.devices]
        busy = [max(device.busy_ns for device in step.devices) for step in steps]
        if busy and median(busy) < stage.median_ns / 2:
            count += f"; the GPU works for only {units.duration(median(busy))} of it"
        return f"{name} {units.duration(stage.median_ns)} {unit} ({count})"

    return "; ".join(map(describe, analysis.inference))


def _describe_idle(analysis: Analysis) -> str:
    times = {row.cause.value: row.analysed_ns for row in analysis.idle}
    is_noticeable = sum(times.values()) >= SMALL_SHARE * sum(b.total_ns for b in analysis.budget)
    return list_shares(times) if is_noticeable else ""


def _describe_gap(analysis: Analysis) -> str:
    if not (analysis.gaps and _describe_idle(analysis)):
        return ""
    gap = analysis.gaps[0]
    place = f" in {quote(gap.detail)}" if gap.detail and gap.cause in _NAMED_CAUSES else ""
    length, start = units.duration(gap.idle_ns), units.moment(gap.start_ns)
    line = f", at {gap.source.name}" if gap.source else ""
    return f"{length} at {start}, mostly {gap.cause}{place}{line}: `{gap.command}`"


def _describe_host(analysis: Analysis) -> str:
    if not analysis.host_overhead:
        return ""
    row = analysis.host_overhead[0]
    medians = {
        "per operator": row.dispatch_ns,
        "per launch": row.launch_call_ns,
        "from launch to start": row.launch_delay_ns,
    }
    parts = [f"{units.duration(ns)} {what}" for what, ns in medians.items() if ns is not None]
    text = f"{', '.join(parts)} (medians)" if parts else ""
    if row.short_kernel_share is not None:
        text += f"; {row.short_kernel_share:.0%} of kernels are shorter than their launch"
    return f"Rank {row.rank}: {text}" if text and len(analysis.ranks) > 1 else text


def _describe_kernels(analysis: Analysis) -> str:
    times = {row.family: row.analysed_ns for row in analysis.families}
    rows = [row for row in analysis.families if row.family in families.MATRIX_WORK]
    total, yes = sum(row.total_ns for row in rows), sum(row.tensor_core_ns for row in rows)
    text, known = list_shares(times), yes + sum(row.no_tensor_core_ns for row in rows)
    if known and times.get(families.IN_GRAPHS, 0) < sum(times.values()) / 2:
        text += f"; of the matrix work, {yes / total:.0%} is on tensor cores"
        text += f" and {1 - known / total:.0%} unknown" if 1 - known / total >= 0.005 else ""
    return text


def _describe_copies(analysis: Analysis) -> str:
    def describe(row: Copies) -> str:
        memory = f" {row.memory}" if row.memory not in ("unknown", "device") else ""
        rate = f" at {units.bandwidth(row.bytes_per_s)}" if row.bytes_per_s else ""
        return f"{row.direction}{memory} {find_scale(analysis).time(row.analysed_ns)}{rate}"

    rows = sorted(analysis.copies, key=lambda row: -row.analysed_ns)
    return "; ".join(describe(row) for row in rows[:2] if row.analysed_ns)


def describe_coverage(analysis: Analysis) -> str:
    coverage = analysis.roofline.matrix_coverage
    if not analysis.flops or coverage is None or coverage > 0.995:
        return ""
    return f"this covers only {units.share(coverage)} of the matrix kernels' time"


def _describe_flops(analysis: Analysis) -> str:
    parts, images = [], sum(rank.images or 0 for rank in analysis.ranks)
    for direction in ("forward", "backward", "recompute"):
        rows = [row for row in analysis.flops if row.direction == direction]
        work, missed = sum(row.flops for row in rows), sum(row.uncounted_calls for row in rows)
        if time := sum(row.time_ns for row in rows):
            each, unit = (images, "per image") if images and not missed else (1, "in all")
            amount = f"{units.flops(work / each)} {unit}"
            gaps = f" ({counted(missed, 'call')} not counted)" if missed else ""
            parts.append(f"{direction} {amount} at {units.flop_rate(work * 1e9 / time)}{gaps}")
    if analysis.flops and not parts:
        return "not counted: its matrix operators ran no kernel, or their shapes are unknown"
    uncounted = analysis.roofline.uncounted_share
    missing = f"{units.share(uncounted)} of GPU time is uncounted" if parts and uncounted else ""
    return "; ".join(
        filter(None, [state_mfu(analysis.roofline), *parts, describe_coverage(analysis), missing])
    )


def _describe_counters(analysis: Analysis) -> str:
    """For a job that has no counters yet, the command that would get them."""

    def has_bare_warning(launch: Replay) -> bool:
        has_no_estimate = launch.estimates.get("uncoalesced-access", 0) is None
        return has_no_estimate and launch.uncoalesced_share is None

    found = analysis.roofline
    if not found.launches:
        return f"to look inside its kernels: {analysis.suggestion}" if analysis.suggestion else ""
    has_patterns = any(
        r.uncoalesced_share is not None or "uncoalesced-access" in r.estimates
        for r in found.launches
    )
    gap = "" if has_patterns else ". They have nothing on coalescing, which needs --set full"
    if any(has_bare_warning(row.counters) for row in found.kernels if row.counters):
        gap = ". ncu warns of uncoalesced accesses, but this file has no figure for their cost"
    return f"from ncu: `gpuprof roofline` shows each kernel's{gap}"


def _describe_memory(analysis: Analysis) -> str:
    if not analysis.memory:
        return ""
    peak = max(analysis.memory, key=lambda row: (row.place != "CPU", row.peak_bytes))
    above = " above the capture's start" if peak.since_capture_began else ""
    places = [quote(name) for name in (peak.operator, peak.module) if name]
    reached = f", reached in {' of '.join(places)}" if places else ""
    return f"{peak.place} {units.size(peak.peak_bytes)}{above}{reached}"


def _describe_self_times(key: str, opening: str, analysis: Analysis) -> str:
    scale, rows = find_scale(analysis), sorted(getattr(analysis, key), key=lambda r: -r.analysed_ns)
    listed = ", ".join(f"{quote(row.name)} {scale.bare_time(row.analysed_ns)}" for row in rows[:3])
    return f"{opening}{scale.unit}: {listed}" if listed and not analysis.devices else ""


SUBJECTS: dict[str, Callable[[Analysis], str]] = {
    "Step": _describe_steps,
    "Whole run": _describe_run,
    "Set-up": _describe_set_up,
    "Not analysed": _describe_outside,
    "Slow steps": _describe_slow_steps,
    "Inference": _describe_inference,
    "Idle": _describe_idle,
    "Longest gap": _describe_gap,
    "Host": _describe_host,
    "Kernels": _describe_kernels,
    "Copies": _describe_copies,
    "FLOPs": _describe_flops,
    "Counters": _describe_counters,
    "Peak memory": _describe_memory,
    "Operators": partial(_describe_self_times, "operators", "Own time"),
    "Modules": partial(_describe_self_times, "modules", "Own forward time"),
}
