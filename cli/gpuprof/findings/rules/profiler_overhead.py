from gpuprof.findings.base import Claimant, Fault, Rule, describe_places, spare
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.rank import Gpu

_ADVICE = "The program does not pay this when it runs alone, so leave it out of your figures."


def _explain(gpu: Gpu, claim: Claim) -> Fault | None:
    if gpu.rank.run:  # it is left out of every figure already
        return None
    evidence = (
        f"The GPU idled for {gpu.scale.time(claim.ns)} while the profiler held the host up, in "
        f"{describe_places(claim.places)}."
    )
    return Fault(claim.ns, evidence, _ADVICE, edit=spare(claim))


_CLAIMS = Claimant(0, "profiler overhead", Cause.PROFILER)
RULE = Rule("profiler-overhead", "no such hold-ups", claims=_CLAIMS, on_idle=_explain)
