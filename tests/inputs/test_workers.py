import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from builders import steps_file
from support import as_json, error


@pytest.fixture
def job():
    Path("job").mkdir()
    for rank in range(20):
        steps_file([100 + rank, 200, 300 + 2 * rank], f"job/rank{rank}.json", loading=30)
    Path("job/rank20.json").touch()
    return {command: as_json(command, "job") for command in ("summary", "analyze")}


def test_local_processes_give_the_same_results(job, monkeypatch):
    monkeypatch.setattr("gpuprof.inputs.workers._count_useful_processes", lambda files: 2)
    assert {command: as_json(command, "job") for command in job} == job
    assert "rank20.json is empty" in job["summary"]["warnings"][0]


def test_a_cluster_gives_the_same_results_though_a_worker_dies_midway(job):
    from distributed import Client, LocalCluster, WorkerPlugin  # which a GPU machine may lack

    class DiesAtItsThirdTask(WorkerPlugin):
        started = 0

        def setup(self, worker):
            self.is_doomed = worker.name == 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing"
            if self.is_doomed and self.started == 3 and not witness.exists():
                witness.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    witness = Path("killed").absolute()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        with Client(cluster) as client:
            client.register_plugin(DiesAtItsThirdTask())
        flags = ["--scheduler", cluster.scheduler_address]
        assert {command: as_json(command, "job", *flags) for command in job} == job
    assert witness.exists()


def test_a_bad_scheduler_address_is_named():
    assert "Cannot reach" in error("summary", steps_file([1]), "--scheduler", "nonsense://")


@pytest.mark.parametrize(
    ("victim", "message"), [("worker", "needs workers"), ("scheduler", "Lost")]
)
def test_a_cluster_that_goes_away_is_an_error(victim, message, monkeypatch):
    from distributed import Client, WorkerPlugin

    class EndsAtFirstTask(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing":
                os.kill(pids[victim], signal.SIGKILL)

    def dask(*arguments):
        common = ["--host", "127.0.0.1", "--scheduler-file", "cluster.json", "--no-dashboard"]
        command = [sys.executable, "-m", "dask", *arguments, *common]
        process = subprocess.Popen(
            [*command, "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL
        )
        running.callback(process.wait)
        running.callback(process.kill)
        return process.pid

    with ExitStack() as running:
        pids = {
            "scheduler": dask("scheduler", "--port", "0"),
            "worker": dask("worker", "--no-nanny"),
        }
        with Client(scheduler_file="cluster.json") as client:
            client.wait_for_workers(1, timeout=60)
            client.register_plugin(EndsAtFirstTask())
            address = client.scheduler.address
        monkeypatch.setattr("gpuprof.inputs.workers._WORKER_WAIT_S", 1)
        assert message in error("summary", steps_file([1]), "--scheduler", address)
