"""What is paid once is no fault. This rule only keeps the others from claiming it."""

from gpuprof.findings.base import Claimant, Rule
from gpuprof.measure.claims import SET_UP
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.trace.arrays import Mask, np


def _claim(idle: IdlePieces, _gpu: Gpu) -> Mask:
    starts_up = idle.has_cause(Cause.START_UP, Cause.COMPILATION)
    is_short = idle.gaps.is_short[idle.gap]
    loads_kernel = idle.has_cause(Cause.API_CALL) & ~is_short & idle.gaps.next_is_first[idle.gap]
    if not (starts_up.any() or loads_kernel.any()):
        return starts_up
    is_beside = (
        is_short & np.isin(idle.gap, idle.gap[starts_up]) & idle.is_overhead & ~idle.is_staging
    )
    return starts_up | loads_kernel & idle.is_in_own_launch | is_beside


RULE = Rule(SET_UP, claims=Claimant(1, SET_UP, _claim))
