from gpuprof.findings.base import (
    Claimant,
    Fault,
    Rule,
    describe_idling,
    describe_phases,
    spare,
    spare_host,
)
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_time import MODEL_PHASES, OTHER_PHASES
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.protocol.labels import FORWARD

_ADD_RANGES = " To see what it is, put ranges (NVTX, or record_function) around the host's code."


def _on_idle(gpu: Gpu, claim: Claim) -> Fault:
    advice = (
        "Queue the GPU's next work before this code runs, or move it to another thread or process."
    )
    if not gpu.scale.steps:
        advice += " If it is only set-up, capture a later part of the run."
    if claim.places[None] > claim.ns / 2 and not gpu.rank.lines:
        advice += _ADD_RANGES
    place = claim.places.most_common(1)[0][0]
    return Fault(claim.ns, describe_idling(gpu, claim), advice, place=place, edit=spare(claim))


def _on_host(rank: Rank) -> Fault | None:
    """The time that is known not to be the model's, and is not known to be Python."""
    time = rank.host_time
    is_own = ~time.is_in(*OTHER_PHASES, *MODEL_PHASES)
    ns = time.length - time.waiting - time.in_python
    places = time.sum_by_phase(ns * is_own)
    lost, what = places.total(), "Operators" if time.knows_operators else "Work"
    if not time.is_in(FORWARD).any() or not lost or lost < LARGE_SHARE * time.length.sum():
        return None
    evidence = (
        f"{what} outside the model's phases took {rank.scale.time(lost)}, in "
        f"{describe_phases(places)}."
    )
    evidence += time.describe_once(ns * is_own)
    source = time.locate(is_own, in_operators=True)
    advice = "Do it only every so many steps, or on whole tensors at once." + (
        "" if source else _ADD_RANGES
    )
    return Fault(lost, evidence, advice, source=source, edit=spare_host(time, ns * is_own))


_CLAIMS = Claimant(80, "host work", lambda idle, _: idle.is_general)
RULE = Rule("host-work", "none of that work", claims=_CLAIMS, on_idle=_on_idle, on_host=_on_host)
