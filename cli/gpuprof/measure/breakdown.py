"""A GPU's time in four parts that add up: compute, exposed communication and memory, and idle."""

from gpuprof.trace import families
from gpuprof.trace.arrays import Ints, np
from gpuprof.trace.events import Work
from gpuprof.trace.index import Index

PARTS = ("compute_ns", "exposed_comm_ns", "exposed_memory_ns", "idle_ns")
COMPUTE = "compute"
TITLES = {
    "compute_ns": COMPUTE,
    "exposed_comm_ns": "exposed communication",
    "exposed_memory_ns": "exposed copies",
}


class Breakdown:
    def __init__(self, index: Index, work: Work) -> None:
        """`work` is that of one device."""
        is_memory = work.has_kind("memcpy", "memset") | index.has_family(work, families.COPY)
        is_communication = index.has_family(work, families.COMMUNICATION)
        self.communication, self.copies = work[is_communication], work[is_memory]
        self.communication_ns = self.communication.unite().total
        self.busy = work.unite()
        self.kernels = work[~is_memory].unite() if is_memory.any() else self.busy
        self.compute = self.kernels
        if len(self.communication):
            self.compute = work[~is_memory & ~is_communication].unite()
        self.start, self.end = int(self.busy.start[0]), int(self.busy.end[-1])

    def split(self, start: Ints, end: Ints) -> list[dict[str, int]]:
        """For each of these intervals, its `busy_ns` and its PARTS."""
        compute, kernels, busy = (
            union.within(start, end) for union in (self.compute, self.kernels, self.busy)
        )
        parts = np.column_stack(
            [busy, compute, kernels - compute, busy - kernels, end - start - busy]
        )
        return [dict(zip(("busy_ns", *PARTS), row, strict=True)) for row in parts.tolist()]

    def split_one(self, start: int, end: int) -> dict[str, int]:
        return self.split(np.array([start]), np.array([end]))[0]
