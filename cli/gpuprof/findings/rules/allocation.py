from gpuprof.findings.base import Claimant, Fault, Rule, describe_idling, spare
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.rank import Gpu


def _explain(gpu: Gpu, claim: Claim) -> Fault:
    advice = "Allocate once and reuse the buffers, or use a memory pool."
    if gpu.rank.index.uses_torch:
        advice = (
            "torch's allocator is still growing. If shapes vary, set "
            "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`; if not, raise --warmup."
        )
    return Fault(claim.ns, describe_idling(gpu, claim), advice, edit=spare(claim))


_CLAIMS = Claimant(30, "allocation", Cause.ALLOCATION)
RULE = Rule("allocation", "no such calls", claims=_CLAIMS, on_idle=_explain)
