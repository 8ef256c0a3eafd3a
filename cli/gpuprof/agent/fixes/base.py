"""What fixes share: changing calls, and noting the lines of the program that a patch must edit."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gpuprof.agent import module_tree, stacks
from gpuprof.agent.compiler import is_compiling
from gpuprof.agent.imports import after_import
from gpuprof.protocol import places as kinds
from gpuprof.protocol.settings import Settings

Place = tuple[str, int]  # a file and a line
Arguments = dict[str, Any]
places: dict[str, list[Place]] = {}  # by what is there
_model_hooks: list[Callable[[Any, Settings], None]] = []
_known_models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_makers: dict[int, Place | None] = {}  # by the id of a module or a loader
_REPEATS = 3
_LIGHTNINGS = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")


def find_place(made: object = None) -> Place | None:
    """The program's nearest line, outside the methods of what is being `made`."""
    frame = inspect.currentframe()
    while frame:
        name = frame.f_code.co_filename
        is_inside = made is not None and module_tree.find_first_argument(frame) is made
        if stacks.files[name].is_own and not name.startswith("<") and not is_inside:
            return str(Path(name).absolute()), frame.f_lineno
        frame = frame.f_back
    return None


def note_place(kind: str, place: Place | None = None) -> None:
    if (place := place or find_place()) and place not in places.setdefault(kind, []):
        places[kind].append(place)


_read_signature = functools.cache(inspect.signature)  # torch.compile cannot trace one in a closure


def before(owner: Any, name: str, change: Callable[[Arguments], object]) -> None:
    """Let `change` alter the arguments of each call, by name."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def changed(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        bound = _read_signature(original).bind(*args, **kwargs)
        change(bound.arguments)
        return original(*bound.args, **bound.kwargs)

    setattr(owner, name, changed)


def drop_repeated_calls(owner: Any, name: str, kind: str) -> None:
    """Those that the program itself makes from one line, again and again."""
    original, calls = getattr(owner, name), Counter[Any]()

    @functools.wraps(original)
    def dropped(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        line = caller.f_code, caller.f_lineno
        calls[line] += 1
        if calls[line] < _REPEATS or not stacks.files[caller.f_code.co_filename].is_own:
            return original(*args, **kwargs)
        if calls[line] == _REPEATS:
            note_place(kind)
        return 0

    setattr(owner, name, dropped)


def change_loaders(change: Callable[[Arguments], object]) -> None:
    before(torch.utils.data.DataLoader, "__init__", change)


def change_trainer(change: Callable[[Any], object]) -> None:
    """Alter the TrainingArguments of transformers, before they are checked."""

    def install() -> None:
        owner = sys.modules["transformers.training_args"].TrainingArguments
        before(owner, "__post_init__", lambda given: change(given["self"]))

    after_import("transformers.training_args", install)


def change_lightning(change: Callable[[Arguments], object]) -> None:
    """Alter the arguments of Lightning's Trainer."""

    def install(module: str) -> None:
        before(sys.modules[module].Trainer, "__init__", change)

    for module in _LIGHTNINGS:
        after_import(module, functools.partial(install, module))


def change_generate(**options: Any) -> None:
    def change(given: Arguments) -> None:
        note_place(kinds.GENERATE)
        given["kwargs"] = {**given.get("kwargs", {}), **options}

    name = "transformers.generation.utils"
    after_import(name, lambda: before(sys.modules[name].GenerationMixin, "generate", change))


def on_each_model(hook: Callable[[Any, Settings], None]) -> None:
    """Call it just before a model's first call."""
    _model_hooks.append(hook)


def run_forward_in(model: Any, context: Callable[[], Any]) -> None:
    model.forward = functools.partial(_call_in, context, model.forward)


def note_model(model: Any, job: Settings) -> None:
    if id(model) not in _known_models:
        _known_models[id(model)] = model
        note_place(kinds.MODEL_CALL)
        frames = stacks.walk(inspect.currentframe()).frames
        places.setdefault(
            kinds.LOOP, [(str(Path(file).absolute()), line) for file, line, _ in frames]
        )
        if maker := _makers.get(id(model)):
            note_place(kinds.MODEL, maker)
        for hook in _model_hooks:
            hook(model, job)


def note_makers() -> None:
    def note_maker(given: Arguments) -> None:
        _makers[id(given["self"])] = find_place(given["self"])

    def note_loader(given: Arguments) -> None:
        note_maker(given)
        note_place(kinds.LOADER)

    def note_use(given: Arguments) -> None:
        if maker := _makers.get(id(given["self"])):
            note_place(kinds.USED_LOADER, maker)

    before(torch.nn.Module, "__init__", note_maker)
    change_loaders(note_loader)
    before(torch.utils.data.DataLoader, "__iter__", note_use)
    before(torch.nn.parallel.DistributedDataParallel, "__init__", lambda _: note_place(kinds.DDP))
    change_trainer(lambda _: note_place(kinds.TRAINER))
    change_lightning(lambda _: note_place(kinds.LIGHTNING))


def _call_in(context: Callable[[], Any], forward: Any, *args: Any, **kwargs: Any) -> Any:
    with context():
        return forward(*args, **kwargs)
