"""SQLite files, told apart by their tables."""

from pathlib import Path

from gpuprof.readers.source import BadProfileError, Source
from gpuprof.readers.sqlite import nsys, nvprof
from gpuprof.readers.sqlite.database import MAGIC, open_database
from gpuprof.trace.model import Part, Trace


def recognises(source: Source) -> bool:
    return source.head.startswith(MAGIC)


def read(source: Source, parts: Part) -> Trace:
    with source.plain_file() as path:
        return read_file(path, source, parts)


def read_file(path: Path, source: Source, parts: Part) -> Trace:
    """Read the database at `path`, which was made from `source`."""
    with open_database(path, source) as database:
        if nsys.recognises(database):
            return nsys.read(database, parts, source)
        if nvprof.recognises(database):
            return nvprof.read(database, parts, source)
        if "profIndex" in database.tables:
            raise BadProfileError(
                source,
                "holds only CPU samples from pgprof or `nvprof --cpu-profiling`, and no CUDA "
                "activity. Open it in the Visual Profiler, or profile again with GPU tracing on.",
            )
    raise BadProfileError(
        source,
        "is a SQLite database, but not a profile from nvprof or nsys. "
        "Give the file that `nvprof -o` or `nsys export --type sqlite` wrote.",
    )
