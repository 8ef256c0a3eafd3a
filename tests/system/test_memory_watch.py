"""Under a real limit on memory, a command gives its result or one line."""

import json
import os
import resource
import signal
import subprocess
from functools import partial

import psutil
import pytest

from builders import steps_file
from support import GPUPROF, as_json, logged, spawn, started, wait_until


def limited(mib, kind=resource.RLIMIT_DATA):
    return partial(resource.setrlimit, kind, (mib << 20, mib << 20))


@pytest.mark.parametrize("kind", [resource.RLIMIT_DATA, resource.RLIMIT_AS])
@pytest.mark.parametrize("mib", [80, 130, 300, 600])
def test_a_tight_limit_gives_the_result_or_one_line(kind, mib):
    command = [*GPUPROF, "analyze", steps_file([50] * 2000)]
    result = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=limited(mib, kind), timeout=120
    )
    if result.returncode:
        (line,) = result.stderr.splitlines()
        assert (result.returncode, "of memory" in line or "more memory" in line) == (1, True), line
    else:
        assert "GPU-bound" in result.stdout


def test_a_loose_limit_changes_nothing():
    path, loose = steps_file([50] * 5), limited(3000)
    assert json.loads(
        spawn("analyze", path, "--format", "json", preexec_fn=loose).stdout
    ) == as_json("analyze", path)
    assert "does not exist" in spawn("summary", "none", status=1, preexec_fn=loose).stderr


@pytest.mark.parametrize(("victim", "status"), [("child", 1), ("parent", 128 + signal.SIGTERM)])
def test_the_kernels_kill_is_told_in_a_line_and_a_stop_is_passed_on(victim, status):
    os.mkfifo("pipe")
    with started("summary", "pipe", preexec_fn=limited(3000)) as process, open("pipe", "w"):  # noqa: PTH123
        (child,) = wait_until(psutil.Process(process.pid).children)
        child.kill() if victim == "child" else process.terminate()
        assert process.wait(60) == status
        assert not child.is_running()
    assert ("more memory" in logged()) == (victim == "child")
