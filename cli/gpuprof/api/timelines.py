"""`Profile.timeline`, and the timeline of a capture."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof import units
from gpuprof.api.shown import Written
from gpuprof.system.outputs import claim
from gpuprof.trace.alignment import find_offsets
from gpuprof.wording import spell

if TYPE_CHECKING:  # `gpuprof run` imports this before the launch, which Polars would delay
    from gpuprof.inputs import Inputs
    from gpuprof.trace.model import Trace


def write_timeline(named: Sequence[tuple[str, "Inputs"]], path: Path, *, force: bool) -> Written:
    from gpuprof.inputs.discovery import files_in
    from gpuprof.render import timeline
    from gpuprof.trace.model import Part

    given = files_in(own for _, inputs in named for own in inputs.paths)
    with claim([path], force=force, inputs=given) as staging:
        parts = Part.EVENTS | Part.LAUNCH_SHAPES
        loaded = [
            own.read_all(parts, finds_steps=True, events_for="a timeline") for _, own in named
        ]
        warnings = [warning for own in loaded for warning in own.warnings]
        offsets = find_offsets(
            {(n, file): at for n, own in enumerate(loaded) for file, at in own.captures.items()}
        )
        runs = []
        for number, ((name, _), own) in enumerate(zip(named, loaded, strict=True)):
            by_file = len(own.result) > 1 or (len(named) > 1 and not name)
            for index in own.result:
                source = index.trace.source
                label = " ".join(filter(None, [name, Path(source).name if by_file else ""]))
                runs.append(timeline.Run(index, label, offsets[number, source]))
        size = timeline.write(runs, staging.path(path), compress=path.suffix.lower() == ".gz")
        staging.publish({path: staging.path(path)})
    if size > timeline.BROWSER_BYTES:
        cut = f"Cut it with {spell('--step A:B, --range NAME or --device N')}."
        warnings.append(f"At {units.size(size)} of JSON, it may be too big for a browser. {cut}")
    return Written(path, warnings)


def draw_capture(traces: Sequence["Trace"], path: Path) -> None:
    from gpuprof.render import timeline
    from gpuprof.trace.index import Index
    from gpuprof.trace.steps import add_steps

    offsets = find_offsets(dict(enumerate(trace.capture for trace in traces)))
    runs = [timeline.Run(add_steps(Index(own)), "", offsets[n]) for n, own in enumerate(traces)]
    timeline.write(runs, path, compress=False)
