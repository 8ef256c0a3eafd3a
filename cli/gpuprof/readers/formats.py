"""Every input format, with all that the rest of gpuprof knows of it."""

import importlib
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from gpuprof.readers.source import Source
from gpuprof.trace.model import Part, Trace


@dataclass(frozen=True)
class Format:
    name: str
    module: str  # with `recognises` and `read`. It is imported only when its turn comes
    _: KW_ONLY
    sign: Callable[[Source], bool] = lambda _: True  # tells apart the formats of one module
    is_cached: bool = True  # a database is as quick to read as the cache is
    has_times: bool = True  # if not, it is no part of a folder of traces
    has_replays: bool = False  # Nsight Compute's, which go beside a trace
    reads_windows: bool = False  # it heeds `Source.window`
    made_from: tuple[str, ...] = ()  # formats that stand for it, if a folder holds both
    repeated_in: str = ""  # the names of other files that its profiler writes of the same run
    # Ends the names of files that are one profile with those whose names start the same way.
    shared_with: str = ""

    def list_siblings(self, path: Path) -> list[Path]:
        """The other files of the same profile."""
        if not (self.shared_with and (ending := re.search(self.shared_with, path.name))):
            return []
        alike = re.compile(re.escape(path.name[: ending.start()]) + self.shared_with)
        found = {
            m[1]: own
            for own in sorted(path.parent.iterdir(), reverse=True)
            if (m := alike.match(own.name))
        }
        return [own for part, own in found.items() if part != ending[1] and own.is_file()]

    def recognises(self, source: Source) -> bool:
        module = importlib.import_module(f"gpuprof.readers.{self.module}")
        return bool(module.recognises(source)) and self.sign(source)

    def read(self, source: Source, parts: Part) -> Trace:
        trace: Trace = importlib.import_module(f"gpuprof.readers.{self.module}").read(source, parts)
        return trace


TIMELINE = Format("timeline", "chrome", sign=lambda s: '"gpuprofFormat"' in s.head_text[:100])
BASELINE = Format("baseline", "baseline", is_cached=False)
ROCPROF_CSV = Format(
    "rocprofv3 CSV",
    "rocprof.sheets",
    is_cached=False,
    made_from=("rocpd database", "rocprofv3 JSON"),
    shared_with=r"(kernel_trace|memory_copy_trace|(?:hip|hsa|marker|rccl)_api_trace|agent_info)\.csv(\.\w+)?$",
)
# The first to recognise a file reads it, so formats with firm signatures come first.
_ALL = [
    Format("nvprof database", "sqlite", sign=lambda s: b"StringTable" in s.head, is_cached=False),
    Format("rocpd database", "rocprof.database", is_cached=False),
    Format("nsys export", "sqlite", is_cached=False, reads_windows=True),
    Format("nsys report", "nsys_report", is_cached=False, reads_windows=True),
    Format("nvprof session", "nvvp_session", is_cached=False),
    Format("ncu report", "ncu.report", is_cached=False, has_replays=True),
    Format("xplane", "xplane", repeated_in=r"trace\.json(\.gz)?$"),
    Format("paddle", "paddle"),
    Format("memory snapshot", "snapshot", has_times=False),
    BASELINE,
    TIMELINE,
    Format("chrome", "chrome"),
    Format("rocprofv3 JSON", "rocprof.results", made_from=("rocpd database",)),
    ROCPROF_CSV,
    Format("legacy log", "logs.legacy"),
    Format("nsys stats", "logs.nsys_stats", made_from=("nsys report", "nsys export")),
    Format("nvprof log", "logs.nvprof", made_from=("nvprof database",)),
    Format("ncu log", "ncu.log", is_cached=False, has_replays=True, made_from=("ncu report",)),
]
FORMATS = {known.name: known for known in _ALL}
