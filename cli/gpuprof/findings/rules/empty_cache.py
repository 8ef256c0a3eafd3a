from gpuprof.findings.base import Claimant, Fault, Rule, describe_places, spare
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.protocol.settings import EMPTY_CACHE
from gpuprof.trace.arrays import Mask
from gpuprof.trace.lines import locate_stack


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    return idle.has_cause(Cause.ALLOCATION) & (EMPTY_CACHE in gpu.rank.settings.at_each_step)


def _explain(gpu: Gpu, claim: Claim) -> Fault:
    evidence = (
        "At every step, torch's cache of GPU memory is given back and then allocated again. The "
        f"GPU idled for {gpu.scale.time(claim.ns)} in {describe_places(claim.places)}."
    )
    advice = (
        "Remove the `torch.cuda.empty_cache()`. It frees nothing that this process could not reuse."
    )
    source = locate_stack(gpu.rank.settings.at_each_step[EMPTY_CACHE])
    return Fault(claim.ns, evidence, advice, "empty-cache", source=source, edit=spare(claim))


_CLAIMS = Claimant(29, "emptying the cache", _claim)
RULE = Rule("empty-cache", "the cache kept", claims=_CLAIMS, on_idle=_explain)
