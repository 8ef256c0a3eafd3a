"""Read-only access to a SQLite profile, a column at a time."""

import itertools
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import msgspec
import polars as pl

from gpuprof.readers import limits
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.system import progress
from gpuprof.trace.model import Name, Notice, conform
from gpuprof.trace.names import looked_up

MAGIC = b"SQLite format 3\0"
UNNAMED = "(unnamed)"

Shape = Callable[[pl.DataFrame], pl.DataFrame]

_ROWS_AT_ONCE = 300_000
_WORTH_SHARING_ROWS = 20_000
_EVENTS = re.compile(r"CUPTI_ACTIVITY_KIND_\w+|NVTX_EVENTS")
# 35.0 and '35' are 35. A float that is too large to hold every digit is of no use.
_AS_INTEGER = (
    "CASE WHEN [{0}] = CAST(CAST([{0}] AS NUMERIC) AS INTEGER) AND "
    "(typeof([{0}] + 0) = 'integer' OR abs([{0}] + 0) < (1 << 53)) "
    "THEN CAST(CAST([{0}] AS NUMERIC) AS INTEGER) END"
)
# What says what a record is. Missing times and places are counted with those of other formats.
_NEVER_NULL = {
    *("eventType", "flags", "id", "_id_", "cbid", "nameId", "demangledName", "copyKind"),
    *("counterKind", "memKind", "memoryOperationType", "bytes", "name", "correlationId"),
}
_DAMAGE = (
    sqlite3.Error,
    UnicodeDecodeError,
    adbc.Error,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


class Database:
    """Profilers add, drop and rename tables and columns, so asking for a missing one is fine."""

    def __init__(
        self, connection: sqlite3.Connection, path: Path, uri: str, source: Source
    ) -> None:
        connection.text_factory = lambda data: data.decode(errors="replace")
        self._connection = connection
        self.path = path
        self._uri, self._source = uri, source
        self._rows_read = 0.0
        self.conditions: dict[str, str] = {}  # on the rows that `frame` reads, by table
        listing = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables = {name for (name,) in listing}

    def columns(self, table: str) -> set[str]:
        if table not in self.tables:
            return set()
        return {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}

    def has_rows(self, table: str) -> bool:
        query = f"SELECT 1 FROM {table} LIMIT 1"
        return table in self.tables and self._connection.execute(query).fetchone() is not None

    def rows(self, table: str, where: str = "1", **columns: object) -> list[tuple[Any, ...]]:
        """The rows of a small table; none if it lacks one of the columns, which come with types.

        A value that does not fit its type is None.
        """
        if not self.columns(table).issuperset(columns):
            return []

        def convert(column: str, value: object) -> Any:
            try:
                return msgspec.convert(value, columns[column], strict=False)
            except msgspec.ValidationError:
                self._source.misfits[column] += value is not None
                return None

        query = f"SELECT {', '.join(columns)} FROM {table} WHERE {where}"
        return [tuple(map(convert, columns, row)) for row in self._connection.execute(query)]

    def frame(
        self,
        table: str,
        integers: Mapping[str, str],
        blobs: Mapping[str, str] | None = None,
        where: str = "1",
        shape: Shape | None = None,
    ) -> pl.DataFrame:
        """Read a large table. The mappings go from new names to columns; missing ones are null.

        `shape` is applied to each part as it arrives.
        """
        blobs, shape = blobs or {}, shape or (lambda frame: frame)
        schema = pl.Schema({**dict.fromkeys(integers, pl.Int64), **dict.fromkeys(blobs, pl.Binary)})
        present = self.columns(table)
        numbers = {new: old for new, old in integers.items() if old in present}
        # The driver infers a type from the first rows, so nulls must not hide it. Text is read as
        # bytes because nothing else checks that it is valid UTF-8.
        texts = [
            f'CAST(COALESCE("{old}", \'\') AS BLOB) AS "{new}"'
            for new, old in blobs.items()
            if old in present
        ]
        if not (numbers or texts) or not self.has_rows(table):
            return shape(schema.to_frame())
        rows_of = f"FROM {table} WHERE ({where}) AND ({self.conditions.get(table, 1)}) AND "

        def read(share: str) -> tuple[pl.DataFrame, Counter[str]]:
            part, misfits = self._read_share(numbers, texts, rows_of + share)
            # Copying lets the driver's buffers be used again, where they would pile up.
            return shape(conform(schema, [part])).rechunk(), misfits

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            rows, parts = self.count_rows(table), []
            shares = _shares(rows)
            for part, misfits in pool.map(read, shares):
                self._source.misfits.update(misfits)
                parts.append(part)
                self._rows_read += rows / len(shares)
                progress.report(min(self._rows_read, self._event_rows), self._event_rows)
        return pl.concat(parts)

    @cached_property
    def _event_rows(self) -> int:
        return sum(self.count_rows(table) for table in self.tables if _EVENTS.fullmatch(table))

    def count_rows(self, table: str) -> int:
        """At most."""
        if table not in self.tables:
            return 0
        (last,) = self._connection.execute(f"SELECT max(rowid) FROM {table}").fetchone()
        return int(last or 0)

    def _read_share(
        self, numbers: Mapping[str, str], texts: list[str], rows: str
    ) -> tuple[pl.DataFrame, Counter[str]]:
        """SQLite lets any cell hold anything. Only if one does is each cell looked at."""
        with suppress(adbc.Error, pl.exceptions.PolarsError, pl.exceptions.PanicException):
            plain = [f'"{old}" AS "{new}"' for new, old in numbers.items()]
            part = self._query(f"SELECT {', '.join([*plain, *texts])} {rows}")
            if all(part[new].dtype == pl.Int64 for new in numbers):
                nulls = {old: part[new].null_count() for new, old in numbers.items()}
                return part, Counter({old: nulls[old] for old in nulls.keys() & _NEVER_NULL})
        checked = [f'{_AS_INTEGER.format(old)} AS "{new}"' for new, old in numbers.items()]
        part = self._query(f"SELECT {', '.join([*checked, *texts])} {rows}")
        expected = {old: "*" if old in _NEVER_NULL else f"[{old}]" for old in numbers.values()}
        counts = [
            f"count({cells}) - count({_AS_INTEGER.format(old)}) AS [{old}]"
            for old, cells in expected.items()
        ]
        return part, Counter(self._query(f"SELECT {', '.join(counts)} {rows}").row(0, named=True))

    def _query(self, query: str) -> pl.DataFrame:
        with (
            adbc_driver_sqlite.connect(self._uri) as database,
            adbc.AdbcConnection(database) as connection,
            adbc.AdbcStatement(connection) as statement,
        ):
            statement.set_options(**{"adbc.sqlite.query.batch_rows": "65536"})
            statement.set_sql_query(query)
            return pl.DataFrame(statement.execute_query()[0])


def _shares(last: int) -> list[str]:
    """Conditions that split a table, for other cores and so that shaping it needs little room."""
    count = min(max(last, 0) // _ROWS_AT_ONCE + 1, 500)
    count += count % 2 if last > _WORTH_SHARING_ROWS else 0
    borders = [-(1 << 63), *(last * index // count for index in range(1, count)), last]
    return [f"rowid > {low} AND rowid <= {high}" for low, high in itertools.pairwise(borders)]


class Strings:
    """A table of strings that other tables refer to by id."""

    def __init__(
        self, database: Database, table: str, id_column: str, column: str = "value"
    ) -> None:
        rows = database.frame(table, {"id": id_column}, {"value": column})
        self._table = rows.drop_nulls().unique("id")

    def names(self, ids: pl.Series, rename: Callable[[str], str] = str) -> pl.Series:
        used = self._table.filter(pl.col("id").is_in(ids.unique().implode()))
        values = [rename(value.decode(errors="replace")) for value in used["value"]]
        return looked_up(ids, used["id"], pl.Series(values, dtype=Name), UNNAMED)

    def lookup(self, ids: list[int]) -> list[str]:
        return self.names(pl.Series(ids, dtype=pl.Int64)).to_list()


def decode_names(data: pl.Series) -> pl.Series:
    """Each distinct one is decoded once."""
    distinct = data.unique()
    texts = pl.Series([value.decode(errors="replace") for value in distinct], dtype=Name)
    return data.replace_strict(distinct, texts, return_dtype=Name) if len(data) else texts


@contextmanager
def open_database(path: Path, source: Source) -> Iterator[Database]:
    """Open without locks or journals, so that nothing is ever written beside the file."""
    _check_whole(path, source)
    log = path.with_name(f"{path.name}-wal")
    if log.is_file() and log.stat().st_size:
        message = (
            f"changes in {log.name} were not read. Let its writer finish, or open it in sqlite3."
        )
        source.notices.add(Notice("write-ahead-log", 1, message, loss=True))
    uri = path.resolve().as_uri() + "?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.RECORD_BYTES)
            yield Database(connection, path, uri, source)
    except _DAMAGE as error:
        if "too big" in str(error):
            past = f"has a value past the limit of {limits.RECORD_BYTES >> 20} MiB"
            raise BadProfileError(source, f"{past}. Check that it is the right file.") from error
        reason = str(error).partition("\n")[0][:200]
        raise BadProfileError(
            source,
            f"is a damaged SQLite file ({reason}). Copy or export it again, or profile again.",
        ) from error


def _check_whole(path: Path, source: Source) -> None:
    with path.open("rb") as file:
        header = file.read(100)
    page_size = int.from_bytes(header[16:18])
    expected = (65536 if page_size == 1 else page_size) * int.from_bytes(header[28:32])
    size = path.stat().st_size
    if size < max(expected, 512):
        extent = f"{size:,} of its {expected:,} bytes" if expected > size else f"{size} bytes"
        raise BadProfileError(
            source,
            f"is a SQLite file that was cut short ({extent}). Copy or export it again; "
            "if the profiler was killed while writing it, profile again.",
        )
