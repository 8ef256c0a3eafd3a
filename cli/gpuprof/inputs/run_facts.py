"""Reading the `.run.json` that `gpuprof run` leaves beside a profile."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec

from gpuprof.protocol.journal import Journal
from gpuprof.system import lenient

_SUFFIX = re.compile(
    r"(\.timeline)?\.(json|nsys-rep|sqlite|nvvp|nvprof|prof|sql)(\.(gz|zst|xz|bz2))?$"
)
_PROCESS = re.compile(r"\.(rank|pid|part)\d+$")


class Workload(msgspec.Struct, frozen=True):
    batch_size: int | None = None


class RunFacts(msgspec.Struct, frozen=True):
    finished: str | None = None
    versions: dict[str, str | None] = {}
    workload: Workload | None = None
    images_per_s: float | None = None
    journals: list[Journal] = []


def read_beside(profile: Path) -> RunFacts:
    """The ranks of `gpuprof run` share a file, and those of `gpuprof.profile` have one each."""
    stem = _SUFFIX.sub("", profile.name)
    for own in (stem, _PROCESS.sub("", stem)):
        with suppress(OSError, ValueError, RecursionError):
            if (path := profile.with_name(f"{own}.run.json")).is_file():
                return lenient.convert(msgspec.json.decode(path.read_bytes()), RunFacts)
    return RunFacts()
