"""Profile GPU programs, and turn their traces into tables and timelines."""

from __future__ import annotations

import importlib

from gpuprof.version import VERSION

TYPE_CHECKING = False  # every profiled Python imports this file, and `typing` is slow to load
if TYPE_CHECKING:
    from gpuprof.agent.annotations import annotate
    from gpuprof.api.bench import Benchmark, bench
    from gpuprof.api.memory import Memory
    from gpuprof.api.profiler import Profiler, profile
    from gpuprof.api.profiles import Profile, load
    from gpuprof.api.query import Answer
    from gpuprof.api.results import Analysis, Comparison
    from gpuprof.api.roofline import Roofline
    from gpuprof.api.shown import Written
    from gpuprof.api.summary import Summary
    from gpuprof.api.tune import Tuning, tune
    from gpuprof.api.whatif import Prediction
    from gpuprof.errors import GpuprofError

__version__ = VERSION
__all__ = ["Analysis", "Comparison", "GpuprofError", "Memory", "Prediction", "Profile", "Profiler"]
__all__ += ["Roofline", "Summary", "Written", "annotate", "load", "profile"]
__all__ += ["Answer", "Benchmark", "Tuning", "bench", "tune"]
_HOMES = {
    "annotate": "agent.annotations",
    "GpuprofError": "errors",
    **dict.fromkeys(("Profile", "load"), "api.profiles"),
    **dict.fromkeys(("Profiler", "profile"), "api.profiler"),
    **dict.fromkeys(("Analysis", "Comparison"), "api.results"),
    **dict.fromkeys(("Benchmark", "bench"), "api.bench"),
    **dict.fromkeys(("Tuning", "tune"), "api.tune"),
    "Answer": "api.query",
    "Memory": "api.memory",
    "Prediction": "api.whatif",
    "Roofline": "api.roofline",
    "Summary": "api.summary",
    "Written": "api.shown",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuprof' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gpuprof.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
