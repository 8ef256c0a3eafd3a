"""The gist of an analysis or a comparison, for a program, a coding agent or a pull request."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gpuprof.render import data
from gpuprof.render.blocks import Block, Item, Prose, lay_out
from gpuprof.wording import counted, first_few

MOST_ROWS = 5
_JSON_BYTES = 4800
_MOST_WARNINGS, _LONGEST_WARNING = 3, 300

Versions = Mapping[str, Sequence[str]]


def render_data(
    choose: Callable[[int], dict[str, Any]], versions: Versions, warnings: Sequence[str], form: str
) -> str:
    """`choose` gives the fields with so many rows of detail, which give way until the JSON fits."""

    def render(rows: int, form: str) -> str:
        named = {name: first_few(own) for name, own in versions.items()}
        return data.render({"versions": named, **choose(rows)}, _cut(warnings), form)

    fitting = (rows for rows in range(MOST_ROWS, 0, -1) if len(render(rows, "json")) <= _JSON_BYTES)
    return render(next(fitting, 0), form)


def render_page(
    blocks: Iterable[Block], versions: Versions, warnings: Sequence[str], form: str, width: int
) -> str:
    notes = [f"Warning: {warning}" for warning in _cut(warnings)] if form == "markdown" else []
    notes.append("; ".join(f"{name} {first_few(own)}" for name, own in versions.items()))
    return lay_out(
        [*blocks, Prose("Notes" if form == "markdown" else "", [Item("", [n]) for n in notes])],
        form,
        width,
    )


def _cut(warnings: Sequence[str]) -> list[str]:
    shown = [
        w if len(w) <= _LONGEST_WARNING else f"{w[:_LONGEST_WARNING]}…"
        for w in warnings[:_MOST_WARNINGS]
    ]
    hidden = len(warnings) - len(shown)
    return [*shown, f"And {counted(hidden, 'more warning')}."] if hidden else shown
