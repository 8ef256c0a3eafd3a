"""What happens to one file, wherever it runs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Generic, TypeVar

from gpuprof import readers
from gpuprof.errors import GpuprofError
from gpuprof.inputs import run_facts
from gpuprof.inputs.duplicates import Found
from gpuprof.inputs.replays import Companions
from gpuprof.system import memory_watch
from gpuprof.trace.alignment import Capture
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part, Trace
from gpuprof.trace.selection import NotInTraceError, Selection
from gpuprof.trace.steps import add_steps
from gpuprof.wording import is_for_command, quote_command, spell

Input = Found | Index

_Result = TypeVar("_Result")
_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_.=]?(\d{1,7})(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    selections: tuple[Selection, ...] = ()  # applied in turn
    strict: bool = False
    cache: bool = True
    # The Python API cannot know that its caller's script is safe to import again.
    may_start_processes: bool = field(default_factory=is_for_command.get)
    scheduler: str | None = None
    companions: Companions | None = None
    offsets: Mapping[str, int] = field(default_factory=dict)  # by source, for choosing by time
    is_for_command: bool = field(default_factory=is_for_command.get)  # for a worker's messages


@dataclass(frozen=True)
class Task(Generic[_Result]):
    reduce: Callable[[Index, int, int], _Result]  # of a trace, its position and the number of files
    merge: Callable[[Sequence[_Result]], _Result]
    parts: Part = Part.ALL
    _: KW_ONLY
    finds_steps: bool = False
    needs_times: bool = True
    takes_replays: bool = False  # in place of events
    takes_baselines: bool = False
    events_for: str = ""  # what needs each event, for the message if a file has none


@dataclass(frozen=True)
class Reduced(Generic[_Result]):
    results: list[_Result] = field(default_factory=list)  # one, or none after an error
    warnings: list[str] = field(default_factory=list)
    no_gpu_work: str = ""
    error: str = ""
    log: str = ""
    is_absence: bool = False  # the error is only that the file lacks what was selected
    captures: Mapping[str, Capture] = field(default_factory=dict)  # its own, if it could be read


def run_task(
    task: Task[_Result], count: int, options: ReadOptions, position: int, item: Input
) -> Reduced[_Result]:
    is_for_command.set(options.is_for_command)
    captures = {}
    try:
        index = item if isinstance(item, Index) else _read(item, task.parts, options)
        _check(index.trace, task, options)
        captures[index.trace.source] = index.trace.capture
        if offset := options.offsets.get(index.trace.source):
            index = Index(replace(index.trace, offset_ns=offset))
        if options.companions and not isinstance(item, Index):
            index = Index(options.companions.attach(index.trace, position))
        idle = explain_no_gpu_work(index.trace)
        if task.finds_steps and not any(s.step_marker for s in options.selections[:1]):
            index = add_steps(index)
        for selection in options.selections:
            index = selection.apply(index)
        result = task.reduce(index, position, count)
        return Reduced([result], index.trace.warnings, idle, captures=captures)
    except GpuprofError as error:
        memory_watch.end_if_out_of_memory(error.__cause__)
        is_absence = isinstance(error, NotInTraceError)
        return Reduced(error=str(error), log=error.log, is_absence=is_absence, captures=captures)


def _read(found: Found, parts: Part, options: ReadOptions) -> Index:
    if found.error:
        raise GpuprofError(found.error)
    for selection in options.selections:
        parts |= selection.parts
    trace = readers.read(
        found.path,
        parts | Part.EVENTS if options.strict else parts,
        name=found.name,
        cache=options.cache,
        parallel=options.may_start_processes,
        selection=None if options.strict else next(iter(options.selections), None),
    )
    ranks = set(_RANK_IN_NAME.findall(found.path.name))
    rank = int(ranks.pop()) if trace.rank is None and len(ranks) == 1 else trace.rank
    return Index(replace(trace, rank=rank, journals=run_facts.read_beside(found.path).journals))


def explain_no_gpu_work(trace: Trace) -> str:
    """A warning with the likely reasons, if a profile has none."""
    if trace.activities.height or trace.counters.height or "gpu" in trace.totals["table"]:
        return ""
    if (
        trace.replays
        or trace.timed_runs
        or trace.is_cpu_capture
        or any(n.code == "unknown-device" for n in trace.notices)
    ):
        return ""
    if trace.calls.height or "api" in trace.totals["table"]:
        reasons = (
            "Only API calls were traced, the program launched nothing while it was profiled, or "
            "it ended before the GPU's records were flushed."
        )
    elif trace.totals.height:
        reasons = "It is a summary of the host's side only."
    else:
        reasons = (
            "The program ran on the CPU, only the host was profiled, the capture missed the GPU's "
            "part, or the profiler does not support that GPU or driver."
        )
    said = f" The profiler said: {' '.join(trace.diagnostics[:3])}" if trace.diagnostics else ""
    return f"{trace.source} holds no GPU work. {reasons}{said}"


def _check(trace: Trace, task: Task[_Result], options: ReadOptions) -> None:
    if options.strict and (losses := [notice.message for notice in trace.notices if notice.loss]):
        raise GpuprofError(
            f"{trace.source}: {' '.join(losses)} Leave out {spell('--strict')} to use what remains."
        )
    if trace.timed_runs and not task.takes_baselines:
        raise NotInTraceError(
            f"{trace.source} is a baseline, with only step times. Give it to `gpuprof diff` or "
            "`gpuprof bench`."
        )
    if trace.allocations.height and not trace.extent and task.needs_times:
        command = quote_command("memory", trace.source)
        raise NotInTraceError(f"{trace.source} is a memory snapshot, with no times. Use {command}.")
    if not task.events_for or trace.extent or (task.takes_replays and trace.replays):
        return
    if trace.totals.height or trace.counters.height:
        raise GpuprofError(
            trace.explain_summary(
                f"and {task.events_for} needs each event",
                f"Use {spell('summary')}, or give the file of `nvprof -o` or nsys's report.",
            )
        )
    raise GpuprofError(
        f"{explain_no_gpu_work(trace)} It has no other events for {task.events_for}."
    )
