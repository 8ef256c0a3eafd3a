"""A whole run's pauses as faults, each under the rule for its cause."""

from collections.abc import Sequence
from dataclasses import replace

from gpuprof import units
from gpuprof.findings.advice import Advice, phrase
from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.slow_causes import DATA_LOADING, NEW_EPOCH
from gpuprof.measure.whole_run import WholeRun
from gpuprof.protocol.settings import Loader, Settings
from gpuprof.wording import counted


def _advise_on_loading(cause: str | None, job: Settings) -> Advice | None:
    loader = job.loader or Loader()
    if cause not in (NEW_EPOCH, DATA_LOADING) or not loader.workers:
        return None
    if cause == NEW_EPOCH and not loader.is_persistent:
        plain = (
            "Give the DataLoader `persistent_workers=True`, so that its workers outlive an epoch."
        )
        return Advice(
            phrase(job, plain, "dataloader_persistent_workers=True"), "persistent-workers"
        )
    depth = 2 * (loader.prefetch or 2)
    plain = f"Give the DataLoader `prefetch_factor={depth}`, so that its queue outlasts a stall."
    return Advice(phrase(job, plain, f"dataloader_prefetch_factor={depth}"), "prefetch")


def revise(faults: list[Fault], run: WholeRun, job: Settings, rules: Sequence[Rule]) -> list[Fault]:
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
        change = _advise_on_loading(pause.cause, job) or advice
        fault = Fault(pause.ns, evidence, *change, source=pause.source, of_whole_run=True)
        found.append(replace(fault, id=name, rank=run.rank, analysed_ns=run.stepping_ns))
    named = {fault.id for fault in found}
    return [*found, *(fault for fault in faults if fault.id not in named)]
