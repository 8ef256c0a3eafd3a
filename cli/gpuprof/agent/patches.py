"""The few places in torch that are wrapped so that a Watcher hears of calls.

Hooks will not do: global ones draw warnings from torch.compile, those on modules are pickled with
them, and an optimizer's run inside torch's own range for its step. The wrappers stay in, idle.
That of modules is called so often that it is taken out when it is not needed, unless torch.compile
is in use: compiled code would then recompile.
"""

from __future__ import annotations

import functools
import gc
import sys
from typing import Any, Callable

import torch
import torch.fx.traceback

from gpuprof.agent.compiler import is_compiling
from gpuprof.agent.imports import after_import
from gpuprof.agent.stacks import files, walk
from gpuprof.agent.watcher import Inputs, Kind, Watcher
from gpuprof.protocol import settings
from gpuprof.protocol.labels import ANOMALY_STACK

Function = Callable[..., Any]

watcher: Watcher | None = None


def _enter(kind: Kind, subject: Any, inputs: Inputs, has_closure: bool = False) -> Watcher | None:
    current = watcher
    if current is None or not current.wants(kind):
        return None
    current.enter(kind, subject, inputs, has_closure=has_closure)
    return current


def _leave(current: Watcher, subject: Any, succeeded: bool, output: Any = None) -> None:
    trial = current.window.trial
    if output is not None and trial and trial.checks and current.nesting.calls[-1].is_phase:
        trial.checks.note_output(output)
    current.leave(subject, succeeded=succeeded)
    if not current.nesting.calls:
        _module_calls.watch(current.watched_class)


def _watched_call(original: Function) -> Function:
    # torch's stack tracer knows module calls by this function's code, and crashes unless it finds
    # the module in a variable called `self`.
    @functools.wraps(original)
    def watched_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # The compiler must see nothing but the original, so that test comes first.
        if is_compiling() or watcher is None:
            return original(self, *args, **kwargs)
        if watcher.nesting.is_in_module and not _module_calls.is_pinned:
            # Most calls come here, so this does the least that it can.
            window = watcher.window
            label = window.recording and (
                watcher.names.labels.get(id(self)) or watcher.names.label(self)
            )
            if not label:
                return original(self, *args, **kwargs)
            if not files[sys._getframe(1).f_code.co_filename].is_own:
                with window.recorder.make_range(label):
                    return original(self, *args, **kwargs)
            with window.note_line(), window.recorder.make_range(label):
                return original(self, *args, **kwargs)
        current = _enter("module", self, (args, kwargs)) if watcher.wants("module") else None
        if current is None:
            return original(self, *args, **kwargs)
        result, succeeded = None, False
        try:
            result, succeeded = original(self, *args, **kwargs), True
            return result
        finally:
            _leave(current, self, succeeded, result)

    return watched_call


class _ModuleCalls:
    """Which class's `__call__` is wrapped."""

    def __init__(self) -> None:
        self.is_pinned = False
        self._owner: Any = None
        self._wrapper: Any = None
        self._own_call: Any = None  # None if it inherits it

    def watch(self, owner: Any) -> None:
        if owner is self._owner or self.is_pinned:
            return
        if self._owner is not None:
            if vars(self._owner).get("__call__") is not self._wrapper:
                return  # the program has wrapped it in turn, so it must stay
            if self._own_call is None:
                del self._owner.__call__
            else:
                self._owner.__call__ = self._own_call
        self._owner = owner
        if owner is not None:
            self._own_call = vars(owner).get("__call__")
            self._wrapper = _watched_call(owner.__call__)
            owner.__call__ = self._wrapper

    def pin(self) -> None:
        self.watch(torch.nn.Module)
        if not self.is_pinned:
            self.is_pinned = True
            _hide_from_compiler()


_module_calls = _ModuleCalls()


def _watched(kind: Kind, original: Function, *, subject_at: int = 0) -> Function:
    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        subject = args[subject_at] if args[subject_at:] else kwargs.get("optimizer")
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        has_closure = kind == "optimizer" and callable(closure) and not subject_at
        current = _enter(kind, subject, (args, kwargs), has_closure)
        if current is None:
            return original(*args, **kwargs)
        if has_closure and len(args) > 1:
            args = (subject, _wrap_closure(current, closure), *args[2:])
        elif has_closure:
            kwargs["closure"] = _wrap_closure(current, closure)
        succeeded = False
        try:
            result, succeeded = original(*args, **kwargs), True
            return result
        finally:
            _leave(current, subject, succeeded)

    return watched


def _wrap_closure(current: Watcher, closure: Any) -> Function:
    return current.wrap_closure(closure)


