"""Launching a job: its environment, its command line, and where its output goes."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from gpuprof.capture import relay
from gpuprof.capture.deaths import Deaths
from gpuprof.capture.job import Job
from gpuprof.capture.request import Outcome
from gpuprof.capture.supervisor import explain_failed_start, supervise
from gpuprof.errors import GpuprofError
from gpuprof.protocol import plan
from gpuprof.protocol.status import Status
from gpuprof.system import disks, nsys

_STDOUT, _STDERR = 1, 2
INJECTION = Path(__file__).resolve().parents[1] / "agent/inject"
_FINISHING_S = 5  # after the program's end, before the profiler is asked whether it is stuck
_LOG_BYTES = 64 << 10


def show_command(job: Job) -> str:
    """The job as a shell command that writes straight to the output folder."""
    folder = job.names.folder
    variables = [f"{name}={shlex.quote(value)}" for name, value in _variables(job, folder).items()]
    command = [*job.backend.build_command(job, folder), *job.program.command]
    return " ".join([*variables, shlex.join(command)])


def launch(
    job: Job,
    folder: Path,
    meanwhile: Callable[[Outcome], object],
    *,
    keep_stdout_clean: bool = False,
) -> Outcome:
    """Run the job to its end, with the profiler writing into `folder`."""
    command = [*job.backend.build_command(job, folder), *job.backend.build_log_flags(folder)]
    out = _STDERR if keep_stdout_clean else _STDOUT
    streams: dict[str, Any] = {"stdout": out}
    monitor = _Monitor(job, folder, meanwhile)
    with ExitStack() as stack:
        if job.backend.needs_relay:
            copies = [os.dup(out), os.dup(_STDERR)]
            for copy in copies:
                os.set_inheritable(copy, True)
                stack.callback(os.close, copy)
            command += relay.command(folder, copies)
            streams = {
                "stdout": stack.enter_context(monitor.open_log()),
                "stderr": subprocess.STDOUT,
            }
        command += job.program.command
        try:
            status, stop_signal = supervise(
                command,
                folder=folder,
                relay_pid=monitor.find_relay,
                meanwhile=monitor.look,
                env=os.environ | _variables(job, folder),
                **streams,
            )
        except OSError as error:
            raise GpuprofError(explain_failed_start(command, error)) from error
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)  # scripts empty their output folders
        return monitor.conclude(status, interrupted=stop_signal is not None)


class _Monitor:
    """Follows a running job through its staging folder."""

    def __init__(self, job: Job, folder: Path, listener: Callable[[Outcome], object]) -> None:
        self._job, self._folder, self._listener = job, folder, listener
        self._deaths = Deaths()
        self._relay: int | None = None
        self._relay_seen_s = time.monotonic()
        self._log: int | None = None

    def open_log(self) -> Any:
        """In memory, so that the profiler can still say that the disk is full."""
        log = tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)  # noqa: SIM115
        self._log = log.fileno()
        return log

    def find_relay(self) -> int | None:
        self._relay = self._relay or relay.pid(self._folder)
        return self._relay

    def look(self) -> None:
        with suppress(OSError):
            os.utime(self._folder)  # which tells other hosts that it is in use
        processes = Status.all_in(self._folder)
        self._deaths.watch(processes)
        if (pid := self.find_relay()) is None or psutil.pid_exists(pid):
            self._relay_seen_s = time.monotonic()
        elif time.monotonic() > self._relay_seen_s + _FINISHING_S:
            self._job.backend.check_health()
        try:
            self._listener(Outcome(processes, log=self._read_own_log()))
        except BaseException as error:  # as Polars's panics are. No fault of ours may end the job
            with suppress(OSError):
                print(f"gpuprof: failed ({error!r}), but the program runs on.", file=sys.stderr)

    def conclude(self, status: int, *, interrupted: bool) -> Outcome:
        backend = self._job.backend
        others = (path.read_text(errors="replace") for path in sorted(self._folder.glob("*.log")))
        log = "\n".join(filter(None, [self._read_own_log(), *map(str.strip, others)]))
        is_full = disks.is_full(self._folder)
        processes = Status.all_in(self._folder)
        return Outcome(
            processes,
            backend.find_programs_status(status, log),
            interrupted,
            log,
            tuple(self._deaths.order),
            self._deaths.ran_out_of_memory,
            disks.explain_full(self._folder.parent) if is_full else backend.explain_disk_fault(log),
            was_started=bool(not backend.needs_relay or processes or self.find_relay()),
        )

    def _read_own_log(self) -> str:
        if self._log is None:
            return ""
        start = max(os.fstat(self._log).st_size - _LOG_BYTES, 0)
        return nsys.drop_progress_bars(
            os.pread(self._log, _LOG_BYTES, start).decode(errors="replace")
        )


def _variables(job: Job, folder: Path) -> dict[str, str]:
    variables = {plan.VARIABLE: replace(job.plan, folder=str(folder.resolve())).encode()}
    if not job.program.built_in:
        paths = [str(INJECTION), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables["PYTHONPATH"] = os.pathsep.join(paths)
    elif not job.program.single_process and "OMP_NUM_THREADS" not in os.environ:
        variables["OMP_NUM_THREADS"] = "1"  # torchrun's own choice, without its lecture
    return variables | job.backend.build_variables(job)
