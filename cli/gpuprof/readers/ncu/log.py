"""What ncu prints: as text or CSV, the details or the raw page, each launch or their means."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from gpuprof.readers.logs import lines
from gpuprof.readers.logs.sheet import Row, Sheet, cells, sheet_headed
from gpuprof.readers.ncu import labels
from gpuprof.readers.ncu.records import Advice, Record, parse_capability, parse_size
from gpuprof.readers.ncu.traces import build_trace
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.system import ncu
from gpuprof.trace.model import Notice, Part, Trace
from gpuprof.wording import counted

_MAY_BE_HEADER = re.compile(r"(?i)process[ _]id")
_LAUNCH_HEADINGS = ("ID", "Process ID", "Kernel Name", "Grid Size", "Block Size")
_TEXT_HEADINGS = (
    *(*_LAUNCH_HEADINGS, "Process Name", "Host Name", "CC", "Section Name", "Metric Name"),
    *("Metric Unit", "Rule Name", "Rule Type", "Rule Description", "Estimated Speedup Type"),
)
_STATISTICS = ("Minimum", "Maximum", "Average")
_HEADINGS = (
    *_TEXT_HEADINGS,
    *_STATISTICS,
    "Device",
    "Invocations",
    "Metric Value",
    "Estimated Speedup",
)
_SIZE = r"\(\d+, \d+, \d+\)"
# Before 2022.4, the time stood where the grid and the block do.
_LAUNCH = re.compile(
    rf"(?: (?P<grid>{_SIZE})x(?P<block>{_SIZE})|, \d{{4}}-\w+-\d+ [\d:]+)?"
    r"(?P<place>, (?:Context [^,]+, Stream [^,]+|Device \d+)(?:, \w+ [\d.]+)*)$"
)
_SIGNS = re.compile(
    r"==PROF== |, Context \d+, Stream \d+|, CC [\d.]+, Invocations \d"
    r"|==(ERROR|WARNING)== (ERR_NVGPU|No kernels were|Nsight Compute|.*\bdriver)"
)
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_RULE = re.compile(r"(INF|WRN|OPT|ERR) {3}")
_ESTIMATE = re.compile(r"Est\. Speedup: ([\d.]+)%")


def recognises(source: Source) -> bool:
    text = source.opening_text
    marks = ("==PROF==", "==ERROR==", "==WARNING==", ", Context ", ", Invocations ")
    if any(mark in text for mark in marks) and _SIGNS.search(text):
        return True
    return any(map(_open_sheet, lines.find_lines(text, _MAY_BE_HEADER)))


def _open_sheet(line: str) -> Sheet | None:
    return sheet_headed(line, {"Process ID", "Process Name", "Kernel Name"}.issubset, _HEADINGS)


def read(source: Source, parts: Part) -> Trace:
    log = _Log(source)
    try:
        for line in lines.read(source):
            log.add(line)
        records = list(log.finish())
    except labels.CommaError as error:
        raise BadProfileError(
            source,
            f"has decimal commas ({error}), so its numbers can be read two ways. Give the report "
            "itself, or print it again with LC_ALL=C.",
        ) from error
    if not records:
        cause = ncu.explain_failure("\n".join(log.complaints)) or (
            f"It says: {log.complaints[0][:200]}"
            if log.complaints
            else "With -o, ncu prints none: give the report that it wrote."
        )
        raise BadProfileError(source, f"is a log of Nsight Compute with no results. {cause}")
    errors = [text for text in log.complaints if text.startswith("==ERROR==")]
    said = f"ncu reported an error, so results may be missing: {' '.join(errors[:1])[:200]}"
    lost = f"left out {counted(log.faults['rows'], 'line')} that seemed cut short or damaged."
    return (
        build_trace(records, parts)
        .noting(Notice("records-lost", len(errors), said, loss=True))
        .noting(Notice("unreadable", log.faults["rows"], lost, loss=True))
    )


class _Log:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.complaints: list[str] = []
        self.faults: Counter[str] = Counter()
        self._pages: dict[str, _Text | _Sheet] = {}  # the latest of each rank
        self._all: list[_Text | _Sheet] = []

    def add(self, line: lines.Line) -> None:
        text, page = line.text.strip(), self._pages.get(line.rank)
        if text.startswith("=="):
            if re.match("==(ERROR|WARNING)==", text):
                self.complaints.append(text)
        elif _MAY_BE_HEADER.search(text) and (sheet := _open_sheet(line.text)):
            self._open(line.rank, _Sheet(sheet, self._source, self.faults))
        elif isinstance(page, _Sheet):
            page.add(line)
        elif line.is_unended and page and not text.endswith(("-", ".")):
            self.faults["rows"] += 1  # its last number may have lost digits
        else:
            if page is None:
                self._open(line.rank, page := _Text())
            page.add(line.text)

    def finish(self) -> Iterator[Record]:
        return (record for page in self._all for record in page.records if record.name)

    def _open(self, rank: str, page: "_Text | _Sheet") -> None:
        self._pages[rank] = page
        self._all.append(page)


class _Text:
    """A line for the launch; then tables between dashes, and the rules' paragraphs."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._columns: list[tuple[int, int]] = []
        self._in_advice = False

    def add(self, line: str) -> None:
        text = line.strip()
        if (", Context " in text or ", Device " in text) and (launch := _LAUNCH.search(text)):
            self._begin(text[: launch.start()], launch)
        elif not self.records:
            return
        elif re.fullmatch(r"-+( -+)*", text):
            self._columns = [dashes.span() for dashes in re.finditer("-+", line)]
            self._in_advice = False
        elif text.startswith("Section: "):
            self._columns, self._in_advice = [], False
        elif rule := _RULE.match(text):
            self._columns, self._in_advice = [], rule[1] in ("WRN", "OPT")
            if self._in_advice:
                estimate = _ESTIMATE.search(text)
                percent = estimate and labels.parse_number(estimate[1])
                self.records[-1].advice.append(Advice(text, percent))
        elif self._in_advice:
            advice = self.records[-1].advice
            advice[-1] = advice[-1]._replace(text=f"{advice[-1].text[-2000:]} {text}")
        elif len(self._columns) in (3, 5) and self._is_aligned(line):
            label, unit, *values = (line[start:end].strip() for start, end in self._columns)
            _note(self.records[-1], label, unit, values)

    def _is_aligned(self, line: str) -> bool:
        """Unlike the program's own output. Values stand against the right edge."""
        gaps = (line[end : end + 1] for _, end in self._columns[:-1])
        return len(line) == self._columns[-1][1] and set(gaps) == {" "}

    def _begin(self, name: str, launch: re.Match[str]) -> None:
        place = dict(re.findall(r", (\w+) ([\d.]{1,9})", launch["place"]))
        self._columns, self._in_advice = [], False
        self.records.append(
            _make_record(name, {"Grid Size": launch["grid"], "Block Size": launch["block"]} | place)
        )


