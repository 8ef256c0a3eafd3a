"""Nsight Compute. One ncu watches the whole process tree, and replays kernels under counters."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof.capture.backends.base import Backend, Needs, UnsuitableError
from gpuprof.capture.config import ncu_metrics
from gpuprof.capture.kernel_choice import match_all_but_collectives
from gpuprof.capture.request import Outcome, Recording, Request
from gpuprof.errors import GpuprofError
from gpuprof.system import gpus, ncu, tools
from gpuprof.wording import counted

if TYPE_CHECKING:
    from gpuprof.trace.model import Trace

# Ours give way to the user's, in any of these spellings.
_SAME_FLAG = {
    "-k": "--kernel-name",
    "--kernel-id": "--kernel-name",
    "-c": "--launch-count",
    "--section": "--set",
}


class Ncu(Backend):
    name = title = "ncu"
    suffixes = (".ncu-rep", ".ncu-repz")
    secrets = "the command line, and perhaps the environment"
    is_external = saves_at_exit = always_traces_gpu = replays_kernels = True

    def choose_tool(self, needs: Needs, *, asked_for: bool) -> Path:
        if needs.mode == "kCPU":
            raise UnsuitableError(
                "ncu measures only kernels, so it cannot run --mode kCPU",
                "Use --mode kAll, or --backend torch or nsys.",
            )
        if needs.on_demand:
            raise UnsuitableError(
                "ncu slows a program from its start, so it cannot run on demand",
                "Use --backend torch or nsys.",
            )
        if not (asked_for or (needs.has_counters and needs.gpus)):
            raise UnsuitableError("ncu is only for counters on an NVIDIA GPU")
        oldest = min(needs.gpus, key=lambda gpu: gpu.capability, default=None)
        if oldest and oldest.capability < (7, 0):
            raise UnsuitableError(f"ncu does not support {oldest}", "Use --backend nvprof.")
        found = list(tools.find_tools(self.name))
        if not found:
            raise UnsuitableError(tools.explain_absence(self.name), tools.how_to_get(self.name))
        if not (oldest and oldest.capability < (7, 5)):
            return found[0]
        if tool := next(filter(ncu.knows_volta, found), None):
            return tool
        raise UnsuitableError(
            f"{found[0]} is too new for {oldest}", "Use --backend nvprof, or an older ncu."
        )

    def list_doubts(self, job: Request) -> list[str]:
        wishes = [f"--{name}" for name in ("shapes", "stacks", "memory") if getattr(job.plan, name)]
        message = f"ncu records only kernels, so {' and '.join(wishes)} can have no effect."
        return [message] if wishes else []

    def build_command(self, job: Request, folder: Path) -> list[str]:
        newest = max((gpu.capability for gpu in gpus.visible_gpus()), default=None)
        metrics = ncu_metrics.adapt(job.config.ncu_metrics, newest)
        flags = {
            "--config-file": "off",  # or it takes flags from a file in the working folder
            "--target-processes": "all",
            "--profile-from-start": "on" if job.plan.whole else "off",
            "--set": "basic" if metrics else "full",
            "--metrics": ",".join(metrics),
            "--kernel-name-base": "demangled",
            "--kernel-name": f"regex:{job.kernels.pattern or match_all_but_collectives()}",
            "--launch-count": str(job.kernels.launches),
        }
        theirs = _name_flags(job.backend_arguments)
        if "--kernel-name" in theirs:
            theirs.add("--kernel-name-base")
        ours = [
            w
            for flag, value in flags.items()
            if value and flag not in theirs
            for w in (flag, value)
        ]
        output = _escape(folder / job.names.profile.name)
        return [str(job.tool), *ours, *job.backend_arguments, "--export", output]

    def build_log_flags(self, folder: Path) -> list[str]:
        return ["--log-file", _escape(folder / "ncu.log")]

    def find_programs_status(self, status: int, log: str) -> int:
        code = re.findall(r"The application returned an error code \((\d+)\)", log)
        return int(code[-1]) % 256 or 1 if code else status

    def collect(self, job: Request, folder: Path, outcome: Outcome) -> list[Recording]:
        found = [path for path in sorted(folder.iterdir()) if path.suffix in self.suffixes]
        if found or outcome.interrupted:
            return [Recording(path, path.suffix, is_raw=True) for path in found]
        cause = ncu.explain_failure(outcome.log)
        if cause == ncu.NO_KERNELS:
            if not job.plan.whole and not any(process.opened for process in outcome.processes):
                return []  # the window never opened, which has reasons of its own
            cause += f" It was to take {job.kernels.description}."
        # What it says before the program starts goes to the terminal, and not to its log.
        if not cause and outcome.status and not outcome.processes:
            if not any(folder.glob("*.log")):
                cause = (
                    "It did not accept its flags. Its message is above: check any --backend-arg."
                )
            elif not gpus.find_driver_version():
                cause = ncu.NO_DRIVER
        if cause:
            message = f"ncu recorded nothing. {cause}"
            raise GpuprofError(message, status=outcome.status or 1, log=outcome.log)
        return []

    def clean(self, tool: Path | None, profile: Path, folder: Path) -> Path:
        from gpuprof.readers.compression import zstd
        from gpuprof.readers.ncu.report import drop_command_lines
        from gpuprof.readers.source import Source

        source, draft = Source(profile), folder / "report.draft"
        with zstd.open(draft, "wb") if source.compressed else draft.open("wb") as file:
            file.writelines(drop_command_lines(source))
        return draft.replace(profile)

    def list_notes(self, job: Request, traces: Sequence["Trace"]) -> list[str]:
        names = [replay.name for trace in traces for replay in trace.replays]
        if not names:
            return []
        launches = counted(len(names), "launch", "launches")
        took = f"ncu replayed {launches} of {counted(len(set(names)), 'kernel')}"
        more = " That is the bound: --launches, --kernel and --hottest-of choose others."
        return [
            f"{took}, so the program ran far slower than usual."
            + (more if len(names) >= job.kernels.launches else "")
        ]


def _name_flags(words: Sequence[str]) -> set[str]:
    names = (word.partition("=")[0] for word in words if word.startswith("-"))
    return {_SAME_FLAG.get(name, name) for name in names}


def _escape(path: Path) -> str:
    return str(path).replace("%", "%%")


BACKEND = Ncu()
