from dataclasses import replace

from gpuprof import units
from gpuprof.findings.base import Claimant, Fault, Rule, describe_places
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.host_time import DATA_LOADING
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.replay.changes import Changes
from gpuprof.sections.base import PACE, Conclusions
from gpuprof.trace.events import Events
from gpuprof.trace.phases import find_loading

_LEAST_NS = 1_000_000  # a step. Any loader takes some of that, and workers would take more
_MORE_WORKERS = (
    "The DataLoader's workers cannot keep up, or are slow to start. Raise num_workers if there are "
    "idle cores, set persistent_workers=True, or make each sample cheaper."
)


def _on_idle(gpu: Gpu, claim: Claim) -> Fault:
    evidence = (
        f"The GPU idled for {gpu.scale.time(claim.ns)} while the host was in "
        f"{describe_places(claim.places)}."
    )
    return Fault(claim.ns, evidence, _advise(find_loading(gpu.rank.index)))


def _on_host(rank: Rank) -> Fault | None:
    time = rank.host_time
    is_own = time.is_in(DATA_LOADING)
    lost = int(time.length[is_own].sum())
    if lost < min(LARGE_SHARE * time.length.sum(), _LEAST_NS * rank.scale.steps):
        return None
    evidence = f"The main thread spent {rank.scale.time(lost)} waiting for data."
    return Fault(lost, evidence, _advise(find_loading(rank.index)), source=time.locate(is_own))


def _add_unseen(faults: list[Fault], job: Conclusions) -> list[Fault]:
    pace = job[PACE]
    if not (pace.run and pace.unseen_loading_ns):
        return faults
    whole = round(pace.run.step_ns * len(pace.steps))
    seen = max((fault.lost_ns for fault in faults if fault.id == RULE.id), default=0)
    evidence = (
        f"An ordinary step waits for data for {units.duration(pace.run.loading_ns)}. The captured "
        "steps show less of that, since workers filled their queue while the profiler started."
    )
    lost = seen + round(pace.unseen_loading_ns * len(pace.steps))
    found = Fault(lost, evidence, _MORE_WORKERS, estimate=True, source=pace.run.loading_source)
    others = [fault for fault in faults if fault.id != RULE.id]
    return [replace(found, id=RULE.id, rank=pace.run.rank, analysed_ns=whole), *others]


def _advise(loading: Events) -> str:
    """torch says how it loads in the name of its range."""
    if loading.matches("_SingleProcessDataLoaderIter").any():
        return "The DataLoader works in the main process. Give it num_workers=4 or more."
    if loading.matches("_MultiProcessingDataLoaderIter").any():
        return _MORE_WORKERS
    return (
        "Prepare batches ahead, in other processes (in torch, more num_workers), "
        "or make each sample cheaper."
    )


_CLAIMS = Claimant(20, DATA_LOADING, Cause.DATA_LOADING)
RULE = Rule(
    "data-loading",
    "no wait for data",
    Changes.removing("data"),
    claims=_CLAIMS,
    on_idle=_on_idle,
    on_host=_on_host,
    on_job=_add_unseen,
)
