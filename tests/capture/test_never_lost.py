"""Real signals, really full disks and real nsys, against a capture that has been made."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from gpuprof.capture import deaths, explain
from gpuprof.capture.request import Outcome
from support import (
    GPUPROF,
    NSYS_FIRST,
    TORCH_FIRST,
    TWO_RANKS,
    calls,
    executable,
    files,
    logged,
    spawn,
    started,
    wait_until,
)
from user_scripts import HEAD, TRAIN, long_job, script, training

PROFILES = {"torch": "p.json", "nsys": "p.sqlite"}
BUSY = "[torch.ones(1) for _ in range(1500)]; import nvtx; [nvtx.mark('m') for _ in range(9000)]"


def run(command, *flags, **options):
    return spawn("run", "--steps", 3, *flags, "--", *command, **options)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def nsys_without_importer(nsys, monkeypatch):
    """nsys finds its importer from its own place."""
    folder = Path("bare", nsys.resolve().parent.name).absolute()
    folder.mkdir(parents=True)
    for entry in nsys.resolve().parent.iterdir():
        (folder / entry.name).symlink_to(entry)
    (folder / "nsys").unlink()
    shutil.copy(nsys, folder)
    monkeypatch.setenv("GPUPROF_NSYS", str(folder / "nsys"))
    return next(nsys.resolve().parents[1].glob("*/QdstrmImporter"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@NSYS_FIRST
def test_a_signal_just_after_the_programs_end(backend, number):
    command = training(after="open('pid', 'w').write(str(os.getpid())); os._exit(0)")
    with started("run", "--backend", backend, "-o", "p", "--", *command) as gpuprof:
        pid = int(wait_until(lambda: Path("pid").exists() and Path("pid").read_text()))
        wait_until(lambda: has_ended(pid))
        time.sleep(0.03)
        os.killpg(gpuprof.pid, number)
        gpuprof.wait(120)
    assert calls(PROFILES[backend], "ranges")["ProfilerStep"] == 5
    assert "p.timeline.json" in files()


def test_files_appear_while_the_job_runs_on_and_ctrl_c_then_changes_nothing(backend):
    Path(PROFILES[backend]).write_text("old")
    with started("run", "-o", PROFILES[backend], "--force", "--", *long_job()) as gpuprof:
        wait_until(lambda: "The program runs on" in logged())
        assert calls(PROFILES[backend], "ranges")["ProfilerStep"] == 5
        assert json.loads(Path("p.run.json").read_text())["exit_status"] is None
        os.killpg(gpuprof.pid, signal.SIGINT)
        assert gpuprof.wait(120) == 128 + signal.SIGINT
    facts = json.loads(Path("p.run.json").read_text())
    assert (facts["exit_status"], facts["complete"]) == (128 + signal.SIGINT, True)
    assert not [name for name in files() if re.match(r"\.|p\.(new|partial)", name)]
    assert "Findings" in logged()


def test_the_next_run_recovers_what_a_killed_gpuprof_left(backend):
    stall = "if index == 4: open('stalled', 'w'); time.sleep(600)"
    with started("run", "--backend", backend, "-o", "p", "--", *training(inside=stall)) as gpuprof:
        wait_until(Path("stalled").exists)
        family = psutil.Process(gpuprof.pid).children(recursive=True)
        gpuprof.kill()
        wait_until(lambda: all(has_ended(member.pid) for member in family))
    said = run(training(), "-o", "other.json").stderr
    recovered = PROFILES[backend].replace("p.", "p.recovered.", 1)
    assert re.search(rf"Recovered .*{recovered}", said)
    assert calls(recovered, "ranges")["ProfilerStep"] == 2
    assert not [name for name in files() if name.startswith(".")]


def test_a_capture_in_a_folder_of_unknown_origin_is_pointed_to_and_left():
    Path(".gpuprof-old").mkdir()
    Path(".gpuprof-old/host-1.trace").write_text("[]")
    assert (
        ".gpuprof-old/host-1.trace" in spawn("run", "-o", "p.json", "--", "true", status=1).stderr
    )
    assert files(".gpuprof-old") == ["host-1.trace"]


def test_a_disk_with_room_for_the_profile_and_not_the_timeline(small_disk):
    command = training(inside=BUSY)
    run(command, "-o", "roomy.json")
    sizes = [Path(name).stat().st_size for name in ("roomy.json", "roomy.timeline.json")]
    small_disk("out", sizes[0] + sizes[1] // 2)
    said = run(command, "-o", "out/p.json", status=1).stderr
    assert "Could not write out/p.timeline.json: No space left on device" in said
    assert files("out") == ["p.conf", "p.json", "p.run.json"]
    assert calls("out/p.json", "ops") == calls("roomy.json", "ops")


@TORCH_FIRST
def test_a_disk_that_fills_during_the_capture_is_named_and_what_there_is_stays(backend, small_disk):
    small_disk("out", "400k")
    Path("tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(Path("tmp").absolute())}
    command = training(inside=BUSY)
    said = run(command, "--backend", backend, "-o", "out/p", status=1, env=environment).stderr
    assert re.search(r"The disk that holds \S+/out is full", said)
    assert "program failed" not in said
    (kept,) = [
        *Path("out").glob("p.json"),
        *Path().glob("*/*.nsys-rep"),
        *Path().glob("*/*.qdstrm"),
    ]
    assert kept.name in said
    assert ("Do not share" in said) == (backend == "nsys")
    assert kept.stat().st_size > 10_000


def test_a_disk_that_is_full_already_is_refused(small_disk):
    small_disk("out", "64k")
    assert "is full" in run(training(), "-o", "out/p.json", status=1).stderr
    assert files("out") == []


@pytest.mark.parametrize(
    ("size", "inside"),
    [("64k", ""), ("8m", "os.system('cat /dev/zero >>$TMPDIR/junk 2>/dev/null')")],
    ids=["before", "during"],
)
def test_a_full_temporary_folder_is_named(nsys, small_disk, size, inside):
    environment = os.environ | {"TMPDIR": str(small_disk("tmp", size))}
    with started("run", "-o", "p.nsys-rep", "--", *training(inside=inside), env=environment) as job:
        assert job.wait(120)
    assert "TMPDIR" in logged().rpartition("Error: ")[2]


def test_a_small_temporary_folder_is_not_blamed_for_the_programs_own_failure(nsys, small_disk):
    environment = os.environ | {"TMPDIR": str(small_disk("tmp", "100m"))}
    said = run(training(before="sys.exit(5)"), "-o", "p.nsys-rep", env=environment, status=5).stderr
    assert "TMPDIR" not in said.rpartition("Error: ")[2]


def test_a_job_outlives_the_reader_of_gpuprofs_messages():
    wait = "while not os.path.exists('p.timeline.json'): time.sleep(0.05)"
    command = training(
        after=f"{wait}\ntime.sleep(1); open('survived', 'w')",
        before="sys.stderr = open('log', 'w')",
    )
    arguments = [*GPUPROF, "run", "-o", "p.json", "--", *command]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as gpuprof:
        gpuprof.stderr.readline()
        gpuprof.stderr.close()
    assert Path("survived").exists()


def test_a_partial_second_take_replaces_nothing():
    evaluate = """
