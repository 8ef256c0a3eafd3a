"""An analysis as tables and sentences, which the terminal, Markdown and the report all show."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from gpuprof import units
from gpuprof.analysis.analyze import Analysis
from gpuprof.findings.base import Finding
from gpuprof.measure.scale import THRESHOLD
from gpuprof.render import brief, data
from gpuprof.render.analysis_tables import DETAILS, HEADLINES
from gpuprof.render.blocks import Block, Item, Prose, lay_out
from gpuprof.render.display import Table
from gpuprof.render.overview import SUBJECTS
from gpuprof.render.source_text import read_line
from gpuprof.wording import counted, spell

_BRIEF_ROWS, _BRIEF_FINDINGS = 4, 3
_GIST = ("id", "lost_ns", "per_step_ns", "gain_ns", "fix")
_IN_FULL = ("baseline_step_ns", "predicted_step_ns", "source", "evidence", "advice")


def render(analysis: Analysis, warnings: list[str], form: str, *, width: int, full: bool) -> str:
    if form in ("json", "csv"):
        return data.render(msgspec.to_builtins(analysis), warnings, form)
    show = _show_fully if full or form == "markdown" else _show_one_screen
    return lay_out(show(analysis, form == "table"), form, width)


def render_brief(
    analysis: Analysis, warnings: list[str], form: str, *, width: int, versions: brief.Versions
) -> str:
    def choose(in_full: int) -> dict[str, Any]:
        findings = [
            {key: getattr(finding, key) for key in _GIST + _IN_FULL * (number < in_full)}
            | {"share": round(finding.share, 3)}
            for number, finding in enumerate(analysis.findings[: 2 * brief.MOST_ROWS])
        ]
        times = msgspec.to_builtins(analysis.step_time)
        return {
            "step_time": times and data.flatten_row(times),
            "set_up_ns": analysis.set_up_ns,
            "verdict": analysis.verdict,
            "findings": msgspec.to_builtins(findings),
        }

    if form in ("json", "csv"):
        return brief.render_data(choose, versions, warnings, form)
    steps = [item for item in list_overview(analysis) if item.label in ("Step", "Inference")]
    findings = _state_findings(analysis, spell("--full"), quotes_code=form == "table")
    return brief.render_page(
        [Prose("", steps, hanging=True), findings], versions, warnings, form, width
    )


def render_findings(analysis: Analysis, width: int) -> str:
    """For the end of a run."""
    subjects = ("Whole run" if analysis.whole_run else "Step", "Slow steps", "Inference")
    steps = [item for item in list_overview(analysis) if item.label in subjects]
    findings = _state_findings(analysis, "`gpuprof analyze --full`", quotes_code=True)
    return lay_out([Prose("", steps, hanging=True), findings], "table", width)


def list_findings(analysis: Analysis, *, quotes_code: bool) -> list[Item]:
    """With the verdict first."""

    def make_heading(finding: Finding) -> str:
        if finding.bytes_per_step:
            return f"{finding.id}: {units.size(finding.bytes_per_step)} per step"
        cost = units.duration(finding.lost_ns)
        if finding.of_whole_run:
            return f"{finding.id}: {cost}, {finding.share:.0%} of the run since its first step"
        if finding.per_step_ns is not None:
            cost = f"{units.duration(finding.per_step_ns)} per step"
        guess = " (an estimate)" if finding.estimate else ""
        gain = "" if finding.gain_ns is None else f"; {units.duration(finding.gain_ns)} to gain"
        return f"{finding.id}: {cost}, {finding.share:.0%} of the time{guess}{gain}"

    def show_source(finding: Finding) -> list[str]:
        if not finding.source:
            return []
        text = read_line(finding.source, analysis.ranks[0].source) if quotes_code else ""
        return [f"At {finding.source}" + (f":  `{text}`" if text else ".")]

    items = [
        Item(
            f"{number}. {make_heading(finding)}",
            [
                *show_source(finding),
                finding.evidence,
                f"Try: {finding.advice} {finding.prediction}".strip(),
            ],
        )
        for number, finding in enumerate(analysis.findings, start=1)
    ]
    nothing = "" if items else _explain_no_findings(analysis)
    opening = " ".join(filter(None, [analysis.verdict, nothing]))
    return [Item("", [opening]), *items] if opening else items


def _explain_no_findings(analysis: Analysis) -> str:
    found = analysis.roofline
    if found.launches and not found.peaks:  # Nsight Compute's, with no trace beside them
        if not found.kernels:
            return "Nothing could be judged, since no launch has a duration."
        if not any(row.bound for row in found.kernels):
            return "Little could be judged without SM and memory throughput. Use ncu's --set full."
    return f"No known fault costs {THRESHOLD:.0%} of the time or more."


def _state_findings(analysis: Analysis, hint: str, *, quotes_code: bool) -> Prose:
    """The worst in full, and the rest by their headings."""
    items = list_findings(analysis, quotes_code=quotes_code)
    shown = len(items) - max(len(analysis.findings) - _BRIEF_FINDINGS, 0)
    rest = [replace(item, lines=[]) for item in items[shown:]]
    more = [Item("", [f"{hint} explains them all."])] if rest else []
    return Prose("Findings", [*items[:shown], *rest, *more])


def list_overview(analysis: Analysis) -> list[Item]:
    """A line for each subject."""
    texts = {subject: describe(analysis) for subject, describe in SUBJECTS.items()}
    return [Item(subject, [text]) for subject, text in texts.items() if text]


def list_tables(analysis: Analysis, *, headline: bool) -> dict[str, Table]:
    """By section."""
    tables = {
        name: tabulate(analysis) for name, tabulate in (HEADLINES if headline else DETAILS).items()
    }
    return {name: table for name, table in tables.items() if table and table.rows}


def _show_one_screen(analysis: Analysis, is_terminal: bool) -> Iterator[Block]:
    """One screen: the worst findings, and a line for each subject."""
    yield _state_findings(analysis, spell("--full"), quotes_code=is_terminal)
    for name, table in list_tables(analysis, headline=True).items():
        yield table if name == "budget" else _cut(table)
    yield Prose("", list_overview(analysis), hanging=True)


def _show_fully(analysis: Analysis, is_terminal: bool) -> Iterator[Block]:
    yield Prose("Findings", list_findings(analysis, quotes_code=is_terminal))
    yield from list_tables(analysis, headline=True).values()
    yield Prose("Overview", list_overview(analysis), hanging=True)
    yield from list_tables(analysis, headline=False).values()


def _cut(table: Table) -> Table:
    if len(table.rows) <= _BRIEF_ROWS:
        return table
    more = counted(len(table.rows) - _BRIEF_ROWS, "more row")
    return replace(table, rows=table.rows[:_BRIEF_ROWS], notes=[f"{more} with {spell('--full')}."])
