"""What nvprof prints, as text or CSV: summaries, GPU and API traces, events and metrics."""

import re
from collections import defaultdict
from decimal import Decimal
from functools import cached_property

from gpuprof.readers.logs import lines, nvprof_sections
from gpuprof.readers.logs.nvprof_sections import Log, Section
from gpuprof.readers.logs.records import Record, Records, counter, gpu_work, memory_kind
from gpuprof.readers.logs.sheet import Row, Sheet, bounded, in_bytes
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.system.secrets import name_program
from gpuprof.trace import names
from gpuprof.trace.model import BLOCK, GRID, Notice, Part, Trace
from gpuprof.wording import counted

Entries = list[tuple[str, Record]]  # each with the table that it goes in

_RESULTS = re.compile(
    r"==\s?(Profiling|Event|Metric) result:|[\d=]== (Warning: )?No kernels|(?m:^)No kernels were"
    r'|Time\(%\)"?[\s,;|]+"?Time\b'
)
_SIGNS = ("result:", "No kernels", "Time(%)")  # quicker to look for
_BANNER = re.compile(
    r"\d== (NVPROF is prof|Generated result file)|(?m:^)={8} (Warning|Error): |\d== Error: "
)
_TRACE_HEADER = re.compile(r'Start"?[\s,;|]+"?Duration"?[\s,;|]+"?(Grid|Name)')
_TEXT_COLUMNS = ("Name", "Kernel", "Device", "Metric Description", "Virtual Address")
_TRAILING_ID = re.compile(r" \[(\d{1,18})\]\)?$")
_API_CALL = re.compile(r"_*cu(da)?[A-Z]\w*")
_MARKER = re.compile(r"\[(Range start|Range end|Marker)\] (.*?)(?: \(Domain: (.*)\))?")
_INVALID = re.compile(r"(\d{1,18}) (?:records have invalid timestamps|invalid records)")
_LEVEL = re.compile(r"\w+ \((\d+)\)")
_PAGING_NAMES = {
    "Host To Device": names.MIGRATION_TO_DEVICE,
    "Memcpy HtoD": names.MIGRATION_TO_DEVICE,
    "Device To Host": names.MIGRATION_TO_HOST,
    "Memcpy DtoH": names.MIGRATION_TO_HOST,
    "Gpu page fault groups": names.GPU_FAULTS,
    "GPU page faults": names.GPU_FAULTS,
    "CPU page faults": names.CPU_FAULTS,
}


def recognises(source: Source) -> bool:
    text = source.opening_text
    has_results = any(sign in text for sign in _SIGNS) and _RESULTS.search(text)
    headers = lines.find_lines(source.head_text, nvprof_sections.MAY_BE_HEADER)
    return bool(
        has_results or _TRACE_HEADER.search(text) or any(map(nvprof_sections.open_sheet, headers))
    )


def explain_banners(source: Source) -> str:
    """Why a job's output in which nvprof seems to speak is no profile; empty for any other text."""
    if not _BANNER.search(source.head_text):
        return ""
    log, records = nvprof_sections.scan(lines.read(source)), Records("nvprof")
    _read_banners(log, records)
    return _without_tables(log, records)


def read(source: Source, parts: Part) -> Trace:
    log, records = nvprof_sections.scan(lines.read(source)), Records("nvprof")
    _read_banners(log, records)
    found_nothing = log.found_nothing or any("No kernels" in text for text in records.diagnostics)
    if not log.sections and not found_nothing:
        raise BadProfileError(source, _without_tables(log, records))
    for section in log.sections:
        rows = _Rows(section, records)
        for entries in section.sheet.records(source, rows.read, _TEXT_COLUMNS):
            for table, record in entries:
                record["pid"] = section.pid
                records.tables[table].append(record)
        log.is_interleaved |= rows.went_back and len({s.pid for s in log.sections}) > 1
    for pid, count in log.cpu_faults:
        faults = {"table": "unified", "name": names.CPU_FAULTS, "calls": count, "pid": pid}
        records.tables["totals"].append(faults)

    dropped = sum(int(count) for _, text in log.banners for count in _INVALID.findall(text))
    message = f"nvprof itself left out {counted(dropped, 'invalid record')}."
    sheets = [section.sheet for section in log.sections]
    rough = "nvprof rounded its times. Add `--csv -u ns` for exact ones."
    lost = f"lost {counted(log.lost_tables, 'table')} with no header, as when lines are wrapped."
    mixed = (
        "several processes wrote between each other's lines, so rows may be lost or misread. "
        "Give each its own log: `--log-file log.%p`."
    )
    return records.trace(
        Notice("invalid", dropped, message, loss=True),
        Notice("lost-tables", log.lost_tables, lost, loss=True),
        Notice("interleaved", log.is_interleaved, mixed, loss=True),
        Notice("rounded", any(map(_is_rough, sheets)), rough),
        Notice(
            "unended", log.ends_in_a_name, "it stops without a newline, so it may be cut short."
        ),
        sheets=sheets,
    )


