"""`gpuprof.bench`, and its result."""

import os
import shlex
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import msgspec

from gpuprof import readers
from gpuprof.analysis import experiments
from gpuprof.analysis.diff.gate import Limits, check_limits
from gpuprof.api.shown import Shown
from gpuprof.errors import GpuprofError
from gpuprof.experiments import bench as benching
from gpuprof.experiments.race import Entrant
from gpuprof.experiments.trials import Command, Say, open_lab
from gpuprof.protocol.choices import BENCH_BUDGET_S
from gpuprof.protocol.timed_run import BASELINE_KEY
from gpuprof.readers.formats import BASELINE
from gpuprof.render.bench import render
from gpuprof.system.outputs import claim
from gpuprof.system.secrets import mask_command
from gpuprof.wording import spell

Consent = bool | Callable[[str], bool]
HARMLESS = "Each run is stopped early, its writes are thrown away, and experiment trackers are off."


class Benchmark(experiments.Benchmark, Shown, frozen=True):
    """Each command's step time, and the change between two. Its fields are the JSON's keys."""

    warnings: list[str]

    def render(self, form: str = "table", *, width: int | None = None) -> str:
        return self._lay_out(render, form, width)


def bench(
    *commands: str | os.PathLike[str],
    runs: int | None = None,
    fail_above: Limits = None,
    budget: float = BENCH_BUDGET_S,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    yes: Consent = False,
    progress: Say = lambda _: None,
) -> Benchmark:
    """Time the steps of one shell command, or compare two. Either may be a saved baseline.

    `output` saves the last command's runs as one. `yes` goes on even if some writes get through.
    """
    limits = check_limits(fail_above)
    if len(commands) not in (1, 2):
        raise GpuprofError(
            "Give one or two commands, each in quotes: bench 'python old.py' 'python new.py'",
            status=2,
        )
    if limits and (len(commands) == 1 or limits.keys() - set(benching.METRICS)):
        raise GpuprofError(
            f"{spell('--fail-above')} takes two commands, and limits their step or memory. For the "
            "other metrics, compare profiles with `gpuprof diff`.",
            status=2,
        )
    names = ["before", "after"] if commands[1:] else ["the command"]
    entrants = [_enter(n, os.fspath(c)) for n, c in zip(names, commands, strict=True)]
    if not any(entrant.command for entrant in entrants):
        raise GpuprofError(
            "Give a command to run. To compare two baselines, use `gpuprof diff`.", status=2
        )
    titles = [mask(os.fspath(command)) for command in commands]
    with ExitStack() as stack:
        path = Path(output) if output else None
        staging = path and stack.enter_context(
            claim([path], force=force, inputs=_list_files(commands))
        )
        lab = stack.enter_context(open_lab(check_budget(budget), progress, ask_for(yes)))
        listed = " and ".join(f"`{t}`" for t, e in zip(titles, entrants, strict=True) if e.command)
        progress(f"Running {listed} again and again, for up to {budget:g} s. {HARMLESS}")
        found, warnings = benching.bench(lab, entrants, titles, runs, limits)
        if path and staging:
            saved = {BASELINE_KEY: 1, "command": titles[-1], "runs": entrants[-1].runs}
            staging.path(path).write_bytes(
                msgspec.json.format(msgspec.json.encode(saved), indent=1)
            )
            staging.publish({path: staging.path(path)})
    return Benchmark(**msgspec.structs.asdict(found), warnings=warnings)


def ask_for(consent: Consent) -> Callable[[str], bool]:
    return consent if callable(consent) else lambda _: consent


def check_budget(seconds: float) -> float:
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise GpuprofError("The budget is a number of seconds above 0.", status=2)
    return seconds


def mask(command: str) -> str:
    return " ".join(mask_command(_split(command)))


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise GpuprofError(f"A command is not valid in a shell ({error}).", status=2) from error


def _enter(name: str, text: str) -> Entrant:
    if not _split(text):
        raise GpuprofError(
            "A command is empty. If it is a shell variable, that is not set.", status=2
        )
    if _list_files([text]) == [Path(text)] and readers.format_of(Path(text)) == BASELINE.name:
        return Entrant(name, None, list(readers.read(Path(text)).timed_runs))
    return Entrant(name, Command(("sh", "-c", text)))


def _list_files(commands: Iterable[str | os.PathLike[str]]) -> list[Path]:
    words = (
        word
        for command in commands
        for word in dict.fromkeys([os.fspath(command), *_split(os.fspath(command))])
    )
    return [Path(word) for word in words if os.path.isfile(word)]  # noqa: PTH113 (it may be too long)
