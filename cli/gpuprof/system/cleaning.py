"""Taking environments and command lines out of the databases that NVIDIA's profilers write."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gpuprof.system.secrets import name_program

# For each table, the rows to delete.
_NSYS_ROWS = {
    "TARGET_INFO_SYSTEM_ENV": "name LIKE '%Environment%'",
    "META_DATA_CAPTURE": "name LIKE '%ENVIRONMENT%' OR name LIKE '%ARGUMENT%' "
    "OR name LIKE '%COMMAND%'",
}
# Where the text that the program printed is among the strings.
_NSYS_STREAMS = ("ProcessStreams", "ANALYSIS_FILE")
# Each process on the machine has a string of NAME=value pairs, with NUL between them. The names of
# kernels may hold an = too, but only after a bracket.
_ENVIRONMENT = (
    "instr(CAST(value AS BLOB), x'00') OR (value GLOB '?*=*' "
    "AND substr(value, 1, instr(value, '=') - 1) NOT GLOB '*[(<[]*')"
)


def clean_nsys_export(path: Path) -> None:
    with _rewriting(path) as database:
        for table, rows in _NSYS_ROWS.items():
            if _has_column(database, table, "name"):
                database.execute(f"DELETE FROM {table} WHERE {rows}")
        blank = "UPDATE StringIds SET value = '' WHERE"
        for table in _NSYS_STREAMS:
            if _has_column(database, table, "contentId"):
                database.execute(f"{blank} id IN (SELECT contentId FROM {table})")
        has_names = _has_column(database, "NVTX_EVENTS", "textId")  # such as `epoch=3`
        names = "SELECT textId FROM NVTX_EVENTS WHERE textId IS NOT NULL" if has_names else ""
        if _has_column(database, "StringIds", "value"):
            database.execute(f"{blank} ({_ENVIRONMENT}) AND id NOT IN ({names})")


def clean_nvprof_profile(path: Path) -> None:
    """nvprof names a process by its command line."""
    with _rewriting(path) as database:
        if _has_column(database, "CUPTI_ACTIVITY_KIND_NAME", "objectKind"):
            database.create_function(
                "name_program", 1, lambda text: name_program(text.decode(errors="replace"))
            )
            database.execute(
                "UPDATE StringTable SET value = name_program(CAST(value AS BLOB)) WHERE _id_ IN "
                "(SELECT name FROM CUPTI_ACTIVITY_KIND_NAME WHERE objectKind = 1)"
            )


def _has_column(database: sqlite3.Connection, table: str, column: str) -> bool:
    return any(row[1] == column for row in database.execute(f"PRAGMA table_info({table})"))


@contextmanager
def _rewriting(path: Path) -> Iterator[sqlite3.Connection]:
    """Only a VACUUM removes the stale copies of rows that pages keep. The file must be private,
    since it is changed without a journal, and without the locks that some file systems lack."""
    uri = path.resolve().as_uri() + "?mode=rw&nolock=1"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as database:
            for setting in ("journal_mode = OFF", "synchronous = OFF", "secure_delete = ON"):
                database.execute(f"PRAGMA {setting}")
            yield database
            database.execute("VACUUM")
    except sqlite3.Error as error:
        raise OSError(f"it could not be cleaned: {error}") from error