def _is_rough(sheet: Sheet) -> bool:
    """Text in one unit has about three figures, and CSV has six decimals."""
    unit = sheet.units.get("Duration") or sheet.units.get("Time")
    return unit == "s" if sheet.delimiter else unit is not None


def _read_banners(log: Log, records: Records) -> None:
    for pid, text in log.banners:
        if text.startswith("Profiling application: "):
            records.process_names[pid] = name_program(text.partition(": ")[2])
        elif text.startswith(("Warning: ", "Error: ")):
            records.diagnostics.append(text.partition(": ")[2])


def _without_tables(log: Log, records: Records) -> str:
    files = [text.partition(": ")[2] for _, text in log.banners if "Generated result file" in text]
    if files:
        return (
            "is an nvprof log with no tables, because nvprof saved its results to "
            f"{', '.join(files[:4])}{' and others' if files[4:] else ''}. Give gpuprof those."
        )
    said = f" nvprof said: {' '.join(records.diagnostics[:3])}" if records.diagnostics else ""
    if log.lost_tables:
        return (
            "is an nvprof log whose table has other headings than nvprof's, or none. Give gpuprof "
            "the log as nvprof wrote it."
        )
    return (
        "is an nvprof log with no tables. nvprof prints them to stderr when the program ends: "
        f"keep them with --log-file, and let the program finish.{said}"
    )


