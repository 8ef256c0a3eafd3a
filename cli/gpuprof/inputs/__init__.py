"""From the paths that gpuprof was given to one merged result, with what is doubtful about it.

Each file is read and reduced to a small result by itself, so that files can go to other cores or
machines, and only a few traces are ever in memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Generic, Self, TypeVar

from gpuprof.errors import GpuprofError
from gpuprof.inputs import replays, workers
from gpuprof.inputs.discovery import discover
from gpuprof.inputs.per_file import Input, ReadOptions, Reduced, Task, run_task
from gpuprof.system import progress
from gpuprof.trace.alignment import Capture, find_offsets
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part
from gpuprof.trace.selection import Selection

_Result = TypeVar("_Result")
_MERGE_AT = 16


@dataclass(frozen=True)
class Gathered(Generic[_Result]):
    result: _Result
    warnings: list[str]
    no_gpu_work: list[str]  # a warning, if none of the files had any
    left_out: Sequence[str] = ()  # the errors of files that could not be read
    captures: Mapping[str, Capture] = field(default_factory=dict)  # by source

    @property
    def offsets(self) -> dict[str, int]:
        """What puts each source's times on the timeline's clock."""
        return find_offsets(self.captures)


@dataclass(frozen=True)
class Inputs:
    """Files, or traces that have been read already."""

    items: Sequence[Input]
    options: ReadOptions = field(default_factory=ReadOptions)
    notes: Sequence[str] = ()
    paths: Sequence[Path] = ()  # as they were given
    left_out: Sequence[str] = ()  # when they were loaded
    captures: Mapping[str, Capture] = field(default_factory=dict)  # likewise

    @classmethod
    def find(cls, paths: Iterable[Path], options: ReadOptions) -> Self:
        paths = list(paths)
        found, notes = discover(paths)
        files, companions, doubts = replays.set_aside(found, strict=options.strict)
        options = replace(options, companions=companions)
        return cls(files, options, notes + doubts, [path.absolute() for path in paths])

    def select(self, selection: Selection) -> Self:
        options = self.options
        if selection.times and len(self.items) > 1:  # a time means the same in all of them
            whole = replace(self, options=replace(options, selections=()))
            placed = whole.gather(Task(_list_nothing, join_lists, Part.EVENTS))
            options = replace(options, offsets=placed.offsets)
        return replace(self, options=replace(options, selections=(*options.selections, selection)))

    def read_all(
        self, parts: Part = Part.ALL, *, finds_steps: bool = False, events_for: str = ""
    ) -> Gathered[list[Index]]:
        """For work that needs every trace at once."""
        return self.gather(
            Task(
                _list_index,
                join_lists,
                parts,
                finds_steps=finds_steps,
                events_for=events_for,
                needs_times=bool(events_for),
                takes_baselines=not events_for,
            ),
            here=True,
        )

    def load(self) -> Self:
        """The same, in memory."""
        loaded = self.read_all(finds_steps=bool(self.options.selections))
        own = {warning for index in loaded.result for warning in index.trace.warnings}
        notes = [warning for warning in loaded.warnings if warning not in own]
        return replace(
            self,
            items=loaded.result,
            notes=notes,
            left_out=loaded.left_out,
            captures=loaded.captures,
            options=replace(self.options, selections=()),
        )

    def gather(self, task: Task[_Result], *, here: bool = False) -> Gathered[_Result]:
        """A bad file loses no other. `here` is for results that are too large to send."""
        results: list[_Result] = []
        failures: list[Reduced[_Result]] = []
        warnings, idle, captures = list(self.notes), [], dict(self.captures)
        run = partial(run_task, task, len(self.items))
        outcomes = (workers.run_in_turn if here else workers.run_anywhere)(
            run, self.items, self.options
        )
        for done, outcome in enumerate(outcomes, start=1):
            progress.report(done, len(self.items))
            if outcome.error and self.options.strict and not outcome.is_absence:
                raise GpuprofError(outcome.error, log=outcome.log)
            warnings += outcome.warnings
            captures |= outcome.captures
            if outcome.error:
                failures.append(outcome)
            else:
                idle.append(outcome.no_gpu_work)
                results += outcome.results
            if len(results) >= _MERGE_AT:
                results = [task.merge(results)]
        if not results:
            raise GpuprofError(failures[0].error, log=failures[0].log)
        warnings += [f"Left out: {failure.error}" for failure in failures]
        errors = [
            *self.left_out,
            *(failure.error for failure in failures if not failure.is_absence),
        ]
        no_gpu_work = idle[:1] if all(idle) else []
        return Gathered(task.merge(results), warnings, no_gpu_work, errors, captures)


def join_lists(lists: Sequence[list[_Result]]) -> list[_Result]:
    return [item for items in lists for item in items]


def _list_index(index: Index, _position: int, _count: int) -> list[Index]:
    return [index]


def _list_nothing(_index: Index, _position: int, _count: int) -> list[None]:
    return []
