"""A value in another form is read, and a wrong one is counted or refused. Neither is misread."""

import copy
import csv
import hashlib
import io
import json
import os
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import builders as b
import gpuprof
from gpuprof import readers
from gpuprof.trace.model import GRID
from support import as_json, error, sample_of, tables

WRONG = [None, "", "abc", 1.5, -1.5e300, "#DIV/0!"]
_LABELS = ["shapes", "stream", *GRID]  # no figure depends on these
NSYS_TRACE = """\
Start (ns),Duration (ns),CorrId,GrdX,Bytes (MB),Throughput (MB/s),Device,Strm,Name
122843100000,2000,1,,0.004,2000.000,Tesla T4 (0),7,[CUDA memcpy Host-to-Device]
122843200000,3000,2,4,,,Tesla T4 (0),7,scale
122843300000,5000,3,4,,,Tesla T4 (0),7,scale
"""


@pytest.fixture
def seed():
    return int(os.environ.get("GPUPROF_TESTS_SEED", 0))


def read_figures(path):
    """The Trace, and whether anything was said against it."""
    if folder := os.environ.get("GPUPROF_TESTS_KEEP"):  # for scripts/fuzz.py
        Path(folder, hashlib.sha1(path.read_bytes()).hexdigest()).write_bytes(path.read_bytes())
    try:
        trace = readers.read(path, cache=False)
    except gpuprof.GpuprofError as refusal:
        assert str(refusal).startswith(str(path))
        return None, True
    found = {
        name: getattr(trace, name).drop(_LABELS, strict=False).to_dicts()
        for name in ("activities", "calls", "spans", "paging", "totals")
    }
    return found | {"rank": trace.rank}, bool(trace.warnings)


def agrees(found, right):
    """A figure may have become unknown."""
    if isinstance(found, dict):
        return found.keys() == right.keys() and all(agrees(found[k], right[k]) for k in found)
    if isinstance(found, list):
        return len(found) == len(right) and all(map(agrees, found, right))
    return found in (None, right)


def list_misreadings(clean, changes):
    """`changes` gives the place, the value and the file."""
    right, is_doubted = read_figures(clean)
    assert right and not is_doubted
    misread = []
    for place, value, is_same, path in changes:
        found, is_doubted = read_figures(path)
        if (found != right or is_doubted) if is_same else not (is_doubted or agrees(found, right)):
            misread.append((place, value))
    return misread


def choose_values(value, chance, wrong):
    """One that means the same, if there is one, and one that does not."""
    if isinstance(value, int):
        yield (
            chance.choice([str(value), float(value)] if abs(value) < 1 << 53 else [str(value)]),
            True,
        )
    yield chance.choice(wrong), False


def make_nsys_export():
    place = {"deviceId": 0, "streamId": 7, "globalPid": b.global_id(10)}
    thread = {"globalTid": b.global_id(10, 10)}
    memory = {"memKind": 2, "memoryOperationType": 0, "bytes": 8, **place}
    return b.nsys_file(
        "clean",
        MEMCPY=[{"start": 800, "end": 900, "copyKind": 1, "srcKind": 0, "bytes": 64, **place}],
        TARGET_INFO_GPU=[{"id": 0, "name": "T4", "computeMajor": 7, "computeMinor": 5}],
        TARGET_INFO_SYSTEM_ENV=[{"name": "Hostname", "value": "a"}],
        PROCESSES=[{"pid": 10, "name": "python"}],
        ThreadNames=[{"nameId": 2, **thread}],
        DIAGNOSTIC_EVENT=[{"severity": 2, "text": "fine"}],
        ANALYSIS_DETAILS=[{"duration": 1000}],
        PROFILER_OVERHEAD=[{"start": 10, "end": 20, "nameId": 2, **thread}],
        CUDA_GPU_MEMORY_USAGE_EVENTS=[{"start": 150, **memory}],
    )


def make_nvprof_database():
    paging = b.nvprof_row(100, 200, counterKind=1, value=4096, srcId=0, dstId=0)
    return b.nvprof_file("clean", UNIFIED_MEMORY_COUNTER=[paging])


