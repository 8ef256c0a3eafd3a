import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support import GPUPROF, TORCH_FIRST, executable, files, spawn, tables
from user_scripts import training

# In its fourth step, the second of the window, it starts a stubborn child and waits.
STALL = (
    "if index == 3: import subprocess; "
    "subprocess.Popen(['sh', '-c', 'trap \"\" TERM; sleep 600'], start_new_session=True); "
    "print('stalled', flush=True); time.sleep(600)"
)


def interrupted(command, number, *flags):
    """Signal gpuprof's process group, as a terminal does. Returns its status and survivors."""
    arguments = [*GPUPROF, "run", "--warmup", "2", "-o", "p", *flags, "--", *map(str, command)]
    Path("tmp").mkdir()
    with subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"TMPDIR": str(Path("tmp").absolute())},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"stalled\n"
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        process.communicate(timeout=120)
    return process.returncode, [member for member in family if member.is_running()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@TORCH_FIRST
def test_a_signal_keeps_the_capture_and_leaves_nothing_behind(backend, number):
    status, survivors = interrupted(training(inside=STALL, workers=1), number, "--backend", backend)
    assert (status, survivors) == (128 + number, [])
    assert not [name for name in files() if name.startswith(".")]
    assert not [name for name in files("tmp") if "gpuprof" in name or name.endswith(".qdstrm")]
    ranges = tables("p.timeline.json")["ranges"]
    assert (ranges["ProfilerStep"]["calls"], ranges["forward"]["calls"]) == (1, 2)


@TORCH_FIRST
def test_a_capture_outlives_its_shell_wrapper_and_replaces_no_whole_profile(backend):
    wrapper = executable("go.sh", f"#!/bin/sh\n{' '.join(training(inside=STALL))}\necho done\n")
    (old := Path("p.json" if backend == "torch" else "p.sqlite")).write_text("old")
    _, survivors = interrupted([wrapper], signal.SIGTERM, "-o", old, "--force")
    assert (survivors, old.read_text()) == ([], "old")
    assert tables("p.partial.timeline.json")["ranges"]["ProfilerStep"]["calls"] == 1


@pytest.mark.parametrize(("ending", "status"), [("raise ValueError", 1), ("os._exit(5)", 5)])
def test_a_crash_inside_the_window_keeps_the_capture(ending, status):
    command = training(inside=f"if index == 4: {ending}")
    result = spawn("run", "--warmup", 2, "-o", "p.json", "--", *command, status=status)
    assert f"failed with exit status {status}" in result.stderr
    assert tables("p.json")["ranges"]["ProfilerStep"]["calls"] == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_handler_behind_a_wrapper_hears_a_signal_once_and_has_time_to_finish(number):
    handler = f"signal.signal({int(number)}, lambda *_: print('heard', file=log, flush=True))"
    wait = "if index == 3: print('stalled', flush=True); time.sleep(5); print('saved', file=log)"
    command = training(
        before=f"log = open('log', 'w'); {handler}", inside=wait, after="log.close()"
    )
    wrapper = executable("go.sh", f"#!/bin/sh\n{' '.join(command)}\necho done\n")
    interrupted([wrapper], number, "--backend", "torch")
    assert Path("log").read_text().split() == ["heard", "saved"]


def test_a_handler_that_raises_waits_until_the_capture_is_saved():
    disturb = """
def fail(*_):
    raise RuntimeError("a worker died")
signal.signal(signal.SIGCHLD, fail)
stop = torch.profiler.profile.stop_trace
torch.profiler.profile.stop_trace = lambda self: (signal.raise_signal(signal.SIGCHLD), stop(self))
"""
    command = training(before=disturb, inside="if index == 4: signal.raise_signal(signal.SIGTERM)")
    spawn("run", "--warmup", 2, "-o", "p.json", "--", *command, status=128 + signal.SIGTERM)
    assert tables("p.json")["ranges"]["ProfilerStep"]["calls"] == 2
