"""What keeps a trial from changing the user's files, and from reporting to anybody."""

import getpass
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_CONFINE = [sys.executable, "-I", "-S", str(Path(__file__).with_name("confine.py"))]
_STOPS_TRUNCATION = 3  # Landlock's version
# Each tracker's documented switch.
_TRACKERS = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# These homes are often a whole scratch disk, with checkpoints beside the caches.
_CACHES_INSIDE = {
    "TORCH_HOME": ["hub", "kernels"],
    "HF_HOME": ["hub", "datasets", "modules", "xet"],
}


def _list_caches() -> dict[str, str]:
    """Those of compilers and downloads. Not all of ~/.cache, where jobs save checkpoints too."""
    home = Path.home()
    shared = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    usual = {
        "TORCHINDUCTOR_CACHE_DIR": Path(
            tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}"
        ),
        "TRITON_CACHE_DIR": home / ".triton/cache",
        "CUDA_CACHE_PATH": home / ".nv/ComputeCache",
        "TORCH_EXTENSIONS_DIR": shared / "torch_extensions",
        "TORCH_HOME": shared / "torch",
        "HF_HOME": shared / "huggingface",
        "MIOPEN_CUSTOM_CACHE_DIR": shared / "miopen",
        "MIOPEN_USER_DB_PATH": home / ".config/miopen",
        "UV_CACHE_DIR": shared / "uv",
    }
    caches = {name: os.environ.get(name) or str(path) for name, path in usual.items()}
    given = ("HF_HUB_CACHE", "HF_DATASETS_CACHE")
    return caches | {name: os.environ[name] for name in given if os.environ.get(name)}


@dataclass(frozen=True)
class Isolation:
    folder: Path  # the experiment's own
    has_overlay: bool
    landlock: int  # its version, or 0

    @classmethod
    def probe(cls, folder: Path) -> "Isolation":
        """An overlay would hide any mount inside the working folder, and the experiment's own."""
        here = Path.cwd()
        mounts = [Path(mount.mountpoint) for mount in psutil.disk_partitions(all=True)]
        may_cover = not any(here in path.parents for path in (folder, *mounts))
        for has_overlay in (True, False) if may_cover else (False,):
            with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
                command = cls(folder, has_overlay, 0).wrap([], Path(scratch))
                tried = subprocess.run(command, capture_output=True, text=True)
            if not tried.returncode:
                break
        return cls(folder, has_overlay, int(tried.stdout))

    @property
    def gap(self) -> str:
        """The writes that cannot be stopped here, if any."""
        where = " outside the working folder" if self.has_overlay else ""
        writers = (
            "programs other than Python, and native libraries other than torch and safetensors,"
        )
        if Path.cwd().is_relative_to("/dev") and not self.has_overlay:
            return "The working folder is in shared memory, where a job must be able to write."
        if not self.landlock:
            return f"This machine has no Landlock, so {writers} can still change your files{where}."
        if self.landlock < _STOPS_TRUNCATION:
            return (
                f"This machine's Landlock is old, so {writers} can still empty your files{where}."
            )
        return ""

    def wrap(self, command: Sequence[str], scratch: Path) -> list[str]:
        overlay = str(Path.cwd()) if self.has_overlay else None
        settings = {"overlay": overlay, "scratch": str(scratch), "direct": self._list_direct()}
        return [*_CONFINE, json.dumps(settings), *command]

    def list_variables(self, scratch: Path) -> dict[str, str]:
        """A cache that is not there yet lasts only as long as the experiment."""
        (temporary := scratch / "tmp").mkdir()
        caches = {
            name: path if self._is_usable(path) else str(self.folder / name.lower())
            for name, path in _list_caches().items()
        }
        return {
            **_TRACKERS,
            **caches,
            "MLFLOW_TRACKING_URI": f"sqlite:///{temporary}/mlflow.db",
            "TMPDIR": str(temporary),
            "PYTHONDONTWRITEBYTECODE": "1",
            "GPUPROF_SHADOW": os.pathsep.join([str(scratch / "shadow"), *self._list_direct()]),
        }

    def _list_direct(self) -> list[str]:
        """The folders in which anything may write."""
        caches = [
            f"{path}/{part}"
            for name, path in _list_caches().items()
            for part in _CACHES_INSIDE.get(name, [""])
            if self._is_usable(f"{path}/{part}")
        ]
        own = [str(self.folder), *[str(Path.cwd())] * self.has_overlay]
        return ["/proc", "/dev", *(os.path.realpath(path) for path in (*own, *caches))]

    @staticmethod
    def _is_usable(cache: str) -> bool:
        return Path(cache).is_dir() and not Path.cwd().is_relative_to(Path(cache).resolve())