with torch.no_grad():
    for x, _ in data:
        model(x)
while not os.path.exists("p.timeline.json"):
    time.sleep(0.05)
"""
    train = TRAIN.format(before="", inside="if index == 3: sys.exit(4)", after="", workers=0)
    said = run(script(HEAD + evaluate + train), "-o", "p.json", "--force", status=4).stderr
    assert "p.* holds calls of a model from before" in said
    assert calls("p.json", "ranges")["ProfilerStep"] == 3
    assert calls("p.partial.json", "ranges")["optimizer"] == 1


NO_LOCKS = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
static int lacks_locks(int file) {
    char link[64], path[4096] = {0};
    sprintf(link, "/proc/self/fd/%d", file);
    return readlink(link, path, 4095) > 0 && strstr(path, "/lockless/") && (errno = ENOLCK);
}
typedef int Call(int, int, void *);
#define WRAP(name, locks) int name(int file, int command, void *data) { \
    Call *real = dlsym(RTLD_NEXT, #name); \
    return locks && lacks_locks(file) ? -1 : real(file, command, data); }
WRAP(flock, 1)
WRAP(fcntl, (command == 6 || command == 7))
WRAP(fcntl64, (command == 6 || command == 7))
"""


def test_a_stand_in_file_system_without_locks(nsys, compiler):
    build = [compiler, "-shared", "-fPIC", "-xc", "-", "-o", "no-locks.so", "-ldl"]
    subprocess.run(build, input=NO_LOCKS, text=True, check=True)
    Path("lockless").mkdir()
    environment = os.environ | {"LD_PRELOAD": str(Path("no-locks.so").absolute())}
    run(training(), "-o", "lockless/p.nsys-rep", env=environment)
    assert calls("lockless/p.sqlite", "ranges")["ProfilerStep"] == 3
    spawn("summary", "lockless/p.nsys-rep", "--no-cache", env=environment)
    environment["TMPDIR"] = str(Path("lockless").absolute())
    assert (
        "needs file locks" in run(training(), "-o", "p.nsys-rep", env=environment, status=1).stderr
    )


