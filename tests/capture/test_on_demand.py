import os
import signal
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from gpuprof.capture import triggers
from gpuprof.errors import GpuprofError
from support import (
    NSYS_FIRST,
    TORCH_FIRST,
    TWO_RANKS,
    as_json,
    error,
    files,
    invoke,
    logged,
    spawn,
    started,
    wait_until,
)
from user_scripts import HEAD, long_job, script


def list_steps(*profiles):
    steps = as_json("analyze", *profiles, "--strict")["steps"]
    return [[s["name"] for s in steps if s["rank"] == rank] for rank in {s["rank"] for s in steps}]


def select_profiles(result):
    written = map(Path, result.stdout.splitlines())
    return [p for p in written if not p.name.endswith((".conf", ".run.json", "line.json", "-rep"))]


@pytest.mark.parametrize("ranks", [1, 2])
@TORCH_FIRST
def test_two_triggers_give_two_whole_captures(backend, ranks, no_gpu):
    command = [*TWO_RANKS, long_job()[1]] if ranks > 1 else long_job()
    Path("train.1.run.json").write_text("from another job")
    with started("run", "--on-demand", "--backend", backend, "--", *command) as job:
        wait_until(Path("stepping").exists)
        assert [name for name in files() if name.startswith("train.")] == [
            "train.1.run.json",
            "train.py",
        ]
        assert not psutil.Process(job.pid).net_connections("inet")
        for number, steps in ((2, 3), (3, 4)):
            result = spawn("trigger", job.pid, "--steps", steps, cwd="/")
            assert str(Path(f"train.{number}.timeline.json").absolute()) in result.stdout
            first, *others = list_steps(*select_profiles(result))
            assert len(first) == steps
            assert others == [first] * (ranks - 1)
        Path("stop").touch()
        assert job.wait(120) == 0, logged()
    assert not [name for name in files() if name.startswith(".")]


@contextmanager
def started_at_two_paces():
    """Two ranks that do not wait for each other. Rank 1 is the slow one at first."""
    text = """
rank = os.environ["RANK"]
while not os.path.exists(f"stop{rank}"):
    model(data[0][0]), open(f"stepping{rank}", "w")
    time.sleep(0.8 if os.path.exists(f"slow{rank}") else 0.01)
print("stopped", flush=True)
"""
    Path("slow1").touch()
    command = [*TWO_RANKS, script(HEAD + text)[1]]
    with started("run", "--on-demand", "--backend", "nsys", "--", *command) as job:
        wait_until(lambda: Path("stepping0").exists() and Path("stepping1").exists())
        yield job


def count_triggered_steps(job):
    return list(map(len, list_steps(*select_profiles(spawn("trigger", job.pid, "--steps", 3)))))


@pytest.mark.sweep
def test_ranks_that_do_not_wait_for_each_other_are_in_every_capture(nsys, no_gpu):
    with started_at_two_paces() as job:
        assert count_triggered_steps(job) == count_triggered_steps(job) == [3, 3]
        Path("slow1").rename("slow0")
        assert count_triggered_steps(job) == [3, 3]


def test_a_capture_that_nsys_ignores_says_to_trigger_again(nsys, no_gpu):
    with started_at_two_paces() as job:
        assert count_triggered_steps(job) == [3, 3]
        Path("slow1").rename("stop0")
        wait_until(lambda: "stopped" in logged())
        assert "took no part in this one" in spawn("trigger", job.pid, status=1).stderr
        assert count_triggered_steps(job) == [3]


@NSYS_FIRST
def test_a_job_that_ends_during_a_capture_gives_what_there_is(backend):
    with started("run", "--on-demand", "--backend", backend, "--", *long_job()) as job:
        wait_until(Path("stepping").exists)
        with started("trigger", job.pid, "--steps", 10**6) as trigger:
            opened = '"opened": true'
            wait_until(lambda: any(opened in p.read_text() for p in Path().glob(".*/*.status")))
            for _ in range(3):  # so that it holds a whole step
                Path("stepping").unlink()
                wait_until(Path("stepping").exists)
            os.killpg(job.pid, signal.SIGTERM)
            assert (job.wait(120), trigger.wait(120)) == (128 + signal.SIGTERM, 0), logged()
    assert "of the 1,000,000 steps asked for" in logged()
    assert "train.1.timeline.json" in files()


def test_the_oldest_python_waits_too(oldest_python):
    with started("run", "--on-demand", "-o", "p.json", "--", oldest_python, long_job()[1]) as job:
        wait_until(Path("stepping").exists)
        assert len(list_steps(*select_profiles(spawn("trigger", job.pid)))[0]) == 5


def test_the_only_job_needs_no_pid_and_several_are_listed(monkeypatch):
    waiting = [sys.executable, "-c", "input()"]
    with (
        started("run", "--on-demand", "-o", "a.json", "--", *waiting, stdin=-1) as first,
        started("run", "--on-demand", "-o", "b.json", "--", *waiting, stdin=-1) as second,
    ):
        wait_until(lambda: logged().count("gpuprof trigger") == 2)
        said = error("trigger")
        assert all(str(job.pid) in said for job in (first, second))
        # Other tests' jobs may be running too.
        monkeypatch.setattr(triggers, "_find_jobs", lambda: [psutil.Process(first.pid)])
        replies = triggers.trigger(None, 2)
        assert "has not begun a step" in " ".join(next(replies).notes)
        first.communicate(b"\n")
        assert "ended before the capture began" in next(replies).error
    assert "nothing was captured on demand" in logged()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_only_the_owner_can_trigger():
    with triggers.listen() as listener:
        os.seteuid(65534)
        try:
            with pytest.raises(GpuprofError, match="belongs to another user"):
                next(triggers.trigger(os.getpid(), 1))
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(listener.getsockname())
                triggers.send(connection, triggers.Request(1))
        finally:
            os.seteuid(0)
        assert [triggers.accept(listener), triggers.accept(listener)] == [None, None]


def test_refusals():
    assert "is not a `gpuprof run --on-demand`" in error("trigger", os.getpid())
    assert "when the program ends" in error("run", "--on-demand", "-o", "p.nvvp", "--", "true")
    for flags in (["resnet"], ["--whole", "--", "true"], ["--stop-after", "--", "true"]):
        assert "--on-demand" in invoke("run", "--on-demand", *flags, status=2).stderr
