"""Warnings about a prediction: what it assumes, and where it cannot be trusted."""

from collections.abc import Iterator

from gpuprof import units
from gpuprof.measure.pace import Pace
from gpuprof.measure.whole_run import UNLIKE
from gpuprof.protocol.choices import REMOVABLE
from gpuprof.replay.graph import Kind
from gpuprof.replay.replayer import UNSOUND_SHARE, Replayed
from gpuprof.trace.arrays import np
from gpuprof.wording import counted, spell

_HOST_BOUND_SHARE, _NOTABLE_SHARE = 0.5, 0.1
_RANKED_SHARE = 0.01  # of a step, below which a row of the usual changes misleads nobody
_LACKS = {
    "data": "no data loading. If there is some, put a range called `data` around it",
    "copies": "no copies",
    "communication": "no communication",
    "syncs": "no call that waits for GPU work",
    "stragglers": "no rank for which the others wait in their collectives",
}


def doubt(outcome: Replayed) -> Iterator[str]:
    yield from doubt_capture(outcome.job.pace)
    yield from _doubt_trace(outcome)
    yield from _doubt_changes(outcome)
    yield from _doubt_loader(outcome)


def doubt_capture(pace: Pace) -> Iterator[str]:
    """Where the captured steps may not stand for the run's."""
    if not (run := pace.run) or not pace.captured_ns or any(t.is_selected for t in pace.timings):
        return
    captured, real = map(units.duration, (pace.captured_ns, run.step_ns))
    opening = "The captured steps were not typical of the run"
    if not pace.has_ordinary_steps:
        yield (
            f"{opening}: they hold a slow one of a kind that is rare. So predictions start from "
            f"their mean without the profiler, {captured}, and not from the ordinary {real}."
        )
    elif abs((pace.captured_ns + pace.unseen_loading_ns) / run.step_ns - 1) > UNLIKE:
        yield (
            f"{opening}: without the profiler's overhead they take {captured}, and an ordinary "
            f"one {real}. A larger --warmup captures later steps."
        )
    if run.before_ns and run.after_ns and run.after_ns > (1 + UNLIKE) * run.before_ns:
        before, after = map(units.duration, (run.before_ns, run.after_ns))
        yield (
            f"Steps took {before} before the capture and {after} after it. A profiler can leave "
            "hooks behind, so the job alone may be quicker."
        )


def is_host_bound(outcome: Replayed) -> bool:
    on_host = outcome.find_share(np.isin(outcome.path.kind, [Kind.HOST, Kind.CALL]))
    return outcome.job.has(Kind.KERNEL) and on_host > _HOST_BOUND_SHARE


def _doubt_trace(outcome: Replayed) -> Iterator[str]:
    job = outcome.job
    if (share := outcome.unexplained_share) > UNSOUND_SHARE:
        yield (
            f"{share:.0%} of the critical path is unexplained delay, which a replay can only keep "
            "as it was, so do not rely on any prediction. The trace may lack launches, waits or "
            "work, or the GPU may be shared."
        )
    elif job.unlinked_share > UNSOUND_SHARE:
        yield (
            f"{job.unlinked_share:.0%} of the GPU's work has no launch, so what it waited for is "
            "unknown, and predictions may be far off. Profile the API calls too."
        )
    if dropped := sum(program.dropped_edges for program in job.programs):
        yield (
            f"{counted(dropped, 'wait')} in the trace cannot have happened in the order that the "
            "host asked in. The replay leaves that out, so a gain may be too large."
        )
    if not outcome.calibration.is_typical:
        yield (
            f"The mean step takes {outcome.calibration.sample_scale:.2f} times as long as those "
            "that were replayed, and every figure is scaled to it. Choose steps that are alike "
            f"with {spell('--step A:B')}."
        )
    if not all(program.sample.trace.is_continuous for program in job.programs):
        yield (
            "The selection has gaps, which are replayed as they were. To ask about some kernels "
            f"only, give their names to {spell('--faster')} and select no range."
        )
    share = outcome.find_share(outcome.path.kind == Kind.COMMUNICATION)
    is_asked = "communication" in outcome.changes.without and job.has(Kind.COMMUNICATION)
    if not job.ranks.meetings and (is_asked or share > _NOTABLE_SHARE):
        yield (
            "Communication here includes waiting for other ranks, whose collectives are not in "
            "the replay. Give every rank's trace, of the same steps."
        )


def _doubt_changes(outcome: Replayed) -> Iterator[str]:
    job, changes = outcome.job, outcome.changes
    for part in REMOVABLE:
        is_asked = part in changes.without or (part == "data" and changes.workers)
        if is_asked and not job.can_remove(part):
            yield f"One change gains nothing here, as the profile has {_LACKS[part]}."
    if changes.graphs and not job.can_capture(changes):
        yield f"{spell('--graphs')} gains little: the profile has no run of launches to capture."
    if changes and job.has_steps and outcome.calibration.is_whole:
        yield (
            "The first step is timed too, so work that would overlap the step before it counts in "
            f"full. Give more steps that are alike, as in {spell('--step A:B')}."
        )
    if changes and is_host_bound(outcome):
        yield (
            "The host then sets the pace, and its speed varies from run to run and under a "
            "profiler. Trust the direction of this prediction more than its size."
        )


def _doubt_loader(outcome: Replayed) -> Iterator[str]:
    job, changes = outcome.job, outcome.changes
    loaders = [program.loading for program in job.programs]
    is_ranked = (
        not changes and max(p.loading_ns for p in job.programs) > _RANKED_SHARE * job.baseline_ns
    )
    if (
        (changes.frees_data or is_ranked)
        and job.has(Kind.DATA)
        and any(own.is_guess for own in loaders)
    ):
        yield "No range names data loading, so the time between step ranges is taken for it."
    if outcome.loader_ns <= outcome.path_ns:
        return
    workers = max(map(job.count_busy_workers, job.programs))
    if changes.workers and changes.workers < workers:
        longest = units.duration(job.baseline_ns * workers / changes.workers)
        yield (
            f"The loader stalls once in {workers} batches. If it has {workers} workers, a step "
            f"takes up to {longest} with {changes.workers}. If it restarts that often, as for an "
            "epoch, their number changes little. The trace does not say which."
        )
    else:
        count = f" It seems to have had {counted(workers, 'worker')}." if workers else ""
        yield (
            f"The loader still sets the pace.{count} A batch is taken to cost what it did, which "
            "needs an idle core for each worker."
        )
