"""One isolated run of a command, which is ended as soon as it has taken enough steps."""

import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import psutil

from gpuprof.capture.launch import INJECTION
from gpuprof.errors import GpuprofError
from gpuprof.experiments.isolation import Isolation
from gpuprof.measure.whole_run import START_UP, WholeRun, read_run
from gpuprof.protocol import plan as plans
from gpuprof.protocol.journal import Journal
from gpuprof.protocol.plan import Plan
from gpuprof.protocol.settings import Settings
from gpuprof.protocol.status import Status
from gpuprof.protocol.timed_run import TimedRun
from gpuprof.system.signals import signals_deferred
from gpuprof.wording import counted, spell

FEWEST_STEPS, SHORTEST_S = 12, 1.5  # of a timed run
_TURN_S, _SETTLING_S, _LOG_BYTES = 0.05, 0.3, 16 << 10
_TIDIERS = ("resource_tracker", "torch_shm_manager")  # which clean up after the others, and end
Say = Callable[[str], object]


class TrialError(GpuprofError):
    """The command failed, or took too few steps."""


class OutOfTimeError(TrialError):
    pass


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    fixes: Mapping[str, int] | None = None
    copies: Mapping[str, str] | None = None  # edited ones, that run in place of its files

    def __str__(self) -> str:
        return self.words[2] if self.words[:2] == ("sh", "-c") else shlex.join(self.words)


@dataclass(frozen=True)
class Trial:
    """What its processes reported. The files last until the next trial."""

    processes: list[Status]
    journals: list[Journal]
    folder: Path
    seconds: float

    @property
    def has_run_out(self) -> bool:
        """Whether the job had no more steps."""
        return bool(self.processes[0].facts["has_run_out"])

    @property
    def settings(self) -> Settings:
        return self.journals[0].settings or Settings()

    @property
    def run(self) -> WholeRun:
        """That of the slowest rank."""
        runs = [read_run(journal, None) for journal in self.journals]
        if not all(runs):
            steps = min(process.steps_seen for process in self.processes)
            raise TrialError(
                f"It ended after {counted(steps, 'step')}, which is too short to time. Let it "
                f"run for {FEWEST_STEPS} steps or more: it will be stopped early anyway."
            )
        return max(filter(None, runs), key=lambda run: run.paid.mean)

    @property
    def timed(self) -> TimedRun:
        on_gpu = [journal.settings.peak_bytes or 0 for journal in self.journals if journal.settings]
        on_host = [process.facts["host_bytes"] for process in self.processes]
        return TimedRun(self.run.paid, max(on_gpu, default=0) or max(on_host))

    @property
    def start_up_ns(self) -> int:
        return sum(part.ns for part in self.run.parts if part.name == START_UP)


