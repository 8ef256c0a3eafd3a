from gpuprof.findings.base import Claimant, Fault, Rule, describe_pause, describe_places, spare
from gpuprof.measure.claims import Claim
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.trace.arrays import Mask
from gpuprof.trace.classify import stem
from gpuprof.trace.names import quote


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    is_inside = gpu.step_markers.covers(idle.gaps.following[idle.gap].process, idle.pieces.start)
    return idle.is_general & ~is_inside & (len(gpu.steps) > 1)


def _explain(gpu: Gpu, claim: Claim) -> Fault:
    marker, index = stem(gpu.steps.names[gpu.steps.name[0]]), gpu.rank.index
    evidence = (
        f"The GPU idled for {gpu.scale.time(claim.ns)} after one {quote(marker)} range had ended "
        f"and before the next began, while the host was in {describe_places(claim.places)}."
    )
    advice = "Shorten what the loop does between steps, or overlap it with the GPU's work."
    evidence += (pause := describe_pause(gpu, claim))
    if gpu.steps.series("kind").is_not_null().any():
        advice = "That is the engine's scheduling and sampling, or a wait for requests."
    elif pause:
        advice = "That is usually a checkpoint, an evaluation or a new epoch. Do it less often."
    elif claim.places[None] > claim.ns / 2 and not gpu.rank.lines:
        loader = "the data loader" if index.is_training else "the next input"
        workers = ": give it more workers (num_workers)" if index.is_training else ""
        advice = (
            f"That is usually where a loop waits for {loader}{workers}. To be sure, put a range "
            "called `data` around that wait."
        )
    return Fault(claim.ns, evidence, advice, edit=spare(claim))


_CLAIMS = Claimant(50, "between steps", _claim)
RULE = Rule("between-steps", "no time between steps", claims=_CLAIMS, on_idle=_explain)
