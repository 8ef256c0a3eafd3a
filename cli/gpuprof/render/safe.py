"""Text from a trace stays text: in a terminal, a Markdown page or a spreadsheet."""

import html
import re
import shutil

# Control characters, line separators, and the marks that reverse the direction of text.
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def for_terminal(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def for_markdown(text: str) -> str:
    return _MARKDOWN.sub(lambda match: "\\" + match[0], for_terminal(text))


def prose_for_markdown(text: str) -> str:
    """Keeps `quoted` stretches as code, in which nothing has any effect."""
    pieces = re.split(r"(`[^`]+`)", for_terminal(text))
    return "".join(p if index % 2 else for_markdown(p) for index, p in enumerate(pieces))


def prose_for_html(text: str) -> str:
    pieces = enumerate(map(html.escape, re.split(r"`([^`]+)`", for_terminal(text))))
    return "".join(f"<code>{piece}</code>" if index % 2 else piece for index, piece in pieces)


def for_spreadsheet(text: str) -> str:
    text = for_terminal(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def measure_width() -> int:
    return shutil.get_terminal_size((140, 24)).columns  # which is what a pipe gets
