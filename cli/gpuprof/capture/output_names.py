"""The names of a run's files, which share a stem."""

import glob
import itertools
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuprof.protocol.launchers import rank_from_environment
from gpuprof.protocol.status import Status

REPORT_SUFFIX = ".nsys-rep"  # it cannot be cleaned, so it is kept only if it is asked for


@dataclass(frozen=True)
class OutputNames:
    folder: Path
    stem: str
    suffix: str

    @classmethod
    def of(cls, output: Path, suffixes: Sequence[str]) -> "OutputNames":
        """Split a name at one of the suffixes, or else give it the first."""
        for suffix in suffixes:
            if output.name.lower().endswith(suffix) and len(output.name) > len(suffix):
                return cls(output.parent, output.name[: -len(suffix)], suffix)
        return cls(output.parent, output.name, suffixes[0])

    def _with(self, ending: str) -> Path:
        return self.folder / f"{self.stem}{ending}"

    @property
    def profile(self) -> Path:
        return self._with(self.suffix)

    @property
    def export(self) -> Path:
        return self._with(".sqlite")

    @property
    def timeline(self) -> Path:
        return self._with(".timeline.json")

    @property
    def config(self) -> Path:
        return self._with(".conf")

    @property
    def facts(self) -> Path:
        return self._with(".run.json")

    def tagged(self, tag: str) -> "OutputNames":
        return replace(self, stem=f"{self.stem}.{tag}") if tag else self

    def assign(self, processes: Sequence[Status | None], *, several: bool) -> list["OutputNames"]:
        """The names for each process's profile, in a job that has one or `several`."""
        assigned: list[OutputNames] = []
        for index, process in enumerate(processes):
            own = self.tagged(f"pid{process.pid}" if process else f"part{index + 1}")
            if process and process.rank is not None:
                ranked = self.tagged(f"rank{process.rank}")
                own = own if ranked in assigned else ranked
            assigned.append(own if several else self)
        return assigned

    def existing_per_process(self) -> list[Path]:
        """Profiles like `train.rank0.json`, whose number cannot be known before the run."""
        pattern = re.compile(rf"{re.escape(self.stem)}\.(rank|pid)\d+{re.escape(self.suffix)}")
        found = self.folder.glob(f"{glob.escape(self.stem)}.*")
        return sorted(path for path in found if pattern.fullmatch(path.name))

    def unused(self, tag: str) -> "OutputNames":
        """`train.partial`, or else `train.partial2`, and so on."""
        tags = (f"{tag}{number if number > 1 else ''}" for number in itertools.count(1))
        candidates = map(self.tagged, tags)
        return next(c for c in candidates if not any(c.folder.glob(f"{glob.escape(c.stem)}.*")))


def node_tag(command: Sequence[str]) -> str:
    """What sets this gpuprof's files apart, when a job runs one on each node or for each rank."""
    text = " ".join(command)
    if given := re.search(r"--(?:node|machine)[-_]rank[= ](\d+)", text):
        return f"node{given[1]}"
    for variable in ("NODE_RANK", "PET_NODE_RANK"):
        if os.environ.get(variable, "").isdecimal() and "LOCAL_RANK" not in os.environ:
            return f"node{os.environ[variable]}"
    if (rank := rank_from_environment()) is not None:
        return f"task{rank}"
    if re.search(r"--nnodes[= ](?!1(:1)?(\s|$))", text):
        return platform.node().partition(".")[0]
    return ""
