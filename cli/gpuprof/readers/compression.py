"""The compressions that a file may have, by their first bytes."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from typing import IO, NamedTuple

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["zstd"]

DAMAGE = (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)


class Compression(NamedTuple):
    name: str
    suffix: str
    signature: bytes  # a pattern
    open: Callable[[IO[bytes]], io.BufferedIOBase]


GZIP = Compression("gzip", ".gz", rb"\x1f\x8b", lambda file: gzip.GzipFile(fileobj=file))
COMPRESSIONS = (
    GZIP,
    # pzstd starts with a frame that is to be skipped.
    Compression("zstd", ".zst", rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18", zstd.ZstdFile),
    Compression("xz", ".xz", rb"\xfd7zXZ", lzma.LZMAFile),
    Compression("bzip2", ".bz2", rb"BZh[1-9](1AY|\x17rE)", bz2.BZ2File),
)
SUFFIXES = tuple(compression.suffix for compression in COMPRESSIONS)


def identify(start: bytes) -> Compression | None:
    return next((known for known in COMPRESSIONS if re.match(known.signature, start)), None)


def is_about_trailing_bytes(error: Exception) -> bool:
    """As if they were another stream, once all before them has passed its checks."""
    return "Not a gzipped file" in str(error) or "Unknown frame descriptor" in str(error)
