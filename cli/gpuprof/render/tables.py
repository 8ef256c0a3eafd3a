"""A table, laid out for a terminal or as Markdown."""

import re
import textwrap
from collections.abc import Sequence

import click
from rich.cells import cell_len

from gpuprof.render import safe
from gpuprof.render.display import Table
from gpuprof.render.short_names import fitted

_GAP = "  "
_COMFORTABLE_NAME, _LONG_NAME = 30, 80
_DETAIL = 3  # a column this spare, such as Min, gives way even to a long name
_NARROWEST_NAME = 12
_COMMAND = re.compile(r"`gpuprof [^`]*`")


def as_markdown(table: Table) -> str:
    columns = table.filled_columns
    grid = [
        [column.heading for column in columns],
        ["---:" if column.show else "---" for column in columns],
        *([safe.for_markdown(column.cell(row)) for column in columns] for row in table.rows),
    ]
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in grid)
    notes = map(safe.for_markdown, table.notes)
    return "\n\n".join([f"### {safe.for_markdown(table.title)}", body, *notes])


def for_terminal(table: Table, width: int) -> str:
    """Names shrink and whole columns give way, but a number is never cut."""
    cells = {
        column: [*map(safe.for_terminal, table.texts(column))] for column in table.filled_columns
    }
    widths = {c: max(map(cell_len, [c.heading, *texts])) for c, texts in cells.items()}
    texts = sorted((column for column in cells if not column.show), key=widths.__getitem__)

    def room_for_text() -> int:
        return width - len(_GAP) * (len(cells) - 1) - sum(widths[c] for c in cells if c.show)

    hidden = []
    for column in sorted((c for c in cells if c.spare), key=lambda c: -c.spare):
        wanted = _COMFORTABLE_NAME if column.spare < _DETAIL else _LONG_NAME
        if room_for_text() < sum(min(widths[c], wanted) for c in texts):
            hidden.append(column.heading)
            del cells[column]
            texts = [other for other in texts if other is not column]
    room = room_for_text()
    for index, column in enumerate(texts):
        share = max(_NARROWEST_NAME, room // (len(texts) - index))
        cells[column] = fitted(cells[column], share)
        widths[column] = max(map(cell_len, [column.heading, *cells[column]]))
        room -= widths[column]

    def line(values: Sequence[str]) -> str:
        return _GAP.join(
            _padded(value, widths[c], right=c.show is not None)
            for c, value in zip(cells, values, strict=True)
        ).rstrip()

    notes = list(table.notes)
    if hidden:
        notes.append(f"A wider terminal also shows {', '.join(reversed(hidden))}.")
    return "\n".join(
        [
            click.style(wrapped(table.title, width), bold=True),
            click.style(line([column.heading for column in cells]), underline=True),
            *map(line, zip(*cells.values(), strict=True)),
            *([click.style(wrapped(" ".join(notes), width), dim=True)] if notes else []),
        ]
    )


def wrapped(text: str, width: int, indent: str = "") -> str:
    """A command stays on one line, so that it can be pasted."""
    text, commands = _COMMAND.subn(
        lambda found: found[0].replace(" ", "\0"), safe.for_terminal(text)
    )
    wrapper = textwrap.TextWrapper(
        max(width, 30), indent, indent, break_on_hyphens=False, break_long_words=not commands
    )
    return wrapper.fill(text).replace("\0", " ")


def _padded(text: str, width: int, *, right: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if right else text + padding
