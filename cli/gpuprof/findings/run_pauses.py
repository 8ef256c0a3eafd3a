"""A whole run's pauses as faults, each under the rule for its cause."""

from collections.abc import Sequence
from dataclasses import replace

from gpuprof import units
from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.slow_causes import DATA_LOADING, NEW_EPOCH
from gpuprof.measure.whole_run import WholeRun
from gpuprof.wording import counted

_ADVICE = {
    NEW_EPOCH: "Give the DataLoader persistent_workers=True, so that its workers outlive an epoch.",
    DATA_LOADING: "The loader stalls. Raise num_workers or prefetch_factor, and at the start of an "
    "epoch, set persistent_workers=True.",
}


def revise(faults: list[Fault], run: WholeRun, rules: Sequence[Rule]) -> list[Fault]:
    """The run knows how often a pause comes, and a capture does not."""
    owners = {
        rule.for_pauses[0]: (rule.id, rule.for_pauses[1]) for rule in rules if rule.for_pauses
    }
    found = []
    for pause in run.pauses:
        name, advice = owners.get(pause.cause or "", owners[""])
        evidence = (
            f"{pause.steps:,} of the run's {counted(run.steps, 'step')} took "
            f"{units.duration(pause.ns / max(pause.steps, 1))} longer than the ordinary "
            f"{units.duration(run.step_ns)}{f', in {pause.cause}' if pause.cause else ''}. Without "
            f"that, its steps would take {units.duration(run.stepping_ns - pause.ns)} in all "
            f"instead of {units.duration(run.stepping_ns)}."
        )
        advice = _ADVICE.get(pause.cause or "", advice)
        fault = Fault(pause.ns, evidence, advice, source=pause.source, of_whole_run=True)
        found.append(replace(fault, id=name, rank=run.rank, analysed_ns=run.stepping_ns))
    named = {fault.id for fault in found}
    return [*found, *(fault for fault in faults if fault.id not in named)]
