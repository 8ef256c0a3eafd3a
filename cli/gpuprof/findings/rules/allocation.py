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
    calls, ops = gpu.rank.index.calls, gpu.rank.index.spans("op")
    frees = calls[calls.matches("Free$") & gpu.rank.is_analysed(calls)]
    if frees.length[frees.start_inside(ops[ops.matches("convolution")])].sum() > claim.ns / 3:
        advice = (
            "The convolutions empty torch's cache, as they do after searching for an algorithm at "
            "each new shape. Keep the inputs' shapes fixed, turn `cudnn.benchmark` off, or capture "
            "later steps."
        )
    return Fault(claim.ns, describe_idling(gpu, claim), advice, edit=spare(claim))


_CLAIMS = Claimant(30, "allocation", Cause.ALLOCATION)
RULE = Rule("allocation", "no such calls", claims=_CLAIMS, on_idle=_explain)
