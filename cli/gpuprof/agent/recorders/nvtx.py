"""For nsys and nvprof, which watch the process from outside."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Callable

import torch

from gpuprof.agent import gpu
from gpuprof.agent.recorders.base import End, Range, Recorder
from gpuprof.agent.recorders.operator_ranges import operator_ranges
from gpuprof.errors import GpuprofError
from gpuprof.protocol.labels import CAPTURE_RANGE
from gpuprof.protocol.plan import Plan
from gpuprof.protocol.status import Status


class _NvtxRecorder(Recorder):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._nvtx: _Nvtx | None = None
        self._capture = ExitStack()

    def mark_operators(self) -> None:
        operator_ranges.start(shapes=self._plan.shapes)

    def stop(self, status: Status) -> None:
        operator_ranges.pause()

    def release(self) -> None:
        self._capture.close()

    def begin(self, name: str, *, nested: bool = True) -> End:
        nvtx = self._load_nvtx()
        if not nested:  # off the stack, where it would swap ends with the program's own ranges
            return partial(nvtx.end, nvtx.start(name))
        nvtx.push(name)
        return nvtx.pop

    def make_range(self, name: str) -> Range:
        return Range(partial(self.begin, name))

    def prepare(self) -> None:
        self._load_nvtx()

    def _load_nvtx(self) -> _Nvtx:
        self._nvtx = self._nvtx or _Nvtx()
        return self._nvtx


class NsysRecorder(_NvtxRecorder):
    is_shared = True
    _is_starter = False

    def start(self) -> None:
        self._is_starter = self._plan.on_demand and self._claim_start()
        if self._is_starter or not self._plan.on_demand:
            self._capture.callback(self.begin(CAPTURE_RANGE, nested=False))

    def stop(self, status: Status) -> None:
        super().stop(status)
        status.is_starter = self._is_starter

    def _claim_start(self) -> bool:
        """nsys ignores the next range of every process but the one that ended the last capture.
        So one process has the range, and the same one for as long as it takes part."""
        if any(
            p.pid == self._plan.starter and p.is_running for p in Status.all_in(self._plan.folder)
        ):
            return self._plan.starter == os.getpid()
        try:
            Path(self._plan.folder, "started").touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True


class NvprofRecorder(_NvtxRecorder):
    def start(self) -> None:
        if not self._plan.whole and torch.cuda.is_available():
            _call_on_used_device(torch.cuda.profiler.start)
            self._capture.callback(_call_on_used_device, torch.cuda.profiler.stop)


def _call_on_used_device(function: Callable[[], object]) -> None:
    with gpu.on_used_device():
        function()


class _Nvtx:
    def __init__(self) -> None:
        self.push: Callable[[str], object]
        self.pop: End
        self.start: Callable[[str], Any]
        self.end: Callable[[Any], object]
        if torch.version.cuda:
            own = torch.cuda.nvtx
            self.push, self.pop = own.range_push, own.range_pop
            self.start, self.end = own.range_start, own.range_end
            return
        try:
            import nvtx
        except ImportError as error:
            raise GpuprofError(
                f"This Python has a CPU build of torch and no nvtx package, so it cannot mark "
                f"steps for nsys or nvprof. Run `{sys.executable} -m pip install nvtx`, "
                "or use --backend torch."
            ) from error
        self.push, self.pop = nvtx.push_range, nvtx.pop_range
        self.start, self.end = nvtx.start_range, nvtx.end_range