class _Sheet:
    """The details page has a row for each metric or rule, and the raw page one for each launch."""

    def __init__(self, sheet: Sheet, source: Source, faults: Counter[str]) -> None:
        self._sheet, self._source, self._faults = sheet, source, faults
        sheet.groups_thousands = True
        sheet.headings = [
            h.lower() if "__" in h and (h.isupper() or h.istitle()) else h for h in sheet.headings
        ]
        self._is_raw = "Metric Name" not in sheet.headings
        self._values = _STATISTICS if "Average" in sheet.headings else ("Metric Value",)
        self._metrics = [name for name in sheet.headings if "_" in name and " " not in name]
        # ncu ends a metric's row before the columns of rules.
        needed = [
            n for n, h in enumerate(sheet.headings) if h and not h.startswith(("Rule", "Estimated"))
        ]
        self._width = needed[-1] + 1

    @property
    def records(self) -> list[Record]:
        launches: dict[tuple[str | None, ...], Record] = {}
        for row in self._sheet.records(self._source, dict, (*_TEXT_HEADINGS, "Context", "Stream")):
            key = tuple(map(row.get, _LAUNCH_HEADINGS))
            if key not in launches:
                facts = row | {"CC": row.get("CC", "").replace(",", ".")}
                launches[key] = _make_record(row["Kernel Name"], facts)
            self._note_row(launches[key], row)
        return list(launches.values())

    def add(self, line: lines.Line) -> None:
        sheet = self._sheet
        try:
            found = cells(line.text, sheet.delimiter)
        except ValueError:
            found = []
        row = dict(zip(sheet.headings, found, strict=False))
        # Unless it is the last of all, a value that the file stops at may have lost digits.
        may_be_cut = (
            line.is_unended
            and len(found) == self._width < len(sheet.headings)
            and line.text[-1] != '"'
        )
        is_whole = (
            len(found) >= self._width and not may_be_cut and not any(found[len(sheet.headings) :])
        )
        if is_whole and row["Process ID"][:1].isdecimal():
            sheet.rows.append(row)
        elif is_whole and self._is_raw and not row["Process ID"]:
            sheet.units = row
        else:  # the program's own output, unless it looks like a row
            is_like_row = (
                re.match(r'"\d*"?($|[,;\t])', line.text)
                or line.text.count(sheet.delimiter) > self._width // 2
            )
            self._faults["rows"] += bool(is_like_row)

    def _note_row(self, record: Record, row: Row) -> None:
        def number(heading: str) -> str:
            cell = row.get(heading, "")
            is_swapped = self._sheet.decimal_mark == "," and cell[:1] in "-0123456789"
            return cell.translate(_SWAPPED_MARKS) if is_swapped else cell

        if self._is_raw:
            for metric in self._metrics:
                _note(record, metric, self._sheet.units.get(metric, ""), [number(metric)])
        elif row["Metric Name"]:
            _note(
                record, row["Metric Name"], row.get("Metric Unit", ""), [*map(number, self._values)]
            )
        elif row.get("Rule Type") in ("WRN", "OPT"):
            is_whole = row.get("Estimated Speedup Type") == "global"
            percent = labels.parse_number(number("Estimated Speedup")) if is_whole else None
            record.advice.append(Advice(row.get("Rule Description", ""), percent))


def _make_record(name: str, facts: dict[str, str]) -> Record:
    device, calls = (labels.parse_number(facts.get(key, "")) for key in ("Device", "Invocations"))
    return Record(
        name,
        device=int(device) if device is not None and 0 <= device < 1e6 else None,
        capability=parse_capability(facts.get("CC", "")),
        grid=parse_size(facts.get("Grid Size") or ""),
        block=parse_size(facts.get("Block Size") or ""),
        calls=int(calls) if calls and 1 <= calls < 1e9 else 1,
    )


def _note(record: Record, label: str, unit: str, cells: Sequence[str]) -> None:
    """`cells` is one value; or the least, the most and the mean."""
    if label == "device__attribute_display_name":
        record.device_name = cells[-1]
    numbers = [number for cell in cells if (number := labels.parse_number(cell)) is not None]
    if not label or len(numbers) < len(cells):
        return
    metric, (factor, base) = labels.name_metric(label, unit), labels.find_base_unit(unit)
    *extremes, value = (float(f"{number * factor:.15g}") for number in numbers)
    record.note(metric, value)
    if "__" not in metric:
        record.units[metric] = base
    if extremes and 0 <= extremes[0] <= value <= extremes[1] <= value * record.calls * 2:
        record.extremes[metric] = extremes[0], extremes[1]
