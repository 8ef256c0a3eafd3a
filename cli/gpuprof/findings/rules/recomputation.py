from gpuprof import units
from gpuprof.findings.advice import phrase
from gpuprof.findings.base import Claimant, Fault, Rule, measure_claim
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.protocol.labels import RECOMPUTE
from gpuprof.replay.changes import Edit
from gpuprof.trace.arrays import Mask
from gpuprof.trace.backward import find_recomputation
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union


def _is_needless(rank: Rank) -> bool:
    return rank.settings.recomputes and rank.settings.has_room_for(rank.settings.recomputed_bytes)


def _find_its_time(index: Index) -> Union:
    return index.once(find_recomputation).unite()


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    if not _is_needless(gpu.rank):
        return idle.has_cause()
    return idle.is_overhead & idle.starts_in(gpu.rank.index.once(_find_its_time))


def _report(rank: Rank, lost: int) -> Fault:
    job = rank.settings
    evidence = (
        "Activation checkpointing ran parts of the forward pass again, for "
        f"{rank.scale.time(lost)}."
    )
    plain = "Call the blocks directly, without `torch.utils.checkpoint`."
    advice = phrase(job, plain, "gradient_checkpointing=False")
    if job.recomputed_bytes and job.free_bytes:
        sizes = map(units.size, (job.recomputed_bytes, job.free_bytes))
        evidence += " That saves about {}, and {} is free at the peak.".format(*sizes)
    else:
        advice += " Check first that there is memory to spare, which this capture does not show."
    edit = Edit(spared=rank.index.once(_find_its_time), with_work=True)
    source = rank.lines.locate(rank.index.once(find_recomputation))
    return Fault(lost, evidence, advice, "no-checkpointing", source=source, edit=edit)


def _on_gpu(gpu: Gpu) -> Fault | None:
    if not _is_needless(gpu.rank):
        return None
    again = gpu.rank.index.once(find_recomputation)
    work = gpu.work[again.on_threads.covers(gpu.work.thread, gpu.work.launch_start)]
    return _report(gpu.rank, measure_claim(gpu, _CLAIMS) + gpu.measure(work))


def _on_host(rank: Rank) -> Fault | None:
    if not _is_needless(rank):
        return None
    return _report(rank, rank.measure_on_host(rank.index.once(_find_its_time)))


_CLAIMS = Claimant(53, RECOMPUTE, _claim)
RULE = Rule(
    "recomputation",
    "no checkpointing",
    claims=_CLAIMS,
    on_gpu=_on_gpu,
    on_host=_on_host,
    is_one_setting=True,
)
