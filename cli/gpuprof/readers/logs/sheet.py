"""A table found in a log, and its numbers in whichever convention they were saved."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TypeVar

from gpuprof.readers import limits
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.trace.model import Notice
from gpuprof.units import NS_PER
from gpuprof.wording import counted

Row = dict[str, str]
_Record = TypeVar("_Record")

# What a spreadsheet shows for a formula that failed, or a column that is too narrow.
ERROR_CELL = re.compile(r"#(N/A|[A-Z][A-Z/0]+[!?]|#{2,}(?=[,;\t|]))")

CUT = "…"  # ends a cell that nsys had no room for

_DELIMITERS = ",;\t|"
_QUANTITY = re.compile(r"([-+]?[\d.,]{1,40}(?:[eE][-+]?\d{1,2})?)\s?([a-zA-Zµμ%/]{0,8})")
_GROUPING = re.compile(r"(?<=\d)[ '’\xa0\u202f](?=\d{3}(?!\d))")  # noqa: RUF001
_SHORTENED = re.compile(r"[.,]\d+[eE]\+?\d")  # as a spreadsheet saves a long number
_WITH_COMMA = re.compile(r"\d+,\d")
_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{2,3}})*[{0}]\d{{3}}"
# For each decimal mark, the numbers that make sense with it.
_FITS = {
    mark: re.compile(rf"(?:{_THOUSANDS.format(other)}|[-+]?\d*)(?:[{mark}]\d*)?(?:[eE].*)?")
    for mark, other in (".,", ",.")
}
_SIZE_POWERS = {"B": 0, "KB": 1, "kB": 1, "MB": 2, "GB": 3, "TB": 4}

csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))


@dataclass
class Sheet:
    """Cells by heading. Methods that convert a cell raise ValueError if it makes no sense."""

    headings: list[str]
    delimiter: str = ""  # empty for aligned text
    units: Row = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    lost: int = 0
    is_cut: bool = False
    decimal_mark: str = "."
    groups_thousands: bool = False  # as its profiler writes it, so that 1,234 alone is no riddle
    rounded: Row = field(default_factory=dict)  # by heading, a time that has lost digits

    def add(self, cells: list[str]) -> None:
        self.rows.append(dict(zip(self.headings, cells, strict=False)))

    def records(
        self, source: Source, convert: Callable[[Row], _Record], text: Collection[str] = ()
    ) -> Iterator[_Record]:
        """Convert each row, counting those that fail. Columns in `text` hold no numbers."""
        if self.delimiter:
            self.decimal_mark = self._find_decimal_mark(source, set(text))
        elif any(_WITH_COMMA.match(r[h]) for r in self.rows[:20] for h in r if h not in text):
            self.decimal_mark = ","  # aligned text never groups thousands
        for row in self.rows:
            try:
                yield convert(row)
            except (ValueError, KeyError, ArithmeticError):
                self.lost += 1

    def quantity(self, row: Row, heading: str) -> tuple[Decimal, str]:
        match = _QUANTITY.fullmatch(_GROUPING.sub("", row[heading]))
        if not match or not _FITS[self.decimal_mark].fullmatch(match[1]):
            raise ValueError(row[heading])
        digits = match[1].replace("," if self.decimal_mark == "." else ".", "")
        if abs(number := Decimal(digits.replace(",", "."))) >= 1 << 64:
            raise ValueError(row[heading])
        return number, match[2] or self.units.get(heading, "")

    def has(self, row: Row, heading: str) -> bool:
        return row.get(heading, "") not in ("", "-", "None", "NA", "N/A", "NULL")

    def integer(self, row: Row, heading: str) -> int | None:
        if (cell := row.get(heading, "")).isdecimal() and len(cell) < 19:  # as most are
            return int(cell)
        return bounded(self.quantity(row, heading)[0]) if self.has(row, heading) else None

    def exact_ns(self, row: Row, heading: str) -> Decimal:
        value, unit = self.quantity(row, heading)
        if _SHORTENED.search(row[heading]) and int(value.as_tuple().exponent) > 0:
            self.rounded.setdefault(heading, row[heading])
        return value * NS_PER[unit] if value else value

    def ns(self, row: Row, heading: str) -> int:
        return bounded(self.exact_ns(row, heading))

    def size(self, row: Row, heading: str, base: int) -> Decimal | None:
        """Bytes, or bytes per second."""
        if not self.has(row, heading):
            return None
        value, unit = self.quantity(row, heading)
        return in_bytes(value, unit, base)

    def _find_decimal_mark(self, source: Source, text: set[str]) -> str:
        """1,234 is ambiguous alone, but one 0,5 or 1,234.5 in the table settles it."""
        proof: dict[str, str] = {}
        doubtful = ""
        for row in self.rows:
            for heading, cell in row.items():
                is_plain = heading in text or cell.isdecimal()
                match = None if is_plain else _QUANTITY.fullmatch(_GROUPING.sub("", cell))
                if not match or match[1].isdecimal():
                    continue
                fitting = [mark for mark, pattern in _FITS.items() if pattern.fullmatch(match[1])]
                if len(fitting) == 1:
                    proof.setdefault(fitting[0], cell)
                elif fitting and ("," if self.delimiter == ";" else ".") not in cell:
                    doubtful = doubtful or (cell if re.search("[.,]", cell) else "")
        fix = "Give gpuprof the profiler's own file, or save it with decimal points only."
        if len(proof) > 1:
            mixed = " and ".join(proof.values())
            raise BadProfileError(source, f"mixes decimal points and commas ({mixed}). {fix}")
        if doubtful and not proof and not (self.groups_thousands and self.delimiter == ","):
            raise BadProfileError(source, f"has numbers that read two ways ({doubtful}). {fix}")
        return next(iter(proof), "," if self.delimiter == ";" else ".")


def in_bytes(value: Decimal, unit: str, base: int) -> Decimal:
    unit = unit.removesuffix("/s").removesuffix("ps")
    scale: int = (1024 if "i" in unit else base) ** _SIZE_POWERS[unit.replace("i", "")]
    return value * scale


def bounded(value: Decimal) -> int:
    if abs(value) >= limits.TIME_NS:
        raise ValueError(value)
    return round(value)


def cells(line: str, delimiter: str) -> list[str]:
    """Raises ValueError if the line ends inside a quoted cell."""
    if line.count('"') % 2:
        raise ValueError(line)
    try:
        found = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(line) from error
    return [cell.strip() for cell in found]


def sheet_headed(
    line: str, is_header: Callable[[list[str]], bool], spellings: Iterable[str] = ()
) -> Sheet | None:
    """An empty sheet, if `line` is a header with any of the usual delimiters.

    Headings that are among the `spellings`, in whatever case, are spelt that way.
    """
    known = {_simplify(heading): heading for heading in spellings}
    for delimiter in _DELIMITERS:
        if delimiter in line:
            headings = next(csv.reader([line.replace("\0", "")], delimiter=delimiter))
            headings = [heading.strip().strip('"') for heading in headings]
            headings = [known.get(_simplify(heading), heading) for heading in headings]
            if is_header(headings):
                return Sheet(headings, delimiter)
    return None


def _simplify(heading: str) -> str:
    return heading.lower().replace("_", " ")


def remark(line: str) -> str:
    """A line that is no table row, without the quotes and empty cells of a spreadsheet."""
    text = line.strip(" ,;\t|")
    return text[1:-1].replace('""', '"') if text[:1] == text[-1:] == '"' else text.lstrip('"')


def loss_notice(sheets: Iterable[Sheet]) -> Notice:
    lost = sum(sheet.lost for sheet in sheets)
    message = f"lost {counted(lost, 'row')} that could not be read."
    return Notice("unreadable", lost, message, loss=True)
