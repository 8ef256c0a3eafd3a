from dataclasses import replace

from gpuprof import units
from gpuprof.findings.advice import Advice, phrase
from gpuprof.findings.base import Fault, Rule, quote_largest
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.protocol.settings import Settings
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
    advice = Advice("Send less, or use a faster link.")
    if gpu.parts.compute.total:
        advice = Advice("Start it earlier, so that compute hides it, or send less.")
    advice = _advise_on_ddp(gpu.rank.settings) or advice
    return Fault(exposed, evidence, *advice, source=gpu.locate(collectives))


def _advise_on_ddp(job: Settings) -> Advice | None:
    if job.ddp and job.ddp.reduces_micro_batches:
        return Advice(
            "Run every micro-batch but the last under `model.no_sync()`, forward and backward, so "
            "that gradients are reduced once a step.",
            "no-sync",
        )
    if job.ddp and job.ddp.finds_unused:
        plain = "Give DistributedDataParallel `find_unused_parameters=False`."
        text = phrase(job, plain, "ddp_find_unused_parameters=False", 'strategy="ddp"')
        return Advice(
            f"{text} That needs a gradient for every weight at every step.", "unused-parameters"
        )
    return None


def _on_host(rank: Rank) -> Fault:
    time = rank.host_time
    lost = int(time.waiting.sum())
    evidence = (
        f"The main thread ran no operator for {rank.scale.time(lost)}, while a collective ran."
    )
    source = time.locate(2 * time.waiting > time.length)
    advice = _advise_on_ddp(rank.settings) or Advice("Send less, or less often.")
    return Fault(lost, evidence, *advice, source=source)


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
