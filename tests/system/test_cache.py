import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from builders import chrome_file, event, nsys_file, text_file
from gpuprof import readers
from gpuprof.system import cache
from support import ROOT, executable, invoke, spawn, tables


def large(name="a", length=1):
    events = [event(name, 10 * i, length, "kernel", grid=[1, 2, 3]) for i in range(7000)]
    named = {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "main"}}
    devices = [{"id": 0, "name": "T4", "computeMajor": 7, "computeMinor": 5}]
    return chrome_file([*events, event("bad", 5, -1), named], deviceProperties=devices)


def forbid_parsing(monkeypatch):
    monkeypatch.setattr("gpuprof.readers.chrome.read", lambda *_: pytest.fail("parsed again"))


def test_a_second_read_comes_whole_from_a_private_cache(monkeypatch):
    monkeypatch.setenv("GPUPROF_CACHE_DIR", "new/cache")
    first = readers.read(large(), cache=True)
    forbid_parsing(monkeypatch)
    second = readers.read(Path("trace.json"), cache=True)
    for name, value in vars(first).items():
        again = getattr(second, name)
        assert (
            value.equals(again) and value.schema == again.schema
            if hasattr(value, "schema")
            else value == again
        )
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache.folder(), *cache.entries())]
    assert modes == [0o700, 0o600]


def test_a_rewritten_file_of_the_same_size_and_time_is_read_again():
    before = large("a").stat()
    assert list(tables("trace.json")["gpu"]) == ["a"]
    os.utime(large("b"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(tables("trace.json")["gpu"]) == ["b"]


def test_a_change_to_a_reader_does_not_use_old_entries():
    shutil.copytree(ROOT / "cli/gpuprof", "gpuprof", ignore=shutil.ignore_patterns("__pycache__"))

    def list_kernels():  # `python -m` prefers the copy in this folder
        printed = spawn("summary", "trace.json", "--format", "json").stdout
        return [row["name"] for row in json.loads(printed)["tables"]["gpu"]]

    large("a")
    assert (list_kernels(), len(cache.entries())) == (["a"], 1)
    with Path("gpuprof/readers/chrome/tables.py").open("a") as module:
        module.write("_spell = lambda names: {name: name.upper() for name in names}\n")
    assert list_kernels() == ["A"]


def test_a_damaged_entry_is_rebuilt(monkeypatch):
    right = tables(large())
    (entry,) = cache.entries()
    entry.write_bytes(entry.read_bytes()[::-1])
    assert tables("trace.json") == right
    forbid_parsing(monkeypatch)
    assert tables("trace.json") == right


def test_a_cache_that_is_full_or_cannot_be_written_is_harmless(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    right = tables(large(), "--no-cache")
    monkeypatch.setattr("gpuprof.readers.cached._pack", full)
    assert (tables("trace.json"), cache.entries()) == (right, {})
    monkeypatch.setenv("GPUPROF_CACHE_DIR", "trace.json/cache")
    assert tables("trace.json") == right


def test_concurrent_readers_agree():
    path = large()
    with ThreadPoolExecutor(4) as pool:
        heights = pool.map(lambda _: readers.read(path, cache=True).activities.height, range(8))
    assert set(heights) == {7000}


def test_the_least_recently_used_entries_make_room(monkeypatch):
    monkeypatch.setenv("GPUPROF_CACHE_MIB", "1")
    for age, name in enumerate("abc"):
        cache.store(cache.key(name), lambda path: path.write_bytes(bytes(400_000)), size=400_000)
        os.utime(cache.fetch(cache.key(name)), (age, age))
        cache.fetch(cache.key("a"))
    assert [cache.fetch(cache.key(name)) is not None for name in "abc"] == [True, False, True]


def test_a_report_is_exported_once_by_a_stand_in_nsys(monkeypatch):
    script = f'#!/bin/sh\necho >> calls; cp "{nsys_file().absolute()}" "${{3#*=}}"'
    monkeypatch.setenv("GPUPROF_NSYS", str(executable("stand-in-nsys", script)))
    report = text_file("NVIDIA Tegra Profiler Report 1.", "r.nsys-rep")
    assert tables(report) == tables("out.sqlite")
    invoke("analyze", report)
    assert Path("calls").read_text() == "\n"


def test_clearing_removes_only_entries():
    tables(large())
    (cache.folder() / "mine").touch()
    assert "1 entry" in invoke("cache").stdout
    assert "0 entries" in invoke("cache", "clear").stdout
    assert (cache.folder() / "mine").exists()
