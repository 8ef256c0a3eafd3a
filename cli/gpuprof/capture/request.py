"""What a back end is asked to run, and what that leaves behind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof.capture.config.merging import Config
from gpuprof.capture.kernel_choice import KernelChoice
from gpuprof.capture.output_names import OutputNames
from gpuprof.capture.program import Program
from gpuprof.protocol.plan import Plan
from gpuprof.protocol.status import Status

if TYPE_CHECKING:
    from gpuprof.trace.model import Trace

DrawTimeline = Callable[[Sequence["Trace"], Path], object]


@dataclass(frozen=True)
class Request:
    """A run, as its back end sees it."""

    program: Program
    mode: str
    plan: Plan
    config: Config
    names: OutputNames
    draw_timeline: DrawTimeline
    output: Path | None = None  # as the user named it
    tool: Path | None = None
    backend_arguments: tuple[str, ...] = ()
    verbose: bool = False
    kernels: KernelChoice = field(default_factory=KernelChoice)


@dataclass(frozen=True)
class Recording:
    """A file that a profiler wrote in the staging folder."""

    path: Path
    suffix: str  # of the name that it is to get
    process: Status | None = None  # whose it is, if it is not the whole job's
    is_raw: bool = False  # it still holds its back end's `secrets`


@dataclass(frozen=True)
class Outcome:
    """How a run stands."""

    processes: list[Status]
    status: int | None = None  # the exit status, 128 + N after signal N; None while it runs
    interrupted: bool = False
    log: str = ""  # the profiler's own chatter
    deaths: tuple[int, ...] = ()  # the pids of the ranks that have ended, in order
    ran_out_of_memory: bool = False  # the kernel killed something for that, meanwhile
    disk_fault: str = ""
    was_started: bool = True  # the program, by the profiler

    @property
    def workers(self) -> list[Status]:
        """The processes that did the work, without launchers such as torchrun."""
        everyone = self.processes
        return [p for p in everyone if p.active] or [p for p in everyone if p.opened] or everyone