def test_nsys_without_its_importer_keeps_the_stream_and_is_blamed(nsys_without_importer):
    said = run(training(), "--backend", "nsys", "-o", "p", status=1).stderr
    assert "QdstrmImporter -i p.qdstrm" in said
    assert "Do not share p.qdstrm" in said
    assert "Check that the program" not in said
    assert Path("p.qdstrm").stat().st_mode & 0o77 == 0
    subprocess.run([nsys_without_importer, "-i", "p.qdstrm"], check=True, capture_output=True)
    assert calls("p.nsys-rep", "ranges")["ProfilerStep"] == 3


def test_an_nsys_that_refuses_its_flags_is_blamed(nsys):
    said = run(training(), "-o", "p.nsys-rep", "--backend-arg=--no-such-flag", status=1).stderr
    assert "nsys did not start the program" in said
    assert "no-such-flag" in said


def test_auto_passes_over_such_an_nsys_unless_an_importer_is_at_hand(
    nsys_without_importer, monkeypatch
):
    said = spawn("run", "--dry-run", "--", "true").stderr
    assert re.search(r"with torch.profiler \(\S+nsys cannot write a report", said)
    Path("bin").mkdir()
    executable("bin/QdstrmImporter", f'#!/bin/sh\nexec {nsys_without_importer} "$@"\n')
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    assert "with nsys" in spawn("run", "--dry-run", "--", "true").stderr
    run(training(), "--backend", "nsys", "-o", "p")
    assert calls("p.sqlite", "ranges")["ProfilerStep"] == 3


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "out-of-memory killer"), (signal.SIGSEGV, "SIGSEGV")]
)
def test_a_fatal_signal_is_named(number, cause):
    command = training(inside=f"if index == 3: os.kill(os.getpid(), {int(number)})")
    said = run(command, "-o", "p.json", status=128 + number).stderr
    assert f"killed by {number.name}" in said
    assert cause in said


def test_the_out_of_memory_killer_is_known_by_a_stand_in_for_the_kernels_count(monkeypatch):
    monkeypatch.setattr(deaths, "KERNEL_STATISTICS", Path("vmstat"))
    Path("vmstat").write_text("pgfault 9\noom_kill 4\n")
    watched = deaths.Deaths()
    assert not watched.ran_out_of_memory
    Path("vmstat").write_text("pgfault 9\noom_kill 5\n")
    killed, failed = (Outcome([], n, ran_out_of_memory=watched.ran_out_of_memory) for n in (137, 1))
    assert "out-of-memory killer struck" in explain.explain_failure(killed)
    assert "memory" not in explain.explain_failure(failed)


def test_a_schedulers_warning_signal_keeps_the_capture():
    command = training(inside="if index == 4: signal.raise_signal(signal.SIGUSR1)")
    run(command, "-o", "p.json", status=128 + signal.SIGUSR1)
    assert calls("p.json", "ranges")["ProfilerStep"] == 2


@pytest.mark.parametrize(
    ("ending", "told"),
    [("os.kill(os.getpid(), 9)", "died first"), ("raise KeyError", "raised KeyError first")],
)
def test_a_dead_rank_is_named(no_gpu, ending, told):
    training(
        before="torch.distributed.init_process_group('gloo'); "
        "model = nn.parallel.DistributedDataParallel(net)",
        inside=f"if index == 4 and os.environ['RANK'] == '1': time.sleep(1); {ending}",
    )
    said = run([*TWO_RANKS, "train.py"], "-o", "p.json", status=1).stderr
    assert re.search(rf"Rank 1 \(process \d+\) {told}", said)
    assert calls("p.rank0.json", "ranges")["ProfilerStep"] == 2
