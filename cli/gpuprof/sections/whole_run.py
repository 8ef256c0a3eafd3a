"""The whole run of each rank that gpuprof's agent timed, the slowest first."""

from gpuprof.measure.whole_run import WholeRun
from gpuprof.sections.base import PACE, Conclusions, derive


def _list_runs(job: Conclusions) -> list[WholeRun]:
    runs = [own.run for own in job[PACE].timings if own.run and not own.is_selected]
    return sorted(runs, key=lambda run: -run.step_ns) if job[PACE].run else []


SECTION = derive("whole_run", _list_runs)
