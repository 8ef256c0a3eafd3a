"""`Profile.timeline`, and the timeline of a capture."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof import units
from gpuprof.api.shown import Written
from gpuprof.system.outputs import claim
from gpuprof.wording import spell

if TYPE_CHECKING:  # `gpuprof run` imports this before the launch, which Polars would delay
    from gpuprof.inputs import Inputs
    from gpuprof.trace.model import Trace


def write_timeline(named: Sequence[tuple[str, "Inputs"]], path: Path, *, force: bool) -> Written:
    from gpuprof.inputs.discovery import files_in
    from gpuprof.render import timeline
    from gpuprof.trace.model import Part

    runs, warnings = [], []
    given = files_in(own for _, inputs in named for own in inputs.paths)
    with claim([path], force=force, inputs=given) as staging:
        for name, inputs in named:
            loaded = inputs.read_all(
                Part.EVENTS | Part.LAUNCH_SHAPES, finds_steps=True, events_for="a timeline"
            )
            warnings += loaded.warnings
            by_file = len(loaded.result) > 1 or (len(named) > 1 and not name)
            for index in loaded.result:
                label = [name, Path(index.trace.source).name if by_file else ""]
                runs.append(timeline.Run(index, " ".join(filter(None, label))))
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

    timeline.write(
        [timeline.Run(add_steps(Index(trace))) for trace in traces], path, compress=False
    )
