"""A job's settings: as the agent noted them, or else as far as its events show them."""

import re

from gpuprof.protocol import settings
from gpuprof.protocol.settings import Loader, Settings
from gpuprof.trace import classify, families
from gpuprof.trace.arrays import NONE, UNKNOWN, Ints, np, split_by
from gpuprof.trace.backward import find_gradient_functions, find_recomputation
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.phases import find_loading
from gpuprof.trace.waits import find_awaited_kernels

_CAN_FUSE = ("Adam", "AdamW", "SGD")
_FEWEST_LAUNCHES, _NEARLY_ALL = 20, 0.95
_FRAMEWORKS = {
    settings.TRAINER: r"transformers/trainer\.py",
    settings.LIGHTNING: r"^\[pl\]\[|lightning/(pytorch/)?trainer/",
}


def find_settings(index: Index) -> Settings:
    pids = set(index.steps.column("pid").tolist())
    noted = (journal.settings for journal in index.trace.journals if journal.pid in pids)
    return next(noted, None) or _infer(index)


def find_passes(index: Index) -> Ints:
    """The end of each backward pass. Autograd numbers operators as they run, and goes through them
    in reverse, so a number above all so far begins a new pass."""
    functions, numbers = find_gradient_functions(index)
    own = np.arange(len(functions))[functions.on_threads.find_outermost()]
    own = own[numbers[own] != UNKNOWN]
    own = own[np.argsort(functions.start[own])]
    begins = np.diff(np.maximum.accumulate(numbers[own])) > 0
    return functions[own[np.append(begins, True)[: len(own)]]].end


def find_anomaly_checks(index: Index) -> Events:
    """The operators by which autograd looks for NaN in each gradient."""
    ops = index.spans("op")
    checks = ops[ops.are_named("aten::isnan", "aten::_is_any_true", "aten::item")]
    if not checks.are_named("aten::_is_any_true").any():
        return checks[checks.rows[:0]]
    return checks[checks.start_inside(find_gradient_functions(index)[0])]


def _infer(index: Index) -> Settings:
    spans, ops, work = index.spans("range", "python"), index.spans("op"), index.work
    updates = spans[spans.matches(classify.OPTIMIZER_STEP)]
    optimizer = updates.names[updates.name[-1]].split("#")[1].split(".")[0] if len(updates) else ""
    is_fused = ops.matches(r"^aten::_fused_(adam|sgd|adagrad)").any()
    is_fused |= work.matches(r"Fused(Adam|Sgd|Adagrad)|AdamFunctor|LAMBStage").any()
    convolutions = (re.match(r"aten::conv(?:_transpose)?(\d)d", name) for name in ops.sum_by_name())
    checks = len(find_anomaly_checks(index))
    return Settings(
        framework=next(
            (name for name, sign in _FRAMEWORKS.items() if spans.matches(sign).any()), ""
        ),
        loader=_infer_loader(index),
        optimizer=optimizer,
        is_fused=bool(is_fused),
        can_fuse=optimizer in _CAN_FUSE,
        micro_batches=_count_micro_batches(index),
        convolutions=sorted({int(found[1]) for found in convolutions if found}),
        is_compiled=bool(
            work.matches("^triton_(poi|red|per)_").any()
            or ops.matches("Compiled(Function| Region)").any()
        ),
        recomputes=bool(len(index.once(find_recomputation))),
        cache=settings.DYNAMIC_CACHE if _has_growing_cache(index) else "",
        uses_generate=bool(spans.matches(r"transformers/generation/utils\.py").any()),
        detects_anomalies=checks > 0 and checks >= len(find_gradient_functions(index)[0]),
        at_each_step={settings.EMPTY_CACHE: ""} if _frees_at_each_step(index) else {},
        blocks_launches=_do_launches_block(index),
    )


def _infer_loader(index: Index) -> Loader | None:
    """torch says how it loads in the name of its range."""
    loading = find_loading(index)
    if loading.matches("_SingleProcessDataLoaderIter").any():
        return Loader(workers=0)
    return Loader() if loading.matches("_MultiProcessingDataLoaderIter").any() else None


def _count_micro_batches(index: Index) -> int | None:
    """The backward passes of a step, if every step has as many and all are of one size."""
    steps = index.steady_steps
    if not len(steps) or not len(ends := index.once(find_passes)):
        return None
    functions = find_gradient_functions(index)[0]
    sizes = np.bincount(np.searchsorted(ends, functions.start), minlength=len(ends))[: len(ends)]
    step = steps.on_processes.find_innermost(np.full(len(ends), steps.process[0]), ends - 1)
    own = [sizes[rows] for number, rows in split_by(step) if number != NONE]
    are_alike = len({len(one) for one in own}) == 1 and all(
        one.min() >= _NEARLY_ALL * one.max() - 1 for one in own
    )
    return len(own[0]) if are_alike else None


def _has_growing_cache(index: Index) -> bool:
    """Each step joins tensors of other shapes than the step before."""
    ops, steps = index.spans("op"), index.steady_steps
    if index.is_training or len(steps) < 3:
        return False
    joins = ops[ops.are_named("aten::cat")]
    if (
        not index.has_family(index.work, families.ATTENTION).any()
        and not ops.matches("softmax").any()
    ):
        return False
    return joins.series("shapes").n_unique() >= len(steps) and len(joins) >= 2 * len(steps)


def _do_launches_block(index: Index) -> bool:
    """Kernels that are all shorter than a launch could end inside theirs by chance."""
    kernels = index.work[index.work.has_kind("kernel") & index.work.is_launched]
    kernels = kernels[find_awaited_kernels(index.calls, kernels)]
    launching = index.calls[kernels.launch].length - kernels.length
    return len(kernels) >= _FEWEST_LAUNCHES and bool(
        kernels.length.max() > 2 * np.median(launching)
    )


def _frees_at_each_step(index: Index) -> bool:
    """torch gives memory back outside an operator only when it is told to. Where operators free
    much too, a library does it, as MIOpen's search for algorithms does."""
    calls, steps = index.calls, index.steady_steps
    frees = calls[calls.matches("^(cuda|hip)Free$")]
    is_outside, python = ~frees.start_inside(index.spans("op")), index.spans("python")
    is_told = not len(python) or python.matches("empty_cache").any()
    if not is_told or frees.length[is_outside].sum() < 0.75 * frees.length.sum():
        return False
    frees = frees[is_outside]
    step = steps.on_processes.find_innermost(frees.process, frees.start)
    return index.uses_torch and len(np.unique(step[step != NONE])) > max(len(steps) / 2, 1)