@pytest.mark.parametrize("make", sample_of([make_nsys_export, make_nvprof_database], 2))
def test_every_column_of_a_database(make, seed):
    clean, chance = make(), random.Random(seed)

    def change():
        with closing(sqlite3.connect(clean)) as original:
            for (table,) in original.execute("SELECT name FROM sqlite_master").fetchall():
                rows = original.execute(f"SELECT rowid, * FROM {table}")
                row = chance.choice(rows.fetchall())
                for (column, *_), old in list(zip(rows.description, row, strict=True))[1:]:
                    if isinstance(old, str | bytes) and table.startswith(("String", "NVTX")):
                        continue  # any text is a name
                    for value, is_same in choose_values(old, chance, [*WRONG, b"\xff\0"]):
                        Path("odd").write_bytes(clean.read_bytes())
                        with closing(sqlite3.connect("odd")) as odd, odd:
                            query = f"UPDATE {table} SET [{column}] = ? WHERE rowid = ?"
                            odd.execute(query, (value, row[0]))
                        yield (table, column), value, is_same, Path("odd")

    assert list_misreadings(clean, change()) == []


def list_places(value, place=()):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield (*place, key), member
        if isinstance(member, dict | list):
            yield from list_places(member, (*place, key))


def test_every_field_of_a_chrome_trace(seed):
    gpu = {"pid": 0, "tid": 7, "device": 0, "stream": 7}
    events = [
        b.event("aten::mm", 10, 20, **{"Sequence number": 4, "Input Dims": [[2, 2]]}),
        b.event("cudaLaunchKernel", 11, 2, "cuda_runtime", correlation=35),
        b.event("k", 15, 9, "kernel", **gpu, correlation=35, grid=[1, 1, 1]),
        b.event("Memcpy HtoD (Pinned -> Device)", 40, 9, "gpu_memcpy", **gpu, bytes=64),
        b.event("[memory]", 12, 0, **{"Bytes": 8, "Device Type": 1, "Device Id": 0}) | {"ph": "i"},
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "python"}},
    ]
    facts = {
        "baseTimeNanoseconds": b.EPOCH_NS,
        "distributedInfo": {"rank": 3},
        "deviceProperties": [{"id": 0, "name": "T4", "computeMajor": 7, "computeMinor": 5}],
        "host_name": "a",
        "WARNING": ["none"],
    }
    clean, chance = b.chrome_file(events, "clean", **facts), random.Random(seed)
    trace = json.loads(clean.read_text())

    def change():
        for (*outer, key), old in list_places(trace):
            # Any text is a name, a category or a thread, and null is a value that was not recorded.
            takes_text = isinstance(old, str) or key in ("pid", "tid")
            wrong = [[[1]], True, *([] if takes_text else WRONG[1:])]
            wrong = [value for value in wrong if not (value == 1.5 and key in ("ts", "dur"))]
            for value, is_same in choose_values(old, chance, wrong):
                holder = changed = copy.deepcopy(trace)
                for step in outer:
                    holder = holder[step]
                holder[key] = value
                yield (*outer, key), value, is_same, b.text_file(json.dumps(changed), "odd")

    assert list_misreadings(clean, change()) == []


@pytest.mark.parametrize("text", [b.NVPROF_TRACE, b.LEGACY_CSV, b.NSYS_KERNELS, NSYS_TRACE])
def test_every_number_in_a_log(text, seed):
    rows, chance = list(csv.reader(io.StringIO(text))), random.Random(seed)
    if text is b.LEGACY_CSV:  # without starts, it draws a warning
        rows[2:] = [
            [first, *row]
            for first, row in zip(["timestamp", "1.0", "5.0", "20.0"], rows[2:], strict=True)
        ]

    def save(rows, path):
        with Path(path).open("w") as file:
            csv.writer(file).writerows(rows)
        return Path(path)

    def change():
        for (line, *column), old in list_places(rows):
            if column and old[:1].isdecimal():
                changed = copy.deepcopy(rows)
                value = changed[line][column[0]] = chance.choice(
                    ["", "abc", "#DIV/0!", "#N/A", "9" * 30, "#####"]
                )
                yield (line, *column), value, False, save(changed, "odd")

    assert list_misreadings(save(rows, "clean"), change()) == []


@pytest.mark.parametrize("name", ["nvprof", "nsys"])
def test_every_number_in_aligned_text(name, seed):
    text = b.NVPROF_SUMMARY if name == "nvprof" else COLUMNS.partition("\n\n Virtual")[0] + "\n"
    chance = random.Random(seed)

    def change():
        for number in re.finditer(r"(?<= )\d[\d.,]*[%a-z]*(?=  )", text):
            value = chance.choice(["abc", "#N/A", "nan", "9" * 30])
            changed = text[: number.start()] + value + text[number.end() :]
            yield number.start(), value, False, b.text_file(changed, "odd")

    assert list_misreadings(b.text_file(text, "clean"), change()) == []