class _Rows:
    """Translates the rows of one table."""

    def __init__(self, section: Section, records: Records) -> None:
        self._sheet, self._per_range, self._records = section.sheet, section.per_range, records
        self._open_ranges: defaultdict[str, list[Record]] = defaultdict(list)
        self._latest = 0
        self.went_back = False  # one process's trace is in order of time

    def read(self, row: Row) -> Entries:
        if "Time(%)" in row:
            return self._summary(row)
        if "Start" in row:
            return self._event(row)
        if "Invocations" in row:
            return self._counter_summary(row)
        return self._paging_summary(row) if "Count" in row else self._launch_counters(row)

    def _summary(self, row: Row) -> Entries:
        sheet, name, kind = self._sheet, row["Name"], row.get("Type", "").rstrip(":")
        if not kind:  # old logs have a table for each, and no column to say which
            is_api = all(_API_CALL.fullmatch(other.get("Name", "")) for other in sheet.rows[:50])
            kind = "API calls" if is_api else "GPU activities"
        times = {"total_ns": "Time", "min_ns": "Min", "max_ns": "Max"}
        record: Record = {key: sheet.ns(row, heading) for key, heading in times.items()}
        record["calls"] = sheet.integer(row, "Calls")
        if not record["calls"] or not name:
            raise ValueError(row)
        if kind == "Range":
            return [("totals", {**record, "table": "ranges", "name": name})]
        if kind == "API calls" and not self._per_range:
            return [("totals", {**record, "table": "api", "name": names.api_name(name)})]
        if kind == "GPU activities" and not self._per_range:
            return [("totals", {**record, "table": "gpu", **gpu_work(name)})]
        return []

    def _event(self, row: Row) -> Entries:
        sheet, name = self._sheet, row["Name"]
        start = sheet.ns(row, "Start")
        self.went_back, self._latest = self.went_back or start < self._latest, start
        if marker := _MARKER.fullmatch(name):
            return self._marker(marker, start)
        if name.startswith("[Unified Memory "):
            return self._paging(row, start)
        trailing = _TRAILING_ID.search(name)
        event = {
            "start": start,
            "end": start + sheet.ns(row, "Duration"),
            "correlation": int(trailing[1]) if trailing else sheet.integer(row, "Correlation_ID"),
        }
        if not name:
            raise ValueError(row)
        if not sheet.has(row, "Device"):  # a launch is `cudaLaunch (kernel [id])`
            return [("calls", {**event, "name": names.api_name(name.partition(" (")[0]), "tid": 0})]
        work = gpu_work(name[: trailing.start()] if trailing else name)
        return [("activities", {**event, **work, **self._details(row)})]

    def _details(self, row: Row) -> Record:
        sheet = self._sheet
        details: Record = {
            "device": self._records.device(row["Device"]),
            "stream": sheet.integer(row, "Stream"),
            "bytes": self._bytes(row, "Size"),
            "registers": sheet.integer(row, "Regs" if "Regs" in row else "Registers Per Thread"),
            "source_memory": memory_kind(row.get("SrcMemType", "")),
            "target_memory": memory_kind(row.get("DstMemType", "")),
        }
        shared = [self._bytes(row, h) for h in ("SSMem", "DSMem", "Static SMem", "Dynamic SMem")]
        if any(size is not None for size in shared):
            details["shared_bytes"] = bounded(Decimal(sum(filter(None, shared))))
        for heading, columns in (("Grid", GRID), ("Block", BLOCK)):
            listed = re.findall(r"\d{1,18}", row.get(f"{heading} Size", ""))
            apart = [sheet.integer(row, f"{heading} {axis}") for axis in "XYZ"]
            sizes = [*map(int, listed)] or apart
            details |= zip(columns, sizes, strict=True)
        return details

    def _bytes(self, row: Row, heading: str) -> int | None:
        size = self._sheet.size(row, heading, self._kilobyte)
        return None if size is None else bounded(size)

    @cached_property
    def _kilobyte(self) -> int:
        """Early nvprof counts in thousands. Size, duration and throughput agree in only one way."""
        sheet = self._sheet

        def misfit(row: Row, base: int) -> Decimal:
            try:
                size, rate = (sheet.size(row, h, base) or Decimal() for h in ("Size", "Throughput"))
                return abs(rate * sheet.exact_ns(row, "Duration") / 10**9 / size - 1)
            except (ValueError, KeyError, ArithmeticError):
                return Decimal()

        copies = [row for row in sheet.rows if sheet.has(row, "Throughput")][:200]
        votes = [misfit(row, 1000) < Decimal("0.001") < misfit(row, 1024) for row in copies]
        return 1000 if sum(votes) > len(votes) / 2 else 1024

    def _marker(self, marker: re.Match[str], time: int) -> Entries:
        what, text, domain = marker.groups()
        name = f"{domain}:{text}" if domain not in (None, "<unnamed>") else text
        if what == "Range end":
            if self._open_ranges[name]:
                self._open_ranges[name].pop()["end"] = time
            return []
        span: Record = {"start": time, "name": name, "tid": 0}
        if what == "Marker":
            span |= {"end": time, "kind": "mark"}
        else:
            self._open_ranges[name].append(span)
        return [("spans", span)]

    def _paging(self, row: Row, start: int) -> Entries:
        sheet, what = self._sheet, row["Name"].removeprefix("[Unified Memory ").removesuffix("]")
        event = {
            "name": _PAGING_NAMES.get(what, what),
            "start": start,
            "end": start + (sheet.ns(row, "Duration") if sheet.has(row, "Duration") else 0),
            "device": self._records.device(row["Device"]) if sheet.has(row, "Device") else None,
            "bytes": self._bytes(row, "Unified Memory") if "Memcpy" in what else None,
        }
        return [("paging", event)]

    def _paging_summary(self, row: Row) -> Entries:
        sheet, name = self._sheet, _PAGING_NAMES.get(row["Name"], row["Name"])
        record: Record = {"table": "unified", "name": name}
        if sheet.has(row, "Count"):
            record |= {
                "calls": sheet.integer(row, "Count"),
                "bytes": self._bytes(row, "Total Size"),
            }
        else:  # in CSV, the number of fault groups is printed as if it were a size
            record["calls"] = self._bytes(row, "Total Size")
        # Some versions print this time with no unit, and rounded to nothing.
        if sheet.has(row, "Total Time") and sheet.quantity(row, "Total Time")[1]:
            record["total_ns"] = sheet.ns(row, "Total Time")
        return [("totals", record)]

    def _counter_summary(self, row: Row) -> Entries:
        record: Record = {
            "kernel": row["Kernel"],
            "name": row.get("Metric Name") or row["Event Name"],
            "calls": self._sheet.integer(row, "Invocations"),
        }
        for key, heading in (("min", "Min"), ("max", "Max"), ("mean", "Avg")):
            record[key], record["unit"] = self._reading(row, heading)
        return [("counters", record)]

    def _launch_counters(self, row: Row) -> Entries:
        kernel = _TRAILING_ID.sub("", row["Kernel"])
        places = ("", "Device", "Context", "Stream", "Kernel", "Correlation_ID")
        return [
            ("counters", counter(kernel, heading, *self._reading(row, heading)))
            for heading in self._sheet.headings
            if heading not in places and self._sheet.has(row, heading)
        ]

    def _reading(self, row: Row, heading: str) -> tuple[float, str]:
        if level := _LEVEL.fullmatch(row[heading]):
            return float(level[1][:3]), "of 10"
        value, unit = self._sheet.quantity(row, heading)
        if unit.endswith("B/s"):  # each cell has a prefix of its own
            return float(in_bytes(value, unit, 1024)), "B/s"
        return float(value), unit
