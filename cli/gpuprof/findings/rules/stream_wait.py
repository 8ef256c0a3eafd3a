from gpuprof.findings.base import Claimant, Fault, Rule
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.rank import Gpu

_ADVICE = (
    "Nothing else ran on this GPU meanwhile, so look for that event on another GPU or in another "
    "process, and let it come earlier."
)


def _explain(gpu: Gpu, claim: Claim) -> Fault:
    evidence = (
        f"The GPU idled for {gpu.scale.time(claim.ns)} with its next work already launched, on a "
        "stream that had been told to wait for an event."
    )
    return Fault(claim.ns, evidence, _ADVICE, estimate=True)


_CLAIMS = Claimant(90, "stream waits", Cause.STREAM_WAIT)
RULE = Rule(
    "stream-wait",
    claims=_CLAIMS,
    on_idle=_explain,
    unpredictable="what it waited for is not in the trace",
)
