from gpuprof.findings.base import Claimant, Fault, Rule, describe_places
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.replay.changes import Changes
from gpuprof.sections.host import find_waits
from gpuprof.trace.arrays import Mask


def _claim(idle: IdlePieces, _gpu: Gpu) -> Mask:
    would_go: Mask = idle.pieces.end <= idle.gaps.without_syncs[0][idle.gap]
    return idle.has_cause(Cause.SYNC) | idle.is_overhead & would_go


def _explain(gpu: Gpu, claim: Claim) -> Fault:
    evidence = (
        f"The host waited for the GPU in {describe_places(claim.waits)}, which emptied its queue. "
        f"The GPU then idled for {gpu.scale.time(claim.ns)}, in "
        f"{gpu.scale.count(claim.gaps, 'gap')}, while the host was in "
        f"{describe_places(claim.places)}."
    )
    advice = "Queue the next work before waiting, and wait only where the host needs a result."
    if gpu.rank.index.uses_torch and not gpu.rank.index.is_training:
        advice = (
            "Keep results on the GPU until they are needed (.item(), .tolist() and .cpu() all "
            "wait), copy with non_blocking=True, and remove needless synchronize() calls."
        )
    elif gpu.rank.index.uses_torch:
        advice = (
            "Call .item(), .cpu() and print on GPU tensors only every so many steps, copy with "
            "non_blocking=True, and remove needless synchronize() calls."
        )
    source = gpu.rank.lines.locate(find_waits(gpu.rank))  # it is mended where it waits
    return Fault(claim.ns, evidence, advice, estimate=True, source=source)


_CLAIMS = Claimant(60, "after synchronising", _claim)
RULE = Rule(
    "host-sync", "no synchronisation", Changes.removing("syncs"), claims=_CLAIMS, on_idle=_explain
)
