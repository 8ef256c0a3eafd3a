"""The ways in: injected into a script, or asked for by a program that marks its own steps."""

from __future__ import annotations

import atexit
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gpuprof.agent import fixes, patches
from gpuprof.agent.recorders import watching_backend
from gpuprof.agent.watcher import Watcher
from gpuprof.agent.window import Window
from gpuprof.errors import GpuprofError
from gpuprof.protocol.plan import Plan


def inject() -> None:
    """Follow the plan in a script that knows nothing of it. Runs just after `import torch`."""
    plan = Plan.from_environment()
    if plan is None:
        return
    window = watch(plan, finds_steps=True, marks_phases=True)
    # A launcher has no work of its own, and a spawned child may prove to be a DataLoader worker.
    command = " ".join(getattr(sys, "orig_argv", sys.argv)[:8])
    if plan.whole and not re.search(
        r"--multiprocessing-fork|torchrun|torch\.distributed\.", command
    ):
        window.open()


def own_steps(warmup: int, steps: int) -> Window:
    """A window for a program that calls `step` and marks its own phases, under any profiler."""
    if patches.watcher is not None:  # it was run as any script, and the agent is already in
        patches.watcher.finds_steps = patches.watcher.marks_phases = False
        return patches.watcher.window
    plan = Plan.from_environment() or Plan(watching_backend(), warmup=warmup, steps=steps)
    window = watch(plan, finds_steps=False, marks_phases=False)
    if plan.whole:
        window.open()
    return window


@contextmanager
def block(plan: Plan) -> Iterator[Window]:
    """A window for one block of a program that calls `step` itself."""
    outer = patches.watcher
    if outer is not None and not outer.window.plan.alone:  # it is that of `gpuprof run`
        outer.window.make_way()
    if torch.autograd._profiler_enabled():
        raise GpuprofError("A torch profiler is already running, and there can be only one.")
    if outer is not None:
        outer.window.make_way()
    try:
        yield watch(plan, finds_steps=False, marks_phases=True)
    finally:
        patches.watcher = outer


def watch(plan: Plan, *, finds_steps: bool, marks_phases: bool) -> Window:
    window = Window(plan)
    patches.install()
    if plan.fixes is not None:
        fixes.apply(tuple(plan.fixes.items()))
    patches.watcher = Watcher(window, finds_steps=finds_steps, marks_phases=marks_phases)
    return window


def _at_exit() -> None:
    if patches.watcher is not None:
        patches.watcher.close_at_exit()


def _after_fork() -> None:
    """A child that is forked before any step may be the one that trains."""
    parent = patches.watcher
    if parent is None:
        return
    may_train = parent.finds_steps and not parent.window.status.active
    may_train &= parent.window.waiting
    parent.abandon()
    if may_train:
        watch(parent.window.plan, finds_steps=True, marks_phases=True).status.forked = True


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
