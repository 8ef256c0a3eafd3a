"""One self-contained web page, built from the tables and sentences that the terminal shows."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
from markupsafe import Markup

from gpuprof import units
from gpuprof.analysis.analyze import Analysis
from gpuprof.analysis.diff import Comparison
from gpuprof.analysis.picture import Picture
from gpuprof.analysis.summary import Tables
from gpuprof.inputs.run_facts import RunFacts
from gpuprof.memory import Memory
from gpuprof.render import analysis, diff, safe, summary
from gpuprof.render.display import Table
from gpuprof.render.report import charts, curves, roofline
from gpuprof.render.short_names import fitted
from gpuprof.version import VERSION
from gpuprof.wording import first_few

LARGEST_BYTES = 2_900_000

_HERE = Path(__file__).parent
_MOST_ROWS = 400
_LONGEST_TEXT = 1500
_NAME_WIDTH = 64


@dataclass(frozen=True)
class Contents:
    analysis: Analysis
    tables: Tables
    picture: Picture
    memory: Memory
    run: RunFacts
    comparison: Comparison | None
    warnings: list[str]
    quotes_code: bool


def render(contents: Contents) -> bytes:
    """Rows are left out, largest tables first, until it fits."""
    rows = _MOST_ROWS
    while len(html := _page(contents, rows).encode(errors="replace")) > LARGEST_BYTES and rows > 1:
        rows //= 2
    return html


def _page(contents: Contents, rows: int) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _plain(value) if type(value) is str else value,
    )
    environment.filters |= {"prose": _prose, "duration": units.duration}
    environment.filters["fitted"] = lambda names: fitted([*map(_plain, names)], _NAME_WIDTH)
    found, comparison = contents.analysis, contents.comparison
    script = (_HERE / "page.js").read_text()
    headlines = analysis.list_tables(found, headline=True)
    details = analysis.list_tables(found, headline=False)
    summaries = {name: rows for name, rows in contents.tables.items() if name != "ranks"}

    def cut(tables: Iterable[Table]) -> list[Table]:
        return [_cut(table, rows) for table in tables if table.rows]

    return environment.get_template("page.html").render(
        title=Path(found.ranks[0].source).name,
        facts=list(_facts(contents)),
        warnings=contents.warnings[: min(rows, 20)],
        findings=analysis.list_findings(found, quotes_code=contents.quotes_code),
        subjects=analysis.list_overview(found),
        budget=cut(table for name, table in headlines.items() if name == "budget"),
        overview=cut(table for name, table in headlines.items() if name != "budget"),
        steps=charts.steps(found),
        picture=charts.timeline(contents.picture, most_boxes=20 * rows),
        slow_steps=curves.draw_slow_steps(found),
        memory=curves.draw_memory(contents.memory),
        roofline=roofline.draw(found.roofline),
        modules=charts.modules(contents.tables),
        verdict=comparison and diff.state_verdict(comparison).items,
        changes=cut(diff.list_tables(comparison, None)) if comparison else [],
        details=cut(t for name, t in details.items() if name not in ("modules", "operators")),
        summaries=cut(summary.list_tables(summaries, "own", None)),
        style=Markup((_HERE / "page.css").read_text()),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=VERSION,
    )


def _facts(contents: Contents) -> Iterator[tuple[str, str]]:
    """The command line is left out, like the environment: either may hold a secret."""
    ranks, run = contents.analysis.ranks, contents.run
    candidates: dict[str, list[object]] = {
        "GPU": [gpu for rank in ranks for gpu in rank.gpus],
        "Profiler": [rank.profiler for rank in ranks],
        "Host": [rank.host for rank in ranks],
        "Ranks": [len(ranks)] if len(ranks) > 1 else [],
        "Analysed": [units.duration(max(row.total_ns for row in contents.analysis.budget))],
        "Batch size": [rank.batch_size for rank in ranks],
        "Images/s": [run.images_per_s and f"{run.images_per_s:,.1f}"],
        "torch": [run.versions.get("torch")],
        "Recorded": [run.finished],
    }
    for label, values in candidates.items():
        if distinct := list(dict.fromkeys(str(value) for value in values if value)):
            yield label, first_few(distinct)


def _cut(table: Table, rows: int) -> Table:
    if len(table.rows) <= rows:
        return table
    note = f"The first {rows} of {len(table.rows):,} rows."
    return replace(table, rows=table.rows[:rows], notes=[note])


def _plain(text: str) -> str:
    return safe.for_terminal(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…")


def _prose(text: str) -> Markup:
    """Escaped, with `quoted` stretches as code."""
    return Markup(safe.prose_for_html(_plain(text)))
