"""What is wrong with a job, what it costs, and what mending it gains. Each rule has a module."""

import importlib
import pkgutil
from functools import cache

from gpuprof.findings.base import Rule


@cache
def list_rules() -> list[Rule]:
    """In order of priority."""
    names = (
        f"{__name__}.rules.{module.name}"
        for module in pkgutil.iter_modules([f"{__path__[0]}/rules"])
    )
    return sorted(
        (importlib.import_module(name).RULE for name in names), key=lambda rule: rule.priority
    )
