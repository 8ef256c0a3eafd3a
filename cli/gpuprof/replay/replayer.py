"""Replaying a job under some changes: its step time, and the critical path that makes it up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpuprof.measure.pace import Pace
from gpuprof.measure.whole_run import UNLIKE
from gpuprof.replay.changes import Certainty, Changes, apply
from gpuprof.replay.graph import LONG_NS, Kind, Replay
from gpuprof.replay.program import Program, Stretches
from gpuprof.replay.ranks import Ranks
from gpuprof.replay.sample import Sample
from gpuprof.trace.arrays import NONE, Ints, Mask, look_up, np

UNSOUND_SHARE = 0.2  # of a path that is unexplained, above which its prediction is in doubt
_TYPICAL = 0.1
_FITTING_ROUNDS = 9
_STARVED_SHARE = 0.1  # of a step spent waiting for workers, from which they may set its pace
_REMOVED = {
    "data": (Kind.DATA,),
    "copies": (Kind.COPY,),
    "communication": (Kind.COMMUNICATION,),
    "syncs": (Kind.SYNC, Kind.UPLOAD),
}


@dataclass(frozen=True)
class Calibration:
    """How the steps that are timed stand for the mean of all the steady ones."""

    is_whole: bool  # the first step is timed too
    missed_loading_ns: float  # loading stalls too rarely for a few steps to show its mean
    sample_scale: float  # from the replayed steps to all the captured ones
    real_scale: float = 1  # and on to the job's own, once the profiler's overhead is out
    unseen_ns: float = 0  # by which the job's steps are slower than the captured ones, if by much

    @property
    def scale(self) -> float:
        return self.sample_scale * self.real_scale

    @property
    def is_typical(self) -> bool:
        return abs(self.sample_scale - 1) <= _TYPICAL


class Replayer:
    def __init__(self, samples: Sequence[Sample], pace: Pace) -> None:
        """Beside processes that have steps or GPU work, those without are left out."""
        samples = [s for s in samples if s.steps] or samples
        samples = [s for s in samples if s.trace.activities.height] or samples
        self.programs, self.pace = [Program(sample) for sample in samples], pace
        self.ranks = Ranks(self.programs)
        self.has_steps = bool(samples[0].steps)
        self.unlinked_share = max(program.unlinked_share for program in self.programs)
        self.baseline_ns = round(pace.step_ns or self._measure_unchanged(is_whole=True))
        self._whole, rate = self._calibrate(is_whole=True), self._calibrate(is_whole=False)
        is_better = rate.is_typical or abs(rate.scale - 1) < abs(self._whole.scale - 1)
        has_rate = all(program.rate.steps < program.whole.steps for program in self.programs)
        self.calibration = rate if has_rate and is_better else self._whole
        self._delay = self.ranks.edges.delay
        if pace.run and pace.real_ns:
            self.baseline_ns = round(pace.real_ns)
            self._take_out_overhead()
            self._whole, self.calibration = map(
                self._meet_baseline, (self._whole, self.calibration)
            )

    def has(self, *kinds: Kind) -> bool:
        return bool(self.ranks.edges.has_kind(*kinds).any())

    def can_remove(self, part: str) -> bool:
        if part != "stragglers":
            return self.has(*_REMOVED[part])
        return bool(self.ranks.meetings and self.pace.straggler and self.pace.straggler.collectives)

    def can_capture(self, changes: Changes) -> bool:
        has_syncs = "syncs" not in changes.without
        return any(program.find_captured(has_syncs=has_syncs).any() for program in self.programs)

    def replay(self, changes: Changes, delay: Ints | None = None) -> "Replayed":
        """`delay` stands in for the measured ones, of the programs' own edges."""
        # Time that is spared may lie in the first step.
        calibration = self._whole if changes.spares_time else self.calibration
        outcome = self._replay(changes, calibration, delay)
        if changes and not changes.can_slow and outcome.path_ns > self.baseline_ns:
            # The first step gained more than the last, so those between only seem longer.
            return self._replay(changes, self._whole, delay)
        return outcome

    def measure_gain(self, made: Changes, more: Changes) -> int:
        """What more changes gain once some have been made. Both are timed in the same way."""
        both = made + more
        for calibration in (self._whole if both.spares_time else self.calibration, self._whole):
            before, after = (self._replay(c, calibration, None).predicted_ns for c in (made, both))
            if after <= before:
                break
        return before - after

    def count_busy_workers(self, program: Program) -> int:
        """It is 0 unless they set the pace."""
        is_starved = (
            program.loading_ns + self.pace.unseen_loading_ns > _STARVED_SHARE * self.baseline_ns
        )
        return program.loading.count_workers() if program.loading.has_workers and is_starved else 0

    def _replay(self, changes: Changes, calibration: Calibration, delay: Ints | None) -> "Replayed":
        ranks, is_whole = self.ranks, calibration.is_whole
        delays = np.split(self._delay if delay is None else delay, ranks.first_edges[1:])
        pairs = zip(self.programs, delays, strict=False)
        changed = [apply(changes, *pair, is_whole=is_whole) for pair in pairs]
        delay = ranks.extend(np.concatenate([new for new, _ in changed]))
        is_apart = "stragglers" in changes.without and self.can_remove("stragglers")
        stays = np.concatenate([*(stays for _, stays in changed), ranks.is_direct | (not is_apart)])
        kept = ranks.order[stays[ranks.order]]
        replay = Replay.run(ranks.edges[kept], delay[kept], ranks.nodes)
        moved = zip(self.programs, np.split(replay.moved, ranks.first_nodes[1:]), strict=False)
        timed = [self._measure(*pair, is_whole=is_whole, is_apart=is_apart) for pair in moved]
        steps = [int(lengths.sum()) / stretches.steps for stretches, lengths in timed]
        pace = steps.index(min(steps) if is_apart else max(steps))
        missed_ns = 0 if changes.frees_data else calibration.missed_loading_ns
        path_ns = round((steps[pace] + missed_ns) * calibration.scale + calibration.unseen_ns)
        loader_ns = round(max(self._find_loader_pace(changes, p) for p in self.programs))
        return Replayed(
            self, changes, calibration, replay, kept, pace, *timed[pace], path_ns, loader_ns
        )

    def _measure(
        self, program: Program, moved: Ints | int, *, is_whole: bool, is_apart: bool = False
    ) -> tuple[Stretches, Ints]:
        """The stretches and their lengths, without a wait for other ranks' captures to begin."""
        time, stretches = program.time + moved, program.whole if is_whole else program.rate
        lengths = time[stretches.lasts] - time[stretches.firsts]
        if is_whole and not is_apart and 0 in program.index.steps.column("index"):
            lengths[0] -= self.pace.skews[program.sample.rank]
        return stretches, lengths

    def _measure_unchanged(self, *, is_whole: bool) -> float:
        timed = (self._measure(program, 0, is_whole=is_whole) for program in self.programs)
        return max(int(lengths.sum()) / stretches.steps for stretches, lengths in timed)

    def _calibrate(self, *, is_whole: bool) -> Calibration:
        """Loading accounts for the difference from the mean step, if that leaves less to scale."""
        if not (replayed := self._measure_unchanged(is_whole=is_whole)):
            return Calibration(is_whole, 0, 1)
        pairs = ((p, p.whole if is_whole else p.rate) for p in self.programs)
        misses = (program.loading_ns - timed.loading_ns for program, timed in pairs)
        missed = min(0, max(misses, key=abs), key=lambda ns: abs(replayed + ns - self.baseline_ns))
        return Calibration(is_whole, missed, self.baseline_ns / (replayed + missed))

    def _take_out_overhead(self) -> None:
        """No more than brings the step to the baseline. With less to do, a host gets further ahead,
        so this may be less than the GPU was idle for."""
        costs = np.concatenate([p.measure_on_host(p.sample.overhead) for p in self.programs])
        recorded, share = self._delay[: len(costs)], 1.0
        is_known = all(program.sample.is_overhead_whole for program in self.programs)
        for bit in range(1, _FITTING_ROUNDS if costs.any() and not is_known else 0):
            less = recorded - np.rint(costs * (share - 0.5**bit)).astype(np.int64)
            share -= 0.5**bit * (
                self._replay(Changes(), self.calibration, less).path_ns <= self.baseline_ns
            )
        self._delay = recorded - np.rint(costs * share).astype(np.int64)

    def _meet_baseline(self, calibration: Calibration) -> Calibration:
        """Workers fill their queue while a profiler starts, so a capture may miss the wait."""
        replayed = self._replay(Changes(), calibration, None).path_ns
        missed = calibration.missed_loading_ns + self.pace.unseen_loading_ns / calibration.scale
        known = replayed + self.pace.unseen_loading_ns
        if (
            self.baseline_ns > (1 + UNLIKE) * known
        ):  # no change to what was seen would touch the rest
            return replace(
                calibration, missed_loading_ns=missed, unseen_ns=self.baseline_ns - known
            )
        return replace(calibration, missed_loading_ns=missed, real_scale=self.baseline_ns / known)

    def _find_loader_pace(self, changes: Changes, program: Program) -> float:
        """Workers load beside the step, so they are a rate: a step's batches over their number."""
        if not changes.workers or "data" in changes.without:
            return 0
        if not program.loading.has_workers:
            return program.loading_ns / changes.workers
        # If they set the pace, each was loading for the whole step. Fewer may cost nothing more:
        # they compete less for cores, and the rhythm that counts them may be that of epochs.
        return self.baseline_ns * min(self.count_busy_workers(program) / changes.workers, 1)


