"""Finding steps, phases and modules in a program that says nothing about them."""

from __future__ import annotations

import sys
import threading
import weakref
from dataclasses import dataclass
from typing import Any, Callable, Literal, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from gpuprof.agent import gpu
from gpuprof.agent.evaluation import Evaluations
from gpuprof.agent.fixes import base as fixes
from gpuprof.agent.generation import Generation
from gpuprof.agent.module_names import ModuleNames
from gpuprof.agent.module_tree import has_weights
from gpuprof.agent.pace import Pace
from gpuprof.agent.recorders.operator_ranges import operator_ranges
from gpuprof.agent.standby import Standby
from gpuprof.agent.updates import Updates
from gpuprof.agent.window import Window
from gpuprof.protocol import journal, labels

Kind = Literal["module", "data", "backward", "optimizer", "replay"]
Inputs = tuple[tuple[Any, ...], dict[str, Any]]  # a call's arguments

_LEARNING_STEPS = 3  # for which it watches a program's models, at first and before the window
_PHASES = {
    "module": labels.FORWARD,
    "data": labels.DATA,
    "backward": labels.BACKWARD,
    "optimizer": labels.OPTIMIZER,
    "replay": labels.GRAPH_REPLAY,
}


@dataclass
class _Call:
    kind: Kind
    is_phase: bool
    has_ranges: bool = False
    hook: Any = None
    is_weighed: bool = False  # a recomputation, by the memory that it leaves


class _Caller(NamedTuple):
    """What may end a step, without keeping it alive."""

    kind: Kind
    key: int
    name: str

    @classmethod
    def of(cls, kind: Kind, subject: Any) -> _Caller:
        return cls(kind, id(subject), type(subject).__name__)


class _Nesting(threading.local):
    def __init__(self) -> None:
        self.is_in_module = False
        self.calls: list[_Call] = []


