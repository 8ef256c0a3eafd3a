"""Taking host names, user names, folders and command lines out of a trace."""

import re
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

import msgspec
import polars as pl

from gpuprof.protocol import libraries
from gpuprof.protocol.journal import Journal
from gpuprof.trace.classify import stem
from gpuprof.trace.lines import FRAME, is_in_known_package
from gpuprof.trace.model import Name, Trace
from gpuprof.trace.names import renamed
from gpuprof.trace.replays import Replay

_PART = r"[^\s/\\:;,'\"()<>\[\]{}|]+"
# What stands between two slashes may hold more, as `Jo Smith` and `bs=8,lr=2` do.
_FOLDERS = rf"(?:{_PART}(?:[ ,(]{_PART}\)?){{0,4}}[/\\]+)*"
_ROOT = r"(?:(?<![\w)>*/\\])|(?<=->))(?:[A-Za-z]:|[~$]\w*|\.\.?|-[A-Z])?[/\\]+(?!(?:job|device):)"
_PATH = re.compile(
    rf"\b\w+://[^\s'\"<>]+|{_ROOT}{_FOLDERS}{_PART}"
    # A relative one is told from an operator's scope by its file's suffix.
    r"|(?<![\w./\\)-])(?:[\w.=-]+[/\\])+[\w.-]+\.[a-z][a-z0-9]{0,10}(?![\w/\\.-])"
)
_OPTION_VALUE = re.compile(r"(?<=\s)(--[A-Za-z][\w-]*[= ])([^\s\d-]\S*)")
_IN_LIBRARY = re.compile(r"(?:site|dist)-packages[/\\].*|/lib/python\d[\d.t]*/(?!.*-packages/).*")
_FILE = re.compile(r"(.*)[/\\]([^/\\?]+\.[A-Za-z]\w{0,9})")
_USER = re.compile(r"(?:[/\\](?:home|Users)[/\\]+|torchinductor_)([\w.-]+)")
_ADDRESS = re.compile(
    r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*|\b\d{1,3}(?:\.\d{1,3}){3}\b"
    r"|\b(?:[23][0-9a-f]{3}|f[cde][0-9a-f]{2})(?::[0-9a-f]{0,4}){2,7}\b"
)
_AS_LETTERS = str.maketrans("0123456789", "abcdefghij")
_LAYER = "TensorRT:"  # its layers have ONNX's names, such as /encoder/0/Conv
_FREE_TEXT = ("range", "mark", "python")  # kinds of span that a program names as it likes


class Scrubber:
    """One serves all the files of a job, so that a folder has the same number in each."""

    def __init__(self, hosts: Iterable[str], users: Iterable[str]) -> None:
        self._words = {**dict.fromkeys(users, "user")}
        self._numbers: dict[str, int] = {}
        for host in hosts:
            self._note_host(host)

    def scrub(self, trace: Trace) -> Trace:
        tables = {f.name: getattr(trace, f.name) for f in fields(Trace) if f.type is pl.DataFrame}
        facts = [
            trace.journals,
            list(trace.thread_names.values()),
            [n.message for n in trace.notices],
        ]
        self._note_host(trace.host or "")
        texts = [*trace.process_names.values(), str(facts)]
        texts += [
            text
            for table in tables.values()
            for column in _list_texts(table)
            for text in column.unique().drop_nulls()
        ]
        self._words |= {user: "user" for text in texts for user in _USER.findall(text)}
        journals, threads, messages = _map_texts(msgspec.to_builtins(facts), self._hide_all)
        replays = _map_texts(msgspec.to_builtins(trace.replays), self._hide_paths)
        return replace(
            trace,
            **{name: self._scrub_table(name, table) for name, table in tables.items()},  # type: ignore[arg-type]
            replays=msgspec.convert(replays, list[Replay]),
            journals=msgspec.convert(journals, list[Journal]),
            thread_names=dict(zip(trace.thread_names, threads, strict=True)),
            notices=tuple(
                replace(n, message=m) for n, m in zip(trace.notices, messages, strict=True)
            ),
            process_names={},  # which are command lines
            host=None,
        )

    def _note_host(self, host: str) -> None:
        self._words |= dict.fromkeys((host, re.sub(r"\.[A-Za-z].*", "", host)), "host")

    def _scrub_table(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        """A user who is called `conv` must not rename kernels and operators."""

        def scrub(column: pl.Series) -> pl.Series:
            def apply(hide: Callable[[str], str]) -> pl.Series:
                return renamed(column.cast(Name), hide).cast(column.dtype).alias(column.name)

            if name == "stacks" or column.name in ("stack", "scalars"):
                return apply(self._hide_all)
            if (name, column.name) == ("spans", "name"):
                return apply(self._hide_all).zip_with(
                    table["kind"].is_in(_FREE_TEXT), apply(self._hide_paths)
                )
            if (name, column.name) == ("totals", "name"):
                return apply(self._hide_all).zip_with(
                    table["table"] == "ranges", apply(self._hide_paths)
                )
            return apply(self._hide_paths)

        return table.with_columns(map(scrub, _list_texts(table)))

    def _hide_all(self, text: str) -> str:
        text = _ADDRESS.sub(
            lambda found: f"address{self._number(found[0])}", self._hide_paths(text)
        )
        text = _OPTION_VALUE.sub(
            lambda found: found[1] + self._invent_name("value", found[2]), text
        )
        for word in sorted(filter(None, self._words), key=len, reverse=True):
            if word.lower() in text.lower():
                whole = rf"(?i)(?<![^\W_]){re.escape(word)}(?![^\W\d_])"
                text = re.sub(whole, self._words[word], text)
        return text

    def _hide_paths(self, text: str) -> str:
        def hide(line: str) -> str:
            frame = FRAME.fullmatch(line)
            if frame and _PATH.match(frame[1]):  # here a path may hold spaces
                return self._hide_path(frame[1]) + line[frame.end(1) :]
            return _PATH.sub(lambda path: self._hide_path(path[0]), line)

        if text.startswith(_LAYER) or not ("/" in text or "\\" in text):
            return text
        return "\n".join(map(hide, text.split("\n")))

    def _hide_path(self, path: str) -> str:
        """A file keeps its name, and paths that differ stay apart."""
        if inside := _IN_LIBRARY.search(path):
            return inside[0]
        if is_in_known_package(path):
            return path
        file = None if "://" in path else _FILE.fullmatch(path)
        hidden = (
            f"folder{self._number(file[1])}/{file[2]}" if file else self._invent_name("path", path)
        )
        return f"site-packages/{hidden}" if libraries.is_installed(path) else hidden

    def _invent_name(self, kind: str, text: str) -> str:
        """Ranges are grouped without their trailing numbers, and must be grouped as before."""
        letters = str(self._number(stem(text))).translate(_AS_LETTERS)
        return f"{kind}_{letters}{'' if stem(text) == text else self._number(text)}"

    def _number(self, text: str) -> int:
        return self._numbers.setdefault(text, len(self._numbers) + 1)


def _list_texts(table: pl.DataFrame) -> list[pl.Series]:
    """But for units, such as B/s."""
    return [c for c in table if c.dtype in (pl.String, Name) and c.name != "unit" and c.count()]


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        # Stacks are keys too. The names of fields have no line or slash.
        return {change(k) if "\n" in k else k: _map_texts(v, change) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
