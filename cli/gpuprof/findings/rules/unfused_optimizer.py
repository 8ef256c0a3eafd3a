from gpuprof.findings.advice import advise_fusing_update
from gpuprof.findings.base import Claimant, Fault, Rule, measure_claim
from gpuprof.measure.host_time import find_known_phases, name_phase
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.overhead import NEVER
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.protocol.labels import OPTIMIZER
from gpuprof.replay.changes import Edit
from gpuprof.trace.arrays import NONE, Mask, np
from gpuprof.trace.events import Work
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union

# The tensors that are read or written for each weight: by a fused Adam, and by a mean operator.
_FUSED_TENSORS, _OPERATORS_TENSORS = 7, 2.6


def _find_updates(index: Index) -> Union:
    """In each update, from the first operator or launch to the last: a fused one too needs the
    Python before and after."""
    known, ops, calls = find_known_phases(index), index.spans("op"), index.calls
    phases = known[
        known.has_name(lambda name: name_phase(name) == OPTIMIZER and "zero_grad" not in name)
    ]
    launches = calls[index.work.launch[index.work.is_launched]]
    work = launches if len(launches) else ops[ops.matches("^aten::")]
    around = (phases := phases.keep_outermost()).on_threads.find_innermost(work.thread, work.start)
    # A closure runs the other phases inside the optimizer's.
    is_other = work.start_inside(known[known.has_name(lambda name: name_phase(name) != OPTIMIZER)])
    is_own = (around != NONE) & ~is_other
    start, end = phases.end.copy(), phases.start.copy()
    np.minimum.at(start, around[is_own], work.start[is_own])
    np.maximum.at(end, around[is_own], work.end[is_own] + 1)
    return Union(start[start < end], end[start < end])


def _find_its_time(rank: Rank) -> Union:
    return NEVER if rank.settings.is_fused else rank.index.once(_find_updates)


def select_updates(gpu: Gpu) -> Mask:
    """Which of the GPU's work is an optimizer's arithmetic, if fusing it would move fewer bytes."""
    is_own = _select_kernels(gpu)
    return is_own & (_estimate_saving(gpu.work[is_own]) > 0)


def _select_kernels(gpu: Gpu) -> Mask:
    is_plain = gpu.work.matches("elementwise_kernel|multi_tensor_apply")
    return _find_its_time(gpu.rank).covers(gpu.work.launch_start) & is_plain


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    return (
        idle.is_overhead & idle.gaps.is_short[idle.gap] & idle.starts_in(_find_its_time(gpu.rank))
    )


def _estimate_saving(kernels: Work) -> float:
    """As a share. Each kernel of another name is at least one more pass over the weights."""
    return 1 - _FUSED_TENSORS / max(_OPERATORS_TENSORS * len(kernels.used_names), _FUSED_TENSORS)


def _on_gpu(gpu: Gpu) -> Fault | None:
    if not len(kernels := gpu.work[_select_kernels(gpu)]):
        return None
    idle, busy, saving = (
        measure_claim(gpu, _CLAIMS),
        gpu.measure(kernels),
        _estimate_saving(kernels),
    )
    evidence = (
        f"The `optimizer` phase ran {gpu.scale.count(len(kernels), 'elementwise kernel')} for "
        f"{gpu.scale.time(busy)}."
    )
    evidence += f" The GPU idled for {gpu.scale.bare_time(idle)} between them." * bool(idle)
    own, every = kernels.sum_by_name(kernels.length), gpu.work.sum_by_name(gpu.work.length)
    savings = {name: saving * ns / every[name] for name, ns in own.items() if ns}
    return Fault(
        idle + busy,
        evidence,
        *advise_fusing_update(gpu.rank.settings),
        source=gpu.locate(kernels),
        avoidable=(idle + saving * busy) / max(idle + busy, 1),
        edit=Edit(savings, _find_its_time(gpu.rank)),
    )


def _on_host(rank: Rank) -> Fault | None:
    job, time = rank.settings, rank.host_time
    lost = rank.measure_on_host(during := _find_its_time(rank))
    # SGD has so little to fuse that on a CPU it gains nothing.
    if not job.can_fuse or job.optimizer == "SGD" or lost < LARGE_SHARE * time.length.sum():
        return None
    evidence = (
        f"{job.optimizer} took {rank.scale.time(lost)}, in several operators for each weight."
    )
    source = time.locate(time.is_in(OPTIMIZER))
    return Fault(
        lost, evidence, *advise_fusing_update(job), source=source, edit=Edit(spared=during)
    )


_CLAIMS = Claimant(65, "unfused optimizer", _claim)
RULE = Rule(
    "unfused-optimizer", "one fused update", claims=_CLAIMS, on_gpu=_on_gpu, on_host=_on_host
)
