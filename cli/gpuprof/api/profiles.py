"""Profile: what can be asked of one or more files. Each answer imports only what it needs."""

import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, SupportsIndex

import polars as pl

from gpuprof import units
from gpuprof.api.shown import Written, check_choice
from gpuprof.api.summary import Summary, summarise
from gpuprof.errors import GpuprofError
from gpuprof.inputs import Inputs
from gpuprof.inputs.per_file import ReadOptions
from gpuprof.protocol.choices import SORT_COLUMNS, TABLES, TOLERANCE_PERCENT, USUAL_TABLES
from gpuprof.tables.base import Grouping
from gpuprof.trace.index import Index
from gpuprof.trace.model import Trace
from gpuprof.trace.selection import Selection
from gpuprof.wording import first_few

if TYPE_CHECKING:
    from gpuprof.analysis.diff.gate import Limits
    from gpuprof.api.memory import Memory
    from gpuprof.api.query import Answer
    from gpuprof.api.results import Analysis, Comparison
    from gpuprof.api.roofline import Roofline
    from gpuprof.api.whatif import Factors, Prediction

StrPath = str | os.PathLike[str]

_LARGEST_COUNT = (1 << 31) - 1  # more than there is of anything, and within what Polars takes


def load(
    *paths: StrPath,
    strict: bool = False,
    cache: bool = True,
    lazy: bool = False,
    scheduler: str | None = None,
) -> "Profile":
    """Read files, folders or globs, in any format. With `strict`, any lost record is an error.

    A `lazy` profile keeps nothing in memory: each question reads what it needs, a file at a time,
    or on the Dask cluster of a `scheduler`.
    """
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise GpuprofError("load needs files, folders or globs, each as an argument: load(*paths).")
    options = ReadOptions(strict=strict, cache=cache, scheduler=scheduler)
    inputs = Inputs.find(map(Path, paths), options)
    return _wrap(inputs if lazy or scheduler else inputs.load())