def _announce(owner: Any, method: str, tell: Callable[[Watcher, Any], None]) -> None:
    """Tell the watcher, with the method's object, before each call."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def announced(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if watcher is not None:
            tell(watcher, self)
        return original(self, *args, **kwargs)

    setattr(owner, method, announced)


def _count_calls(owner: Any, function: str, name: str) -> None:
    original = getattr(owner, function)

    @functools.wraps(original)
    def counted(*args: Any, **kwargs: Any) -> Any:
        if not is_compiling() and watcher is not None:
            watcher.window.timekeeper.survey.note_call(name)
        return original(*args, **kwargs)

    setattr(owner, function, counted)


def _watch_anomaly_detection() -> None:
    switch, format_stack = torch.set_anomaly_enabled, torch.fx.traceback.format_stack

    @functools.wraps(switch)
    def note_and_switch(*args: Any, **kwargs: Any) -> Any:
        if not is_compiling() and watcher is not None and not torch.is_anomaly_enabled():
            found = watcher.window.timekeeper.survey.settings
            found.anomaly_stack = (
                found.anomaly_stack if found.detects_anomalies else walk(sys._getframe(1)).as_text()
            )
        return switch(*args, **kwargs)

    @functools.wraps(format_stack)
    def mark_and_format() -> Any:
        if watcher is None or not (watcher.window.recording and torch.is_anomaly_enabled()):
            return format_stack()[:-1]
        with watcher.window.recorder.make_range(ANOMALY_STACK):
            return format_stack()[:-1]  # without this frame

    torch.set_anomaly_enabled, torch.fx.traceback.format_stack = note_and_switch, mark_and_format


def _watch_optimizers(family: Any = torch.optim.Optimizer) -> None:
    """Wrap the optimizer classes whose `step` torch has wrapped already."""
    for member in family.__subclasses__():
        step: Any = vars(member).get("step")
        is_ours = getattr(step, "__code__", None) is _watched("optimizer", id).__code__
        if getattr(step, "hooked", False) and not is_ours:
            member.step = _watched("optimizer", step)
        _watch_optimizers(member)


def _hide_from_compiler() -> None:
    global _enter, _leave, _wrap_closure
    dynamo: Any = torch._dynamo
    _enter, _leave, _wrap_closure = map(dynamo.disable, (_enter, _leave, _wrap_closure))
    for wrapper in (_watched_call(id), _watched("data", id)):
        dynamo.eval_frame.skip_code(wrapper.__code__)
    dynamo.eval_frame.skip_code(Watcher.wants.__code__)


def _await_compilation() -> None:
    frames: Any = torch._dynamo.eval_frame
    start = frames.OptimizeContext.__init__

    @functools.wraps(start)
    def pin_and_start(*args: Any, **kwargs: Any) -> None:
        _module_calls.pin()
        start(*args, **kwargs)

    frames.OptimizeContext.__init__ = pin_and_start
    if torch.__version__ < "2.3":
        _watch_optimizers_after(frames.TorchPatcher)
    if getattr(sys.modules["torch._dynamo.utils"], "counters", {}):  # it has compiled already
        _module_calls.pin()


def _watch_optimizers_after(patcher: Any) -> None:
    """At the first torch.compile, torch 2.1 takes the outermost wrapper off each `step`."""
    patch_torch = patcher.patch

    @functools.cache
    def patch() -> None:
        patch_torch()
        _watch_optimizers()

    patcher.patch = staticmethod(patch)


def install() -> None:
    _module_calls.watch(torch.nn.Module)
    _install_once()


@functools.cache
def _install_once() -> None:
    loader: Any = torch.utils.data.dataloader._BaseDataLoaderIter
    loader.__next__ = _watched("data", loader.__next__)
    loaders: Any = torch.utils.data.DataLoader
    loaders.__iter__ = _watched("data", loaders.__iter__)
    torch.autograd.backward = _watched("backward", torch.autograd.backward)

    # torch wraps each optimizer class's `step` with this when its first instance is made.
    optimizer: Any = torch.optim.Optimizer
    wrap_step = optimizer.profile_hook_step
    optimizer.profile_hook_step = staticmethod(lambda step: _watched("optimizer", wrap_step(step)))
    _watch_optimizers()
    # An update that a scaler skips still ends a step.
    scaler: Any = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    scaler.step = _watched("optimizer", scaler.step, subject_at=1)
    _announce(optimizer, "__init__", lambda watcher, _: watcher.note_optimizer())

    graph: Any = torch.cuda.CUDAGraph
    graph.replay = _watched("replay", graph.replay)
    _announce(graph, "capture_begin", Watcher.begin_graph)
    _announce(graph, "capture_end", lambda watcher, _: watcher.end_graph())

    profiler: Any = torch.autograd.profiler
    for owner, method in ((profiler.profile, "_prepare_trace"), (profiler.emit_nvtx, "__enter__")):
        _announce(owner, method, lambda watcher, _: watcher.window.make_way())
    _count_calls(gc, "collect", settings.COLLECT)
    _count_calls(torch.cuda, "empty_cache", settings.EMPTY_CACHE)
    _watch_anomaly_detection()
    after_import("torch._dynamo", _await_compilation)
