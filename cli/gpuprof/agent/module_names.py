"""Qualified names, such as `layer3.2.conv1`, for the modules that a program calls."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import torch

from gpuprof.agent import module_tree
from gpuprof.agent.module_tree import children
from gpuprof.protocol.labels import CLASS_SEPARATOR, MODULE_PREFIX

# Attributes by which DistributedDataParallel, FSDP, torch.compile and the like hold a model.
_WRAPPING = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


class ModuleNames:
    """Names are kept here, not on the modules, so that nothing of gpuprof's is saved with them."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self.labels: dict[int, str] = {}  # those given so far, by the module's id
        # DataParallel makes shallow copies at each step, which share their original's hooks.
        self._of_replicas: dict[int, str] = {}

    def label(self, module: Any) -> str:
        """The name of its range. What the compiler makes of a model has none."""
        label = f"{MODULE_PREFIX}{self.of(module)}{CLASS_SEPARATOR}{_class_name(module)}"
        if isinstance(module, torch.fx.GraphModule) and not module_tree.has_weights(module):
            label = ""
        if id(module) in self._names:
            self.labels[id(module)] = label
        return label

    def of(self, module: Any) -> str:
        if vars(module).get("_is_replica"):
            return self._of_replicas.get(id(module._forward_hooks), _class_name(module))
        if id(module) not in self._names:
            self._learn(module_tree.owner_of(module))
        return self._names[id(module)]

    def _learn(self, root: Any) -> None:
        """Name a module that belongs to no known one, and everything in it."""
        members = [(module, _unwrapped(root, path)) for path, module in module_tree.members(root)]
        if len(members) == 1:  # perhaps made on the spot, like nn.ReLU()(x)
            self._name(root, _class_name(root))
            return
        for module, _ in members:  # any that ran alone before now takes its place in the whole
            self._names.pop(id(module), None)
        taken = set(self._names.values())
        *wrappers, model = (module for module, path in members if not path)
        title = _class_name(model)
        titles = itertools.chain([title], (f"{title}#{n}" for n in itertools.count(2)))
        title = next(candidate for candidate in titles if candidate not in taken)
        # A second model, such as a discriminator, may use the first one's names.
        prefix = f"{title}." if taken.intersection(path for _, path in members) else ""
        for module, path in members:
            self._name(module, prefix + path if path else title)
        for wrapper in wrappers:
            is_compiled = "_orig_mod" in children(wrapper)
            self._name(wrapper, f"{title} (compiled)" if is_compiled else type(wrapper).__name__)
        for module, path in members:  # or a wrapped block would be counted twice under one name
            if path and any(name in _WRAPPING for name in children(module)):
                self._name(module, f"{prefix}{path} ({type(module).__name__})")

    def _name(self, module: Any, name: str) -> None:
        self._names[id(module)] = name
        self.labels.pop(id(module), None)
        weakref.finalize(module, self.labels.pop, id(module), None)
        weakref.finalize(module, self._names.pop, id(module), None)
        hooks = id(vars(module).get("_forward_hooks"))
        self._of_replicas[hooks] = name
        weakref.finalize(module, self._of_replicas.pop, hooks, None)


def _class_name(module: Any) -> str:
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    return str(getattr(module, "original_name", "") if is_scripted else "") or type(module).__name__


def _unwrapped(root: Any, path: str) -> str:
    parts = [part for part in path.split(".") if part and part not in _WRAPPING]
    is_parallel = isinstance(children(root).get("_orig_mod", root), _PARALLEL)
    return ".".join(parts[1:] if is_parallel else parts)
