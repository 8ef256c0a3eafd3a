"""The GPUs' idle time by cause, and their longest gaps."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

import msgspec

from gpuprof import units
from gpuprof.measure.claims import IdleTally, add_up_idle
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.idle import Gaps
from gpuprof.measure.rank import Rank
from gpuprof.sections.base import Conclusions, Section, add_up
from gpuprof.trace.arrays import np, split_by, sum_by
from gpuprof.trace.lines import Source

_MOST_DETAILS, _MOST_GAPS = 5, 10


class IdleDetail(msgspec.Struct, frozen=True):
    name: str
    idle_ns: int


class IdleCause(msgspec.Struct, frozen=True):
    cause: Cause
    idle_ns: int  # in each GPU's span, whatever the steps
    details: list[IdleDetail]
    analysed_ns: int


class _Blame(msgspec.Struct):
    cause: Cause
    detail: str | None
    idle_ns: int
    analysed_ns: int


class Gap(msgspec.Struct, frozen=True):
    rank: int | None
    cause: Cause
    detail: str | None
    device: int
    start_ns: int
    idle_ns: int
    source: Source | None
    file: str
    command: str  # that shows it


_add_up = partial(add_up, keys=("cause", "detail"), by="idle_ns")


def _observe(rank: Rank) -> Iterator[_Blame]:
    for gpu in rank.all_gpus if rank.trace.is_continuous else ():
        tally = gpu.idle if gpu in rank.gpus else IdleTally()
        in_span, (first, last) = Counter(tally.in_span), gpu.span
        for start, end in ((first, min(gpu.start, last)), (max(gpu.end, first), last)):
            if start < end:
                gaps = Gaps(rank.index, rank.host, gpu.all_work, gpu.parts.busy, (start, end))
                in_span.update(add_up_idle(gaps))
        for state in {*in_span, *tally.by_state}:
            yield _Blame(*state, in_span[state], tally.by_state[state])


def _conclude(rows: list[_Blame], _job: Conclusions) -> list[IdleCause]:
    by_cause: defaultdict[Cause, list[_Blame]] = defaultdict(list)
    for row in _add_up(rows):
        by_cause[row.cause].append(row)
    causes = []
    for cause, alike in by_cause.items():
        details = [
            IdleDetail(row.detail, row.idle_ns) for row in alike if row.detail and row.idle_ns
        ]
        idle, analysed = sum(r.idle_ns for r in alike), sum(r.analysed_ns for r in alike)
        causes.append(IdleCause(cause, idle, details[:_MOST_DETAILS], analysed))
    return sorted(causes, key=lambda cause: -cause.idle_ns)


def _observe_gaps(rank: Rank) -> Iterator[Gap]:
    for gpu in rank.gpus if rank.trace.is_continuous else ():
        gaps, length = gpu.gaps, gpu.gaps.end - gpu.gaps.start
        candidates = np.flatnonzero(length >= np.sort(length)[-_MOST_GAPS:][:1].sum())
        longest = candidates[np.argsort(-length[candidates], kind="stable")[:_MOST_GAPS]]
        pieces, states = gaps.blame(np.sort(longest)), list(rank.host.states)
        for gap, rows in split_by(pieces.interval):
            sums = sum_by(pieces.state[rows], pieces.end[rows] - pieces.start[rows], len(states))
            largest = (states[state] for state in np.flatnonzero(sums == sums.max()))
            main, one = max(largest, key=lambda s: (s[0], s[1] or "")), slice(gap, gap + 1)
            ns = rank.lines.weigh(gaps.following.thread[one], gaps.start[one], gaps.end[one])
            times = int(gaps.start[gap]), int(length[gap])
            line, file = rank.lines.blame(ns, times[1]), rank.trace.source
            yield Gap(rank.number, *main, gpu.device, *times, line, file, _suggest(file, *times))


def _suggest(file: str, start: int, length: int) -> str:
    """With half as much again on either side, on the clock of that file alone."""
    since, until = max(start - length // 2 - 1, 0), start + length * 3 // 2 + 1
    unit = "us" if length >= 10_000 else "ns"
    times = [f"{time // units.NS_PER[unit]}{unit}" for time in (since, until)]
    file = "FILE" if file.startswith(("/dev/stdin", "/dev/fd/")) else file  # a pipe is spent
    return shlex.join(["gpuprof", "timeline", file, "--from", times[0], "--to", times[1], "--open"])


def _conclude_gaps(gaps: list[Gap], job: Conclusions) -> list[Gap]:
    return [job.place(gap.file, gap) for gap in _keep_longest(gaps)]


def _keep_longest(gaps: list[Gap]) -> list[Gap]:
    return sorted(gaps, key=lambda gap: (-gap.idle_ns, gap.rank or 0, gap.start_ns))[:_MOST_GAPS]


SECTION = Section("idle", _observe, _conclude, _add_up)
GAPS = Section("gaps", _observe_gaps, _conclude_gaps, _keep_longest)
