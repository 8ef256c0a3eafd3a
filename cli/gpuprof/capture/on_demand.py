"""A job that captures nothing until it is triggered. Each trigger is a small run of its own."""

import itertools
import socket
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuprof.capture import triggers
from gpuprof.capture.job import Job
from gpuprof.capture.launch import launch
from gpuprof.capture.readiness import Readiness
from gpuprof.capture.recovery import Say, stage
from gpuprof.capture.request import Outcome
from gpuprof.capture.runner import conclude, make_publisher
from gpuprof.capture.triggers import Reply, Request
from gpuprof.errors import GpuprofError
from gpuprof.protocol.plan import REQUEST
from gpuprof.protocol.status import Status
from gpuprof.system.outputs import NameTakenError, Staging
from gpuprof.wording import counted

_NO_STEP_YET = (
    "The job has not begun a step yet. If it never does, gpuprof cannot see its optimizer or model."
)


@dataclass
class _Trigger:
    connection: socket.socket
    job: Job
    staging: Staging
    readiness: Readiness


def serve(job: Job, folder: Path, listener: socket.socket, say: Say, *, force: bool) -> Outcome:
    """Run the job to its end."""
    server = _Server(job, folder, listener, say, force=force)
    with server.resources:
        outcome = launch(job, folder, server.look)
        server.finish(outcome)
    if outcome.was_started and not server.captures:
        say("gpuprof: the program has ended, and nothing was captured on demand.")
    return outcome


class _Server:
    def __init__(
        self, job: Job, folder: Path, listener: socket.socket, say: Say, *, force: bool
    ) -> None:
        self._job, self._folder, self._listener = job, folder, listener
        self._say, self._force = say, force
        self._numbers = itertools.count(1)
        self._queue: deque[tuple[socket.socket, Request]] = deque()
        self._current: _Trigger | None = None
        self._starter = 0
        self.resources = ExitStack()
        self.captures = 0

    def look(self, outcome: Outcome) -> None:
        if request := triggers.accept(self._listener):
            self._queue.append(request)
            if self._current:
                triggers.send(request[0], Reply(["Waiting for an earlier capture to finish."]))
        if current := self._current:
            processes = Status.all_in(current.staging.folder)
            if current.readiness.is_ready(processes, expected=outcome.processes):
                self.finish(outcome)
        elif self._queue:
            self._begin(*self._queue.popleft(), outcome)

    def finish(self, outcome: Outcome) -> None:
        """Publish the capture in progress, if there is one."""
        if (current := self._current) is None:
            return
        self._current = None
        with current.connection, self.resources:
            with suppress(OSError):
                (self._folder / REQUEST).unlink()
            reply = self._publish(current, outcome)
            self.resources.close()  # the staging folder is gone by the time anybody looks
            triggers.send(current.connection, reply)
        self.captures += bool(reply.files)
        for line in [*reply.warnings, *filter(None, [reply.error])]:
            self._say(f"gpuprof: {line}")
        if reply.files:
            self._say(f"gpuprof: wrote {', '.join(reply.files)}")

    def _begin(self, connection: socket.socket, request: Request, outcome: Outcome) -> None:
        steps = request.steps or self._job.plan.steps
        plan = replace(self._job.plan, steps=steps, starter=self._starter)
        notes = [f"Capturing the next {counted(plan.steps, 'step')} of {self._job.program.name}."]
        if not any(process.active for process in outcome.processes):
            notes.append(_NO_STEP_YET)
        if not triggers.send(connection, Reply(notes)):
            connection.close()
            return
        try:
            job, staging = self._claim_next_names(replace(self._job, plan=plan))
            job.backend.arm(job, self._folder, staging.folder)
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            draft = self._folder / f"{REQUEST}.draft"
            draft.write_text(replace(plan, folder=str(staging.folder)).encode())
            draft.replace(self._folder / REQUEST)
        except (GpuprofError, OSError) as error:
            self.resources.close()
            with connection:
                triggers.send(connection, Reply(error=str(error), log=getattr(error, "log", "")))
            return
        self._current = _Trigger(connection, job, staging, Readiness(plan.steps))

    def _claim_next_names(self, job: Job) -> tuple[Job, Staging]:
        while True:
            own = replace(job, names=job.names.tagged(str(next(self._numbers))))
            with suppress(NameTakenError):
                staged = stage(own, force=self._force, warn=self._say)
                return own, self.resources.enter_context(staged)

    def _publish(self, trigger: _Trigger, whole_job: Outcome) -> Reply:
        job, folder = trigger.job, trigger.staging.folder
        outcome = replace(whole_job, processes=Status.all_in(folder))
        self._starter = next((p.pid for p in outcome.processes if p.is_starter), self._starter)
        if not any(process.opened or process.error for process in outcome.processes):
            return Reply(error="The program ended before the capture began.")
        try:
            capture = conclude(job, make_publisher(job, trigger.staging), outcome)
        except GpuprofError as error:
            return Reply(error=str(error), log=error.log)
        except MemoryError:
            return Reply(error="There is too little memory to read the capture. Take fewer steps.")
        took_part = {(process.host, process.pid) for process in outcome.processes if process.opened}
        absent = [
            f"{p.title} took no step in time, and is not in the capture."
            for p in whole_job.processes
            if p.active and p.is_running and (p.host, p.pid) not in took_part
        ]
        return Reply(
            notes=capture.notes,
            warnings=[*capture.warnings, *absent],
            files=[str(path.absolute()) for path in capture.files],
            profiles=[str(path.absolute()) for path in capture.profiles],
            error=" ".join(map(str, capture.failures)),
        )
