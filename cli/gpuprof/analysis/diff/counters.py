"""How each kernel's figures changed between two reports of Nsight Compute."""

from collections.abc import Sequence

import msgspec

from gpuprof.roofline.kernels import Kernel, average, group_replays
from gpuprof.trace.replays import Replay
from gpuprof.trace.spelling import base_name, without_spelling

FIGURES = (
    *("duration_ns", "sm_percent", "memory_percent", "dram_percent", "tensor_percent"),
    *("achieved_occupancy_percent", "theoretical_occupancy_percent", "registers", "blocks"),
    *("bytes", "flops", "uncoalesced_share", "bank_conflicts"),
)
_CLOCK_TOLERANCE = 0.05


class CounterChange(msgspec.Struct, frozen=True):
    """How one figure of a kernel's mean launch changed."""

    kernel: str
    name: str
    before: float
    after: float
    change_percent: float | None


def compare_replays(
    before: Sequence[Replay], after: Sequence[Replay]
) -> tuple[list[CounterChange], list[str]]:
    """The changes, for the longest kernels first, and warnings."""
    changes, clocks = [], []
    pairs = _pair_kernels(group_replays(before), group_replays(after))
    for old, new in sorted(pairs, key=lambda pair: -max(pair[0].ns, pair[1].ns)):
        was, now = average(old.replays), average(new.replays)
        name = new.name if _are_alike(old, new) else f"{old.name} to {new.name}"
        for figure in FIGURES:
            a, b = getattr(was, figure), getattr(now, figure)
            if a is not None and b is not None:
                changes.append(CounterChange(name, figure, a, b, 100 * (b - a) / a if a else None))
        if was.clock_hz and now.clock_hz:
            clocks.append((was.clock_hz / 1e6, now.clock_hz / 1e6))
    warnings = []
    if clocks and abs(clocks[0][1] / clocks[0][0] - 1) > _CLOCK_TOLERANCE:
        warnings.append(
            "The clock differs: {:,.0f} MHz before, and {:,.0f} after.".format(*clocks[0])
        )
    if any(old.calls != new.calls for old, new in pairs):
        warnings.append("The numbers of launches differ, so go by the mean launch, not by totals.")
    return changes, warnings


def _are_alike(old: Kernel, new: Kernel) -> bool:
    return base_name(old.name) == base_name(new.name)


def _pair_kernels(before: list[Kernel], after: list[Kernel]) -> list[tuple[Kernel, Kernel]]:
    """By ever looser keys. If one is left on each side, it is taken for a rewrite of the other."""
    old, new, pairs = list(before), list(after), []
    for key in (str, without_spelling, base_name, lambda _: ""):
        olds, news = ([key(kernel.name) for kernel in side] for side in (old, new))
        shared = {own for own in olds if olds.count(own) == news.count(own) == 1}
        pairs += [(old[olds.index(own)], new[news.index(own)]) for own in sorted(shared)]
        old = [kernel for kernel, own in zip(old, olds, strict=True) if own not in shared]
        new = [kernel for kernel, own in zip(new, news, strict=True) if own not in shared]
    return pairs
