from gpuprof.findings.base import Claimant, Fault, Rule, measure_claim
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.replay.changes import Changes
from gpuprof.trace.arrays import Mask


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    """A host that takes longer than its GPU would keep it waiting anyway."""
    waits = gpu.rank.settings.blocks_launches and gpu.busy_share >= 0.5
    return idle.is_overhead & idle.gaps.is_short[idle.gap] & waits


def _explain(gpu: Gpu) -> Fault | None:
    if not gpu.rank.settings.blocks_launches:
        return None
    lost = measure_claim(gpu, _CLAIMS) or min(gpu.times["compute_ns"], gpu.times["idle_ns"])
    evidence = (
        "Every launch waits until its kernel has ended, as under `CUDA_LAUNCH_BLOCKING=1`. So the "
        f"host and the GPU take turns, where {gpu.scale.time(lost)} of their work could overlap."
    )
    advice = "Unset `CUDA_LAUNCH_BLOCKING`, which is only for finding the kernel that fails."
    return Fault(lost, evidence, advice, "launch-blocking", estimate=True)


_CLAIMS = Claimant(51, "blocking launches", _claim)
RULE = Rule(
    "launch-blocking",
    "launches that return at once",
    Changes.removing("syncs"),
    claims=_CLAIMS,
    on_gpu=_explain,
    is_one_setting=True,
)
