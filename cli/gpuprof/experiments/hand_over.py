"""From the fixes that were kept to a patch, which is timed itself before it is handed over."""

from dataclasses import dataclass, field, replace
from statistics import geometric_mean

from gpuprof import units
from gpuprof.experiments import patch as changes
from gpuprof.experiments.catalogue import FIXES
from gpuprof.experiments.patch import Change, Patch
from gpuprof.experiments.race import Entrant
from gpuprof.experiments.trials import Command, TrialError
from gpuprof.experiments.tune import Tuner
from gpuprof.protocol.settings import TRAINER

_NEAR, _ATTEMPTS = 1.25, 3


@dataclass
class HandOver:
    command: Command  # that runs what is handed over
    patch: Patch | None = None
    by_hand: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


def write_down(tuner: Tuner) -> HandOver:
    if tuner.wishes.is_workload:
        flags = [FIXES[name].flag for name in tuner.changes]
        return HandOver(Command((*tuner.plain.words, *flags)), flags=flags)
    trial, numbers = tuner.best.trials[-1], tuner.command.fixes or {}
    facts = trial.processes[0].facts
    words = [word for text in tuner.plain.words for word in text.split()]
    patch, left = Patch(facts["places"], facts["script"], words), dict[str, str]()
    for names, change in _join_compiling(tuner.changes, trial.settings.framework):
        if not patch.add(change):
            left |= dict.fromkeys(names, change.text)
    copies = {}
    for number, (path, text) in enumerate(patch.render().items()):
        (copy := tuner.lab.isolation.folder / f"patched-{number}.py").write_bytes(text)
        copies[str(path)] = str(copy)
    command = replace(tuner.plain, fixes={name: numbers[name] for name in left}, copies=copies)
    return HandOver(command, patch if copies else None, list(dict.fromkeys(left.values())))


def confirm(tuner: Tuner, written: HandOver) -> Entrant | str:
    """Its own runs, or else why it does not do what the fixes did."""
    patience_s = tuner.find_patience(tuner.changes)
    patched = Entrant("patched", written.command, steps=tuner.best.steps, patience_s=patience_s)
    tuner.lab.say("Timing the job as it will be.")
    # It must be nearer to the tuned step than to the first. A miss may be only a busy moment.
    most_ns = geometric_mean([tuner.best.step_ns, tuner.baseline.step_ns])
    try:
        patched.run_once(tuner.lab)
        while len(patched.runs) < _ATTEMPTS and patched.step_ns > min(
            _NEAR * tuner.best.step_ns, most_ns
        ):
            patched.run_once(tuner.lab)
        if patched.step_ns > most_ns:
            return f"Its step took {units.duration(patched.step_ns)}."
        if tuner.checker and written.patch:
            job = patched.trials[-1].settings
            verdict = tuner.checker.check_patch(tuner.command, written.command, job, patience_s)
            if verdict.agreement == "different":
                return verdict.reason
    except TrialError as error:
        return str(error)
    return patched


def _join_compiling(kept: dict[str, Change], framework: str) -> list[tuple[list[str], Change]]:
    """CUDA graphs are an argument of a call that the patch itself may have to add."""
    both = ["compile", "cuda-graphs"]
    if framework == TRAINER or not kept.keys() >= set(both):
        return [([name], change) for name, change in kept.items()]
    others = [([name], change) for name, change in kept.items() if name not in both]
    return [*others, (both, changes.call_on_model('compile(mode="reduce-overhead")'))]
