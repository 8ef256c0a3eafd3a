"""One module per input format, each giving a Trace. Formats are recognised by content."""

import re
from pathlib import Path

from gpuprof.errors import GpuprofError
from gpuprof.readers import normalise
from gpuprof.readers.formats import FORMATS, Format
from gpuprof.readers.source import ForeignFormatError, NotAProfileError, Source
from gpuprof.trace.model import Part, Trace
from gpuprof.trace.selection import Selection

DAMAGED, FOREIGN, ARCHIVE = "damaged", "foreign", "archive"


def read(
    path: Path,
    parts: Part = Part.ALL,
    *,
    name: str | None = None,
    cache: bool = False,
    parallel: bool = False,
    selection: Selection | None = None,
) -> Trace:
    """Read at least these parts of a profile. `name` stands for the path in messages.

    With `parallel`, a large file may be shared with other processes. With a `selection` of steps,
    what is far from those may be left out.
    """
    try:
        source = Source(path, name)
        source.may_cache, source.may_share = cache, parallel
        known = _recognise(source)
        if known is None:
            raise _refusal(source)

        def parse(wanted: Part = parts) -> Trace:
            source.misfits.clear()
            return normalise.normalise(known.read(source, wanted), source, wanted)

        with source.temporary_files:
            if known.is_cached:
                from gpuprof.readers import cached

                return cached.read(source, parts, parse)
            if selection and selection.steps and known.reads_windows:
                from gpuprof.readers.step_window import read_around_steps

                return read_around_steps(source, selection, parts, parse) or parse()
            return parse()
    except OSError as error:
        fix = "Check the path and its permissions, and that the temporary folder has room."
        raise GpuprofError(f"Cannot read {name or path}: {error.strerror}. {fix}") from error


def format_of(path: Path) -> str | None:
    """A quick look: the format's name, ARCHIVE, FOREIGN, DAMAGED, or None if it is no profile."""
    try:
        if not path.is_file():
            return None
        source = Source(path)
        if is_archive(source):
            return ARCHIVE
        if known := _recognise(source):
            return known.name
        refusal = _refusal(source)
        if isinstance(refusal, ForeignFormatError):
            return FOREIGN
        return None if isinstance(refusal, NotAProfileError) else DAMAGED
    except (OSError, GpuprofError):
        return DAMAGED


def is_archive(source: Source) -> bool:
    return is_tar(source.head) or source.head.startswith((b"PK\3\4", b"PK\5\6"))


def is_tar(head: bytes) -> bool:
    """By its first header's checksum, since the oldest kind has no signature."""
    checksum = re.fullmatch(rb" *([0-7]+)[ \0]+", head[148:156])
    return bool(checksum and int(checksum[1], 8) == sum(head[:148] + b" " * 8 + head[156:512]))


def _refusal(source: Source) -> GpuprofError:
    from gpuprof.readers import unknown

    return unknown.refusal(source)


def _recognise(source: Source) -> Format | None:
    return next((known for known in FORMATS.values() if known.recognises(source)), None)
