"""The options by which `run` and `tune` name a built-in workload, or a command."""

import functools
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuprof.commands.options import Command

if TYPE_CHECKING:
    from gpuprof.capture.program import Program

_COUNT = click.IntRange(min=1)
_NAMES = ("depth", "batch_size", "image_size", "infer", "amp", "channels_last", "compile")
_OPTIONS = (
    click.argument("target", metavar="resnet | se-resnext | -- COMMAND [ARG]...", nargs=-1),
    click.option("--depth", type=int, help="Workload: 18, 34, 50 (the default), 101 or 152."),
    click.option("--infer", is_flag=True, help="Workload: forward passes only."),
    click.option("--batch-size", type=_COUNT, help="Workload: 64 on a GPU, 2 on a CPU."),
    click.option("--image-size", type=_COUNT, help="Workload: 224."),
    click.option("--amp", is_flag=True, help="Workload: mixed precision."),
    click.option("--channels-last", is_flag=True, help="Workload: NHWC tensors."),
    click.option("--compile", is_flag=True, help="Workload: torch.compile."),
    click.option("--nproc", type=_COUNT, help="Workload: data-parallel processes."),
)


def options(command: Command) -> Command:
    return functools.reduce(lambda f, option: option(f), reversed(_OPTIONS), command)


def choose(given: dict[str, Any], window: dict[str, int]) -> "Program":
    """`window` has a workload's `warmup` and `steps`."""
    from gpuprof.capture.program import DEPTHS, users_own, workload

    target = given["target"]
    name = target[0].lower().replace("_", "-") if target else ""
    if name in DEPTHS and not target[1:]:
        if given["depth"] not in (None, *DEPTHS[name]):
            raise click.UsageError(f"{name} has depths {', '.join(map(str, DEPTHS[name]))}.")
        chosen = {option: given[option] for option in _NAMES}
        return workload(name, chosen | window, processes=given["nproc"] or 1)

    if not target or name in DEPTHS or (not target[1:] and not _may_be_program(target[0])):
        raise click.UsageError(
            "Name one workload (resnet or se-resnext), or give a command after --, "
            f"as in: gpuprof {click.get_current_context().info_name} -- python train.py"
        )
    if misplaced := [o for o in (*_NAMES, "nproc") if given[o]]:
        raise click.UsageError(
            f"--{misplaced[0].replace('_', '-')} is for the built-in workloads. "
            "A command's own options go after --."
        )
    return users_own(target)


def _may_be_program(word: str) -> bool:
    return "--" in sys.argv or bool(shutil.which(word)) or Path(word).exists()
