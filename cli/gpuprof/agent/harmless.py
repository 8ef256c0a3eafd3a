"""In a trial, libraries that open files natively use the shadow, and nothing is uploaded."""

from __future__ import annotations

import importlib
import os
from functools import partial
from types import SimpleNamespace
from typing import Any

from gpuprof.agent.imports import after_import

# The module that is waited for, the function's path in it, where it takes a file, and if it writes.
_NATIVE = [
    ("torch", "_C.PyTorchFileWriter", 0, "REPLACE"),
    ("torch", "_C.PyTorchFileReader", 0, "READ"),
    ("torch", "UntypedStorage.from_file", 0, "READ"),
    ("torch", "_C.import_ir_module", 1, "READ"),
    ("torch", "jit.RecursiveScriptModule.save", 1, "REPLACE"),
    ("safetensors", "serialize_file", 1, "REPLACE"),
    ("safetensors", "safe_open", 0, "READ"),
    ("sqlite3", "connect", 0, "CONTENT"),
    ("h5py", "File.__init__", 1, "CONTENT"),
]
_UPLOADS = ("create_commit", "preupload_lfs_files", "upload_large_folder", "create_branch")


def install(shadow: Any) -> None:
    for module, path, position, use in _NATIVE:
        after_import(module, partial(_redirect, shadow, module, path, position, use))
    after_import("huggingface_hub.hf_api", _stop_uploads)


def _redirect(shadow: Any, module: str, path: str, position: int, use: str) -> None:
    *parents, name = path.split(".")
    owner = importlib.import_module(module)
    for parent in parents:
        owner = getattr(owner, parent)
    original = getattr(owner, name)

    def locate(file: Any, is_read: bool) -> Any:
        is_path = isinstance(file, (str, os.PathLike)) and not str(file).startswith((":", "file:"))
        return shadow.locate(file, getattr(shadow, "READ" if is_read else use)) if is_path else file

    def redirected(*args: Any, **kwargs: Any) -> Any:
        is_read = module == "h5py" and [*args[2:], kwargs.get("mode", "r")][0] == "r"
        files = [locate(file, is_read) for file in args[position : position + 1]]
        kwargs |= {key: locate(kwargs[key], is_read) for key in {"filename", "f"} & kwargs.keys()}
        return original(*args[:position], *files, *args[position + 1 :], **kwargs)

    is_static = isinstance(owner, type) and not position
    setattr(owner, name, staticmethod(redirected) if is_static else redirected)


def _stop_uploads() -> None:
    """The hub's own switch would stop downloads too."""
    hub: Any = importlib.import_module("huggingface_hub.hf_api")

    def skip(*_args: Any, **_kwargs: Any) -> Any:
        return SimpleNamespace(repo_id="not/uploaded", pr_url=None, oid="")

    for name in (*_UPLOADS, "create_repo"):
        setattr(hub.HfApi, name, skip)
        setattr(hub, name, skip)
