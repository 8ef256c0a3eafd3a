from dataclasses import replace

from gpuprof import units
from gpuprof.findings.base import Fault, Rule, quote_largest
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.replay.changes import Changes
from gpuprof.sections import devices, ranks
from gpuprof.sections.base import PACE, Conclusions


def _explain(gpu: Gpu) -> Fault | None:
    collectives, _ = gpu.communication
    if not (exposed := gpu.measure(collectives, gpu.parts.compute)):
        return None
    total = gpu.measure(collectives)
    part = "all" if exposed == total else gpu.scale.bare_time(exposed)
    evidence = (
        f"Communication ran for {gpu.scale.time(total)}, "
        f"{part} of it with no compute beside it, led by {quote_largest(collectives)}."
    )
    advice = "Send less, or use a faster link."
    if gpu.parts.compute.total:
        advice = "Start it earlier, so that compute hides it, or send less."
    return Fault(exposed, evidence, advice, source=gpu.locate(gpu.communication[0]))


def _on_host(rank: Rank) -> Fault:
    time = rank.host_time
    lost = int(time.waiting.sum())
    evidence = (
        f"The main thread ran no operator for {rank.scale.time(lost)}, while a collective ran."
    )
    source = time.locate(2 * time.waiting > time.length)
    return Fault(lost, evidence, "Send less, or less often.", source=source)


def _revise(faults: list[Fault], job: Conclusions) -> list[Fault]:
    """Without other ranks to compare with, waiting for them cannot be told apart."""
    caveat = " It includes waiting for other ranks: analyse all their traces to find a late one."
    if len(job[devices.SECTION]) > 1:
        caveat = " It includes any waiting for the other GPUs."

    def revise(fault: Fault) -> Fault:
        if len(job[ranks.SECTION]) == 1:
            return replace(fault, advice=fault.advice + caveat)
        if not (skew := min(job[PACE].skews[fault.rank], fault.lost_ns)):
            return fault
        apart = (
            f" Of that, {units.duration(skew)} in all is set-up: other ranks began capturing later."
        )
        return replace(fault, lost_ns=fault.lost_ns - skew, evidence=fault.evidence + apart)

    return [revise(fault) if fault.id == RULE.id else fault for fault in faults]


RULE = Rule(
    "exposed-communication",
    "free communication",
    Changes.removing("communication"),
    on_gpu=_explain,
    on_host=_on_host,
    on_job=_revise,
)
