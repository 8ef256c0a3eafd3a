"""What the slowest steps hold that a typical one lacks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

import msgspec

from gpuprof.measure.breakdown import TITLES
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.rank import Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.protocol.labels import EVALUATION
from gpuprof.sections.base import Conclusions, Section
from gpuprof.sections.budget import Portion
from gpuprof.sections.steps import find_outliers
from gpuprof.trace.arrays import Ints, np, split_by, sum_by
from gpuprof.trace.events import Events, number_rows
from gpuprof.trace.lines import Lines, Source

_MOST, _TYPICAL_STEPS = 3, 5


class SlowStep(msgspec.Struct, frozen=True):
    rank: int | None
    index: int
    duration_ns: int
    typical_ns: int
    extra: list[Portion]  # beyond a typical step's
    source: Source | None


def _observe(rank: Rank) -> Iterator[SlowStep]:
    steps = rank.steps
    for _, own in split_by(number_rows(steps.table.frame, ["pid", "kind"])[steps.rows]):
        alike = steps[own]
        usual = float(np.median(alike.length))
        slow = [row for row in find_outliers(alike.length) if alike.length[row] > usual][:_MOST]
        if slow:
            typical = alike[np.argsort(np.abs(alike.length - usual), kind="stable")]
            typical = typical[np.arange(min(_TYPICAL_STEPS, len(alike) // 2 + 1))]
            yield from _compare(rank, alike[np.array(slow)], typical, round(usual))


def _compare(rank: Rank, slow: Events, typical: Events, usual: int) -> Iterator[SlowStep]:
    lines = rank.lines

    def measure(steps: Events) -> Iterator[tuple[Counter[str], Ints]]:
        for step in (steps[np.array([row])] for row in range(len(steps))):
            yield _split(rank, step), lines.weigh(step.thread, step.start, step.end)

    usual_parts, usual_stacks = zip(*measure(typical), strict=True)
    for row, (parts, stacks) in enumerate(measure(slow)):
        length = int(slow.length[row])
        more = Counter(
            {n: ns - round(median(p[n] for p in usual_parts)) for n, ns in parts.items()}
        )
        extra = [
            Portion(n, ns) for n, ns in more.most_common(4) if ns > LARGE_SHARE * (length - usual)
        ]
        source = _find_new_line(lines, stacks, usual_stacks, length - usual)
        yield SlowStep(rank.number, int(slow.column("index")[row]), length, usual, extra, source)


def _find_new_line(
    lines: Lines, slow: Ints, typical: Sequence[Ints], extra_ns: int
) -> Source | None:
    """Where the extra time went; or the caller of that, if only the caller is new in this step."""
    usual = np.mean(typical, axis=0).astype(np.int64)
    more = (slow - usual).clip(0)
    if not more.any():
        return None
    below, usually_below = lines.add_by_caller(more), lines.add_by_caller(usual)
    frames = lines.frames[int(more.argmax())]
    line = min(frames, key=lambda line: usually_below[line], default=None)
    if line is None or usually_below[line] >= LARGE_SHARE * usually_below[frames[0]]:
        return lines.blame(more, extra_ns)
    return lines.describe(line, more, int(below[line]) / extra_ns)


def _split(rank: Rank, step: Events) -> Counter[str]:
    gpu = rank.idlest_gpu
    if gpu is None:
        return rank.host_time.split(
            np.flatnonzero(rank.steps.rows[rank.host_time.step] == step.rows[0])
        )
    start, end, gaps = int(step.start[0]), int(step.end[0]), gpu.gaps
    times = gpu.parts.split_one(start, end)
    parts = Counter({title: times[key] for key, title in TITLES.items()})
    ranges = rank.index.spans("range")
    ranges = ranges[ranges.has_name(EVALUATION.__eq__)]
    if len(ranges):
        work = gpu.work[ranges.on_threads.covers(gpu.work.thread, gpu.work.launch_start)]
        evaluating = int(work.unite().within(step.start, step.end)[0])
        parts.update({EVALUATION: evaluating, TITLES["compute_ns"]: -evaluating})
    if len(own := np.flatnonzero((gaps.start < end) & (gaps.end > start))):
        pieces = gaps.blame(own)
        ns = pieces.end.clip(start, end) - pieces.start.clip(start, end)
        sums = sum_by(pieces.state, ns, len(rank.host.states)).tolist()
        for (cause, place), time in zip(rank.host.states, sums, strict=True):
            parts[f"idle: {place if cause == Cause.RANGE else cause}"] += time
    return parts


def _keep_slowest(rows: list[SlowStep], _job: Conclusions | None = None) -> list[SlowStep]:
    return sorted(rows, key=lambda r: (r.typical_ns - r.duration_ns, r.rank or 0, r.index))[:_MOST]


SECTION = Section("slow_steps", _observe, _keep_slowest, _keep_slowest)
