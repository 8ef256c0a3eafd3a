"""What gpuprof asks of the agent. It travels in one environment variable."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields

VARIABLE = "GPUPROF_PLAN"
REQUEST = "request"


@dataclass(frozen=True)
class Plan:
    backend: str = ""  # empty to mark steps for somebody else's profiler
    folder: str = ""  # for traces and status files
    warmup: int = 0
    steps: int = 0  # 0: no limit
    gpu: bool = True
    whole: bool = False
    stop_after: bool = False
    step_on: str = "auto"
    shapes: bool = False
    stacks: bool = False
    memory: bool = False
    alone: bool = False  # no other rank shares the folder
    on_demand: bool = False  # capture nothing until a plan appears in the folder's REQUEST file
    # A trial is over after `steps` steps, any capture, and this long since its first step ended.
    trial_s: float | None = None
    checks: bool = False  # record what its steps compute
    fixes: Mapping[str, int] | None = None  # by id, each with its number, or 0
    starter: int = 0  # the process that started nsys for the last capture on demand

    def encode(self) -> str:
        changed = (
            field.name for field in fields(self) if getattr(self, field.name) != field.default
        )
        return json.dumps({name: getattr(self, name) for name in changed}, separators=(",", ":"))

    @classmethod
    def from_environment(cls) -> Plan | None:
        text = os.environ.get(VARIABLE)
        return cls(**json.loads(text)) if text else None

    @classmethod
    def read_request(cls, folder: str) -> Plan | None:
        """The capture on demand that is being asked for, if any."""
        try:
            with open(f"{folder}/{REQUEST}") as file:  # noqa: PTH123 (it is called at every step)
                return cls(**json.load(file))
        except OSError:
            return None
