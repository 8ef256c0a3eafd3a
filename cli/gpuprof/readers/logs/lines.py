"""The lines of a log, without what launchers and terminals add to them."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuprof.readers import limits
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.system.text import RANK_PREFIX

_NEWLINE = re.compile(r"\r*\n|\r")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_SHORTEST, _MOST_LOOKS = 4, 100


class Line(NamedTuple):
    rank: str  # ranks that share a file write between each other's lines
    text: str
    is_unended: bool  # the file stops here with no newline, so it may have been cut


def read(source: Source) -> Iterator[Line]:
    """Yield the lines that are not blank."""
    rest = ""
    for chunk in source.text_chunks():
        first, *others = _NEWLINE.split(chunk)
        rest += first
        if others:
            yield from _cleaned([rest, *others[:-1]], is_unended=False)
            rest = others[-1]
        if len(rest) > limits.RECORD_BYTES:
            raise BadProfileError(
                source,
                f"has a line past the limit of {limits.RECORD_BYTES >> 20} MiB, which no profiler "
                "writes. Check that it is the right file.",
            )
    yield from _cleaned([rest], is_unended=True)


def find_lines(text: str, sign: re.Pattern[str]) -> Iterator[str]:
    """The first few that hold a sign of being a header."""
    for found in itertools.islice(sign.finditer(text), _MOST_LOOKS):
        before = (
            text[max(found.start() - limits.MIB, 0) : found.start()]
            .replace("\r", "\n")
            .rpartition("\n")[2]
        )
        after = _NEWLINE.split(text[found.start() : found.start() + limits.MIB], maxsplit=1)[0]
        yield from (line.text for line in _cleaned([before + after], is_unended=False))


def _cleaned(lines: list[str], *, is_unended: bool) -> Iterator[Line]:
    for line in lines:
        if len(line) < _SHORTEST and not is_unended:
            continue
        line = _COLOUR.sub("", line) if "\x1b" in line else line
        prefix = RANK_PREFIX.match(line)
        text = line[prefix.end() if prefix else 0 :].lstrip("\ufeff").replace("\xa0", " ")
        if text.strip(' ,;\t"'):
            yield Line(prefix[0].strip() if prefix else "", text.rstrip(" "), is_unended)
