"""nvprof, for GPUs before Ampere. It writes a profile for each process."""

import os
import re
import shutil
from pathlib import Path

from gpuprof.capture.backends.base import Backend, Needs, UnsuitableError
from gpuprof.capture.request import Outcome, Recording, Request
from gpuprof.errors import GpuprofError
from gpuprof.protocol.status import Status
from gpuprof.system import gpus, tools
from gpuprof.system.cleaning import clean_nvprof_profile

_CAUSES = {
    "unable to locate cuda driver": "this machine has no CUDA driver. Use --backend torch or "
    "--backend nsys to profile on the CPU.",
    "not supported on devices with compute capability 8": "it does not support this GPU. "
    "Use --backend nsys.",
    "ERR_NVGPUCTRPERM": "the driver keeps its counters for administrators. Run as root, or "
    "load the driver with NVreg_RestrictProfilingToAdminUsers=0.",
    "unified memory profiling failed": "it may not profile unified memory here. Add "
    "--backend-arg=--unified-memory-profiling --backend-arg=off.",
}


class Nvprof(Backend):
    name = title = "nvprof"
    suffixes = (".nvvp", ".nvprof", ".prof", ".sql")
    secrets = "the command line"
    is_external = saves_at_exit = always_traces_gpu = True

    def choose_tool(self, needs: Needs, *, asked_for: bool) -> Path:
        if needs.mode == "kCPU":
            raise UnsuitableError(
                "nvprof always traces the GPU, so it cannot run --mode kCPU",
                "Use --mode kAll, or --backend torch or nsys.",
            )
        if needs.on_demand:
            raise UnsuitableError(
                "nvprof writes its profile only when the program ends, so it cannot run on demand",
                "Use --backend torch or nsys.",
            )
        for gpu in needs.gpus:
            if gpu.capability >= (8, 0):
                reason = f"nvprof records nothing on {gpu}: it stops at 7.5"
                raise UnsuitableError(reason, "Use --backend nsys.")
            if gpu.capability >= (7, 5) and needs.has_counters:
                raise UnsuitableError(
                    f"nvprof collects no counters on {gpu}: they stop at 7.2",
                    "Leave the counters out of the config, or use --backend ncu.",
                )
        if not (needs.gpus or asked_for):
            raise UnsuitableError("no NVIDIA GPU was found")
        if tool := tools.find_tool(self.name):
            return tool
        raise UnsuitableError(tools.explain_absence(self.name), tools.how_to_get(self.name))

    def list_doubts(self, job: Request) -> list[str]:
        message = "nvprof cannot record Python stacks. Use --backend torch for --stacks."
        return [message] if job.plan.stacks else []

    def build_command(self, job: Request, folder: Path) -> list[str]:
        flags = ["--profile-from-start", "on" if job.plan.whole else "off"]
        flags += job.config.flags(self.name)
        if job.plan.memory:
            flags += ["--track-memory-allocations", "on"]
        # Profiling unified memory can fail the whole run without root, and torch uses none.
        is_set = any("--unified-memory-profiling" in word for word in job.backend_arguments)
        if os.geteuid() and not (job.plan.whole or is_set):
            flags += ["--unified-memory-profiling", "off"]
        output = str(folder / job.names.stem).replace("%", "%%")
        if not job.program.single_process:
            flags.append("--profile-child-processes")
            output += ".pid%p"
        return [str(job.tool), *flags, *job.backend_arguments, "-o", output + job.names.suffix]

    def build_log_flags(self, folder: Path) -> list[str]:
        return ["--log-file", str(folder).replace("%", "%%") + "/nvprof-%p.log"]

    def find_programs_status(self, status: int, log: str) -> int:
        """nvprof exits with a code of its own, and gives the program's in its log."""
        if code := re.findall(r"Application returned non-zero code (\d+)", log):
            return int(code[-1])
        if number := re.findall(r"Application received signal (\d+)", log):
            return 128 + int(number[-1]) % 128
        return min(status, 1) if "Error:" in log else status

    def collect(self, job: Request, folder: Path, outcome: Outcome) -> list[Recording]:
        known = {process.pid: process for process in outcome.processes}
        found = []
        for path in sorted(folder.glob(f"*{job.names.suffix}")):
            pid = re.search(r"\.pid(\d+)\.\w+$", path.name)
            owner = known.get(int(pid[1]), Status(pid=int(pid[1]))) if pid else None
            found.append(Recording(path, job.names.suffix, owner, is_raw=True))
        if found:
            return found
        for sign, cause in _CAUSES.items():
            if sign.lower() in outcome.log.lower():
                message = f"nvprof recorded nothing: {cause}"
                raise GpuprofError(message, status=outcome.status or 1, log=outcome.log)
        # It opens its log only once it has accepted its flags.
        if outcome.status and not outcome.interrupted and not any(folder.glob("*.log")):
            cause = "Its message is above: check the counters' names and any --backend-arg."
            if not gpus.visible_gpus() and job.config.counters:
                cause = "It cannot look up counters on a machine with no CUDA driver."
            raise GpuprofError(f"nvprof recorded nothing, and did not start the program. {cause}")
        return []

    def clean(self, tool: Path | None, profile: Path, folder: Path) -> Path:
        """A copy is cleaned, since a failure halfway would spoil it."""
        draft = Path(shutil.copyfile(profile, folder / "profile.draft"))
        clean_nvprof_profile(draft)
        return draft.replace(profile)


BACKEND = Nvprof()
