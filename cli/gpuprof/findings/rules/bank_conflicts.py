from gpuprof.findings.kernel_faults import NOTICEABLE_SHARE, make_rule
from gpuprof.trace.replays import Replay


def _check(replay: Replay) -> tuple[float, str] | None:
    share, conflicts = replay.bank_conflict_share, replay.bank_conflicts
    if share is None and replay.estimates.get("bank-conflicts"):
        return 0, "ncu found bank conflicts in shared memory"
    if not (share and conflicts) or share < NOTICEABLE_SHARE:
        return None
    lost = share * (replay.memory_percent or 0) / 100
    if replay.clock_hz and replay.duration_ns and replay.blocks and replay.sms:
        # Each conflict holds one SM's shared memory for one more cycle.
        cycles = conflicts / min(replay.blocks, replay.sms)
        lost = min(cycles * 1e9 / replay.clock_hz / replay.duration_ns, share)
    return (
        lost,
        f"{conflicts:,} bank conflicts make up {share:.0%} of its passes over shared memory",
    )


RULE = make_rule(
    "bank-conflicts",
    _check,
    "Have a warp's threads use different banks of shared memory: pad each row of a tile by one "
    "element, or swizzle its indices.",
)
