"""A module for each finding, with its RULE."""

import importlib
import math
import pkgutil

from gpuprof.findings.base import Rule

_NAMES = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
RULES: list[Rule] = [importlib.import_module(name).RULE for name in _NAMES]
RULES.sort(key=lambda rule: rule.claims.priority if rule.claims else math.inf)