@dataclass(frozen=True)
class Path:
    """Edges in order. Each is its `program`'s `edge`, or NONE before anything was recorded."""

    program: Ints
    edge: Ints
    kind: Ints
    ns: Ints
    is_unexplained: Mask


@dataclass(frozen=True)
class Replayed:
    job: Replayer
    changes: Changes
    calibration: Calibration
    replay: Replay
    kept: Ints  # the job's edges that the replay has
    pace: int  # the program that sets it
    stretches: Stretches  # that program's
    lengths: Ints
    path_ns: int  # for each step
    loader_ns: int

    @property
    def predicted_ns(self) -> int:
        return max(self.path_ns, self.loader_ns)

    @property
    def certainty(self) -> Certainty:
        return self.changes.judge(has_workers=any(p.loading.has_workers for p in self.job.programs))

    @cached_property
    def path(self) -> Path:
        return self.trace_path(self.stretches.lasts, self.lengths)

    def trace_path(self, ends: Ints, lengths: Ints) -> Path:
        """The path back from some nodes of the program that sets the pace."""
        ranks = self.job.ranks
        ends = ends + ranks.first_nodes[self.pace]
        found, ns = self.replay.walk_back(ends.tolist(), lengths.tolist())
        edge = ranks.find_own(look_up(self.kept, found))
        kind = look_up(ranks.edges.kind, edge, Kind.AFTER)
        is_long = look_up(ranks.edges.delay, edge, LONG_NS + 1) > LONG_NS
        program = np.searchsorted(ranks.first_edges, edge, side="right") - 1
        program[edge == NONE] = self.pace
        own = np.where(edge == NONE, NONE, edge - ranks.first_edges[program])
        is_unexplained = is_long & (kind >= Kind.LAUNCH) & (kind != Kind.STAGING)
        return Path(program, own, kind, ns, is_unexplained)

    def find_share(self, which: Mask) -> float:
        """The share of the predicted time that some of the path's edges take."""
        share = self.path.ns[which].sum() / max(int(self.path.ns.sum()), 1)
        return float(share * self.path_ns / max(self.path_ns, self.loader_ns, 1))

    @property
    def unexplained_share(self) -> float:
        return self.find_share(self.path.is_unexplained)
