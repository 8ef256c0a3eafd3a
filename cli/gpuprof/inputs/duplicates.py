"""Files that repeat another's work in a second form, and must not be counted again."""

import itertools
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from gpuprof import readers
from gpuprof.errors import GpuprofError
from gpuprof.readers import compression
from gpuprof.readers.formats import FORMATS, TIMELINE
from gpuprof.trace.model import Trace

_STALE_S = 60
# Logs are compared by content too, while reading them twice costs little.
_MOST_LOGS, _LARGEST_LOG_BYTES = 24, 16 << 20
# What each `nsys stats` report covers, the fullest first.
_REPORTS = {
    "cuda_gpu_trace": {"kernels", "copies"},
    "cuda_api_trace": {"calls"},
    "cuda_api_gpu_sum": {"calls", "kernels", "copies"},
    "cuda_gpu_sum": {"kernels", "copies"},
    "cuda_api_sum": {"calls"},
    "cuda_gpu_kern_sum": {"kernels"},
    "cuda_gpu_kern_gb_sum": {"kernels"},
    "cuda_gpu_mem_time_sum": {"copies"},
    "nvtx_sum": {"push-pop", "start-end"},
    "nvtx_pushpop_trace": {"push-pop"},
    "nvtx_pushpop_sum": {"push-pop"},
    "nvtx_startend_sum": {"start-end"},
}
_REPORT_FILE = re.compile(rf"(.*)_({'|'.join(_REPORTS)})(_\w+)?\.(csv|txt)(\.\w+)?")


@dataclass(frozen=True)
class Found:
    path: Path  # absolute, for workers elsewhere
    name: str  # as it was given
    kind: str | None = None  # its format, if it came from a folder or a pattern
    # The saved pipe or unpacked archive that `path` lasts as long as.
    keeper: object = field(default=None, compare=False)
    error: str = ""  # if it is known already that it cannot be read

    def __reduce__(self) -> tuple[Any, ...]:
        """Only this process keeps the files."""
        return Found, (self.path, self.name, self.kind, None, self.error)


def copies_among(files: list[Found]) -> dict[Found, Found]:
    """Each file that repeats another, with that other."""
    usable = [entry for entry in files if entry.kind not in (None, readers.DAMAGED)]
    by_path = {entry.path: entry for entry in usable}
    first_of = {entry.kind: entry for entry in reversed(usable)}
    copies = _overlapping_reports(usable)
    for entry in usable:
        known = FORMATS.get(entry.kind or "")
        sources = {*known.made_from} if known else set()
        sources |= FORMATS.keys() - {TIMELINE.name} if known is TIMELINE else set()
        sources |= {
            own.name
            for own in FORMATS.values()
            if own.repeated_in and re.search(own.repeated_in, entry.path.name)
        }
        is_packed = entry.path.suffix in compression.SUFFIXES
        unpacked = by_path.get(entry.path.with_suffix("")) if is_packed else None
        original = unpacked or next((first_of[k] for k in first_of if k in sources), None)
        export = by_path.get(entry.path.with_suffix(".sqlite"))
        if original:
            copies[entry] = original
        elif entry.kind == "nsys report" and export:
            is_stale = export.path.stat().st_mtime < entry.path.stat().st_mtime - _STALE_S
            copies |= {export: entry} if is_stale else {entry: export}
    logs = [f for f in usable if f.kind in ("nvprof log", "nsys stats") and f not in copies]
    return copies | _summaries_of_others(logs if 1 < len(logs) <= _MOST_LOGS else [])


def is_made_by_run(copy: Found, group: list[Found]) -> bool:
    """`run` writes a timeline beside a profile of the same name, and exports an nsys report."""
    stem, is_timeline, _ = copy.path.name.rpartition(".timeline.json")
    has_source = any(e.kind != "timeline" and e.path.name.startswith(f"{stem}.") for e in group)
    return has_source if is_timeline else copy.name.endswith(".nsys-rep")


def _overlapping_reports(files: list[Found]) -> dict[Found, Found]:
    matches = [(match, f) for f in files if (match := _REPORT_FILE.fullmatch(str(f.path)))]
    covered: dict[tuple[str, str], Found] = {}
    copies = {}
    for match, entry in sorted(matches, key=lambda pair: list(_REPORTS).index(pair[0][2])):
        subjects = [(match[1], subject) for subject in sorted(_REPORTS[match[2]])]
        if taken := [covered[subject] for subject in subjects if subject in covered]:
            copies[entry] = taken[0]
        else:
            covered |= dict.fromkeys(subjects, entry)
    return copies


def _summaries_of_others(logs: list[Found]) -> dict[Found, Found]:
    """Each summary whose sums are also in a fuller log. Logs of one form are taken for ranks."""
    contents = {}
    for log in sorted(logs, key=lambda log: log.path.stat().st_size):
        if log.path.stat().st_size <= _LARGEST_LOG_BYTES:
            with suppress(GpuprofError):
                trace = readers.read(log.path)
                contents[log] = trace.extent is not None, _sums(trace)
        if len(contents) > 2 and all(has_events for has_events, _ in contents.values()):
            break  # the smallest are all traces, so there is no summary
    copies = {}
    for log, other in itertools.permutations(contents, 2):
        (has_events, own), (other_has_events, theirs) = contents[log], contents[other]
        is_lesser = not has_events and (other_has_events or own.keys() < theirs.keys())
        shared = [(own[subject], theirs[subject]) for subject in own.keys() & theirs.keys()]
        agree = all(a[0] == b[0] and abs(a[1] - b[1]) <= b[1] / 4 for a, b in shared)
        if is_lesser and shared and agree and log.kind == other.kind:
            copies[log] = other
    return copies


def _sums(trace: Trace) -> dict[str, tuple[int, int]]:
    """Calls and time, for API calls and for each kind of GPU work. Logs round their times."""
    one = {"calls": pl.lit(1, dtype=pl.Int64), "total_ns": pl.col("end") - pl.col("start")}
    totals = trace.totals.filter(pl.col("table").is_in(["gpu", "api"]))
    parts = [
        trace.activities.select(pl.col("kind").cast(pl.String), **one),
        trace.calls.select(kind=pl.lit("api"), **one),
        totals.select(pl.coalesce("kind", "table"), "calls", "total_ns"),
    ]
    rows = pl.concat(parts).group_by("kind").sum().rows()
    return {kind: (calls, time) for kind, calls, time in rows}
