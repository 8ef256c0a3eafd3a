"""Results go to stdout; progress, warnings and errors to stderr."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from gpuprof.errors import GpuprofError
from gpuprof.render.safe import for_terminal
from gpuprof.system import progress

if TYPE_CHECKING:
    from gpuprof.analysis.diff.gate import Gate

_LOG_LINES = 30


def show(answer: Any, form: str, **options: object) -> None:
    """A result of the API's, after its warnings."""
    warn(answer.warnings)
    result(answer.render(form, **options))


def result(text: str) -> None:
    if text:
        click.echo(text, color=_colour())


def say(message: str) -> None:
    _tell(for_terminal(message))


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        _labelled("Warning:", "yellow", message)


def fail(error: GpuprofError) -> None:
    for line in error.log.splitlines()[-_LOG_LINES:]:
        say(line)
    _labelled("Error:", "red", str(error))


def close_gates(gates: "Iterable[Gate]", status: int) -> None:
    """End with the status, and with why, unless it is 0."""
    from gpuprof.render.gates import describe_gate

    if status:
        failed = dict.fromkeys(describe_gate(gate) for gate in gates if gate.status)
        raise GpuprofError(" ".join(failed), status=status)


def confirm(risk: str) -> bool:
    """False where nobody can be asked."""
    return sys.stdin.isatty() and click.confirm(f"{risk} Go on?", err=True)


def suggest(*command: object) -> None:
    say(f"Next: {shlex.join(map(str, command))}")


@contextmanager
def working(message: str) -> Iterator[None]:
    """A progress bar, where somebody is watching."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(for_terminal(message), total=None)
        # Reading ends before the work on what was read does, so the bar never quite fills.
        with progress.heard_by(lambda share: bar.update(task, total=1.05, completed=share)):
            yield


def _labelled(label: str, colour: str, message: str) -> None:
    _tell(f"{click.style(label, fg=colour)} {for_terminal(message)}")


def _tell(text: str) -> None:
    """A result is not lost because nobody takes the remarks on it."""
    try:
        click.echo(text, err=True, color=_colour())
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _colour() -> bool | None:
    return False if os.environ.get("NO_COLOR") else None  # None: only in a terminal
