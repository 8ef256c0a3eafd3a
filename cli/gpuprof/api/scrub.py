"""`Profile.scrub`."""

import getpass
import platform
from contextlib import suppress
from pathlib import Path

from gpuprof.api.shown import Written
from gpuprof.errors import GpuprofError
from gpuprof.inputs import Inputs, join_lists
from gpuprof.inputs.discovery import files_in
from gpuprof.inputs.per_file import Task
from gpuprof.render import timeline
from gpuprof.system.outputs import claim
from gpuprof.trace.index import Index
from gpuprof.trace.scrubbing import Scrubber

REMAINS = (
    "Its host and user names, folders, command lines and environment are gone. It still has the "
    "names of kernels, operators, modules, ranges, threads, source files, packages and functions, "
    "with any other words that your program put in them; shapes and scalar arguments; the GPU's "
    "model; process ids; and the time of the capture."
)


def write_scrubbed(inputs: Inputs, path: Path, *, force: bool) -> Written:
    """Several files go in a folder. Their names are not kept, since many hold the host's."""
    count, users = len(inputs.items), []
    outputs = [path] if count == 1 else [path / f"{number}.json.gz" for number in range(count)]
    if count > 1:
        if path.is_file() or path.suffix in (".json", ".gz"):
            raise GpuprofError(
                f"Each of the {count} profiles gets a file, so name a folder, not {path}."
            )
        path.mkdir(parents=True, exist_ok=True)
    with suppress(KeyError, OSError):  # a container's user may have no name
        users.append(getpass.getuser())
    scrubber = Scrubber([platform.node()], users)
    with claim(outputs, force=force, inputs=files_in(inputs.paths)) as staging:

        def write(index: Index, position: int, _count: int) -> list[Path]:
            output, run = outputs[position], timeline.Run(Index(scrubber.scrub(index.trace)))
            is_packed = output.suffix.lower() == ".gz"
            timeline.write([run], staging.path(output), compress=is_packed, is_lossless=True)
            return [output]

        done = inputs.gather(
            Task(write, join_lists, finds_steps=True, needs_times=False), here=True
        )
        staging.publish({output: staging.path(output) for output in done.result})
    return Written(path, done.warnings)
