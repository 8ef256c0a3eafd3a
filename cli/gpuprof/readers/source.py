"""An input file as bytes or text, whatever its compression and encoding."""

import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from gpuprof.errors import GpuprofError
from gpuprof.readers import compression, limits
from gpuprof.system import cache, progress, text
from gpuprof.trace.model import Notice

_CHUNK_BYTES = limits.MIB
_USUAL_COMPRESSION = 10


class BadProfileError(GpuprofError):
    """A file that cannot be read. `problem` continues a sentence that starts with its name."""

    def __init__(self, source: "Source", problem: str, *, log: str = "") -> None:
        super().__init__(f"{source.name} {problem}", log=log)


class NotAProfileError(BadProfileError):
    """Unlike a damaged profile, this is no loss when it lies in a folder of profiles."""


class ForeignFormatError(NotAProfileError):
    """A profile in a format that gpuprof knows, and does not read."""


class Source:
    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        self.may_cache = self.may_share = False
        # A reader needs only what starts up to the first time, or between the other two.
        self.window: tuple[int, int, int] | None = None
        self.way_to_read_less = ""  # what is left to try, once steps have been chosen
        self.export: Path | None = None  # of an nsys report, for a second reading
        self.temporary_files = ExitStack()
        self.identity = identity_of(path)
        self.notices: set[Notice] = set()
        self.misfits: Counter[str] = Counter()  # values of the wrong type, by field
        with path.open("rb") as file:
            self.compressed = compression.identify(file.read(8))

    @cached_property
    def head(self) -> bytes:
        """The first megabyte or so, by which formats are recognised."""
        return next(self.chunks(), b"")

    @cached_property
    def head_text(self) -> str:
        return "".join(text.decode([self.head]))

    @cached_property
    def opening_text(self) -> str:
        """As much as is searched for a profiler's tables, which may follow a job's long output."""
        if "\0\0" in self.head_text[:4096]:
            return ""
        chunks = itertools.islice(self.text_chunks(), limits.RECORD_BYTES // _CHUNK_BYTES)
        return "".join(chunks).replace("\xa0", " ")

    @property
    def is_searched_in_part(self) -> bool:
        """Whether it is text that goes on after its `opening_text`."""
        later = itertools.islice(self.chunks(), limits.RECORD_BYTES // _CHUNK_BYTES, None)
        return bool(self.opening_text) and "\0" not in self.head_text and any(later)

    @cached_property
    def checksum(self) -> str:
        return cache.checksum(self.path)

    @property
    def likely_bytes(self) -> int:
        """Of its content."""
        return self.identity[0] * (_USUAL_COMPRESSION if self.compressed else 1)

    @property
    def is_unchanged(self) -> bool:
        """If not, what was parsed may not be what the checksum is of."""
        return identity_of(self.path) == self.identity

    def chunks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """The content. A file that is not compressed can give just a stretch of it."""
        with self.path.open("rb") as file:
            file.seek(start)
            last = end or 1 << 62
            stored = iter(lambda: file.read(min(last - file.tell(), _CHUNK_BYTES)), b"")
            for chunk in self.expand(file, self.compressed) if self.compressed else stored:
                progress.report(file.tell(), end or self.identity[0])
                yield chunk

    def text_chunks(self, start: int = 0, end: int | None = None) -> Iterator[str]:
        return text.decode(self.chunks(start, end))

    @contextmanager
    def plain_file(self, suffix: str = "") -> Iterator[Path]:
        """The content as a file with this suffix, for tools that cannot read a stream."""
        if not self.compressed and self.path.name.endswith(suffix):
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="gpuprof-") as folder:
            copy = Path(folder) / f"profile{suffix}"
            with copy.open("wb") as file:
                file.writelines(self.chunks())
            yield copy

    def expand(self, file: IO[bytes], method: compression.Compression) -> Iterator[bytes]:
        """Decompress, within the limits. A file that is cut short gives what came before."""
        pending = bytearray()
        try:
            with method.open(file) as expanded:
                while piece := expanded.read1(_CHUNK_BYTES):
                    pending += piece
                    if len(pending) >= _CHUNK_BYTES:
                        self.check_expansion(file.tell(), expanded.tell())
                        yield bytes(pending)
                        pending.clear()
        except EOFError:
            message = "the compressed data is cut short; whatever came after the cut is missing."
            self.notices.add(Notice("cut-short", 1, message, loss=True))
        except compression.DAMAGE as error:
            if not compression.is_about_trailing_bytes(error):
                # Damage is often noticed only at the checksum, after wrong digits have come out.
                raise BadProfileError(
                    self,
                    f"is a damaged {method.name} file ({error}). Copy it again from where it was "
                    "made.",
                ) from error
            if not re.search(r"\(b'(\\[nr])+'\)", str(error)):  # an editor's newline is no loss
                message = "something follows the compressed data, and was not read."
                self.notices.add(Notice("trailing-bytes", 1, message, loss=True))
        if pending:
            yield bytes(pending)

    def check_expansion(self, stored: int, expanded: int) -> None:
        allowed = max(limits.EXPANSION_ALLOWANCE, stored * limits.EXPANSION_RATIO)
        if expanded > min(allowed, limits.EXPANDED_BYTES):
            raise BadProfileError(
                self,
                f"expands past the limit ({limits.EXPANSION_RATIO} times its size, or "
                f"{limits.EXPANDED_BYTES >> 30} GiB). If it is a real profile, unpack it first.",
            )


def identity_of(path: Path) -> tuple[int, ...]:
    facts = path.stat()
    return facts.st_size, facts.st_dev, facts.st_ino, facts.st_ctime_ns
