"""What every result can do: print itself, show in a notebook, and give its JSON."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from gpuprof.errors import GpuprofError
from gpuprof.protocol.choices import FORMATS
from gpuprof.render.safe import measure_width
from gpuprof.wording import is_for_command


class Shown:
    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def warnings(self) -> Sequence[str]: ...

    def render(self, form: str = "table") -> str:
        """As the command would print it: `table`, `json`, `csv`, `markdown`, or else `html`."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The command's JSON."""
        return dict(json.loads(self.render("json")))

    def _lay_out(
        self, render: Callable[..., str], form: str, width: int | None, **options: Any
    ) -> str:
        check_choice("form", form, (*FORMATS, "html"))
        text = render(self, self.warnings, form, width=width or measure_width(), **options)
        return click.unstyle(text) if form == "table" and not is_for_command.get() else text

    def __str__(self) -> str:
        return self.render()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        doubts = "".join(f"<p><i>Warning: {escape(warning)}</i></p>" for warning in self.warnings)
        return f"<div>{self.render('html')}{doubts}</div>"


class Written(msgspec.Struct, frozen=True):
    """A file that gpuprof wrote. It can be given wherever a path can."""

    path: Path
    warnings: list[str]

    def __fspath__(self) -> str:
        return str(self.path)


def check_choice(
    parameter: str, value: object, allowed: Collection[str], shown: Iterable[str] = ()
) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise GpuprofError(
            f"{parameter} is {value!r}. Use one of {', '.join(dict.fromkeys(shown or allowed))}."
        )
