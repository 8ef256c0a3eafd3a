"""`Profile.memory`, and its result."""

from gpuprof import memory
from gpuprof.api.shown import Shown
from gpuprof.errors import GpuprofError
from gpuprof.inputs import Inputs, join_lists
from gpuprof.inputs.per_file import Task
from gpuprof.render.memory import render
from gpuprof.trace.model import Part


class Memory(memory.Memory, Shown, frozen=True):
    """What holds each device's memory. Its fields are the JSON's keys."""

    warnings: list[str]

    def render(
        self, form: str = "table", *, width: int | None = None, top: int | None = None
    ) -> str:
        return self._lay_out(render, form, width, top=top)


def measure_memory(inputs: Inputs) -> Memory:
    task = Task(memory.measure, join_lists, Part.EVENTS, finds_steps=True, needs_times=False)
    found = inputs.gather(task)
    if not found.result:
        raise GpuprofError(
            "No allocations were recorded. For a PyTorch job, capture with `gpuprof run --backend "
            "torch --memory` and "
            "give its trace, not its timeline; or give a snapshot from "
            "torch.cuda.memory._dump_snapshot."
        )
    return Memory(memory.sort_devices(found.result), found.warnings)
