"""A page as a list of tables and prose, laid out for a terminal, as Markdown or for a notebook."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

import click

from gpuprof.render import safe, tables
from gpuprof.render.display import Table
from gpuprof.render.short_names import fitted
from gpuprof.render.tables import wrapped


@dataclass(frozen=True)
class Item:
    label: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Prose:
    title: str
    items: Sequence[Item]
    hanging: bool = False  # labels go beside their text, not above it


Block = Table | Prose

_HTML_NAME_WIDTH = 80


def lay_out(blocks: Iterable[Block], form: str, width: int) -> str:
    """`form` is table, markdown or html."""

    def text(block: Block) -> str:
        if form == "html":
            return _as_html(block)
        if isinstance(block, Table):
            return (
                tables.for_terminal(block, width) if form == "table" else tables.as_markdown(block)
            )
        return _for_terminal(block, width) if form == "table" else _as_markdown(block)

    return "\n\n".join(filter(None, map(text, blocks)))


def _for_terminal(prose: Prose, width: int) -> str:
    lines = [click.style(prose.title, bold=True)] if prose.title else []
    margin = max((len(item.label) for item in prose.items), default=0) + 2
    for item in prose.items:
        if prose.hanging:
            text = wrapped(" ".join(item.lines), width, " " * margin)
            lines.append(click.style(item.label, bold=True) + text[len(item.label) :])
            continue
        lines += [click.style(wrapped(item.label, width), fg="yellow")] if item.label else []
        lines += [wrapped(line, width, "   " if item.label else "") for line in item.lines]
    return "\n".join(lines)


def _as_html(block: Block) -> str:
    """Plain, so that it takes a notebook's own style."""
    heading = f"<h4>{escape(block.title)}</h4>" if block.title else ""
    if isinstance(block, Prose):
        texts = (
            (escape(item.label), safe.prose_for_html(" ".join(item.lines))) for item in block.items
        )
        return heading + "".join(
            f"<p><b>{label}</b><br>{text}</p>" if label else f"<p>{text}</p>"
            for label, text in texts
        )
    columns = block.filled_columns
    cells = [
        block.texts(c) if c.show else fitted(block.texts(c), _HTML_NAME_WIDTH) for c in columns
    ]
    styles = ["" if column.show else ' style="text-align:left"' for column in columns]

    def make_row(tag: str, texts: Iterable[str]) -> str:
        pairs = zip(styles, map(safe.for_terminal, texts), strict=True)
        return (
            f"<tr>{''.join(f'<{tag}{style}>{escape(text)}</{tag}>' for style, text in pairs)}</tr>"
        )

    rows = [
        make_row("th", (c.heading for c in columns)),
        *(make_row("td", row) for row in zip(*cells, strict=True)),
    ]
    notes = "".join(f"<p>{escape(note)}</p>" for note in block.notes)
    return f"{heading}<table>{''.join(rows)}</table>{notes}"


def _as_markdown(prose: Prose) -> str:
    def bullet(item: Item) -> str:
        text = " ".join(map(safe.prose_for_markdown, item.lines))
        return f"- **{safe.for_markdown(item.label)}**: {text}" if item.label else f"- {text}"

    body = "\n".join(map(bullet, prose.items))
    return f"### {prose.title}\n\n{body}" if prose.title else body
