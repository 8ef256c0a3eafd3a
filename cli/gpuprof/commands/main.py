"""The entry point, and the one place where errors become a message and an exit status."""

import gc
import io
import os
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from gpuprof.commands import console
from gpuprof.commands.analyze import analyze
from gpuprof.commands.bench import bench
from gpuprof.commands.cache import cache
from gpuprof.commands.config import config
from gpuprof.commands.diff import diff
from gpuprof.commands.doctor import doctor
from gpuprof.commands.memory import memory
from gpuprof.commands.query import query
from gpuprof.commands.report import report
from gpuprof.commands.roofline import roofline
from gpuprof.commands.run import run
from gpuprof.commands.scrub import scrub
from gpuprof.commands.summary import summary
from gpuprof.commands.timeline import timeline
from gpuprof.commands.trigger import trigger
from gpuprof.commands.tune import tune
from gpuprof.commands.whatif import whatif
from gpuprof.errors import GpuprofError
from gpuprof.system import memory_watch
from gpuprof.system.signals import STOP_SIGNALS, signals_handled
from gpuprof.version import VERSION
from gpuprof.wording import is_for_command

_GROUPS = {
    "Profile your job": [run, trigger, doctor, config],
    "Make it faster": [analyze, tune, whatif, roofline, memory],
    "Read and share a trace": [summary, query, timeline, report, scrub, cache],
    "Gate a pull request": [diff, bench],
}


class _Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{c.name:{width}}", c.get_short_help_str(80)) for c in commands]
                )

    def invoke(self, ctx: click.Context) -> Any:
        ctx.call_on_close(partial(is_for_command.reset, is_for_command.set(True)))
        try:
            with signals_handled(STOP_SIGNALS, _stop):
                return super().invoke(ctx)
        except GpuprofError as error:
            memory_watch.end_if_out_of_memory(error.__cause__)
            console.fail(error)
            ctx.exit(error.status)
        except BrokenPipeError:
            raise  # click ends quietly when a pager or `head` has had enough
        except OSError as error:
            memory_watch.end_if_out_of_memory(error)
            place = error.filename or "Cannot go on"
            console.fail(GpuprofError(f"{place}: {error.strerror or error}."))
            ctx.exit(1)


def _stop(number: int) -> NoReturn:
    raise SystemExit(128 + number)  # unwinds, so that temporary files are removed


@click.group(
    cls=_Group,
    commands=[command for group in _GROUPS.values() for command in group],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="gpuprof")
def cli() -> None:
    """Profile GPU programs, and turn their traces into tables and timelines.

    Start with: gpuprof run resnet
    """


def _fill_closed_streams() -> None:
    """Or the next file to be opened would take a stream's number, and get its text."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("r+"))  # noqa: SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)


def main() -> None:
    _fill_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name must not crash a narrow encoding
    # Imports and parsing make millions of objects and almost no cycles. Looking for those, while
    # running and again at exit, would take a fifth of a short command's time.
    gc.set_threshold(500_000)
    command = cli.commands.get("".join(sys.argv[1:2]))
    reads = command and any(own.name == "strict" for own in command.params)
    try:
        with memory_watch.watched() if reads else nullcontext():
            cli(prog_name="gpuprof")
    finally:
        gc.freeze()
