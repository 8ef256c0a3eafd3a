"""The reports of `nsys stats`: GPU, API and NVTX summaries and traces."""

import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from gpuprof.readers.logs import nsys_sheets
from gpuprof.readers.logs.records import Record, Records, gpu_work, memory_kind
from gpuprof.readers.logs.sheet import CUT, Row, Sheet, bounded
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.trace import names
from gpuprof.trace.model import BLOCK, GRID, Notice, Part, Trace
from gpuprof.units import NS_PER
from gpuprof.wording import counted

UNUSABLE = (
    "is an `nsys stats` report that gpuprof cannot use. Give it the .nsys-rep itself, or "
    "its report cuda_gpu_trace, cuda_gpu_sum, cuda_api_sum or nvtx_sum."
)
_API_CALL = re.compile(r"_*(cu|cuda)[A-Z]")
_MEMORY_WORK = re.compile(r"\[CUDA ")
_TABLE_OF = {"activities": "gpu", "calls": "api", "spans": "ranges"}
_TEXT_COLUMNS = ("Name", "Device", "RangeStack", "NameTree", "Thread Name")


def recognises(source: Source) -> bool:
    return nsys_sheets.has_header(source.opening_text)


def read(source: Source, parts: Part) -> Trace:
    records = Records("nsys")
    reports = [_Rows(rank, sheet, records) for rank, sheet in nsys_sheets.find_sheets(source)]
    known = [report for report in reports if report.table]
    if not known:
        raise BadProfileError(source, UNUSABLE)
    # Reports overlap: the kernels of cuda_gpu_kern_sum are also in cuda_gpu_sum and the trace.
    seen: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
    for report in sorted(known, key=lambda report: report.table == "totals"):
        found = report.sheet.records(source, report.read, _TEXT_COLUMNS)
        for (table, kind, _style), rows in _by_subject(found, report.table).items():
            calls = sum(row.get("calls", 1) for row in rows)
            time = sum(
                row["total_ns"] if "calls" in row else row["end"] - row["start"] for row in rows
            )
            earlier, error = seen[report.rank, table, kind, calls], len(rows) * report.rounding_ns
            if all(abs(time - other) > error + its_error for other, its_error in earlier):
                records.tables[report.table] += rows
                earlier.append((time, error))
    _settle_processes(records)
    others = len(reports) - len(known)
    skipped = f"skipped {counted(others, 'report')} of a kind that gpuprof does not use."
    rough = "nsys rounded its times. Leave out --timeunit for exact ones."
    given = {row["Name"] for report in known for row in report.sheet.rows}
    cut_names = [name for name in given if name.endswith((CUT, "..."))]
    cut = (
        f"nsys cut {counted(len(cut_names), 'name')} short, and those that differ only after "
        "the cut share a row. `nsys stats --format csv` keeps them whole."
    )
    unended = "it stops without a newline, so it may be cut short."
    return records.trace(
        Notice("cut-names", len(cut_names), cut),
        Notice("unended", any(report.sheet.is_cut for report in known), unended),
        Notice("skipped", others, skipped),
        Notice("rounded", any(report.rounding_ns > 1 for report in known), rough),
        sheets=[report.sheet for report in known],
    )


def _by_subject(rows: Iterable[Record], table: str) -> dict[tuple[object, ...], list[Record]]:
    subjects: defaultdict[tuple[object, ...], list[Record]] = defaultdict(list)
    for row in rows:
        summed_in = row.get("table") or _TABLE_OF[table]
        subjects[summed_in, row.get("kind"), row.pop("style", None)].append(row)
    return subjects


def _settle_processes(records: Records) -> None:
    """Only host traces say whose rows they hold. One process lets work find its launches."""
    tables = records.tables
    pids = {row["pid"] for row in tables["calls"] + tables["spans"]}
    for row in tables["activities"]:
        row["pid"] = min(pids, key=str, default=0)
    if len(pids) > 1:
        for row in tables["calls"]:
            row["correlation"] = None


