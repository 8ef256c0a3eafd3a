"""One sentence on what limits the job, and for one that its kernels limit, where to look next."""

from gpuprof import units
from gpuprof.measure.breakdown import COMPUTE, TITLES
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.host_time import MODEL_PHASES
from gpuprof.measure.rank import Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.measure.whole_run import STARVED_SHARE
from gpuprof.sections import budget, host, limits, ranks, whole_run, work
from gpuprof.sections.base import PACE, Conclusions, Section, derive
from gpuprof.trace.families import COMMUNICATION, COPY, IN_GRAPHS, OTHER
from gpuprof.trace.names import quote
from gpuprof.wording import list_shares, quote_command

_BOUND_SHARE = 0.8


def _find_share(rows: list[budget.Budget], *parts: str) -> float:
    """The share of the analysed time, without any set-up in it."""
    total = sum(row.real_ns - row.add(budget.IDLE_IN_SET_UP, Cause.COMPILATION) for row in rows)
    return sum(row.add(*parts) for row in rows) / total if total else 0


def _list_gpus(job: Conclusions) -> list[budget.Budget]:
    return [row for row in job[budget.SECTION] if row.device is not None]


def _state(job: Conclusions) -> str:
    pace, sentences = job[PACE], [_judge(job)]
    if (run := pace.run) and pace.step_ns and job[whole_run.SECTION]:
        real, profiled = map(units.duration, (run.step_ns, pace.step_ns))
        sentences.insert(0, f"A step takes {real} ({profiled} while profiled).")
        if run.starved_ns >= STARVED_SHARE * run.step_ns:
            sentences.append("The process was short of CPU.")
    elif not run and _may_be_inflated(job):
        sentences.append("Host time is inflated by the profiler, so the job alone may be quicker.")
    return " ".join(filter(None, sentences))


def _may_be_inflated(job: Conclusions) -> bool:
    """It matters where the host sets the pace."""
    if not (rows := _list_gpus(job)):
        return bool(job[host.OPERATORS])
    return bool(job[host.OVERHEAD]) and _find_share(rows, *TITLES.values()) < 1 - LARGE_SHARE


def _judge(job: Conclusions) -> str:
    if job[limits.ROOFLINE].kernels and not job[limits.ROOFLINE].peaks:
        return _judge_kernels(job)
    if not (rows := _list_gpus(job)):
        model = _find_share(job[budget.SECTION], *MODEL_PHASES)
        return f"The model's own phases take {model:.0%} of the host's time." if model else ""
    if not (total := sum(row.real_ns for row in rows)) or not all(
        row.continuous for row in job[ranks.SECTION]
    ):
        return ""
    share = _find_share(rows, COMPUTE)
    computes = "the GPU computes" if len(rows) == 1 else "the GPUs compute"
    text = f"{computes} for {_state_share(share)} of the time"
    if (set_up := sum(row.add(budget.IDLE_IN_SET_UP) for row in rows)) > total / 100:
        text += f", leaving out the {set_up / total:.0%} that is set-up"
    if any(row.misses_most_work for row in rows):
        text = f"In the steps, which hold less than half of the GPU's work, {text}."
    elif (outside := sum(row.outside_ns for row in rows if not row.steps)) > total:
        part = _state_share(total / (total + outside))
        text = f"From the first GPU work to the last ({part} of the trace), {text}."
    else:
        text = f"GPU-bound: {text}." if share >= _BOUND_SHARE else f"T{text[1:]}."
    if share >= _BOUND_SHARE:
        text += _say_where_it_goes(job)
    if (unexplained := _find_share(rows, budget.UNEXPLAINED)) > LARGE_SHARE:
        text += f" {unexplained:.0%} is idle time that the trace does not explain."
    if (lost := _find_share(rows, budget.LOST_RECORDS)) > LARGE_SHARE:
        text += f" For {lost:.0%}, the profiler lost the record of what it did."
    return text


def _state_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.005 else "under 1%"


def _say_where_it_goes(job: Conclusions) -> str:
    times = {
        r.family: r.analysed_ns for r in job[work.FAMILIES] if r.family not in (COMMUNICATION, COPY)
    }
    largest = max(times, key=times.__getitem__) if any(times.values()) else OTHER
    if largest == IN_GRAPHS:
        share = times[largest] / sum(times.values())
        return f" {share:.0%} of that is in CUDA graphs recorded whole, whose kernels are unknown."
    if largest != OTHER:
        return f" That goes to {list_shares(times)}."
    return f" The most goes to {quote(job[work.KERNELS][0].name)}." if job[work.KERNELS] else ""


def _judge_kernels(job: Conclusions) -> str:
    """For a report of Nsight Compute's that has no trace beside it."""
    found = job[limits.ROOFLINE]
    top = max(found.kernels, key=lambda row: row.gpu_ns)
    total, name = units.duration(found.gpu_ns), quote(top.name)
    text = f"The replayed kernels take {total}, and the most goes to {name}"
    if top.bound is None:
        return f"{text}."
    return (
        f"{text}, which is {top.bound}-bound, with its busiest unit at {top.percent_of_peak:.0f}%."
    )


def _could_run_ncu(rank: Rank) -> list[bool]:
    is_amd = any(name.startswith("hip") for name in rank.index.calls.names)
    capabilities = (gpu.known.capability for gpu in rank.gpus if gpu.known)
    return [not is_amd and all(capability >= (7, 0) for capability in capabilities if capability)]


def _suggest(could_run: list[bool], job: Conclusions) -> str | None:
    is_bound = _find_share(_list_gpus(job), COMPUTE) >= _BOUND_SHARE
    if job[limits.ROOFLINE].launches or not (all(could_run) and is_bound):
        return None
    source = job[ranks.SECTION][0].source
    output = "-o", "hottest.ncu-rep"  # the first run may hold the program's own name
    return quote_command(
        "run", "--backend", "ncu", "--hottest-of", source, *output, "--", "COMMAND"
    )


SECTION = derive("verdict", _state)
SUGGESTION = Section("suggestion", _could_run_ncu, _suggest)
