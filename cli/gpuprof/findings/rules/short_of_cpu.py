from gpuprof import units
from gpuprof.findings.base import Fault, Rule, cost_on_host
from gpuprof.measure.rank import Rank
from gpuprof.measure.whole_run import STARVED_SHARE


def _explain(rank: Rank) -> Fault | None:
    if not (run := rank.run) or run.starved_ns < STARVED_SHARE * run.step_ns:
        return None
    is_throttled = 2 * run.throttled_ns > run.starved_ns
    evidence = (
        f"The process was short of CPU. In an ordinary step its thread ran for "
        f"{units.duration(run.cpu_ns)}, and for {units.duration(run.starved_ns)} it "
        f"{'was throttled by its control group' if is_throttled else 'waited for a core'}. "
        "Operators and Python seem slower than they are by that much."
    )
    advice = (
        "Raise the container's CPU limit, or keep threads and workers within it (OMP_NUM_THREADS)."
        if is_throttled
        else (
            "Stop what else runs on the machine, or use fewer threads and workers "
            "(OMP_NUM_THREADS)."
        )
    )
    return Fault(cost_on_host(rank, run.starved_ns), evidence, advice)


RULE = Rule("short-of-cpu", on_rank=_explain, unpredictable="a replay knows nothing of cores")
