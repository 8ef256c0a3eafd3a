"""`Profile.report`: everything about a profile, from one reading of its files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpuprof import memory
from gpuprof.analysis import analyze, summary
from gpuprof.analysis.diff.measures import Measure
from gpuprof.analysis.picture import Picture, draw_picture
from gpuprof.api import results
from gpuprof.api.shown import Written
from gpuprof.inputs import Gathered, Inputs, join_lists, run_facts
from gpuprof.inputs.discovery import files_in
from gpuprof.inputs.per_file import Task
from gpuprof.protocol.choices import USUAL_TABLES
from gpuprof.render import report
from gpuprof.system.outputs import claim
from gpuprof.tables.base import Grouping
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part

_PICTURED = 4  # files. Only the first that can be read is shown


class _Survey(NamedTuple):
    observations: analyze.Observations
    tallies: summary.Tallies
    measures: list[Measure]
    picture: Picture
    memory: list[memory.DeviceMemory]


def write_report(
    inputs: Inputs, baseline: Inputs | None, path: Path, *, force: bool, source: bool
) -> Written:
    given = files_in([*inputs.paths, *(baseline.paths if baseline else ())])
    with claim([path], force=force, inputs=given) as staging:
        contents = _gather_contents(inputs, baseline, source)
        staging.path(path).write_bytes(report.render(contents))
        staging.publish({path: staging.path(path)})
    return Written(path, contents.warnings)


def _gather_contents(inputs: Inputs, baseline: Inputs | None, quotes_code: bool) -> report.Contents:
    survey = partial(_survey, baseline is not None)
    found = inputs.gather(
        Task(
            survey,
            _merge,
            Part.EVENTS | Part.COUNTERS,
            finds_steps=True,
            takes_replays=True,
            events_for="an analysis",
        )
    )
    whole = found.result
    analysis = results.conclude(replace(found, result=whole.observations))  # type: ignore[arg-type]
    tables, doubts = summary.finish(whole.tallies, "own")
    comparison = (
        results.compare(baseline, inputs, Gathered(whole.measures, [], [])) if baseline else None
    )
    warnings = dict.fromkeys(
        [*analysis.warnings, *doubts, *(comparison.warnings if comparison else ())]
    )
    run = run_facts.read_beside(Path(whole.picture.source))
    return report.Contents(
        analysis,
        tables,
        whole.picture,
        memory.Memory(whole.memory),
        run,
        comparison,
        list(warnings),
        quotes_code,
    )


def _survey(measures: bool, index: Index, position: int, count: int) -> _Survey:
    return _Survey(
        analyze.observe(index, position),
        summary.tally(USUAL_TABLES, Grouping(), index, position, count),
        results.measure_one(index, position, count) if measures else [],
        draw_picture(index) if position < _PICTURED else Picture(None, index.trace.source, 0, []),
        memory.measure(index, position),
    )


def _merge(parts: Sequence[_Survey]) -> _Survey:
    observations, tallies, measures, pictures, devices = zip(*parts, strict=True)
    return _Survey(
        analyze.merge(observations),
        summary.merge(tallies),
        join_lists(measures),
        pictures[0],
        join_lists(devices),
    )