@pytest.mark.parametrize("field", [2, 3, 5, 6, 8])
@pytest.mark.parametrize("value", [b"abc", -(1 << 62)])
def test_every_field_of_a_paddle_event(field, value):
    fields = {1: b"k", 2: b.EPOCH_NS, 3: b.EPOCH_NS + 5, 5: 0, 6: 7, 8: 1}
    others = [b.paddle_event("k", start, start + 9, 0, 7, 1) for start in (10, 20)]
    for path, own in (("clean", fields), ("odd", fields | {field: value})):
        Path(path).write_bytes(b.protobuf([*others, (1, b.protobuf(own.items()))]))
    assert list_misreadings(Path("clean"), [(field, value, False, Path("odd"))]) == []


def test_starts_that_a_spreadsheet_rounded_leave_the_totals_and_nothing_else():
    right = tables(b.text_file(NSYS_TRACE))
    rounded = NSYS_TRACE
    for start in ("122843100000", "122843200000", "122843300000"):
        rounded = rounded.replace(start, "1.22843E+11")
    path = b.text_file(rounded)
    assert tables(path) == right
    assert "rounded its start times, as to 1.22843E+11" in error("analyze", path)
    assert "rounded its start times" in error("timeline", "--profile_path", path, "-o", "t.json")


@pytest.mark.parametrize("tail", ['], "name": "k"}]}', '{"traceEvents": []}', "Done."])
def test_bytes_after_the_end_are_a_loss(tail):
    path = b.steps_file([10])
    path.write_text(path.read_text() + tail)
    assert f"{len(tail)} bytes after the end" in error("summary", path, "--strict")


@pytest.mark.parametrize(("count", "us"), [(3, 4e15), (400, 3e13)])
def test_no_total_overflows(count, us):
    work = [b.event("absurd", n, us, "kernel", pid=0, tid=n) for n in range(count)]
    found = as_json("summary", b.chrome_file([*work, b.event("k", 0, 5, "kernel", pid=0, tid=999)]))
    assert [(row["name"], row["total_ns"]) for row in found["tables"]["gpu"]] == [("k", 5000)]
    assert f"{count} records with absurd" in found["warnings"][0]


def test_names_that_would_break_the_demangler_stay_mangled_beside_those_that_do_not():
    doubling = "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRST")
    names = [f"_Z1f1AIiiE{doubling}", "_Z1f" + "P" * 100_000 + "i", "_Z1g" + "1AI" * 10_000]
    work = [b.event(name, n, 1, "kernel") for n, name in enumerate([*names, "_Z5scalePfi"])]
    path = b.chrome_file(work)
    assert set(tables(path)["gpu"]) == {*names, "scale(float*, int)"}
    assert "past the limit of 32 KiB" in as_json("summary", path)["warnings"][0]


COLUMNS = """\
Processing [a.sqlite] with [cuda_gpu_kern_sum.py]...

 ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):

 Time (%)  Total Time (ns)  Instances  Avg (ns)  Med (ns)  Min (ns)  Max (ns)  StdDev (ns)  Name
 --------  ---------------  ---------  --------  --------  --------  --------  -----------  ----
     75.0            3,000          2   1,500.0   1,500.0     1,000     2,000        707.1  scale(float *, int)
     25.0            1,000          1   1,000.0   1,000.0     1,000     1,000          0.0  other

 Virtual Address  Count  Total  Of  Another  Report  As  Wide  Too
 ---------------  -----  -----  --  -------  ------  --  ----  ---
               1      2      3   4        5       6   7     8  9
"""  # noqa: E501


def test_nsys_stats_in_columns_or_with_other_headings():
    right = tables(b.text_file(b.NSYS_KERNELS))
    assert tables(b.text_file(COLUMNS), "--strict") == right
    header, *rows = csv.reader(io.StringIO(b.NSYS_KERNELS))
    for spell in (str.lower, str.upper):
        with Path("a.csv").open("w") as file:
            csv.writer(file).writerows(row[::-1] for row in (list(map(spell, header)), *rows))
        assert tables("a.csv", "--strict") == right
    (warning,) = as_json("summary", b.text_file(COLUMNS.replace(", int)", "…")))["warnings"]
    assert "nsys cut 1 name short" in warning
