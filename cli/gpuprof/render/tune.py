"""What `tune` tried and kept, in each output format."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gpuprof import units
from gpuprof.analysis.experiments import FixTrial, Tuning
from gpuprof.render import data
from gpuprof.render.blocks import Block, Item, Prose, lay_out
from gpuprof.render.display import Column, Table, as_rows, duration

_RESULTS = {
    "identical": "results identical",
    "rounding": "results equal but for rounding",
    "equivalent": "results equivalent",
    "unchecked": "results not checked",
}
_COLUMNS = [
    *(
        Column("fix", "Fix"),
        duration("baseline_ns", "Before"),
        duration("predicted_ns", "Predicted"),
    ),
    duration("step_ns", "Measured"),
    Column(
        "memory_change_bytes", "Peak memory", lambda n: "-+"[n >= 0] + units.size(abs(n)), spare=1
    ),
    *(Column("results", "Results"), Column("kept", "Kept", lambda kept: "yes" if kept else "no")),
]


def render(found: Tuning, warnings: list[str], form: str, *, width: int) -> str:
    if form in ("json", "csv"):
        return data.render(msgspec.to_builtins(found), warnings, form)
    blocks: list[Block] = []
    if found.trials:
        blocks.append(
            Table("Fixes tried, each on top of those kept", _COLUMNS, as_rows(found.trials))
        )
        blocks.append(Prose("", [Item(t.fix, [_describe(t)]) for t in found.trials], hanging=True))
    blocks.append(Prose("Result", [Item("", [line]) for line in _conclude(found)]))
    return lay_out(blocks, form, width)


def _describe(trial: FixTrial) -> str:
    text = f"{trial.change[0].upper()}{trial.change[1:]}. {trial.reason}"
    if trial.one_time_ns:
        repaid = f", which {trial.steps_to_repay:,} steps repay" if trial.steps_to_repay else ""
        text += f" It costs {units.duration(trial.one_time_ns)} once{repaid}."
    return text


def _conclude(found: Tuning) -> Iterator[str]:
    before, after = map(units.duration, (found.baseline_ns, found.tuned_ns))
    if found.was_interrupted:
        yield "Interrupted. This is what was proven until then."
    if not found.results:
        why = (
            "Nothing is a proven gain"
            if found.trials
            else "No finding calls for a fix that gpuprof has"
        )
        yield f"A step takes {before}. {why}, so there is no patch."
        return
    interval = "95% interval {:.3g} to {:.3g}".format(*found.interval)
    yield (
        f"{before} to {after} a step, {_RESULTS[found.results]}: {found.speedup:.3g} times as fast "
        f"({interval})."
    )
    if found.flags:
        yield f"Add `{' '.join(found.flags)}`."
    if found.patch and found.patch_folder:
        command = f"git apply {shlex.quote(found.patch)}"
        if found.patch_folder != ".":
            command = shlex.join(
                ["patch", "-p1", "-d", found.patch_folder, "-i", str(Path(found.patch).absolute())]
            )
        timed = "" if found.is_confirmed else ", which was not itself run"
        yield f"Wrote {found.patch}{timed}. Read it, and then: `{command}`"
    for text in found.by_hand:
        yield f"By hand: {text}."