class Lab:
    """Runs trials one at a time, within a budget."""

    def __init__(self, isolation: Isolation, budget_s: float, say: Say) -> None:
        self.isolation, self.say, self._deadline = isolation, say, time.monotonic() + budget_s

    @property
    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    def extend(self, seconds: float) -> None:
        self._deadline = max(self._deadline, time.monotonic()) + seconds

    def time(
        self, command: Command, steps: int = FEWEST_STEPS, patience_s: float = math.inf
    ) -> Trial:
        return self.run(command, Plan(steps=steps, trial_s=SHORTEST_S), patience_s)

    def run(self, command: Command, plan: Plan, patience_s: float = math.inf) -> Trial:
        scratch, began = self.isolation.folder / "trial", time.monotonic()
        remove_folder(scratch)
        (folder := scratch / "reports").mkdir(parents=True)
        plan = replace(plan, folder=str(folder), fixes=command.fixes)
        variables = self.isolation.list_variables(scratch) | {plans.VARIABLE: plan.encode()}
        paths = [str(INJECTION), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables |= {"PYTHONPATH": os.pathsep.join(paths)}
        variables |= {} if plan.backend else {"GPUPROF_LINES": "0"}
        variables |= {"PYTHONHASHSEED": "0"} if plan.checks else {}
        variables |= {"GPUPROF_PATCHED": json.dumps(command.copies)} if command.copies else {}
        log = scratch / "log"
        with _start(self.isolation.wrap(command.words, scratch), variables, log) as child:
            is_over = _wait(child, folder, began + min(patience_s, self.left_s))
            status = child.poll()
        working = [process for process in Status.all_in(folder) if process.active]
        if not is_over:
            seconds = f"{time.monotonic() - began:.0f} s"
            if self.left_s > 0:
                raise TrialError(
                    f"It hung, or was still not done after {seconds}.", log=_read_end(log)
                )
            raise OutOfTimeError(
                f"The budget ended after {seconds} of a run. Raise {spell('--budget')}.",
                log=_read_end(log),
            )
        ended = [process for process in working if process.has_ended_trial]
        if status and (not ended or len(ended) < len(working) or ended[0].steps_seen < plan.steps):
            raise TrialError(self._explain_failure(status, _read_end(log)), log=_read_end(log))
        if not (ended := [process for process in ended if process.steps_seen]):
            raise TrialError(
                "It showed no steps: no optimizer stepped, and no torch model was called. Check "
                "that it adds to PYTHONPATH rather than replacing it.",
                log=_read_end(log),
            )
        journals = [
            msgspec.json.decode(p.file(folder, "trial").read_bytes(), type=Journal) for p in ended
        ]
        return Trial(ended, journals, folder, time.monotonic() - began)

    def _explain_failure(self, status: int, log: str) -> str:
        lines = [line.strip() for line in log.splitlines() if line.strip()]
        errors = [
            line for line in lines if re.match(r"(\[rank\d+\]: )?[\w.]+(Error|Exception)\b", line)
        ]
        own = [line for line in errors if "ChildFailedError" not in line]
        last = (own or lines or [""])[-1][:200].rstrip(".")
        if "out of memory" in log.lower() or status == -signal.SIGKILL:
            return "It ran out of memory."
        hint = ""
        if "Permission denied" in log:
            hint = " Outside Python, a timed run may write only in $TMPDIR"
            hint += " and the working folder." if self.isolation.has_overlay else "."
        return f"It failed with exit status {status}{f': {last}' if last else ''}.{hint}"


@contextmanager
def open_lab(budget_s: float, say: Say, consent: Callable[[str], bool]) -> Iterator[Lab]:
    """`consent` is asked, with the reason, if some writes cannot be stopped."""
    folder = Path(tempfile.mkdtemp(prefix="gpuprof-")).resolve()
    try:
        isolation = Isolation.probe(folder)
        if isolation.gap and not consent(isolation.gap):
            raise GpuprofError(
                f"{isolation.gap} Nothing was run. To go on anyway, add {spell('--yes')}."
            )
        yield Lab(isolation, budget_s, say)
    finally:
        with signals_deferred():
            remove_folder(folder)


def remove_folder(folder: Path) -> None:
    with suppress(OSError):  # an overlay leaves a folder that nobody may enter
        for closed in folder.glob("**/work/work"):
            closed.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _start(
    words: Sequence[str], variables: dict[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    child = None
    try:
        with signals_deferred(), log.open("wb") as file:
            child = subprocess.Popen(
                words,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        yield child
    finally:
        if child:
            with signals_deferred():
                _end_everything(child, variables["GPUPROF_SHADOW"])


def _wait(child: subprocess.Popen[bytes], folder: Path, deadline: float) -> bool:
    """Until the command ends, or all its ranks have their steps. False if time ran out first."""
    while child.poll() is None:
        working = [process for process in Status.all_in(folder) if process.active]
        if any(p.steps_seen for p in working) and all(p.has_ended_trial for p in working):
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(_TURN_S)
    return True


def _end_everything(child: subprocess.Popen[bytes], mark: str) -> None:
    """By a variable that they inherit too, since launchers and daemons leave the family."""
    tidiers, family = set[psutil.Process](), set[psutil.Process]()
    with suppress(psutil.Error):
        family = set(psutil.Process(child.pid).children(recursive=True))
    while found := _find_marked(mark, family) - tidiers:
        for process in found:
            with suppress(psutil.Error):
                is_tidier = any(name in " ".join(process.cmdline()) for name in _TIDIERS)
                tidiers.add(process) if is_tidier else process.kill()
        time.sleep(_TURN_S / 5)
    child.kill()
    child.wait()
    for process in psutil.wait_procs(tidiers, timeout=_SETTLING_S)[1]:
        with suppress(psutil.Error):
            process.kill()


def _find_marked(mark: str, family: set[psutil.Process]) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ours = process in family or process.environ().get("GPUPROF_SHADOW") == mark
            if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                found.add(process)
    return found


def _read_end(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LOG_BYTES, 0))
        return file.read().decode(errors="replace")
