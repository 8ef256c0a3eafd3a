from dataclasses import replace

from gpuprof.findings.base import Claimant, Fault
from gpuprof.findings.rules import launch_bound
from gpuprof.measure.claims import Claim
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.protocol.settings import DYNAMIC_CACHE
from gpuprof.trace.arrays import Mask

_BY_HAND = (
    "Allocate the cache once, at its longest, and write each token into it in place (with "
    "transformers, a `StaticCache`). Then compile the step for one token as a CUDA graph."
)
_IN_GENERATE = (
    'Give `generate` `cache_implementation="static"`. It then compiles the step for one token '
    "as a CUDA graph by itself."
)


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    return launch_bound.CLAIMS(idle, gpu) & (gpu.rank.settings.cache == DYNAMIC_CACHE)


def _explain(gpu: Gpu, claim: Claim) -> Fault | None:
    if not (fault := launch_bound.explain(gpu, claim)):
        return None
    evidence = (
        f"{fault.evidence} Its KV cache grows with each token, so no CUDA graph can hold the step."
    )
    if gpu.rank.settings.uses_generate:
        return Fault(claim.ns, evidence, _IN_GENERATE, "static-cache")
    return Fault(claim.ns, evidence, _BY_HAND)


_CLAIMS = Claimant(69, "between launches, with a dynamic cache", _claim)
RULE = replace(launch_bound.RULE, id="dynamic-cache", claims=_CLAIMS, on_idle=_explain)
