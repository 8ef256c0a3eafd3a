"""Running a task for each file: here, on this machine's cores, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from gpuprof.errors import GpuprofError
from gpuprof.inputs.duplicates import Found
from gpuprof.inputs.per_file import Input, ReadOptions
from gpuprof.readers.compression import SUFFIXES
from gpuprof.system import progress
from gpuprof.wording import spell

_Outcome = TypeVar("_Outcome")
Submit = Callable[..., Callable[[], Any]]  # gives what waits for the result

_WORTH_PROCESSES_BYTES = 8 << 20  # they take a moment to start
_LIKE_BYTES = 256 << 10  # that take as long to work through as an empty file does
_MEMORY_PER_STORED_BYTE = 10
_WORKER_WAIT_S = 60


def run_anywhere(
    task: Callable[[ReadOptions, int, Input], _Outcome],
    files: Sequence[Input],
    options: ReadOptions,
) -> Iterator[_Outcome]:
    """The outcomes in order, with only a few waiting at any time."""
    shared = [found for found in files if isinstance(found, Found) and _can_share(found, options)]
    processes = _count_useful_processes(shared) if options.may_start_processes else 1
    if (options.scheduler is None and processes < 2) or len(shared) < len(files):
        yield from run_in_turn(task, files, options)
        return
    pool = _cluster(options.scheduler) if options.scheduler else _local(processes)
    in_worker = replace(options, may_start_processes=False)
    with pool as (submit, slots):
        running: deque[Callable[[], _Outcome]] = deque()
        for position, found in enumerate(files):
            running.append(submit(task, in_worker, position, found))
            if len(running) >= 4 * slots:
                yield running.popleft()()
        while running:
            yield running.popleft()()


def run_in_turn(
    task: Callable[[ReadOptions, int, Input], _Outcome],
    files: Sequence[Input],
    options: ReadOptions,
) -> Iterator[_Outcome]:
    for position, found in enumerate(files):
        with progress.part(position, len(files)):
            outcome = task(options, position, found)
        yield outcome


def _can_share(found: Found, options: ReadOptions) -> bool:
    """Whether its path means the same to the workers. A cluster lacks our temporary files."""
    is_ours = str(found.path).startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return not is_ours and not (found.keeper and options.scheduler)


def _count_useful_processes(files: Sequence[Found]) -> int:
    sizes = [
        found.path.stat().st_size * (10 if found.path.suffix in SUFFIXES else 1) for found in files
    ]
    if len(files) < 4 or sum(sizes) + _LIKE_BYTES * len(files) < _WORTH_PROCESSES_BYTES:
        return 1
    from gpuprof.system import memory, processes

    room = memory.count_affordable_workers(_MEMORY_PER_STORED_BYTE * max(sizes))
    return min(processes.cores(), len(files) // 2, room)


@contextmanager
def _local(count: int) -> Iterator[tuple[Submit, int]]:
    from gpuprof.system import processes

    with processes.pool(count) as submit:
        yield submit, count


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Submit, int]]:
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
    except ImportError as error:
        raise GpuprofError(
            f"{spell('--scheduler')} needs Dask. Install gpuprof's `cluster` extra, which adds it."
        ) from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GpuprofError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check the address, and that "
            "`dask scheduler` is running."
        ) from error

    def result(future: Any) -> Any:
        while True:  # with no worker left, Dask itself would wait for ever
            with suppress(TimeoutError):
                return future.result(timeout=1)
            client.wait_for_workers(1, timeout=_WORKER_WAIT_S)

    def submit(*call: Any) -> Callable[[], Any]:
        return partial(result, client.submit(*call, pure=False))

    try:
        with client:
            client.wait_for_workers(1, timeout=_WORKER_WAIT_S)
            yield submit, sum(client.nthreads().values())
    except (KilledWorker, ImportError, TimeoutError) as error:
        raise GpuprofError(
            f"The cluster at {address} could not do the work ({error}). It needs workers that "
            "have this version of gpuprof, the files at the same paths, and memory for one each."
        ) from error
    except (CancelledError, OSError, ClosedClientError) as error:
        raise GpuprofError(
            f"Lost the Dask scheduler at {address}. Start it again, or leave out "
            f"{spell('--scheduler')}."
        ) from error
