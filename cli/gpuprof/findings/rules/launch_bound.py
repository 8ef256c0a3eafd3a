from gpuprof import units
from gpuprof.findings.base import Claimant, Fault, Rule
from gpuprof.measure.claims import Claim
from gpuprof.measure.idle import QUEUED_SHARE, IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.replay.changes import Changes
from gpuprof.trace.arrays import Mask

_SMALL_WORK_NS = 250_000  # larger work would hide its launches


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    return idle.is_overhead & idle.gaps.is_short[idle.gap] & (gpu.median_work_ns < _SMALL_WORK_NS)


def _explain(gpu: Gpu, claim: Claim) -> Fault | None:
    run, busy = gpu.rank.run, gpu.scale.divide(gpu.times["busy_ns"])
    if run and busy > (1 - QUEUED_SHARE) * run.typical_ns:  # only the profiler makes it wait
        return None
    evidence = (
        f"The GPU idled for {gpu.scale.time(claim.ns)} between launches, in "
        f"{gpu.scale.count(claim.gaps, 'gap')} of under 1 ms. The median kernel takes "
        f"{units.duration(gpu.median_work_ns)}."
    )
    index, work = gpu.rank.index, gpu.work
    advice = "Give each launch more work: fuse small kernels, or replay them as one CUDA graph."
    if index.calls[work.launch[work.is_launched]].matches("GraphLaunch").sum() > len(work) / 2:
        advice = "It already runs as CUDA graphs, so fuse small kernels, or put more in each graph."
    elif index.uses_torch:
        advice = (
            'Give each launch more work: a larger batch, or torch.compile(mode="reduce-overhead").'
        )
        advice += " A fused optimizer helps too." if index.is_training else ""
    return Fault(claim.ns, evidence, advice)


_CLAIMS = Claimant(70, "between launches", _claim)
RULE = Rule(
    "launch-bound",
    "its launches in CUDA graphs",
    Changes(graphs=True),
    claims=_CLAIMS,
    on_idle=_explain,
    unpredictable="no CUDA graph could hold these launches, and what fusing them gains is unknown",
)
