import re
from collections import Counter
from dataclasses import replace
from statistics import median_low

from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.rank import Gpu
from gpuprof.measure.scale import LARGE_SHARE, THRESHOLD, Scale
from gpuprof.sections import ranks
from gpuprof.sections.base import Conclusions

_WAITS_FOR_HOST = ("host-sync", "host-work", "between-steps")
_MAY_WAIT = re.compile(r"(?i)recv|recei|send|wait|p2p|pipe|comm|nccl|schedul|forward|backward")
_ADVICE = (
    "In a pipeline, this is the bubble: a stage waits for the ones before and after it. Use more "
    "micro-batches per step, fewer stages, or an interleaved schedule. In a ring or a halo "
    "exchange, overlap the transfers with compute."
)


def _explain(gpu: Gpu) -> Fault:
    collectives, direct = gpu.communication
    lost = gpu.times["exposed_comm_ns"] - gpu.measure(collectives, gpu.parts.compute)
    evidence = (
        f"The GPU spent {gpu.scale.time(lost)} in sends and receives with no compute beside them, "
        f"in {gpu.scale.count(len(direct), 'call')}."
    )
    return Fault(lost, evidence, _ADVICE, source=gpu.locate(direct))


def _revise(faults: list[Fault], job: Conclusions) -> list[Fault]:
    """A stage also idles while it has nothing to do, so only what holds up every stage counts."""
    large = [fault for fault in faults if fault.stake >= THRESHOLD]
    if not any(fault.id == RULE.id for fault in large):
        return faults
    every = {row.rank: row for row in job[ranks.SECTION] if row.compute_ns is not None}
    counts = Counter(name for name, _ in {(fault.id, fault.rank) for fault in large})
    local = [f for f in large if f.id in _WAITS_FOR_HOST and counts[f.id] < len(every)]
    local = [f for f in local if not f.place or _MAY_WAIT.search(f.place)]
    also, computing = "", {rank: row.compute_ns or 0 for rank, row in every.items()}
    least, most = (choose(computing, key=computing.__getitem__) for choose in (min, max))
    if computing[least] < (1 - LARGE_SHARE) * median_low(computing.values()):
        times = [Scale(every[rank].steps).time(computing[rank]) for rank in (least, most)]
        also += f" Stages are uneven: rank {least} computes for {times[0]}, "
        also += f"and rank {most} for {times[1]}."
    if worst := max(local, key=lambda fault: fault.lost_ns, default=None):
        idling = Scale(every[worst.rank].steps).time(worst.lost_ns)
        also += (
            f" Rank {worst.rank} also idles for {idling} "
            "with nothing launched, which is its share of the bubble unless its host is slow."
        )
    return [
        replace(f, evidence=f.evidence + also) if f.id == RULE.id else f
        for f in faults
        if not any(f is other for other in local)
    ]


RULE = Rule(
    "pipeline-bubble",
    on_gpu=_explain,
    on_job=_revise,
    unpredictable="another schedule cannot be replayed",
)
