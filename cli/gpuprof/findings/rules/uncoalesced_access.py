from gpuprof.findings.kernel_faults import NOTICEABLE_SHARE, make_rule
from gpuprof.trace.replays import Replay


def _check(replay: Replay) -> tuple[float, str] | None:
    share, has_warning = replay.uncoalesced_share, "uncoalesced-access" in replay.estimates
    if share is None:
        return (0, "ncu found uncoalesced accesses to global memory") if has_warning else None
    if share < NOTICEABLE_SHARE and not has_warning:
        return None
    evidence = f"{share:.0%} of the sectors of global memory that it asks for are not needed"
    return share * (replay.memory_percent or 0) / 100, evidence


RULE = make_rule(
    "uncoalesced-access",
    _check,
    "Have neighbouring threads touch neighbouring addresses: index by threadIdx.x along the "
    "innermost dimension, use vector types such as float4, or stage through shared memory.",
)
