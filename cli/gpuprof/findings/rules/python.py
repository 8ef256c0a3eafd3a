from gpuprof.findings.advice import Advice, advise_compiling
from gpuprof.findings.base import Fault, Rule, describe_phases, spare_host
from gpuprof.findings.rules import slow_module
from gpuprof.measure.host_time import MODEL_PHASES, OTHER_PHASES
from gpuprof.measure.rank import Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.protocol.labels import FORWARD, OPTIMIZER


def _explain(rank: Rank) -> Fault | None:
    """Every step has a little, and the model's own phases are expected to."""
    time = rank.host_time
    is_own = ~time.is_in(*OTHER_PHASES, *MODEL_PHASES)
    for phase in MODEL_PHASES:
        is_inside = time.is_in(phase)
        is_mostly_python = 2 * time.in_python[is_inside].sum() > time.length[is_inside].sum()
        has_own_finding = (
            phase == OPTIMIZER and rank.settings.can_fuse and not rank.settings.is_fused
        )
        has_own_finding = has_own_finding or (
            phase == FORWARD and bool(slow_module.find_slow_module(rank))
        )
        if is_mostly_python and not has_own_finding:
            is_own |= is_inside
    places = time.sum_by_phase(time.in_python * is_own)
    lost = places.total()
    if not lost or lost < LARGE_SHARE * time.length.sum():
        return None
    evidence = (
        f"No operator ran for {rank.scale.time(lost)}: the host was running "
        f"Python or waiting, in {describe_phases(places)}."
    )
    evidence += time.describe_once(time.in_python * is_own)
    advice = Advice("Do that work on whole tensors, less often, or in another process.")
    if places.most_common(1)[0][0] == FORWARD:
        advice = advise_compiling(rank, "Use a larger batch, which gives each operator more work.")
    source = time.locate(is_own, in_operators=False)
    return Fault(
        lost, evidence, *advice, source=source, edit=spare_host(time, time.in_python * is_own)
    )


RULE = Rule("python", "none of that Python", on_host=_explain)
