"""A prediction as sentences and tables."""

from collections.abc import Iterator, Sequence

import msgspec

from gpuprof import units
from gpuprof.render import data
from gpuprof.render.blocks import Block, Item, Prose, lay_out
from gpuprof.render.display import NAME, SHARE, Column, Table, as_rows
from gpuprof.replay.path import BREAKDOWNS
from gpuprof.replay.predict import TWICE_AS_FAST, PathPart, Prediction, Scenario, Share
from gpuprof.replay.replayer import UNSOUND_SHARE
from gpuprof.wording import counted

_PATH_ROWS, _BREAKDOWN_ROWS = 8, 5
_TIME = Column("ns", "Time", units.duration)


def render(
    answer: Prediction, warnings: list[str], form: str, *, width: int, top: int | None = None
) -> str:
    if form in ("json", "csv"):
        fields = msgspec.to_builtins(answer)
        fields |= {
            key: fields[key][:top]
            for key in ("critical_path", *(f"by_{own}" for own in BREAKDOWNS))
        }
        if form == "csv":
            fields["unchecked"] = " ".join(answer.unchecked)
        return data.render(fields, warnings, form)
    return lay_out(_show(answer, top, is_cut=form != "markdown"), form, width)


def _show(answer: Prediction, top: int | None, *, is_cut: bool) -> Iterator[Block]:
    def tabulate(title: str, parts: Sequence[PathPart | Share], most: int, key: str = "") -> Table:
        rows = [row | {"name": row["name"] or f"(no {key})"} for row in as_rows(parts, "ns")]
        shown = top or (most if is_cut else len(rows))
        if len(rest := as_rows(parts, "ns")[shown:]) > 1:
            sums = {column: sum(row[column] for row in rest) for column in ("ns", "share")}
            rows = [*rows[:shown], {"name": counted(len(rest), "smaller part"), **sums}]
        return Table(title, [NAME, _TIME, SHARE], rows)

    yield Prose("", [Item("", [" ".join(_state(answer))])])
    if answer.scenarios:
        yield _tabulate_scenarios(answer)
    title = "Critical path after the change" if answer.change else "Critical path"
    if answer.critical_path:
        yield tabulate(f"{title}, per {answer.per}", answer.critical_path, _PATH_ROWS)
    for key in BREAKDOWNS:
        shares = getattr(answer, f"by_{key}")
        if any(share.name for share in shares):
            yield tabulate(f"The same, by {key}", shares, _BREAKDOWN_ROWS, key)


def _state(answer: Prediction) -> Iterator[str]:
    subject = "a step" if answer.per == "step" else "the run"
    before, after = map(units.duration, (answer.baseline_ns, answer.predicted_ns))
    gain = _describe_gain(answer.baseline_ns, answer.predicted_ns)
    if not answer.change:
        yield f"{subject.capitalize()} takes {before}."
    elif answer.unexplained_share > UNSOUND_SHARE:
        yield (
            f"`{answer.change}` might take {subject} from {before} to {after} ({gain}), but "
            f"{answer.unexplained_share:.0%} of that is unexplained delay, so it may be far off."
        )
    elif answer.kind == "bound":
        yield f"`{answer.change}` would take {subject} from {before} to {after} at best ({gain})."
        yield "That is a bound."
    else:
        yield f"`{answer.change}` would take {subject} from {before} to about {after} ({gain})."
        yield "That is an estimate."
    if answer.limit:
        yield f"What limits it{' next' if answer.change else ''}: {answer.limit}."
    if answer.unchecked:
        listed = ", ".join(f"`{change}`" for change in answer.unchecked)
        yield f"Never checked against a pair of real GPU runs: {listed}."
    if answer.replayed_steps < answer.steps:
        yield f"{answer.replayed_steps:,} of the {answer.steps:,} steps were replayed."


def _describe_gain(before: int, after: int) -> str:
    change = after / before - 1 if before else 0
    return "no change" if abs(change) < 0.0005 else f"{change:+.1%}"


def _tabulate_scenarios(answer: Prediction) -> Table:
    def judge(scenario: Scenario) -> str:
        is_doubtful = scenario.unexplained_share > UNSOUND_SHARE
        return ("doubtful" if is_doubtful else scenario.kind) + ("" if scenario.checked else "*")

    rows = [
        msgspec.structs.asdict(own)
        | ({"change": "Every kernel twice as fast"} if own.change == str(TWICE_AS_FAST) else {})
        | {"gain": _describe_gain(answer.baseline_ns, own.predicted_ns), "kind": judge(own)}
        for own in answer.scenarios
    ]
    columns = [
        Column("change", "Change"),
        Column("predicted_ns", answer.per.capitalize(), units.duration),
        Column("gain", "Effect", str),
        Column("kind", "Kind"),
        Column("limit", "Limited next by", spare=1),
    ]
    has_bounds = any(own.kind == "bound" for own in answer.scenarios)
    notes = ["A bound is the best that could come of it."] if has_bounds else []
    if not all(own.checked for own in answer.scenarios):
        notes.append("* Never checked against a pair of real GPU runs.")
    return Table("The usual changes", columns, rows, [" ".join(notes)] if notes else [])
