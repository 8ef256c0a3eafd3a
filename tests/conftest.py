import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gpuprof.system.tools import find_tool
from support import SHARED

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def _present(thing, what):
    if not thing:
        (pytest.fail if os.environ.get("GPUPROF_TESTS_REQUIRE_ALL") else pytest.skip)(f"no {what}")
    return thing


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUPROF_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # tests run side by side
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture(scope="session")
def nsys():
    return _present(find_tool("nsys"), "nsys")


@pytest.fixture(scope="session")
def nvprof():
    return _present(find_tool("nvprof"), "nvprof")


@pytest.fixture
def ncu(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))  # it copies its rules there
    return _present(find_tool("ncu"), "ncu")


@pytest.fixture(scope="session")
def oldest_python():
    return _present(os.environ.get("GPUPROF_TESTS_OLDEST_PYTHON"), "Python 3.9 with torch 2.1")


@pytest.fixture(scope="session")
def compiler():
    return _present(shutil.which("cc"), "C compiler")


@pytest.fixture
def small_disk():
    """Mounts a real file system of a given size."""
    mounted = []

    def mount(name, size):
        Path(name).mkdir()
        command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "small", name]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("no right to mount a file system")
        mounted.append(Path(name).absolute())
        return mounted[-1]

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="session")
def chromium():
    return _present(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")


@pytest.fixture
def corpus(monkeypatch, tmp_path_factory):
    """The workers share one cache for it, so that each report is exported once."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    monkeypatch.setenv("GPUPROF_CACHE_DIR", str(base / "corpus-cache"))
    _present((SHARED / "corpus").is_dir(), "corpus of real profiles")
    return SHARED / "corpus"


@pytest.fixture
def perfetto_check(corpus):
    return SHARED / "tools/perfetto-check"


@pytest.fixture(params=["torch", "nsys"])
def backend(request):
    """Each back end that captures without a GPU."""
    if request.param == "nsys":
        request.getfixturevalue("nsys")
    return request.param


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
