from gpuprof.findings.advice import Advice
from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.measure.scale import Scale
from gpuprof.protocol.labels import EVALUATION
from gpuprof.replay.changes import Edit
from gpuprof.trace.arrays import np
from gpuprof.trace.events import Events
from gpuprof.wording import counted

_ADVICE = "Evaluate less often, on fewer samples, or with larger batches."


def _find_calls(rank: Rank) -> Events:
    ranges = rank.index.spans("range")
    ranges = ranges[ranges.has_name(EVALUATION.__eq__)]
    return ranges[rank.is_analysed(ranges)]


def _report(rank: Rank, lost: int) -> Fault:
    """The line to blame is the one that calls the model, whose own lines training runs too."""
    calls, index, steps = _find_calls(rank), rank.index, len(rank.steps)
    count = len(np.unique(index.find_step(calls.thread, calls.start)))
    where = f", in {count} of {counted(steps, 'step')}" if steps else ""
    source = rank.lines.locate_callers(calls)
    evidence = f"Evaluation took {Scale(steps).time(lost)}{where}."
    return Fault(
        lost, evidence, _ADVICE, source=source, edit=Edit(spared=calls.unite(), with_work=True)
    )


def _on_host(rank: Rank) -> Fault:
    time = rank.host_time
    return _report(rank, int(time.length[time.is_in(EVALUATION)].sum()))


def _on_gpu(gpu: Gpu) -> Fault | None:
    """Idle time during it is left to the findings that say why the GPU idled."""
    if not len(calls := _find_calls(gpu.rank)):
        return None
    is_own = calls.on_threads.covers(gpu.work.thread, gpu.work.launch_start)
    return _report(gpu.rank, gpu.measure(gpu.work[is_own]))


RULE = Rule(
    "evaluation",
    "no evaluation",
    on_gpu=_on_gpu,
    on_host=_on_host,
    for_pauses=(EVALUATION, Advice(_ADVICE)),
)
