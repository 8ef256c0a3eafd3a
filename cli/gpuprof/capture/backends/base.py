from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof.capture.request import Outcome, Recording, Request
from gpuprof.errors import GpuprofError
from gpuprof.system.gpus import Gpu

if TYPE_CHECKING:
    from gpuprof.trace.model import Trace


@dataclass(frozen=True)
class Needs:
    """What a run asks of its profiler."""

    gpus: Sequence[Gpu]
    mode: str = "kAll"
    uses_torch: bool = True
    has_counters: bool = False
    on_demand: bool = False


class UnsuitableError(GpuprofError):
    """A back end cannot do this run here."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(f"{reason}. {fix}".strip())
        self.reason, self.fix = reason, fix


class Backend:
    """A profiler. The defaults are those of one that the agent runs inside the program."""

    name: str
    title: str
    suffixes: tuple[str, ...]
    is_external = False  # a program of its own, which can record one that has no agent
    secrets = ""  # what its own files hold that must not be shared, until they are cleaned
    needs_export = False  # its own files are opaque, and cleaning one gives a database
    saves_at_exit = False  # so nothing can be published while the program runs
    always_traces_gpu = False
    replays_kernels = False  # so it has counters and no timeline
    needs_relay = False  # between it and the program: see relay.py

    def choose_tool(self, needs: Needs, *, asked_for: bool) -> Path | None:
        """Find the executable. Raises UnsuitableError, more readily if nobody `asked_for` it."""
        return None

    def warn_of_secrets(self, *files: Path) -> str:
        holds = "they hold" if files[1:] else "it holds"
        return f"Do not share {', '.join(map(str, files))}: {holds} {self.secrets}."

    def forget_trials(self) -> None:
        """Drop whatever `choose_tool` remembers about this machine."""

    def remember_gpu_fault(self, tool: Path, fault: str) -> None:
        """So that `choose_tool` passes over it."""

    def list_doubts(self, job: Request) -> list[str]:
        """Warnings to give before the launch."""
        return []

    def build_command(self, job: Request, folder: Path) -> list[str]:
        """What goes before the program's command, to profile it into `folder`."""
        return []

    def build_log_flags(self, folder: Path) -> list[str]:
        return []

    def build_variables(self, job: Request) -> dict[str, str]:
        return {}

    def arm(self, job: Request, job_folder: Path, folder: Path) -> None:
        """Get ready for one capture on demand, into `folder`."""

    def check_health(self) -> None:
        """Raise if the profiler, which is still running after the program's end, is stuck."""

    def find_programs_status(self, status: int, log: str) -> int:
        return status

    def explain_disk_fault(self, log: str) -> str:
        """After a failure: any trouble with the places where the profiler keeps its own files."""
        return ""

    def collect(self, job: Request, folder: Path, outcome: Outcome) -> list[Recording]:
        """What was written. Raises if there is nothing and the profiler has said why."""
        raise NotImplementedError

    def clean(self, tool: Path | None, profile: Path, folder: Path) -> Path:
        """The profile without its `secrets`: the same file, or else an export in `folder`."""
        raise NotImplementedError

    def list_leftovers(self, outcome: Outcome) -> list[Path]:
        """Raw files that it left outside the staging folder."""
        return []

    def compare_with_record(self, outcome: Outcome, traces: Sequence["Trace"]) -> Outcome:
        """Correct what the processes believe that they captured."""
        return outcome

    def list_notes(self, job: Request, traces: Sequence["Trace"]) -> list[str]:
        """What to know about its capture."""
        return []

    def explain_silence(self, job: Request, outcome: Outcome) -> str:
        """Why nothing was recorded, if it has a reason of its own."""
        return ""
