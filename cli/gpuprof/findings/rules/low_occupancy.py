from gpuprof.findings.kernel_faults import (
    lacks_blocks,
    make_rule,
    measure_headroom,
    measure_shrinkable,
)
from gpuprof.roofline.rows import GOOD_PERCENT
from gpuprof.trace.replays import Replay

_LOW_PERCENT = 50


def _check(replay: Replay) -> tuple[float, str] | None:
    """More warps only hide latency, so they are no help to a kernel that keeps a unit busy."""
    achieved, possible = replay.achieved_occupancy_percent, replay.theoretical_occupancy_percent
    if achieved is None or replay.sm_percent is None or lacks_blocks(replay):
        return None
    headroom = measure_headroom(replay)
    if achieved >= _LOW_PERCENT or headroom <= 1 - GOOD_PERCENT / 100:
        return None
    evidence = f"occupancy is {achieved:.0f}%, and no unit is more than {1 - headroom:.0%} busy"
    if possible and possible < _LOW_PERCENT and replay.occupancy_limiter:
        evidence += f". It is held to {possible:.0f}% by {replay.occupancy_limiter}"
    elif replay.waves and replay.waves < 1:
        evidence += f". Its grid fills only {replay.waves:.0%} of the room for blocks"
    return min(min(1 - achieved / _LOW_PERCENT, headroom) / 2, measure_shrinkable(replay)), evidence


RULE = make_rule(
    "low-occupancy",
    _check,
    "Keep more warps on each SM: use fewer registers (__launch_bounds__) or less shared memory "
    "per block, whichever limits it, or launch more blocks.",
)
