from gpuprof import units
from gpuprof.findings.advice import Advice, advise_pinning
from gpuprof.findings.base import Claimant, Fault, Rule
from gpuprof.measure.claims import Claim
from gpuprof.measure.rank import Gpu
from gpuprof.replay.changes import PAGEABLE_COPIES, Changes
from gpuprof.trace.waits import is_large_pageable_copy

_TO_HOST = (
    "Make one buffer before the loop, with `torch.empty(..., pin_memory=True)`, and `copy_` each "
    "result into it."
)


def _explain(gpu: Gpu) -> Fault | None:
    copies = gpu.work[is_large_pageable_copy(gpu.work)]
    if not len(copies):
        return None
    staging = gpu.idle.claims.get(_CLAIMS.part, Claim())
    lost = gpu.measure(copies, gpu.parts.kernels) + staging.ns
    size, total = float(copies.column("bytes").sum(dtype=float)), int(copies.length.sum())
    evidence = (
        f"Copies moved {units.size(gpu.scale.divide(size))} of pageable memory{gpu.scale.unit} at "
        f"{units.bandwidth(size * 1e9 / max(total, 1))}, and no kernel ran for "
        f"{gpu.scale.bare_time(lost)} of their time."
    )
    advice = Advice(
        "Use pinned buffers (cudaHostAlloc), and copy asynchronously on a second stream."
    )
    if gpu.rank.index.uses_torch:
        is_up = 2 * copies.length[copies.has_text("direction", "HtoD")].sum() > total
        advice = advise_pinning(gpu.rank.settings) if is_up else Advice(_TO_HOST)
    return Fault(lost, evidence, *advice, source=gpu.locate(copies))


_CLAIMS = Claimant(40, "staging pageable copies", lambda idle, _: idle.is_staging)
RULE = Rule(
    "pageable-copies",
    "no pageable copies",
    Changes.removing(PAGEABLE_COPIES),
    claims=_CLAIMS,
    on_gpu=_explain,
)