class _Rows:
    """Translates the rows of one report. `table` is where they go; empty for an unknown report."""

    def __init__(self, rank: str, sheet: Sheet, records: Records) -> None:
        self.rank, self.sheet, self._records = rank, sheet, records
        unit = sheet.units.get("Duration") or sheet.units.get("Total Time", "ns")
        self.rounding_ns = NS_PER.get(unit, 1) // 1000  # it prints three decimals or more
        have = set(map(nsys_sheets.key_of, sheet.headings))
        self.table = ""
        if {"Start", "Duration", "Name"} <= have:
            by_column = {"Strm": "activities", "CorrId": "calls", "RangeId": "spans"}
            self.table = next((t for column, t in by_column.items() if column in have), "")
        elif {"Time", "Total Time", "Calls", "Name"} <= have:
            # Calls to the OS, MPI and OpenMP are reported under much the same headings as CUDA's.
            is_other = sheet.rows and any(
                heading in sheet.headings and not any(cudas.match(r["Name"]) for r in sheet.rows)
                for heading, cudas in (("Num Calls", _API_CALL), ("Count", _MEMORY_WORK))
            )
            self.table = "" if is_other or "Source" in have else "totals"

    def read(self, row: Row) -> Record:
        if not row["Name"]:
            raise ValueError(row)
        if self.table == "totals":
            return self._total(row)
        sheet = self.sheet
        start = sheet.ns(row, "Start")
        event: Record = {
            "start": start,
            "end": start + sheet.ns(row, "Duration"),
            "correlation": sheet.integer(row, "CorrId") or None,
            "pid": sheet.integer(row, "Pid"),
            "tid": sheet.integer(row, "Tid"),
        }
        if self.table == "activities":
            return event | gpu_work(row["Name"]) | self._details(row)
        name = names.api_name(row["Name"]) if self.table == "calls" else row["Name"].lstrip(":")
        return event | {"name": name}

    def _total(self, row: Row) -> Record:
        sheet, name = self.sheet, row["Name"]
        record: Record = {"calls": sheet.integer(row, "Calls")}
        if not record["calls"]:
            raise ValueError(row)
        # Early releases give the unit of the total alone.
        sheet.units = dict.fromkeys(("Min", "Max", "Med", "StdDev"), "ns") | sheet.units
        for key, heading in (("total_ns", "Total Time"), ("min_ns", "Min"), ("max_ns", "Max")):
            record[key] = sheet.ns(row, heading) if heading in row else None
        for key, heading in (("median_ns", "Med"), ("stddev_ns", "StdDev")):
            record[key] = float(sheet.exact_ns(row, heading)) if sheet.has(row, heading) else None
        if "Range" in sheet.headings:
            return record | {
                "table": "ranges",
                "name": name.removeprefix(":"),
                "style": row.get("Style"),
            }
        if "Num Calls" in sheet.headings or row.get("Category") == "CUDA_API":
            return record | {"table": "api", "name": names.api_name(name)}
        return record | {"table": "gpu"} | gpu_work(name)

    def _details(self, row: Row) -> Record:
        sheet = self.sheet
        size, rate = sheet.size(row, "Bytes", 1000), sheet.size(row, "Throughput", 1000)
        if size is not None and rate and sheet.units.get("Bytes") != "B":
            # Sizes are rounded to a kilobyte. Throughput usually has more digits left.
            implied = rate * sheet.exact_ns(row, "Duration") / 10**9
            size = implied if size < 10**6 and abs(implied - size) <= Decimal(500) else size
        shape = {
            column: sheet.integer(row, heading + axis)
            for heading, columns in (("Grd", GRID), ("Blk", BLOCK))
            for column, axis in zip(columns, "XYZ", strict=True)
        }
        return shape | {
            "device": self._records.device(row.get("Device", "")),
            "stream": sheet.integer(row, "Strm"),
            "bytes": None if size is None else bounded(size),
            "registers": sheet.integer(row, "Reg/Trd"),
            "source_memory": memory_kind(row.get("SrcMemKd", "")),
            "target_memory": memory_kind(row.get("DstMemKd", "")),
        }
