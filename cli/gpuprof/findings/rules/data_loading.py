from dataclasses import replace

from gpuprof import units
from gpuprof.findings.advice import Advice, phrase
from gpuprof.findings.base import Claimant, Fault, Rule, describe_places
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.host_time import DATA_LOADING
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.protocol.settings import Settings
from gpuprof.replay.changes import Changes
from gpuprof.sections.base import PACE, Conclusions
from gpuprof.trace.phases import find_loading
from gpuprof.wording import counted

_LEAST_NS = 1_000_000  # a step. Any loader takes some of that, and workers would take more
_USUAL_WORKERS, _MOST_WORKERS = 4, 16


def _on_idle(gpu: Gpu, claim: Claim) -> Fault:
    evidence = (
        f"The GPU idled for {gpu.scale.time(claim.ns)} while the host was in "
        f"{describe_places(claim.places)}."
    )
    kernels = gpu.work[gpu.work.has_kind("kernel")]
    uses_gpu = find_loading(gpu.rank.index).on_threads.covers(kernels.thread, kernels.launch_start)
    return Fault(claim.ns, evidence, *_advise(gpu.rank.settings, bool(uses_gpu.any())))


def _on_host(rank: Rank) -> Fault | None:
    time = rank.host_time
    is_own = time.is_in(DATA_LOADING)
    lost = int(time.length[is_own].sum())
    if lost < min(LARGE_SHARE * time.length.sum(), _LEAST_NS * rank.scale.steps):
        return None
    evidence = f"The main thread spent {rank.scale.time(lost)} waiting for data."
    return Fault(lost, evidence, *_advise(rank.settings), source=time.locate(is_own))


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
    found = Fault(
        lost, evidence, *_advise(pace.settings), estimate=True, source=pace.run.loading_source
    )
    others = [fault for fault in faults if fault.id != RULE.id]
    return [replace(found, id=RULE.id, rank=pace.run.rank, analysed_ns=whole), *others]


def _advise(job: Settings, uses_gpu: bool = False) -> Advice:
    """Workers that wait for storage need no core, so a few are worth trying on any machine."""
    loader = job.loader
    if not loader:
        return Advice(
            "Prepare batches ahead of the step, in other processes, as a DataLoader's workers do."
        )
    if uses_gpu and not loader.workers:
        return Advice(
            "Loading runs on the GPU, which a DataLoader's workers cannot use. Index a whole batch "
            "at once."
        )
    if loader.is_stream and not loader.workers:
        return Advice(
            "The dataset is a stream, which each worker would repeat whole. Split it by "
            "`torch.utils.data.get_worker_info()`, and only then give the DataLoader "
            f"`num_workers={_USUAL_WORKERS}`."
        )
    if loader.workers is None:
        return Advice(
            "The DataLoader's workers cannot keep up. Raise `num_workers` if there are idle cores."
        )
    free = int(job.free_cores or 0)
    if loader.workers and job.free_cores is not None and not free:
        return Advice(
            f"The DataLoader's {counted(loader.workers, 'worker')} cannot keep up, and no core is "
            "free "
            "for more. Decode or tokenise the samples once, ahead of training."
        )
    count = max(loader.workers + min(free, _MOST_WORKERS), _USUAL_WORKERS)
    text = phrase(
        job, f"Give the DataLoader `num_workers={count}`.", f"dataloader_num_workers={count}"
    )
    state = (
        f"'s {counted(loader.workers, 'worker')} cannot keep up"
        if loader.workers
        else " works in the main process"
    )
    caveat = (
        " An IterableDataset must first be split among them." if loader.is_stream is None else ""
    )
    return Advice(f"The DataLoader{state}. {text}{caveat}", "workers")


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
