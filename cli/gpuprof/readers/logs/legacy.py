"""The logs of the CUDA command-line profiler that came before nvprof: `key=[ value ]`, or CSV."""

import re
from dataclasses import dataclass

from gpuprof.readers.logs import lines
from gpuprof.readers.logs.records import Record, Records, counter, gpu_work
from gpuprof.readers.logs.sheet import ERROR_CELL, Row, Sheet, cells, remark, sheet_headed
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.trace import names
from gpuprof.trace.model import BLOCK, GRID, Device, Notice, Part, Trace

_HEADER = re.compile(r'(method|Method|METHOD)"?[,;\t|] ?"?(?i:gputime)')
_DEVICE = re.compile(r"# CUDA_DEVICE (\d{1,6}) (.*)")
_PAIR = re.compile(r"(\w{1,80})=\[ ?(.*?) ?\](?=\s|$)")
_COPY = re.compile(r"memcpy([HDAP]to[HDAP])\w*|memcopy")
_MEMSET = re.compile(r"memset\d+\w*")
_TEXT_COLUMNS = ("method", "gpustarttimestamp", "gpuendtimestamp")
_NOT_COUNTERS = re.compile(
    r"method|[gc]putime|timestamp|streamid|(grid|block)size|smemperblock|regperthread"
    r"|memtransfer|cacheconfig",
    re.IGNORECASE,
)


@dataclass
class _Table:
    sheet: Sheet
    device: int


def recognises(source: Source) -> bool:
    text = source.opening_text
    return "CUDA_PROFILE_LOG_VERSION" in text or _HEADER.search(text) is not None


def read(source: Source, parts: Part) -> Trace:
    records = Records("the CUDA command-line profiler")
    tables = _tables(source, records)
    if not tables:
        raise BadProfileError(
            source, "is a CUDA profiler log that ends before its table. Copy it again."
        )
    for table in tables:
        for activity, counters in table.sheet.records(source, _Rows(table).read, _TEXT_COLUMNS):
            records.tables["activities"].append(activity)
            records.tables["counters"] += counters
    activities = records.tables["activities"]
    is_timed = all(activity["start"] is not None for activity in activities)
    clock = 0
    for activity in activities:
        activity["start"] = activity["start"] if is_timed else clock
        clock = activity["end"] = activity["start"] + activity.pop("length")
    untimed = (
        "the log gives no start times, so a timeline lays its GPU work end to end. "
        "The durations are real; the absence of gaps is not."
    )
    return records.trace(
        Notice(
            "cut-short", any(t.sheet.is_cut for t in tables), "the log is cut short.", loss=True
        ),
        Notice("no-start-times", not is_timed and Part.DETAILS in parts, untimed),
        sheets=[table.sheet for table in tables],
        has_start_times=is_timed,
    )


def _tables(source: Source, records: Records) -> list[_Table]:
    tables: list[_Table] = []
    devices: dict[str, int] = {}
    sheets: dict[str, Sheet] = {}
    for line in lines.read(source):
        text = remark(line.text)
        if match := _DEVICE.match(text):
            devices[line.rank] = int(match[1])
            records.devices[int(match[1])] = Device(match[2])
        elif text.startswith("NV_Warning:"):
            records.diagnostics.append(text.partition(":")[2].strip())
        elif text.startswith("#") and not ERROR_CELL.match(text):
            continue
        elif "gputime" in text.lower() and (
            sheet := sheet_headed(_in_usual_case(line.text), {"method", "gputime"}.issubset)
        ):
            sheet.units = dict.fromkeys(("timestamp", "gputime"), "us")
            sheets[line.rank] = sheet
            tables.append(_Table(sheet, devices.get(line.rank, 0)))
        elif line.rank in sheets:
            _add_row(sheets[line.rank], line)
    return tables


def _in_usual_case(header: str) -> str:
    lower = re.sub(r"(?<=size)[xyz]\b", lambda axis: axis[0].upper(), header.lower())
    return header if "gputime" in header else lower


def _add_row(sheet: Sheet, line: lines.Line) -> None:
    if "=[" in line.text:
        sheet.delimiter = ""
        sheet.rows.append(dict(_PAIR.findall(line.text[:100_000])))
        sheet.is_cut |= line.is_unended and not line.text.endswith("]")
        return
    try:
        found = cells(line.text, sheet.delimiter or ",")
    except ValueError:
        found = []
    time = sheet.headings.index("gputime")
    is_prose = len(found) < 2 or re.search(r"[^\W\d]{2}.* ", "".join(found[time : time + 1]))
    # Rows may be shorter than the header; but with nothing after it, a time may have been cut.
    if sheet.delimiter and not is_prose and len(found) >= min(time + 2, len(sheet.headings)):
        sheet.add(found)
    elif line.is_unended or (sheet.delimiter and not is_prose):
        sheet.lost += 1


class _Rows:
    def __init__(self, table: _Table) -> None:
        self._sheet, self._device = table.sheet, table.device

    def read(self, row: Row) -> tuple[Record, list[Record]]:
        sheet, work = self._sheet, _work(row["method"])
        activity = {
            **work,
            "pid": 0,
            "device": self._device,
            "start": self._start(row),
            "length": sheet.ns(row, "gputime"),
            "stream": sheet.integer(row, "streamid"),
            "bytes": sheet.integer(row, "memtransfersize") if work["kind"] == "memcpy" else None,
        }
        if work["kind"] != "kernel":
            return activity, []
        activity["registers"] = sheet.integer(row, "regperthread")
        for option, columns in (("gridsize", GRID), ("threadblocksize", BLOCK)):
            listed: list[int | None] = [
                int(size) for size in re.findall(r"\d{1,18}", row.get(option, ""))
            ]
            sizes = listed or [sheet.integer(row, option + axis) for axis in "XYZ"]
            if sizes[0] is not None:  # grids once had two dimensions
                activity |= zip(columns, [size or 1 for size in (*sizes, 1, 1)], strict=False)
        counters = [
            counter(work["name"], heading, float(sheet.quantity(row, heading)[0]))
            for heading in row
            if heading and not _NOT_COUNTERS.search(heading) and sheet.has(row, heading)
        ]
        return activity, counters

    def _start(self, row: Row) -> int | None:
        if self._sheet.has(row, "gpustarttimestamp"):
            start = int(row["gpustarttimestamp"], 16)
            if not 0 <= start < 1 << 62:
                raise ValueError(row)
            return start
        return self._sheet.ns(row, "timestamp") if self._sheet.has(row, "timestamp") else None


def _work(method: str) -> Record:
    if copy := _COPY.fullmatch(method):
        return gpu_work(names.name_copy(copy[1]))
    return gpu_work(names.MEMSET if _MEMSET.fullmatch(method) else method)
