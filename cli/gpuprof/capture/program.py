"""What is to be profiled: a built-in workload, or the user's own command."""

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuprof.errors import GpuprofError
from gpuprof.system.bundled import WORKLOADS

DEPTHS = {"resnet": (18, 34, 50, 101, 152), "se-resnext": (50, 101, 152)}

_PYTHON = re.compile(r"python|torchrun|accelerate|deepspeed|\.py\b")
_OTHER_GPU_LIBRARY = re.compile(
    r"\b(import|from)\s[\w\s,]*\b(cupy|numba|jax|tensorflow|paddle|pycuda|cuda|cudf|warp|nvtx)\b"
)


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    name: str  # the default stem of its outputs
    built_in: bool = False
    single_process: bool = False

    @property
    def files(self) -> list[Path]:
        """The files that the command names."""
        found = [Path(shutil.which(self.command[0]) or self.command[0])]
        values = (word.partition("=")[2] for word in self.command[1:])  # as in --data=train.json
        found += map(Path, [*self.command[1:], *values])
        return list(filter(_is_file, found))

    def may_use_torch(self) -> bool:
        """A guess from the command and its scripts. It has to come before the launch, because a
        profiler that waits for the agent records nothing of a program that has none."""
        text = " ".join([*self.command, *map(_script_text, self.files)])
        if "torch" in text:
            return True
        return bool(_PYTHON.search(text)) and not _OTHER_GPU_LIBRARY.search(text)


def workload(name: str, options: Mapping[str, object], *, processes: int = 1) -> Program:
    arguments = []
    for option, value in options.items():
        if value is not None and value is not False:
            arguments += [f"--{option.replace('_', '-')}", *([] if value is True else [str(value)])]
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    script = WORKLOADS / f"{name.replace('-', '_')}.py"
    command = (sys.executable, *(launcher if processes > 1 else []), str(script), *arguments)
    return Program(command, name, built_in=True, single_process=processes == 1)


def users_own(command: Sequence[str]) -> Program:
    if shutil.which(command[0]) is None:
        fix = "Check its name and PATH."
        if _is_file(Path(command[0])):
            fix = "Put its interpreter first (`-- python train.py`), or make it executable."
        raise GpuprofError(f"{command[0]} is not a program that can be run. {fix}")
    return Program(tuple(command), _name(command))


def _name(command: Sequence[str]) -> str:
    """Never a whole argument, which may hold a secret."""
    scripts = [word for word in command if re.fullmatch(r"[^-].*\.(py|sh)", word)]
    stems = [Path(word).stem for word in scripts if _is_file(Path(word))]
    stems += re.findall(r"(?:^|[\s/])(\w[\w.-]*)\.(?:py|sh)(?=\s|$)", " ".join(scripts))
    modules = [command[i + 1] for i, word in enumerate(command[:-1]) if word == "-m"]
    is_python = _PYTHON.search(Path(command[0]).name)
    return (stems or (modules[-1:] if is_python else []) or [Path(command[0]).stem])[0]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # an argument too long to be a name
        return False


def _script_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            head = file.read(1 << 18)
    except OSError:
        return ""
    is_script = head.startswith(b"#!") or path.suffix in (".py", ".sh")
    return head.decode(errors="replace") if is_script else ""