class Profile:
    """One or more profiles, merged. Several are taken for the ranks of one job."""

    def __init__(self, traces: Sequence[Trace] = (), notes: Sequence[str] = ()) -> None:
        self._inputs = Inputs([Index(trace) for trace in traces], notes=notes)
        self.warnings: list[str] = self._list_warnings()
        self._view: tuple[int, int] | None = None

    def select(
        self,
        *,
        step: int | tuple[int, int | None] | None = None,
        range: str | None = None,
        device: int | None = None,
        step_marker: str | None = None,
        start: int | str | None = None,
        end: int | str | None = None,
    ) -> "Profile":
        """A part: one `step` or the first and last, what ran inside a `range`, or one GPU.

        `start` and `end` are times on the timeline's clock: nanoseconds, or text such as "1.5s".
        """
        steps = None
        if step is not None:
            bounds = step if isinstance(step, tuple | list) else (step, step)
            if len(bounds) != 2:
                raise GpuprofError(
                    "step is a number, or the first and the last, as in step=(2, 4)."
                )
            first = _check_count("step", bounds[0], least=0) or 0
            steps = first, _check_count("the last step", bounds[1], least=first)
        for parameter, name in (("range", range), ("step_marker", step_marker)):
            if name is not None and not (isinstance(name, str) and name):
                raise GpuprofError(f"{parameter} must be the name of a range, or else None.")
        since, until = _check_time("start", start) or 0, _check_time("end", end)
        if until is not None and until <= since:
            raise GpuprofError("end must come after start.")
        times = None if start is None and end is None else (since, until)
        device = _check_count("device", device, least=0)
        selection = Selection(steps, range, device, step_marker, times)
        if selection == Selection():
            return self
        inputs = self._require_inputs().select(selection)
        part = _wrap(inputs.load() if self._indexes else inputs)
        part._view = (since, until) if until else self._view
        return part

    def summary(
        self,
        sorted_key: str = "total",
        *,
        top: int | None = None,
        pattern: str | re.Pattern[str] | None = None,
        tables: Sequence[str] | None = None,
        by_shape: bool = False,
        module_depth: int | None = None,
        fold: bool = False,
        kernel: str | re.Pattern[str] | None = None,
    ) -> Summary:
        """The tables of `gpuprof summary` that have rows, with its JSON keys as columns."""
        check_choice("sorted_key", sorted_key, SORT_COLUMNS)
        names = [tables] if isinstance(tables, str) else list(tables or USUAL_TABLES)
        for name in names:
            check_choice("a table", name, TABLES)
        top = _check_count("top", top, least=1)
        module_depth = _check_count("module_depth", module_depth, least=0)
        regex = _compile("pattern", pattern)
        grouping = Grouping(by_shape, module_depth, fold, _compile("kernel", kernel))
        return summarise(self._require_inputs(), names, grouping, sorted_key, regex, top)

    def query(self, sql: str | None = None) -> "Answer":
        """SQL over `activities`, `calls`, `spans` and `steps`. With none, their columns."""
        from gpuprof.api.query import Answer, ask
        from gpuprof.trace.sql import describe_tables

        return ask(self._require_inputs(), str(sql)) if sql else Answer(describe_tables())

    def analyze(self) -> "Analysis":
        """Where the time went, and what to do about it."""
        from gpuprof.api.results import analyse

        return analyse(self._require_inputs())

    def memory(self) -> "Memory":
        """What holds memory at its peak, and what leaks."""
        from gpuprof.api.memory import measure_memory

        return measure_memory(self._require_inputs())

    def whatif(
        self,
        *,
        faster: "Factors" = (),
        without: str | Iterable[str] = (),
        workers: int | None = None,
        graphs: bool = False,
    ) -> "Prediction":
        """The critical path, and the step time after some changes. With none, the usual are ranked.

        `faster` gives a factor for each regular expression of kernels, as in {"gemm|conv": 2}.
        """
        from gpuprof.api.whatif import ask, check_changes

        workers = _check_count("workers", workers, least=1)
        changes = check_changes(faster, without, workers, graphs=graphs)
        return ask(self._require_inputs(), changes)

    def roofline(
        self, *, peak_flops: float | None = None, peak_bandwidth: float | None = None
    ) -> "Roofline":
        """How far the work is from the GPU's limits. Peaks are in TFLOP/s and GB/s, or unscaled."""
        from gpuprof.api.roofline import measure_roofline

        return measure_roofline(self._require_inputs(), peak_flops, peak_bandwidth)

    def diff(
        self, after: "Profile", *, tolerance: float = TOLERANCE_PERCENT, fail_above: "Limits" = None
    ) -> "Comparison":
        """What changed from this profile to `after`. Either may hold several runs.

        It is inconclusive if the steps can neither show a change nor rule out `tolerance` percent.
        `fail_above` sets the result's `status`: a percentage for the step, or one for each metric.
        """
        from gpuprof.analysis.diff.gate import check_limits
        from gpuprof.api.results import compare

        if not (isinstance(tolerance, int | float) and tolerance > 0):
            raise GpuprofError("tolerance must be a percentage above 0.")
        other = _require_profile("diff", after)
        return compare(
            self._require_inputs(), other, tolerance=tolerance, limits=check_limits(fail_above)
        )

    def report(
        self,
        path: StrPath,
        *,
        baseline: "Profile | None" = None,
        force: bool = False,
        source: bool = False,
    ) -> Written:
        """Write the analysis as one web page. With `source`, it quotes the findings' lines."""
        from gpuprof.api.reports import write_report

        before = None if baseline is None else _require_profile("baseline", baseline)
        return write_report(self._require_inputs(), before, Path(path), force=force, source=source)

    def timeline(
        self,
        path: StrPath,
        *,
        name: str = "",
        beside: Mapping[str, "Profile"] | Iterable[tuple[str, "Profile"]] = (),
        force: bool = False,
    ) -> Written:
        """Write a Chrome timeline, gzipped if `path` ends in .gz. `beside` adds others, by name."""
        from gpuprof.api.timelines import write_timeline

        try:
            pairs = beside.items() if isinstance(beside, Mapping) else beside
            others = [(label, _require_profile("beside", profile)) for label, profile in pairs]
        except (TypeError, ValueError) as error:
            raise GpuprofError(
                'beside needs profiles by name, as in {"after": profile}.'
            ) from error
        return write_timeline([(name, self._require_inputs()), *others], Path(path), force=force)

    def open_timeline(
        self,
        path: StrPath | None = None,
        *,
        name: str = "",
        beside: Mapping[str, "Profile"] | Iterable[tuple[str, "Profile"]] = (),
        force: bool = False,
        say: Callable[[str], object] = print,
    ) -> None:
        """Show the timeline in Perfetto, and return once that has it. `path` keeps the file too."""
        import tempfile

        from gpuprof.system.viewer import show

        with tempfile.TemporaryDirectory(prefix="gpuprof-") as folder:
            file = path or Path(folder, "timeline.json")
            written = self.timeline(file, name=name, beside=beside, force=force)
            for warning in written.warnings:
                say(f"Warning: {warning}")
            show(written.path, self._view, say)

    def scrub(self, path: StrPath, *, force: bool = False) -> Written:
        """Write a copy for sharing, without hosts, users or folders. Several go in a folder."""
        from gpuprof.api.scrub import write_scrubbed

        return write_scrubbed(self._require_inputs(), Path(path), force=force)

    @cached_property
    def activities(self) -> pl.DataFrame:
        """Kernels, copies and memsets."""
        return self._list_events("activities")

    @cached_property
    def calls(self) -> pl.DataFrame:
        """Calls of the CUDA runtime and driver."""
        return self._list_events("calls")

    @cached_property
    def spans(self) -> pl.DataFrame:
        """Operators, modules and ranges."""
        return self._list_events("spans")

    @cached_property
    def steps(self) -> pl.DataFrame:
        return self._list_events("steps")

    def __repr__(self) -> str:
        names = [i.trace.source if isinstance(i, Index) else i.name for i in self._inputs.items]
        return f"<{type(self).__name__} of {first_few(names) or 'nothing yet'}>"

    @property
    def _indexes(self) -> list[Index]:
        return [item for item in self._inputs.items if isinstance(item, Index)]

    def _list_warnings(self) -> list[str]:
        own = (warning for index in self._indexes for warning in index.trace.warnings)
        return [*self._inputs.notes, *own]

    def _require_inputs(self) -> Inputs:
        if not self._inputs.items:
            raise GpuprofError("Nothing has been captured yet. Call this after the `with` block.")
        return self._inputs

    def _list_events(self, table: str) -> pl.DataFrame:
        from gpuprof.api.query import list_events

        events, warnings = list_events(self._require_inputs(), table)
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))
        return events


