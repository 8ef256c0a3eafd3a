"""rocprofv3's CSV files. Those of one run share the start of their names, and are read together."""

import re
from pathlib import Path

from gpuprof.readers.formats import ROCPROF_CSV
from gpuprof.readers.logs import lines
from gpuprof.readers.logs.records import Record
from gpuprof.readers.logs.sheet import Row, Sheet, cells, loss_notice, sheet_headed
from gpuprof.readers.rocprof.tables import COPIES, DISPATCHES, REGIONS, build_trace
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.trace.model import BLOCK, GRID, Device, Notice, Part, Trace, from_rows
from gpuprof.wording import first_few

_TIMES = ("Start_Timestamp", "End_Timestamp")
# What tells each table from the others, and from the counters' file, which has times too.
_SIGNS = {
    "dispatches": {"Kind", "Kernel_Name", *_TIMES},
    "copies": {"Direction", *_TIMES},
    "regions": {"Domain", "Function", *_TIMES},
    "agents": {"Logical_Node_Id", "Agent_Type"},
}
_TEXTS = {"Kernel_Name": "name", "Direction": "name", "Function": "name", "Domain": "category"}
_AGENTS = {
    "Agent_Id": "agent",
    "Source_Agent_Id": "source_agent",
    "Destination_Agent_Id": "target_agent",
}
_INTEGERS = {
    "Correlation_Id": "correlation",
    "Process_Id": "pid",
    "Thread_Id": "tid",
    "Bytes": "bytes",
    "Stream_Id": "stream",
    "Queue_Id": "queue",
    "VGPR_Count": "registers",
    **dict.fromkeys(("LDS_Block_Size", "Group_Segment_Size"), "shared_bytes"),
    **{f"Grid_Size_{own[-1].upper()}": own for own in GRID},
    **{f"Workgroup_Size_{own[-1].upper()}": own for own in BLOCK},
}
_HEADINGS = {*_TEXTS, *_AGENTS, *_INTEGERS, "Product_Name"}.union(*_SIGNS.values())
_MAY_BE_HEADER = re.compile(r"(?i)start.timestamp|logical.node.id")


def recognises(source: Source) -> bool:
    return any(map(_open_sheet, lines.find_lines(source.head_text, _MAY_BE_HEADER)))


def read(source: Source, parts: Part) -> Trace:
    siblings = [
        Source(path, str(Path(source.name).with_name(path.name)))
        for path in ROCPROF_CSV.list_siblings(source.path)
    ]
    rows: dict[str, list[Record]] = {table: [] for table in _SIGNS}
    sheets, headless = [], []
    for own in (source, *siblings):
        if not (found := _list_sheets(own)):
            headless.append(Path(own.name).name)
        for table, sheet in found:
            rows[table] += _translate(table, sheet, own)
            sheets.append(sheet)
        source.notices |= own.notices
    agents = sorted((row["agent"], row["name"]) for row in rows["agents"] if row["is_gpu"])
    gpus = {agent: (number, Device(name)) for number, (agent, name) in enumerate(agents)}
    # Each process has its own files.
    pid = next((row.get("pid") for row in rows["regions"]), None) or 0
    unread = f"left out {first_few(headless)}, without rocprofv3's headings."
    trace = build_trace(
        from_rows(DISPATCHES, (row | {"pid": pid} for row in rows["dispatches"])),
        from_rows(COPIES, (row | {"pid": pid} for row in rows["copies"])),
        from_rows(REGIONS, rows["regions"]),
        {} if any(row.get("is_numbered") for row in rows["dispatches"]) else gpus,
        None,
    )
    return trace.noting(
        loss_notice(sheets), Notice("unreadable-file", len(headless), unread, loss=True)
    )


def _open_sheet(line: str) -> tuple[str, Sheet] | None:
    for table, signs in _SIGNS.items():
        if sheet := sheet_headed(line, signs.issubset, _HEADINGS):
            return table, sheet
    return None


def _list_sheets(source: Source) -> list[tuple[str, Sheet]]:
    found: list[tuple[str, Sheet]] = []
    for line in lines.read(source):
        if _MAY_BE_HEADER.search(line.text) and (opened := _open_sheet(line.text)):
            found.append(opened)
        elif found and found[-1][1].delimiter in line.text:
            sheet = found[-1][1]
            try:
                sheet.add(cells(line.text, sheet.delimiter))
            except ValueError:
                sheet.lost += 1
    return found


def _translate(table: str, sheet: Sheet, source: Source) -> list[Record]:
    sheet.units = dict.fromkeys(_TIMES, "ns")
    integers = [(heading, key) for heading, key in _INTEGERS.items() if heading in sheet.headings]

    def convert(row: Row) -> Record:
        if table == "agents":
            is_gpu = row["Agent_Type"] == "GPU"
            return {
                "agent": sheet.integer(row, "Logical_Node_Id") or 0,
                "name": row.get("Product_Name", ""),
                "is_gpu": is_gpu,
            }
        record: Record = {key: sheet.integer(row, heading) for heading, key in integers}
        record |= {
            key: row[heading] for heading, key in _TEXTS.items() if heading in sheet.headings
        }
        if not record.get("name"):
            raise ValueError(row)  # such as a spreadsheet's row of totals
        # `Agent 2` or `2` counts the CPUs too, and `GPU 0` does not.
        record |= {
            key: int(row[heading].split()[-1][:9])
            for heading, key in _AGENTS.items()
            if row.get(heading)
        }
        record["is_numbered"] = row.get("Agent_Id", "").startswith("GPU")
        return record | {"start": sheet.ns(row, _TIMES[0]), "end": sheet.ns(row, _TIMES[1])}

    numbers = {*_INTEGERS, *_TIMES}
    records = list(sheet.records(source, convert, [h for h in sheet.headings if h not in numbers]))
    if rounded := next(iter(sheet.rounded.values()), ""):
        raise BadProfileError(
            source,
            f"has times that a spreadsheet has rounded, as to {rounded}, so every duration is "
            "lost. Give the file as rocprofv3 wrote it.",
        )
    return records
