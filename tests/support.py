"""Ways to call gpuprof."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

import gpuprof
from gpuprof.commands.main import cli

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
GPUPROF = [sys.executable, "-m", "gpuprof"]
TWO_RANKS = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]

_expected = SHARED / "corpus/expected.json"
EXPECTED = json.loads(_expected.read_text()) if _expected.exists() else {"absent": None}


def invoke(*arguments, status=0, env=None):
    """In this process, which is quick, for commands that launch nothing."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments):
    return json.loads(invoke(*arguments, "--format", "json").stdout)


def tables(*arguments):
    """The summary's tables, each with its rows by name."""
    found = as_json("summary", *arguments)["tables"]
    return {table: {row["name"]: row for row in rows} for table, rows in found.items()}


def error(*arguments):
    return invoke(*arguments, status=1).stderr


def spawn(*arguments, status=0, **options):
    """In a process of its own."""
    command = [*GPUPROF, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@contextmanager
def started(*arguments, **options):
    """In the background, with its output in `gpuprof.log`. Nothing of it outlives the block."""
    with (
        Path("gpuprof.log").open("ab") as log,
        subprocess.Popen(
            [*GPUPROF, *map(str, arguments)],
            stdout=log,
            stderr=log,
            start_new_session=True,
            **{"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)} | options,
        ) as process,
    ):
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                for member in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        member.kill()
            process.kill()


def logged():
    return Path("gpuprof.log").read_text()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, logged()
        time.sleep(0.002)
    return result


def calls(source, table):
    return {name: row["calls"] for name, row in tables(source)[table].items()}


def files(folder="."):
    return sorted(path.name for path in Path(folder).iterdir() if path.name != "__pycache__")


def contents(folder="."):
    """Of everything below it."""
    paths = (path for path in Path(folder).rglob("*") if "__pycache__" not in path.parts)
    return {str(p): (p.lstat().st_mode, p.is_file() and p.read_bytes()) for p in paths}


def executable(path, text):
    path = Path(path).absolute()
    path.write_text(text)
    path.chmod(0o755)
    return path


def sample_of(cases, every):
    """For `parametrize`: the cases between every so many run only with `-m sweep`."""
    return [
        pytest.param(c, marks=[pytest.mark.sweep] if n % every else []) for n, c in enumerate(cases)
    ]


def share_of(paths, part):
    """For a test that takes `THIRDS`, of which two run only with `-m sweep`."""
    return sorted(paths)[part::3]


THIRDS = pytest.mark.parametrize("part", sample_of(range(3), 3))
# For a slow test of each back end. The other runs only with `-m sweep`.
TORCH_FIRST = pytest.mark.parametrize("backend", sample_of(["torch", "nsys"], 2), indirect=True)
NSYS_FIRST = pytest.mark.parametrize("backend", sample_of(["nsys", "torch"], 2), indirect=True)


def list_figures(profile):
    """Every number that `summary`, `analyze` and `memory` give, by its place in the JSON."""

    def walk(value, place):
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk(item, f"{place}.{key}")
        elif not isinstance(value, str | None):
            yield place, float(f"{value:.9g}") if isinstance(value, float) else value

    figures = {}
    for question in ("summary", "analyze", "memory"):
        with suppress(gpuprof.GpuprofError):
            figures |= walk(getattr(profile, question)().to_dict(), question)
    assert figures
    return figures