class Watcher:
    """Is told of calls into torch, and turns them into the window's ranges and steps."""

    def __init__(self, window: Window, *, finds_steps: bool, marks_phases: bool) -> None:
        self.window = window
        self.finds_steps = finds_steps
        self.marks_phases = marks_phases
        self._step_on = "optimizer" if window.plan.step_on == "optimizer" else "module"
        self._standby = Standby(window) if window.plan.on_demand else None
        self._pace, self._updates, self._evaluations = Pace(), Updates(), Evaluations()
        self.names, self._generation = ModuleNames(), Generation()
        self.nesting = _Nesting()
        self._models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._began_early = self._step_is_due = False
        self._leader: type | None = None  # the class of the model whose calls end steps
        self._step_kind = journal.PLAIN
        # The phases that were recorded into each CUDA graph, and into the one being recorded.
        self._graphs: weakref.WeakKeyDictionary[Any, list[_Caller]] = weakref.WeakKeyDictionary()
        self._captured: list[_Caller] | None = None

    def wants(self, kind: Kind) -> bool:
        """Outside the window, it turns away all modules but the outermost."""
        return self.window.recording or kind != "module" or not self.nesting.calls

    @property
    def watched_class(self) -> type | None:
        """The modules whose calls it must hear of, since each of those costs a little."""
        window = self.window
        is_far = _LEARNING_STEPS <= window.status.steps_seen < window.first_step - _LEARNING_STEPS
        if self.finds_steps and self._step_on == "module":
            is_timing = window.is_closed or (window.trial and window.waiting and is_far)
            return self._leader if is_timing and not self._standby else torch.nn.Module
        return None if window.is_closed or (window.waiting and is_far) else torch.nn.Module

    @property
    def _is_surveying(self) -> bool:
        """A trial's steps are timed, so only its first few are."""
        window = self.window
        is_timing = window.trial and window.status.steps_seen > _LEARNING_STEPS
        return not (window.is_closed or is_timing)

    def enter(self, kind: Kind, subject: Any, inputs: Inputs, *, has_closure: bool = False) -> None:
        if self.window.waiting and torch.utils.data.get_worker_info() is not None:
            self.abandon()
        if self._began_early and kind == "optimizer" and not _is_in_backward():
            self._start_again()
        is_phase = self._is_phase(kind, subject)
        if is_phase and self._captured is not None:  # it does not run until it is replayed
            self._captured.append(_Caller.of(kind, subject))
            is_phase = False
        if is_phase and self.finds_steps and not _is_in_backward():
            self._begin_phase(kind)
        if is_phase and self.window.plan.memory and self.window.notebook:
            self.window.notebook.residents.note(subject)
        survey, is_weighed = self.window.timekeeper.survey, False
        if is_phase and self._is_surveying:
            survey.note_phase(kind, subject)
            if kind == "module" and self.window.plan.fixes is not None:
                fixes.note_model(subject, survey.settings)
        elif not is_phase and self._name_recompute(kind):
            survey.settings.recomputes = True
            if is_weighed := self.window.waiting:  # inside the window, that would cost too much
                survey.begin_recomputing()
        names = []
        if self.marks_phases:
            phase = self._name_phase(kind, subject) if is_phase else self._name_recompute(kind)
            # An optimizer that has a closure runs the other phases first: see `wrap_closure`.
            if phase and not has_closure:
                names.append(phase)
        if kind == "module" and is_phase:
            self._generation.note_call(*inputs)
            if stage := self._generation.name_stage(inputs[1]):
                names.append(stage)
                survey.settings.cache = (
                    self._generation.name_cache(inputs[1]) or survey.settings.cache
                )
            self._step_kind = journal.PREFILL if stage == labels.PREFILL else journal.PLAIN
        if kind == "module" and not self.window.is_closed and (label := self.names.label(subject)):
            names.append(label)
        if names:
            self.window.enter(*names, is_phase=is_phase)
        self.nesting.is_in_module = kind == "module"
        self.nesting.calls.append(
            _Call(kind, is_phase, bool(names) and self.window.recording, is_weighed=is_weighed)
        )

    def leave(self, subject: Any, *, succeeded: bool) -> None:
        calls = self.nesting.calls
        call = calls.pop()
        self.nesting.is_in_module = bool(calls) and calls[-1].kind == "module"
        self._end_ranges(call)
        if call.is_weighed:
            self.window.timekeeper.survey.end_recomputing()
        if call.hook is not None:
            call.hook.remove()
        if not (call.is_phase and succeeded and self.finds_steps):
            return
        if call.kind == "replay":
            for caller in self._graphs.get(subject, ()):
                self._count(caller, "replays of a CUDA graph that holds")
        elif call.kind != "optimizer" or self._updates.is_completed_by(subject):
            self._count(_Caller.of(call.kind, subject))
            if call.kind == "module" and self._step_is_due:
                self._leader = type(subject)
        elif self._updates.was_corrected and self.window.recording:
            self.window.warn(
                "The optimizer steps several times in one update, and the window opened before "
                "that was clear, so its first steps are uneven. Raise --warmup."
            )
        self._end_step_if_due()

    def wrap_closure(self, closure: Callable[..., Any]) -> Callable[..., Any]:
        """For the optimizer that was just entered: its phase is what follows the closure."""
        calls = self.nesting.calls
        call, depth = calls[-1], 0
        if not (call.is_phase and self.marks_phases and self.window.recording):
            return closure

        def marked(*args: Any, **kwargs: Any) -> Any:
            nonlocal depth
            self._end_ranges(call)
            loss = closure(*args, **kwargs)
            self.window.enter(labels.OPTIMIZER)
            call.has_ranges, depth = self.window.recording, len(calls)
            return loss

        def end_update(*_: Any) -> None:
            if len(calls) <= depth and calls is self.nesting.calls:
                self._end_ranges(call)

        # The phase begins inside torch's own range for the step, so it must end inside it too.
        call.hook = register_optimizer_step_post_hook(end_update)
        return marked

    def note_optimizer(self) -> None:
        """From here on the program is training, and a call of its model is not a whole step."""
        window, plan = self.window, self.window.plan
        if not self.finds_steps or self._step_on != "module" or plan.step_on != "auto":
            return
        if window.status.steps_seen and window.status.opened and not (plan.whole or plan.on_demand):
            self._began_early = True
        else:
            self._step_on, self._pace = "optimizer", Pace()
            window.forget_steps()

    def begin_graph(self, graph: Any) -> None:
        self._captured = self._graphs[graph] = []

    def end_graph(self) -> None:
        self._captured = None

    def close_at_exit(self) -> None:
        self.window.close_at_exit()
        if self._standby is not None and self.window is not self._standby.idle:
            self._standby.idle.close_at_exit()

    def abandon(self) -> None:
        """In a forked child or a DataLoader's worker: the capture is another process's."""
        self._standby = None
        self.window.abandon()

    def _begin_phase(self, kind: Kind) -> None:
        self.window.begin()
        cut_short = None if kind == "optimizer" else self._updates.note_work()
        if cut_short is not None:
            self._count(_Caller.of("optimizer", cut_short))
            self._end_step_if_due()

    def _name_phase(self, kind: Kind, subject: Any) -> str:
        if kind == "backward":
            self._evaluations.note_backward()
        elif kind == "optimizer":
            self._evaluations.note_update()
        elif kind == "module" and self._evaluations.is_evaluation(subject):
            return labels.EVALUATION
        return _PHASES[kind]

    def _name_recompute(self, kind: Kind) -> str:
        """Checkpointing calls modules again during the backward pass, perhaps on another thread."""
        calls = self.nesting.calls
        is_outermost = kind == "module" and not (calls and calls[-1].kind == "module")
        return labels.RECOMPUTE if is_outermost and _is_in_backward() else ""

    def _end_ranges(self, call: _Call) -> None:
        if call.has_ranges:
            self.window.leave()
        call.has_ranges = False

    def _count(self, caller: _Caller, source: str = "calls of") -> None:
        status = self.window.status
        if caller.kind == self._step_on and self._pace.ends_step(caller.key):
            method = ".step" if caller.kind == "optimizer" else ""
            status.step_source = f"{source} {caller.name}{method}"
            status.idle_optimizer, self._step_is_due = False, True
            if self._pace.was_corrected and self.window.recording:
                self.window.warn(
                    "Several models or optimizers take turns, and the window opened before their "
                    "order was clear, so its first steps are uneven. Raise --warmup."
                )
        elif caller.kind == "module" and not status.steps_seen:
            status.idle_optimizer = self._step_on == "optimizer"

    def _end_step_if_due(self) -> None:
        # An optimizer may step from a hook, and a profiler started inside autograd would crash.
        if not self._step_is_due or _is_in_backward():
            return
        self._step_is_due = False
        if gpu.is_capturing_graph():  # by other means than torch's
            return
        if operator_ranges.is_paused:
            operator_ranges.end()
        window, kind = self.window, self._step_kind if self._step_on == "module" else journal.PLAIN
        was_last = window.step(kind)
        if self._standby is not None:
            self.window = self._standby.choose_window(window)
        elif window.plan.stop_after and window.status.steps_captured and window.is_settled:
            gpu.finish_work()
            raise SystemExit(0)
        elif was_last and not (window.status.rank or window.plan.stop_after or window.trial):
            print("gpuprof: steps captured. Ctrl-C from now on loses nothing.", file=sys.stderr)

    def _start_again(self) -> None:
        """The window opened on an evaluation that came before the training."""
        self._began_early = False
        if not self.window.recorder.is_torch_profiler:
            self.window.warn(
                "The captured steps are calls of a model from before its optimizer was made. "
                "To capture the training, add --step-on optimizer."
            )
            return
        self.window.close()
        self.window.timekeeper.stop()
        self.window.status.file(self.window.plan.folder, "trace").unlink(missing_ok=True)
        self.window = Window(self.window.plan)
        self._step_on, self._pace = "optimizer", Pace()

    def _is_phase(self, kind: Kind, subject: Any) -> bool:
        calls = self.nesting.calls
        if kind in ("data", "optimizer"):  # an optimizer may wrap another, and a loader another
            return all(call.kind != kind for call in calls)
        if kind == "backward":  # checkpointing has its own, perhaps on autograd's thread
            return not _is_in_backward() and all(call.kind != kind for call in calls)
        is_outermost = all(call.kind == "optimizer" for call in calls) and not _is_in_backward()
        # Transforms and losses are modules too, but hold no weights.
        return is_outermost and (kind == "replay" or self._is_model(subject))

    def _is_model(self, module: Any) -> bool:
        if self._models.get(id(module)) is module:
            return True
        if is_model := isinstance(module, torch.jit.ScriptModule) or has_weights(module):
            self._models[id(module)] = module
        return is_model


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
