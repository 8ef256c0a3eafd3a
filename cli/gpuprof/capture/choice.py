"""Choosing a back end, and refusing one that cannot work here."""

from dataclasses import dataclass
from pathlib import Path

from gpuprof.capture.backends import BACKENDS
from gpuprof.capture.backends.base import Backend, Needs, UnsuitableError
from gpuprof.errors import GpuprofError
from gpuprof.system.gpus import has_amd_driver
from gpuprof.wording import spell


@dataclass(frozen=True)
class Choice:
    backend: Backend
    tool: Path | None
    reason: str


def choose(name: str, output: Path | None, needs: Needs) -> Choice:
    backend = _find_named_backend(name, output)
    if backend is None:
        chosen = _choose_first_that_works(needs)
    else:
        reason = f"for {output}" if name == "auto" else "as asked"
        chosen = Choice(backend, backend.choose_tool(needs, asked_for=True), reason)
    has_amd_gpu = not chosen.backend.is_external and has_amd_driver()
    if needs.mode == "kCUDA" and not needs.gpus and not has_amd_gpu:
        raise GpuprofError(
            f"{spell('--mode kCUDA')} needs a GPU, and none was found. Use mode kAll or kCPU, "
            "or see what is missing with `gpuprof doctor`."
        )
    return chosen


def _find_named_backend(name: str, output: Path | None) -> Backend | None:
    ending = output.name.lower() if output else ""
    implied = next((b for b in BACKENDS.values() if ending.endswith(b.suffixes)), None)
    if name == "auto":
        return implied
    backend = BACKENDS[name]
    if implied not in (None, backend):
        raise GpuprofError(
            f"{backend.title} cannot write {output}. End the name in {backend.suffixes[0]}, "
            "or leave out --backend.",
            status=2,
        )
    return backend


def _choose_first_that_works(needs: Needs) -> Choice:
    """A fallback's reason is why the first choice was passed over."""
    reasons = []
    backends = list(BACKENDS.values())
    if needs.has_counters and any(gpu.capability >= (7, 5) for gpu in needs.gpus):
        backends.sort(key=lambda backend: not backend.replays_kernels)  # nvprof cannot count there
    for backend in backends:
        try:
            tool = backend.choose_tool(needs, asked_for=False)
        except UnsuitableError as error:
            reasons.append(error.reason)
        else:
            if backend.replays_kernels:
                return Choice(backend, tool, "for the config's counters")
            reasons.append("there is a GPU" if needs.gpus else "the command seems not to use torch")
            return Choice(backend, tool, reasons[0])
    raise GpuprofError(f"No profiler can do this run: {'; '.join(reasons)}.")
