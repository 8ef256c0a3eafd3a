"""The text of a line, from the file on this machine."""

import linecache
from contextlib import suppress
from pathlib import Path

from gpuprof.system.secrets import mask_source
from gpuprof.trace.lines import Source

_LARGEST_BYTES, _LONGEST = 4 << 20, 160


def read_line(source: Source, profile: str) -> str:
    """Nothing if the file is newer than the profile, as its lines may have moved."""
    path = Path(source.file)
    with suppress(OSError, ValueError):
        facts, written = path.stat(), Path(profile).stat().st_mtime
        is_script = path.suffix == ".py" and path.is_file() and facts.st_size < _LARGEST_BYTES
        if is_script and facts.st_mtime <= written:
            linecache.checkcache(source.file)
            return mask_source(linecache.getline(source.file, source.line).strip())[:_LONGEST]
    return ""
