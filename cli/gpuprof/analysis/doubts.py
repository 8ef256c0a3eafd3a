"""Warnings about an analysis: where its figures may mislead."""

from collections.abc import Iterator

from gpuprof import units
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.replay.doubts import doubt_capture
from gpuprof.roofline.result import doubt_mfu
from gpuprof.sections import budget, devices, idle, limits, ranks, steps
from gpuprof.sections.base import PACE, Conclusions
from gpuprof.wording import list_ranks, spell


def list_doubts(job: Conclusions) -> Iterator[str]:
    if any(row.misses_most_work for row in job[budget.SECTION]):
        yield (
            "Most of the GPU's work lies outside the steps, and was not analysed. If these are not "
            f"the true steps, name the range that is one with {spell('--step-marker')}."
        )
    elif later := next((row for row in job[budget.SECTION] if row.leaves_out_a_phase), None):
        yield (
            f"After the last step come {units.duration(later.after_ns)} with GPU work of another "
            "kind, such as evaluation, which was not analysed. Profile that part by itself."
        )
    yield from _doubt_stages(job[steps.STAGES])
    yield from doubt_capture(job[PACE])
    yield from _doubt_ranks(job)
    unexplained = sum(r.analysed_ns for r in job[idle.SECTION] if r.cause == Cause.UNEXPLAINED)
    if (
        share := unexplained / (sum(row.total_ns for row in job[budget.SECTION]) or 1)
    ) > LARGE_SHARE:
        yield (
            f"For {share:.0%} of the time the GPU was idle for no recorded reason, so findings "
            "may be missing. The trace may lack launches or work, or the GPU may be shared."
        )
    yield from doubt_mfu(job[limits.ROOFLINE])


def _doubt_stages(stages: list[steps.Stage]) -> Iterator[str]:
    if [stage.kind for stage in stages] == ["decode"]:
        yield (
            "These steps all decode: the capture skipped prefill, which sets the time to the first "
            "token. To see it, start the capture before a request (`gpuprof run --warmup 0`)."
        )


def _doubt_ranks(job: Conclusions) -> Iterator[str]:
    rows, has_gpus = job[ranks.SECTION], bool(job[devices.SECTION])
    if any(1 < len(row.files) <= len(row.pids) for row in rows):
        yield (
            "Files of different processes have one rank, and were added up. If they are separate "
            "runs, compare them with `gpuprof diff`."
        )
    if 1 < len(rows) < (size := max(row.world_size or 0 for row in rows)):
        yield (
            f"These are {len(rows)} of the job's {size} ranks. Time in collectives includes any "
            "wait for the others, and a straggler may be among them."
        )
    lacking = [row.rank for row in rows if row.compute_ns is None and row.rank is not None]
    if lacking and has_gpus:
        has = "has" if len(lacking) == 1 else "have"
        yield (
            f"{list_ranks(lacking).capitalize()} {has} no GPU work, while other ranks do. The "
            "profiler probably did not record it, so the findings leave that out."
        )
    if any(row.rank is None for row in rows):
        yield "Some GPU work is of a process without a rank. It is counted, with no rank."
    if has_gpus and not all(row.continuous for row in rows):
        yield (
            "The range recurs, so the GPU's span and idle time include what lies between, and "
            "idle time is not blamed. For that, select steps, or a range that occurs once."
        )
