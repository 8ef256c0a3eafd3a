"""Memory that each step leaves behind, and the line that allocates it."""

from typing import NamedTuple

from gpuprof.memory.blocks import Blocks
from gpuprof.trace.arrays import NONE, Mask, np, sum_by
from gpuprof.trace.lines import Source

# A leak grows by this much of the peak in each step, or by this many bytes. Less is a kept loss.
_LEAK_SHARE, _LEAK_BYTES, _LEAST_BYTES = 0.01, 1 << 20, 64 << 10
_ALIKE = 0.97


class Growth(NamedTuple):
    bytes_per_step: int
    is_leak: bool
    source: Source | None


def measure_growth(blocks: Blocks) -> Growth | None:
    """Measure from the end of the first step, in which what was allocated earlier is being
    replaced."""
    steps = blocks.index.steps
    if len(blocks.time) and len(steps):
        steps = steps[steps.process == blocks.changes.process[0]]
    if len(steps) < 2 or not len(blocks.time):
        return None
    ends = np.searchsorted(blocks.time, steps.column("host_end"), side="right") - 1
    before = blocks.in_use[0] - blocks.size[0]
    gains = np.diff(np.where(ends == NONE, before, blocks.in_use[ends]))
    mean, grew = round(gains.mean()), np.flatnonzero(gains >= _LEAST_BYTES)
    least = max(min(_LEAK_SHARE * blocks.in_use.max(), _LEAK_BYTES), _LEAST_BYTES)
    # It may leak only now and then; but it never gives back, and it has not stopped.
    goes_on = len(grew) > 1 and len(gains) - 1 - grew[-1] < np.diff(grew).max()
    is_generating = steps.series("kind").count() > 0  # its cache is meant to grow
    if not goes_on or mean < least or gains.min() < -mean / 2 or is_generating:
        return Growth(mean, False, None)
    is_made, is_live = blocks.size > 0, blocks.find_live(ends[-1])
    # What the last step made may just not have been freed yet, unless it is all there is.
    is_early = is_made & (np.arange(len(is_made)) <= ends[-2])
    if blocks.size[is_early & is_live].sum() >= mean / 2:
        is_made = is_early
    return Growth(mean, True, _find_owner(blocks, is_made, is_made & is_live))


def _find_owner(blocks: Blocks, is_made: Mask, is_kept: Mask) -> Source | None:
    """The line that leads to what is kept, and to the least besides.

    A model's own line runs in training too, so a call that is made only to be kept comes first.
    """
    stacks, stack = blocks.stacks
    made, kept = (
        sum_by(stack, blocks.size * own, len(stacks.frames)) for own in (is_made, is_kept)
    )
    if not kept.any() or not (frames := stacks.frames[int(kept.argmax())]):
        return None
    kept_below = stacks.add_by_caller(kept)[frames]
    purity = kept_below / stacks.add_by_caller(made)[frames]
    best = int(np.flatnonzero(purity >= _ALIKE * purity.max())[0])
    return stacks.describe(
        frames[best], kept, int(kept_below[best]) / int(blocks.size[is_kept].sum())
    )
