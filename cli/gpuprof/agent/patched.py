"""Runs edited copies of the program's files in their place, so that a patch can be timed."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import linecache
import os
import runpy
import sys
from pathlib import Path
from types import CodeType
from typing import Any


def install(listing: str) -> None:
    """`listing` is JSON: the copy of each real path."""
    copies = json.loads(listing)

    def compile_copy(path: Any) -> CodeType | None:
        if not (copy := copies.get(os.path.realpath(path))):
            return None
        text = importlib.util.decode_source(Path(copy).read_bytes())
        linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
        return compile(text, path, "exec", dont_inherit=True)

    def run_copy(event: str, arguments: tuple[Any, ...]) -> None:
        """Python reads its main script in native code, and tells only an audit hook."""
        if event == "cpython.run_file" and (code := compile_copy(arguments[0])):
            main = vars(sys.modules["__main__"])
            main["__file__"] = arguments[0]
            exec(code, main)
            sys.exit()

    loader: Any = importlib.machinery.SourceFileLoader
    runner: Any = runpy  # by which spawned processes run the main script again
    get_code, read_script = loader.get_code, runner._get_code_from_file

    def read_copy(*args: str) -> Any:
        code, found = compile_copy(args[-1]), read_script(*args)
        return (code, found[1]) if code and isinstance(found, tuple) else code or found

    loader.get_code = lambda self, name: compile_copy(self.path) or get_code(self, name)
    runner._get_code_from_file = read_copy
    if any(os.path.realpath(word) in copies for word in sys.argv[:1]):
        sys.addaudithook(run_copy)
