"""What ncu's counters show to be wrong with a kernel, and the time at stake."""

from collections.abc import Callable
from statistics import fmean

from gpuprof.findings.base import Fault, Rule, quicken
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.roofline.kernels import Kernel, group_replays, match_kernels, weigh
from gpuprof.roofline.peaks import LATENCY_NS
from gpuprof.trace.names import quote
from gpuprof.trace.replays import Flaw, Replay
from gpuprof.wording import counted

NOTICEABLE_SHARE = 0.1  # of a kernel's accesses

# For a launch that has the fault: the share of its time that it would save, and the evidence.
Check = Callable[[Replay], tuple[float, str] | None]
_CHECKS: dict[Flaw, Check] = {}


def lacks_blocks(replay: Replay) -> bool:
    if replay.blocks and replay.sms:
        return replay.blocks < replay.sms
    return "small-grid" in replay.estimates


def measure_headroom(replay: Replay) -> float:
    """The share of the time for which even its busiest unit is idle."""
    return max(1 - max(replay.sm_percent or 0, replay.memory_percent or 0) / 100, 0)


def split_losses(replay: Replay) -> dict[Flaw, float]:
    """The share of a launch's time that each flaw costs. A lesser takes its share of what is
    left."""
    alone: dict[Flaw, float] = {}
    for flaw, check in _CHECKS.items():
        if found := check(replay):
            alone[flaw] = percent / 100 if (percent := replay.estimates.get(flaw)) else found[0]
    left, shares = 1.0, {}
    for flaw in sorted(alone, key=lambda flaw: (-alone[flaw], flaw)):
        shares[flaw] = left * alone[flaw]
        left -= shares[flaw]
    return shares


def measure_shrinkable(replay: Replay) -> float:
    """More parallelism cannot shorten the time that it takes to start a kernel."""
    return max(1 - LATENCY_NS / (replay.duration_ns or 1), 0)


def make_rule(flaw: Flaw, check: Check, advice: str) -> Rule:
    """Beside a trace, a kernel's share of lost time applies to all its time there."""
    _CHECKS[flaw] = check

    def estimate(replay: Replay) -> float:
        return split_losses(replay).get(flaw, 0)

    def measure(kernel: Kernel) -> float:
        weights = list(map(weigh, kernel.replays))
        return kernel.ns * fmean(map(estimate, kernel.replays), weights)

    def explain(every: list[Kernel]) -> Fault | None:
        if not (kernels := list(filter(measure, every))):
            return None
        kernel = max(kernels, key=measure)
        worst = max(kernel.replays, key=lambda replay: estimate(replay) * weigh(replay))
        share, stated = estimate(worst), worst.estimates.get(flaw)
        evidence = f"In {quote(kernel.name)}, {(check(worst) or (0, ''))[1]}. "
        if stated and abs(stated / 100 - share) < 0.005:
            evidence += f"ncu's own estimate is {share:.0%} of its time."
        else:
            evidence += (
                f"Beyond any larger finding on it, that costs about {share:.0%} of its time."
            )
        if (left := 1 - (worst.dram_percent or 0) / 100) < share:
            evidence += f" DRAM is {1 - left:.0%} busy, so unless its traffic falls, expect less."
        if len(kernels) > 1:
            evidence += f" It also shows in {counted(len(kernels) - 1, 'other kernel')}."
        return Fault(
            round(sum(map(measure, kernels))), evidence, advice, estimate=True, place=kernel.name
        )

    def on_gpu(gpu: Gpu) -> Fault | None:
        kernels = match_kernels(gpu.work, gpu.rank.trace.replays)
        fault = explain(kernels)
        return fault and quicken(gpu, {kernel.name: measure(kernel) for kernel in kernels}, fault)

    def on_report(rank: Rank) -> Fault | None:
        return None if rank.trace.extent else explain(group_replays(rank.trace.replays))

    return Rule(flaw, "that mended", on_gpu=on_gpu, on_host=on_report)
