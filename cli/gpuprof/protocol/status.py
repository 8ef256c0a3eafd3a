"""What each profiled process tells gpuprof, in a small file of its own."""

from __future__ import annotations

import json
import os
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Status:
    host: str = field(default_factory=platform.node)
    pid: int = field(default_factory=os.getpid)
    parent: int = field(default_factory=os.getppid)
    rank: int | None = None
    forked: bool = False  # without exec
    active: bool = False  # it loaded data, ran a model or took a step, which a launcher does not
    ready: bool = False  # it has reached the window
    opened: bool = False
    done: bool = False  # it has reached the window's end
    finished: bool = False  # its part of the capture is on disk, or in the profiler's hands
    has_ended_trial: bool = False
    exited_ns: int = 0  # when Python's own shutdown began, if it did
    exception: str = ""  # the type of the one that ended it
    triggered_at: int | None = None  # the step at which it heard of a capture on demand
    is_starter: bool = False  # it started nsys for all the processes
    steps_seen: int = 0
    steps_captured: int = 0
    step_source: str = ""  # what ended each step, in words
    idle_optimizer: bool = False  # a model ran, but its optimizer never stepped
    error: str = ""
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # for .run.json

    @property
    def title(self) -> str:
        return (
            f"Process {self.pid}" if self.rank is None else f"Rank {self.rank} (process {self.pid})"
        )

    @property
    def is_local(self) -> bool:
        return self.host == platform.node()

    @property
    def is_running(self) -> bool:
        """A process on another host is taken to run until it says otherwise."""
        if self.exited_ns or not self.is_local:
            return not self.exited_ns
        try:
            os.kill(self.pid, 0)
        except OSError:
            return False
        return True

    def file(self, folder: str | Path, kind: str) -> Path:
        return Path(folder) / f"{self.host}-{self.pid}.{kind}"

    def save(self, folder: str) -> None:
        self.write(folder, "status", json.dumps(asdict(self)))

    def write(self, folder: str, kind: str, text: str) -> None:
        if not folder:
            return
        with suppress(OSError):  # the program must run on, whatever has become of the disk
            if not Path(folder).exists() and (self.active or self.opened):
                Path(folder).mkdir(0o700, parents=True)  # scripts empty their output folders
            draft = self.file(folder, f"{kind}-draft")
            try:
                draft.write_text(text)
                draft.replace(self.file(folder, kind))
            except OSError:  # on a full disk, the old file's block still has room
                with self.file(folder, kind).open("r+") as file:
                    file.write(text)
                    file.truncate()

    @classmethod
    def all_in(cls, folder: str | Path) -> list[Status]:
        found = []
        with suppress(OSError):
            for path in Path(folder).glob("*.status"):
                with suppress(OSError, ValueError, TypeError):  # deleted, or half written
                    found.append(cls(**json.loads(path.read_text())))
        return sorted(found, key=lambda status: (status.rank or 0, status.host, status.pid))
