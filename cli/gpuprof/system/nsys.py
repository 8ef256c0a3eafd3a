"""Calling nsys for anything but a real capture: its flags, its conversions, and a trial."""

import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from gpuprof.system import disks
from gpuprof.system.cleaning import clean_nsys_export

_UBUNTUS_IMPORTER = Path("/usr/lib/nsight-systems/host-linux-x64/QdstrmImporter")
_NO_LOCKS = re.compile(r"database is locked|No locks available|Function not implemented")
NO_ROOM = re.compile(r"No space left|Is the disk full|disk is full|quota exceeded")
_TRIAL = "import nvtx; nvtx.push_range('trial'); nvtx.pop_range()"
_TRIAL_S = 60


class ConversionError(Exception):
    def __init__(self, log: str, cause: str = "") -> None:
        self.log = log
        self.cause = cause  # empty if it is unknown


def call(command: Sequence[object], timeout_s: float | None = None) -> tuple[int, str]:
    """The exit status and the output. Ctrl-C does not reach it: the caller decides about that."""
    try:
        result = subprocess.run(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=timeout_s,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return 1, str(error)
    return result.returncode, drop_progress_bars(result.stdout)


def drop_progress_bars(log: str) -> str:
    lines = (line for line in log.splitlines() if line.strip())
    return "\n".join(line for line in lines if not re.match(r"\[\d+/\d+\]|\[=*\d+%", line))


@cache
def list_flags(tool: Path, command: str) -> frozenset[str]:
    """The flags, long and short, that this release's help gives a paragraph."""
    text = call([tool, command, "--help"], timeout_s=30)[1]
    headings = re.findall(r"(?m)^\s*(?:(-\w), )?(--[a-z][\w-]*)(?:[=\[]|\s*$)", text)
    return frozenset(flag for heading in headings for flag in heading if flag)


def export(tool: Path, report: Path, database: Path) -> None:
    """The database gets its name only once it is clean of environments and command lines."""
    draft = database.with_suffix(".draft")
    draft.unlink(missing_ok=True)  # of an export that was killed

    def convert(*flags: str) -> None:
        start: list[str | Path] = [tool, "export", "--type=sqlite"]
        _convert(report, draft, lambda old, new: [*start, f"--output={new}", *flags, old])

    try:
        convert("--include-json=true")  # NCCL's message sizes are only in the JSON
    except ConversionError as error:
        if "include-json" not in error.log:  # older releases lack the flag
            raise
        convert()
    try:
        clean_nsys_export(draft)
    except OSError as error:
        draft.unlink()
        room = f"{draft.parent.parent} and {disks.temporary_folder()} (TMPDIR)"
        fix = f" That needs room for a second copy, in {room}." if "is full" in str(error) else ""
        raise ConversionError("", f"{error}.{fix}") from error
    draft.replace(database)


def find_importer(tool: Path) -> Path | None:
    """What turns a raw stream into a report. Ubuntu puts it where nsys does not look."""
    beside = tool.resolve().parents[1].glob("*/QdstrmImporter")
    found = (shutil.which(str(path)) for path in (*beside, _UBUNTUS_IMPORTER, "QdstrmImporter"))
    return next(map(Path, filter(None, found)), None)


def import_stream(tool: Path, stream: Path, report: Path) -> None:
    importer = find_importer(tool)
    if importer is None:
        raise ConversionError("", "it has no QdstrmImporter.")
    _convert(stream, report, lambda old, new: [importer, "-i", old, "-o", new])


def run_trial(tool: Path) -> str:
    """Why this nsys cannot capture a trivial program; empty if it can. It touches no GPU."""
    with tempfile.TemporaryDirectory(prefix="gpuprof-") as folder:
        report = Path(folder, "trial.nsys-rep")
        output = "--output=" + str(report).replace("%", "%%")
        flags = ["--trace=nvtx", "--sample=none", output]
        log = call([tool, "profile", *flags, sys.executable, "-P", "-c", _TRIAL], _TRIAL_S)[1]
        if stream := next(Path(folder).glob("*.qdstrm"), None):
            try:
                import_stream(tool, stream, report)
            except ConversionError as error:
                return f"cannot write a report: {error.cause or 'its importer failed.'}"
        written = next(Path(folder).glob("*rep"), None)
        if written is None:
            said = log.strip().rpartition("\n")[2].strip()[:150]
            return f"cannot write a report: {explain_missing_locks(log) or f'it said {said!r}.'}"
        with suppress(ConversionError, sqlite3.Error):
            export(tool, written, Path(folder, "trial.sqlite"))
            with closing(sqlite3.connect(Path(folder, "trial.sqlite"))) as database:
                if database.execute("SELECT 1 FROM NVTX_EVENTS").fetchone():
                    return ""
        return "wrote a report with nothing in it, or cannot export it."


def explain_missing_locks(log: str) -> str:
    if _NO_LOCKS.search(log):
        return (
            f"it needs file locks, which {disks.temporary_folder()} does not have. "
            "Set TMPDIR to a folder on a local disk."
        )
    return ""


def _convert(source: Path, target: Path, command: Callable[[Path, Path], list[object]]) -> None:
    def attempt(old: Path, new: Path) -> str | None:
        status, log = call(command(old.absolute(), new.absolute()))
        is_full = NO_ROOM.search(log) or disks.is_full(new.parent)  # it may still exit with 0
        if status == 0 and new.exists() and not is_full:
            return None
        new.unlink(missing_ok=True)  # a failure leaves part of it behind
        if is_full:
            raise ConversionError(log, disks.explain_full(new.parent.parent))
        return log

    log = attempt(source, target)
    if log is not None and _NO_LOCKS.search(log):  # as on many clusters' shared file systems
        with tempfile.TemporaryDirectory(prefix="gpuprof-") as folder:
            old, new = Path(shutil.copy(source, folder)), Path(folder, target.name)
            if (log := attempt(old, new)) is None:
                shutil.move(new, target)
    if log is not None:
        raise ConversionError(log, explain_missing_locks(log))
