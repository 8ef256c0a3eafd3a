"""One run, as decided before anything is launched."""

from dataclasses import dataclass
from pathlib import Path

from gpuprof.capture.backends.base import Backend
from gpuprof.capture.output_names import REPORT_SUFFIX
from gpuprof.capture.request import Request


@dataclass(frozen=True, kw_only=True)
class Job(Request):
    backend: Backend

    @property
    def has_timeline(self) -> bool:
        return self.mode == "kAll" and not self.backend.replays_kernels

    @property
    def outputs(self) -> list[Path]:
        names = self.names
        export = [names.export] if names.suffix == REPORT_SUFFIX else []
        timeline = [names.timeline] if self.has_timeline else []
        return [names.profile, *export, *timeline, names.config, names.facts]
