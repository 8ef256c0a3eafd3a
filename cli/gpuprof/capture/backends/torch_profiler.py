"""torch.profiler, which the agent runs inside the program."""

import os
from pathlib import Path

from gpuprof.capture.backends.base import Backend
from gpuprof.capture.request import Outcome, Recording, Request

_WARNINGS = "2"  # as one of Kineto's log levels


class TorchProfiler(Backend):
    name = "torch"
    title = "torch.profiler"
    suffixes = (".json", ".json.gz")

    def build_variables(self, job: Request) -> dict[str, str]:
        variables = {"KINETO_LOG_LEVEL": _WARNINGS}
        if not Path("/etc/libkineto.conf").exists():
            variables["KINETO_CONFIG"] = str(Path(__file__).with_name("kineto.conf"))
        return {name: value for name, value in variables.items() if name not in os.environ}

    def collect(self, job: Request, folder: Path, outcome: Outcome) -> list[Recording]:
        saved = (p for p in outcome.processes if p.finished or outcome.status is not None)
        found = [Recording(p.file(folder, "trace"), job.names.suffix, p) for p in saved]
        return [recording for recording in found if recording.path.exists()]


BACKEND = TorchProfiler()