def _wrap(inputs: Inputs) -> Profile:
    profile = Profile()
    profile._inputs = inputs
    profile.warnings = profile._list_warnings()
    return profile


def _require_profile(parameter: str, profile: Profile) -> Inputs:
    if not isinstance(profile, Profile):
        raise GpuprofError(f"{parameter} needs a Profile, such as gpuprof.load(path) gives.")
    return profile._require_inputs()


def _check_count(parameter: str, value: object, *, least: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, SupportsIndex) or operator.index(value) < least:
        raise GpuprofError(
            f"{parameter} must be at least {least}, as a whole number, or else None."
        )
    return min(operator.index(value), _LARGEST_COUNT)


def _check_time(parameter: str, value: object) -> int | None:
    text = f"{operator.index(value)}ns" if isinstance(value, SupportsIndex) else str(value)
    if (ns := units.parse_time(text)) is None and value is not None:
        raise GpuprofError(f'{parameter} must be whole nanoseconds, or text such as "1.5s".')
    return ns


def _compile(parameter: str, pattern: str | re.Pattern[str] | None) -> re.Pattern[str] | None:
    try:
        regex = None if pattern is None else re.compile(pattern)
        if regex:
            regex.search("")  # one for bytes fails only now
    except (re.error, OverflowError, RecursionError, TypeError) as error:
        raise GpuprofError(f"{parameter} is not a regular expression ({error}).") from error
    return regex
