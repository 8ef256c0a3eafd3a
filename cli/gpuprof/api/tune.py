"""`gpuprof.tune`, and its result."""

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from gpuprof.analysis import experiments
from gpuprof.analysis.diff.noise import bound_ratio
from gpuprof.api.bench import HARMLESS, Consent, ask_for, check_budget
from gpuprof.api.profiles import load
from gpuprof.api.shown import Shown, check_choice
from gpuprof.capture.program import DEPTHS, Program, users_own, workload
from gpuprof.errors import GpuprofError
from gpuprof.experiments import hand_over
from gpuprof.experiments.agreement import WORST_FIRST
from gpuprof.experiments.race import Entrant
from gpuprof.experiments.trials import Command, Say, open_lab
from gpuprof.experiments.tune import Tuner, Wishes
from gpuprof.protocol.choices import ALLOWANCES, FIXES, TUNE_BUDGET_S
from gpuprof.render.tune import render
from gpuprof.system.outputs import claim
from gpuprof.system.secrets import mask_command

_FOR_THE_PATCH = 0.15  # of the budget
ENDLESS = {"warmup": 0, "steps": 10**9}  # a workload is stopped like any other job


class Tuning(experiments.Tuning, Shown, frozen=True):
    """What was tried and kept, and the patch. Its fields are the JSON's keys."""

    warnings: list[str]

    def render(self, form: str = "table", *, width: int | None = None) -> str:
        return self._lay_out(render, form, width)


def tune(
    command: str | Sequence[str] | Program,
    *,
    only: Iterable[str] = (),
    skip: Iterable[str] = (),
    allow: Iterable[str] = (),
    budget: float = TUNE_BUDGET_S,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    yes: Consent = False,
    progress: Say = lambda _: None,
) -> Tuning:
    """Try fixes on a command or a built-in workload, and write a patch of those that prove a gain.

    The patch is never applied. After Ctrl-C, the result is what was proven until then.
    """
    program = _find_program(command)
    wishes = Wishes(
        _check("only", only, FIXES),
        _check("skip", skip, FIXES),
        _check("allow", allow, ALLOWANCES),
        program.built_in,
    )
    path = Path(output or f"{program.name}.patch")
    with ExitStack() as stack:
        staging = (
            None
            if program.built_in
            else stack.enter_context(claim([path], force=force, inputs=program.files))
        )
        lab = stack.enter_context(
            open_lab(check_budget(budget) * (1 - _FOR_THE_PATCH), progress, ask_for(yes))
        )
        title = program.name if program.built_in else f"`{' '.join(mask_command(program.command))}`"
        progress(f"Running {title} again and again, with fixes, for up to {budget:g} s. {HARMLESS}")
        tuner = Tuner(
            lab,
            Command(program.command, {}),
            wishes,
            lambda paths: load(*paths, cache=False).analyze().findings,
        )
        written, confirmed, was_interrupted = None, None, False
        try:
            tuner.search()
            lab.extend(budget * _FOR_THE_PATCH)
            if tuner.changes:
                written = hand_over.write_down(tuner)
                confirmed = hand_over.confirm(tuner, written)
        except (KeyboardInterrupt, SystemExit):
            if not tuner.baseline.runs:
                raise
            was_interrupted = True
            written = hand_over.write_down(tuner) if tuner.changes else None
        if isinstance(confirmed, str):
            tuner.warnings.append(
                f"The edits did not do what the fixes did, so there is no patch. {confirmed}"
            )
            written = hand_over.HandOver(
                tuner.command, by_hand=[c.text for c in tuner.changes.values()]
            )
        if staging and written and written.patch:
            staging.path(path).write_bytes(written.patch.render_diff())
            staging.publish({path: staging.path(path)})
    final = confirmed if isinstance(confirmed, Entrant) else tuner.best
    return _conclude(tuner, written, final, path, was_interrupted)


def _conclude(
    tuner: Tuner,
    written: hand_over.HandOver | None,
    final: Entrant,
    path: Path,
    was_interrupted: bool,
) -> Tuning:
    baseline, patch = tuner.baseline, written and written.patch
    results = [trial.results for trial in tuner.trials if trial.kept]
    return Tuning(
        baseline_ns=round(baseline.step_ns),
        tuned_ns=round(final.step_ns),
        speedup=baseline.step_ns / final.step_ns,
        interval=list(bound_ratio(final.spreads, baseline.spreads)) if results else [1.0, 1.0],
        results=min(results, key=WORST_FIRST.index, default=None),
        patch=str(path) if patch else None,
        patch_folder=os.path.relpath(patch.root) if patch else None,
        by_hand=written.by_hand if written else [],
        flags=written.flags if written else [],
        is_confirmed=final is not tuner.best,
        was_interrupted=was_interrupted,
        trials=tuner.trials,
        warnings=list(dict.fromkeys([*tuner.warnings, *baseline.warnings, *final.warnings])),
    )


def _find_program(command: str | Sequence[str] | Program) -> Program:
    if isinstance(command, Program):
        return command
    words = shlex.split(command) if isinstance(command, str) else list(map(os.fspath, command))
    if not words:
        raise GpuprofError("Name a workload, or give a command such as: python train.py", status=2)
    return workload(words[0], ENDLESS) if words[0] in DEPTHS and not words[1:] else users_own(words)


def _check(parameter: str, given: Iterable[str], allowed: Sequence[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        check_choice(parameter, name, allowed)
    return names
