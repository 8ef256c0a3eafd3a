"""Finding the tables that `nsys stats` prints, in columns or with a delimiter."""

import re
from collections import defaultdict

from gpuprof.readers.logs import lines
from gpuprof.readers.logs.sheet import CUT, Row, Sheet, cells, sheet_headed
from gpuprof.readers.source import Source

_SIGN = re.compile(r"(?i)(Total Time|Duration|Avg) ?\(([nmu]?s(ec)?|[KMG]?i?B)\)")
_TIME_UNIT = re.compile(r"\((?i:[nmu]?s(ec)?)\)")
_TIMED = re.compile(r"(?i)(Total Time|Duration) ?\(")
_ORDERED = re.compile(r"(?i)Time ?\(%\)|(Start|End) ?\(\w+\)")
_WITH_UNIT = re.compile(r"(.*?) ?\((.*)\)")
_RULER = re.compile(r" *-+( +-+){2,}")
_NEXT_REPORT = re.compile(r"Processing \[| \*\* |SKIPPED: ")
_HEADINGS = (
    *("Time", "Total Time", "Instances", "Num Calls", "Count", "Operations", "Operation", "Range"),
    *("Name", "Avg", "Min", "Max", "Med", "Average", "Minimum", "Maximum", "Median", "StdDev"),
    *("Style", "Category", "Source", "Start", "End", "Duration", "CorrId", "Pid", "Tid", "Strm"),
    *("GrdX", "GrdY", "GrdZ", "BlkX", "BlkY", "BlkZ", "Reg/Trd", "Bytes", "Throughput", "Device"),
    *("SrcMemKd", "DstMemKd", "RangeId", "RangeStack", "NameTree", "Thread Name"),
)
_UNITS = (
    *(f"{prefix}{unit}" for prefix in ("", "n", "u", "m") for unit in ("s", "sec")),
    *(f"{p}B{rate}" for p in ("", "K", "M", "G", "Ki", "Mi", "Gi") for rate in ("", "/s", "ps")),
)
_SPELLINGS = {word.lower(): word for word in (*_HEADINGS, *_UNITS)}
# Headings change from release to release.
_SAME_AS = {
    **dict.fromkeys(("Instances", "Num Calls", "Count", "Operations"), "Calls"),
    **dict.fromkeys(("Operation", "Range"), "Name"),
    "Average": "Avg",
    "Minimum": "Min",
    "Maximum": "Max",
    "Median": "Med",
}


def has_header(text: str) -> bool:
    def is_in_header(unit: re.Match[str]) -> bool:
        before = text[max(unit.start() - 500, 0) : unit.end()]
        after = text[unit.end() : unit.end() + 500]
        line = re.split("[\r\n]", before)[-1] + re.split("[\r\n]", after)[0]
        return bool(_TIMED.search(line) and _ORDERED.search(line))

    return any(map(is_in_header, _TIME_UNIT.finditer(text)))


def find_sheets(source: Source) -> list[tuple[str, Sheet]]:
    """Each with its rank's prefix. Rows go by `key_of` each heading, and headings have no units."""
    found: list[tuple[str, Sheet]] = []
    ranks: defaultdict[str, _Scanner] = defaultdict(_Scanner)
    for line in lines.read(source):
        if sheet := ranks[line.rank].add(line):
            found.append((line.rank, sheet))
    return found


def key_of(heading: str) -> str:
    return _SAME_AS.get(heading, heading)


class _Scanner:
    def __init__(self) -> None:
        self._sheet: Sheet | None = None
        self._columns: list[slice] = []
        self._header = ""  # of a table in columns, until the ruler below it comes

    def add(self, line: lines.Line) -> Sheet | None:
        """The sheet that this line begins, if any."""
        text, header, self._header = line.text, self._header, ""
        if header and _RULER.fullmatch(text):
            self._columns = [slice(*dashes.span()) for dashes in re.finditer("-+", text)]
            # Unlike nvprof's aligned text, these numbers may have separators, as a CSV's do.
            return self._begin(Sheet(re.split(" {2,}", header.strip()), delimiter=" "))
        if _TIME_UNIT.search(text) or "B)" in text.upper():
            if _SIGN.search(text) and (sheet := sheet_headed(text, _is_header)):
                self._columns = []
                return self._begin(sheet)
            if _is_header(re.split(" {2,}", text.strip())):
                self._header, self._sheet = text, None
        if _NEXT_REPORT.match(text) or _RULER.fullmatch(text):
            self._sheet = None
        if self._sheet:
            self._add_row(self._sheet, line)
        return None

    def _begin(self, sheet: Sheet) -> Sheet:
        for position, heading in enumerate(sheet.headings):
            found = _WITH_UNIT.fullmatch(heading)
            name, unit = found.groups() if found else (heading, "")
            sheet.headings[position] = name = _SPELLINGS.get(name.lower(), name)
            if unit:
                sheet.units[key_of(name)] = _SPELLINGS.get(unit.lower(), unit)
        self._sheet = sheet
        return sheet

    def _split_columns(self, text: str) -> list[str]:
        """By its spaces if no cell is empty, else by the ruler; nothing if it is out of line."""
        apart = re.split(" {2,}", text.strip())
        if len(apart) == len(self._columns):
            return apart
        if any(text[column.start - 1 : column.start].strip() for column in self._columns[1:]):
            return []
        *others, last = self._columns
        return [*(text[column].strip() for column in others), text[last.start :].strip()]

    def _add_row(self, sheet: Sheet, line: lines.Line) -> None:
        text = line.text
        try:
            row = self._split_columns(text) if self._columns else cells(text, sheet.delimiter)
        except ValueError:
            row = []
        width = max(index for index, heading in enumerate(sheet.headings) if heading) + 1
        starts_as_row = text.lstrip('" |')[:1].isdecimal()
        if self._columns:
            is_like_a_row = len(re.findall(r"\S +\d", text)) > (1 if starts_as_row else 3)
            fits = is_like_a_row and len(row) == width
        else:
            is_like_a_row = text.count(sheet.delimiter) >= (1 if starts_as_row else width // 2 + 1)
            fits = len(row) >= width and not any(row[width:])
        if fits:
            sheet.rows.append(dict(zip(map(key_of, sheet.headings), row, strict=False)))
            if CUT in text:
                _forget_cut_numbers(sheet, sheet.rows[-1])
            sheet.is_cut |= line.is_unended and bool(self._columns)
        else:
            sheet.lost += is_like_a_row or (starts_as_row and line.is_unended)


def _forget_cut_numbers(sheet: Sheet, row: Row) -> None:
    """nsys sizes its columns by the first rows, and cuts any later cell that is wider."""
    for key, cell in row.items():
        if cell.endswith(CUT) and key == "Start":
            sheet.rounded[key], row[key] = cell, "0"
        elif cell.endswith(CUT) and key not in ("Name", "Device"):
            row[key] = ""


def _is_header(headings: list[str]) -> bool:
    return len(headings) > 2 and any(map(_SIGN.fullmatch, headings))
