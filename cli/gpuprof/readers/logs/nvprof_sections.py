"""Finding nvprof's tables, in text or CSV, among banners and the program's own output."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuprof.readers.logs.lines import Line
from gpuprof.readers.logs.sheet import Row, Sheet, cells, remark, sheet_headed

_BANNER = re.compile(r"==(?:(\d{1,10})|====)==\s?(.*)")
_DEVICE = re.compile(r'Device "?(.*?)"?')
_KERNEL = re.compile(r"Kernel: (.*)")
_CPU_FAULTS = re.compile(r"Total CPU Page faults: (\d{1,18})")
_NOTHING = re.compile(r"No (kernels|API activities|events/metrics) were profiled")
_ROW_START = re.compile(
    r'\s*"?(?:[\d.,]+(?:[eE][-+]\d+)?(?:[mun]?s|%)\s+[-\d]|GPU activities|API calls)'
)
_TIME = re.compile(r"\d[mun]?s  ")
_UNIT = re.compile(r"[a-zA-Zµ%/]{0,8}")
_TEXT_UNIT = re.compile(r"%|[mun]?s|[KMGT]?B(/s)?")

# These headings tell one table from another, and from anything a program prints.
_HEADERS = (
    {"Time(%)", "Time", "Calls", "Name"},
    {"Start", "Duration", "Name"},
    {"Invocations", "Min", "Max", "Avg"},
    {"Count", "Total Size", "Total Time"},
    {"Device", "Context", "Stream", "Kernel"},
)
MAY_BE_HEADER = re.compile(r"(?i)\b(calls|duration|invocations|count|context)\b")
_HEADINGS = {
    *("Type", "Registers Per Thread", "Static SMem", "Dynamic SMem", "Size", "Throughput"),
    *("SrcMemType", "DstMemType", "Correlation_ID", "Unified Memory", "Virtual Address"),
    *("Event Name", "Metric Name", "Metric Description"),
    *(f"{what} {axis}" for what in ("Grid", "Block") for axis in "XYZ"),
}.union(*_HEADERS)
_WORD, _LEVEL, _SHAPE = r"\S++", r"\S++(?: \(\d+\))?+", r"\([\d ]+\)|-"
# How a cell looks in aligned text, where a single space may be all that separates two.
_TEXT_CELLS = {
    "Type": r"(?:[A-Za-z][\w ()]{0,30}:)?",
    "Grid Size": _SHAPE,
    "Block Size": _SHAPE,
    "Device": r"\S+(?: \S+){0,8}",
    "Src Dev": r"\S+(?: \S+){0,8}",
    "Dst Dev": r"\S+(?: \S+){0,8}",
    "SrcMemType": r"\S+(?: Static)?",
    "DstMemType": r"\S+(?: Static)?",
    "Unified Memory": r"(?:PC )?\S+",
    "Metric Description": r"\S.{0,200}?",
    "Kernel": r"\S.{0,200}?",
    "Name": r"\S.*",
    **dict.fromkeys(("Min", "Max", "Avg"), _LEVEL),
}
_TEXT_HEADING = re.compile(
    r"(?:Grid|Block|Avg|Min|Max|Total) Size|Total Time|(?:Src|Dst) (?:Dev|Ctx)|Unified Memory"
    r"|Virtual Address|(?:Metric|Event) Name|Metric Description|[^\s*]+(?: \(\d+\))?"
)


@dataclass
class Section:
    sheet: Sheet
    pid: int
    per_range: bool  # under "NVTX result", where earlier rows are repeated for each range


@dataclass
class Log:
    sections: list[Section] = field(default_factory=list)
    banners: list[tuple[int, str]] = field(default_factory=list)
    cpu_faults: list[tuple[int, int]] = field(default_factory=list)  # pid and count
    ends_in_a_name: bool = False
    found_nothing: bool = False  # nvprof said so
    lost_tables: int = 0  # announced, but with no header that could be read
    is_interleaved: bool = False  # processes wrote between each other's lines, with no prefixes


def scan(lines: Iterable[Line]) -> Log:
    log = Log()
    ranks: defaultdict[str, _Scanner] = defaultdict(lambda: _Scanner(log))
    for line in lines:
        ranks[line.rank].add(line)
    log.lost_tables += sum(scanner.awaits_table for scanner in ranks.values())
    return log


class _Scanner:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._pid, self._per_range = 0, False
        self._table: _Table | None = None
        self._reporting: list[int] = []  # the processes that have begun their results
        self.awaits_table = False

    def add(self, line: Line) -> None:
        log, text = self._log, remark(line.text)
        if banner := _BANNER.match(text):
            self._pid = int(banner[1] or self._pid)
            log.banners.append((self._pid, banner[2]))
            if banner[2].endswith(("result:", "PC SAMPLING SUMMARY:")):
                self._begin_result(banner[2])
        elif _NOTHING.match(text):
            log.found_nothing, self.awaits_table = True, False
        elif sheet := _header(line.text):
            self._table, self.awaits_table = _Table(sheet, line.text), False
            log.sections.append(Section(sheet, self._pid, self._per_range))
        elif faults := _CPU_FAULTS.match(text):
            log.cpu_faults.append((self._pid, int(faults[1])))
        elif self._table:
            log.ends_in_a_name |= self._table.add(line) and line.is_unended

    def _begin_result(self, title: str) -> None:
        is_first = title == "Profiling result:"
        if is_first:
            self._reporting.append(self._pid)
        self._log.is_interleaved |= (
            self._pid in self._reporting and self._pid != self._reporting[-1]
        )
        if not title.startswith(("Metric", "Event")):  # those follow the first title directly
            self._log.lost_tables += self.awaits_table
            self.awaits_table = is_first
        self._per_range, self._table = title.startswith("NVTX"), None


def open_sheet(line: str) -> Sheet | None:
    """If this is the header of a table with a delimiter."""
    return sheet_headed(line, _is_header, _HEADINGS)


def _header(line: str) -> Sheet | None:
    if not MAY_BE_HEADER.search(line):
        return None
    if sheet := open_sheet(line):
        return sheet
    headings = _TEXT_HEADING.findall(line[:100_000])
    return Sheet(headings) if _is_header(headings) and len(headings) < 1000 else None


def _is_header(headings: list[str]) -> bool:
    return any(required.issubset(headings) for required in _HEADERS)


class _Table:
    def __init__(self, sheet: Sheet, header: str) -> None:
        self._sheet = sheet
        self._header = header
        self._inherited: Row = {}  # in text, what a line above says of the rows below it
        if not sheet.delimiter:
            default = _LEVEL if "Kernel" in sheet.headings else _WORD
            pattern = "".join(
                rf"({_TEXT_CELLS.get(heading, default)})"
                + (r"\s*" if heading == "Type" else r"\s++")
                for heading in sheet.headings
            )
            self._pattern = re.compile(pattern.removesuffix(r"\s++"))

    def add(self, line: Line) -> bool:
        """Whether it was a row of text, whose name has nothing to show that it is whole."""
        text, delimiter = line.text, self._sheet.delimiter
        if self._add_csv(text) if delimiter else self._add_text(text):
            return not delimiter
        # Anything else is the program's output, unless it starts like a row or was cut off.
        ends_early = line.is_unended or text.count('"') % 2
        looks_cut = ends_early and text.lstrip()[:1] in '"0123456789'
        filled = text.rstrip(delimiter).count(delimiter) if delimiter else 0
        looks_broken = filled > max(3, len(self._sheet.headings) // 2)
        looks_broken |= not delimiter and len(text.split()) > len(self._sheet.headings) // 2 > 10
        looks_broken |= not delimiter and len(_TIME.findall(text)) >= 3
        self._sheet.lost += bool(_ROW_START.match(text) or looks_cut or looks_broken)
        return False

    def _add_csv(self, line: str) -> bool:
        sheet = self._sheet
        try:
            found = cells(line, sheet.delimiter)
        except ValueError:
            return False
        if not sheet.rows and not sheet.units and found[1:] and all(map(_UNIT.fullmatch, found)):
            sheet.units = dict(zip(sheet.headings, found, strict=False))
            return True
        needed = [h for h in sheet.headings if h not in ("", "Correlation_ID")]
        if len(found) <= sheet.headings.index(needed[-1]) or any(found[len(sheet.headings) :]):
            return False
        # The last heading of the unified-memory table is empty.
        if "Count" in sheet.headings and "Name" not in sheet.headings:
            sheet.headings.insert(sheet.headings.index("Total Time") + 1, "Name")
        sheet.add(found)
        return True

    def _add_units(self, line: str) -> bool:
        """With -u, a second row gives the units, each right-aligned under its heading."""
        units = [] if self._sheet.rows else list(re.finditer(r"\S+", line))
        if not units or not all(_TEXT_UNIT.fullmatch(unit[0]) for unit in units):
            return False
        ends = {heading.end(): heading[0] for heading in _TEXT_HEADING.finditer(self._header)}
        for unit in units:
            self._sheet.units[ends[min(ends, key=lambda end: abs(end - unit.end()))]] = unit[0]
        return True

    def _add_text(self, line: str) -> bool:
        if self._add_units(line):
            return True
        line = line.strip()
        for heading, pattern in (("Device", _DEVICE), ("Kernel", _KERNEL)):
            if match := pattern.fullmatch(line):
                self._inherited[heading] = match[1]
                return True
        match = self._pattern.fullmatch(line)
        if not match:
            return False
        row = dict(zip(self._sheet.headings, match.groups(), strict=True))
        first = next((row[h] for h in ("Time(%)", "Start", "Invocations", "Count") if h in row), "")
        if not (first or row.get("Context", ""))[:1].isdecimal():
            return False
        if row.get("Type"):
            self._inherited["Type"] = row["Type"]
        self._sheet.rows.append(row | self._inherited)
        return True
