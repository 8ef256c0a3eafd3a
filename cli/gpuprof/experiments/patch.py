"""Changes as a person would write them, at the lines that a trial saw, and their patch."""

import ast
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuprof.experiments.source_file import Node, NoSafeEditError, SourceFile
from gpuprof.protocol import places

_CALLEES = {
    places.LOADER: (r"\w*Loader\w*", "the DataLoader"),
    places.OPTIMIZER: (r"Adam|AdamW|SGD|Adagrad", "the optimizer"),
    places.DDP: (r"DDP|DistributedDataParallel", "DistributedDataParallel"),
    places.TRAINER: (r"\w*(Arguments|Config)", "TrainingArguments"),
    places.LIGHTNING: (r"\w*Trainer", "Lightning's Trainer"),
    places.GENERATE: (r"generate", "generate"),
    places.COMPILE: (r"compile", "torch.compile"),
    places.UPLOAD: (r"to|cuda", "each batch's copy to the GPU"),
}

_POSITIONS = {"batch_size": 1, "num_workers": 5}  # among a DataLoader's arguments


class Patch:
    def __init__(
        self,
        seen: Mapping[str, Sequence[tuple[str, int]]],
        script: str | None,
        command: Sequence[str],
    ) -> None:
        """`seen` has the places of each kind."""
        self._seen, self._command = seen, command
        self.script = script
        self._files: dict[Path, SourceFile] = {}

    def add(self, change: "Change") -> bool:
        """False, and nothing is added, if there is no safe edit."""
        kept = {file: len(file.edits) for file in self._files.values()}
        try:
            change.edit(self)
            self.render()
        except NoSafeEditError:
            for file in self._files.values():
                del file.edits[kept.get(file, 0) :]
            return False
        return True

    def render(self) -> dict[Path, bytes]:
        return {path: file.render() for path, file in self._files.items() if file.edits}

    @property
    def root(self) -> Path:
        """The folder in which it is applied."""
        paths, here = list(self.render()), Path.cwd()
        is_here = all(path.is_relative_to(here) for path in paths)
        return here if is_here else Path(os.path.commonpath([path.parent for path in paths]))

    def render_diff(self) -> bytes:
        return b"".join(self._files[path].render_diff(self.root) for path in sorted(self.render()))

    def open(self, name: str) -> SourceFile:
        path = Path(name).resolve()
        if path not in self._files:
            self._files[path] = SourceFile(path)
        return self._files[path]

    def list_statements(self, kind: str) -> Iterator[tuple[SourceFile, ast.stmt]]:
        if not self._seen.get(kind):
            raise NoSafeEditError
        for name, line in self._seen[kind]:
            yield self.open(name), self.open(name).find_statement(line)

    def find_calls(self, kind: str, callee: str) -> list[tuple[SourceFile, ast.Call]]:
        """Of loaders, those that a trial used. A framework may have used its own copies of them."""
        for own in (places.USED_LOADER, kind) if kind == places.LOADER else (kind,):
            lines = [(self.open(name), line) for name, line in self._seen.get(own, ())]
            if calls := [(f, call) for f, line in lines for call in f.find_calls(callee, line)]:
                return calls
        raise NoSafeEditError

    def set_argument(self, file: SourceFile, call: ast.Call, name: str, value: str) -> None:
        """A value from argparse is changed in its default, if nothing else can use it."""
        given = next((keyword.value for keyword in call.keywords if keyword.arg == name), None)
        wanted = given.attr if isinstance(given, ast.Attribute) else ""
        for option in file.find_calls("add_argument"):
            flags = [str(flag.value) for flag in option.args if isinstance(flag, ast.Constant)]
            if wanted not in [flag.lstrip("-").replace("-", "_") for flag in flags]:
                continue
            starts = tuple(flag if len(flag) == 2 else f"{flag}=" for flag in flags)
            if any(word in flags or word.startswith(starts) for word in self._command):
                raise NoSafeEditError
            keywords = {keyword.arg for keyword in option.keywords}
            if "default" in keywords and "action" not in keywords and file.has_one_use(wanted):
                file.set_argument(option, "default", value)
                return
        file.set_argument(call, name, value)


@dataclass(frozen=True)
class Change:
    text: str  # what to do, for a person
    edit: Callable[[Patch], None]

    def __add__(self, other: "Change") -> "Change":
        def edit(patch: Patch) -> None:
            self.edit(patch)
            other.edit(patch)

        return Change(f"{self.text}, and {other.text}", edit)

    def otherwise(self, other: "Change") -> "Change":
        def edit(patch: Patch) -> None:
            if not patch.add(self):
                other.edit(patch)

        return Change(self.text, edit)


def by_hand(text: str) -> Change:
    def edit(_patch: Patch) -> None:
        raise NoSafeEditError

    return Change(text, edit)


def set_arguments(kind: str, **values: object) -> Change:
    callee, title = _CALLEES[kind]
    texts = {name: repr(value).replace("'", '"') for name, value in values.items()}

    def edit(patch: Patch) -> None:
        calls = patch.find_calls(kind, callee)
        if kind == places.UPLOAD:
            calls = [own for own in calls if "cpu" not in own[0].quote(own[1]).rpartition("(")[2]]
            # Which of two destinations is the host is unknown, and a copy there needs its wait.
            targets = {
                (file, call.lineno, *map(ast.unparse, call.args[:1])) for file, call in calls
            }
            if len(targets) > len({own[:2] for own in targets}):
                raise NoSafeEditError
        for file, call in calls:
            # Such a dictionary may hold the argument already. That of `generate` is its inputs.
            if kind != places.GENERATE and any(not keyword.arg for keyword in call.keywords):
                raise NoSafeEditError
            for name, text in texts.items():
                if (position := _POSITIONS.get(name, len(call.args))) < len(call.args):
                    file.replace(call.args[position], text)
                else:
                    patch.set_argument(file, call, name, text)
            for keyword in call.keywords if "fused" in texts else ():
                if keyword.arg == "foreach":  # which torch refuses beside it
                    file.replace(keyword.value, "False")

    return Change(f"give {title} `{', '.join(f'{n}={t}' for n, t in texts.items())}`", edit)


def remove_calls(callee: str, text: str) -> Change:
    def edit(patch: Patch) -> None:
        for file, call in patch.find_calls(places.NEEDLESS_CALL, callee):
            file.remove(call)

    return Change(f"remove {text}", edit)


def unset_variable(name: str) -> Change:
    def edit(patch: Patch) -> None:
        if name in os.environ or not patch.script:
            raise NoSafeEditError
        file = patch.open(patch.script)
        settings = [
            node
            for node in ast.walk(file.tree)
            if isinstance(node, ast.Assign)
            and ast.unparse(node.targets[0]).endswith(f"environ[{name!r}]")
        ]
        if not settings:
            raise NoSafeEditError
        for setting in settings:
            file.remove(setting)

    return Change(f"unset `{name}`", edit)


def call_on_model(method: str) -> Change:
    def edit(patch: Patch) -> None:
        for file, made in patch.list_statements(places.MODEL):
            if not isinstance(made, ast.Assign) or not isinstance(
                made.targets[0], ast.Name | ast.Attribute
            ):
                raise NoSafeEditError
            if not _is_model_itself(made.value):
                raise NoSafeEditError
            if "torch." in method:
                file.require_import("torch")
            file.insert(made, f"{file.quote(made.targets[0])}.{method}", is_after=True)

    return Change(f"call `model.{method}` once it is made", edit)


def _is_model_itself(value: ast.expr) -> bool:
    """Unlike a list of models, or a trainer that is given one."""
    calls = [ast.unparse(own.func) for own in ast.walk(value) if isinstance(own, ast.Call)]
    classes = [
        name
        for name in calls
        if re.search(r"(^|\.)[A-Z]\w*$", name) and not name.endswith("Config")
    ]
    holds_modules = not classes[1:] or re.search("Sequential|DDP|Parallel|nn\\.", classes[0])
    return isinstance(value, ast.Call) and bool(holds_modules)


def insert_before_loop(line: str) -> Change:
    def edit(patch: Patch) -> None:
        # A framework's loop is inside the outermost line.
        every = list(patch.list_statements(places.LOOP))
        loops = [(file, loop) for file, own in every if (loop := file.find_outermost_loop(own))]
        file, statement = (loops or every)[-1]
        file.require_import(line.partition(".")[0])
        file.insert(statement, line, is_after=False)

    return Change(f"add `{line}` before the loop", edit)


def wrap_model_call(context: str) -> Change:
    def edit(patch: Patch) -> None:
        for file, statement in patch.list_statements(places.MODEL_CALL):
            file.require_import("torch")
            file.wrap(statement, context)

    return Change(f"call the model under `with {context}:`", edit)


def call_without_checkpoint() -> Change:
    def edit(patch: Patch) -> None:
        for file, call in patch.find_calls(places.CHECKPOINT, "checkpoint"):
            if not call.args or not isinstance(
                call.args[0], ast.Name | ast.Attribute | ast.Subscript | ast.Call
            ):
                raise NoSafeEditError
            own = [
                keyword for keyword in call.keywords if keyword.arg not in places.CHECKPOINT_OPTIONS
            ]
            arguments = ", ".join(file.quote(node) for node in list[Node]([*call.args[1:], *own]))
            file.replace(call, f"{file.quote(call.args[0])}({arguments})")

    return Change("call the blocks directly, without `checkpoint`", edit)
