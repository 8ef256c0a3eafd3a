"""Which API calls keep the host waiting for the GPU."""

from gpuprof.trace import classify
from gpuprof.trace.arrays import Mask, look_up, np
from gpuprof.trace.events import Events, Work

CLOCK_ERROR_NS = 100_000  # at most, between the host's records and the GPU's
_LARGE_COPY_BYTES = 1 << 16


def find_blocking_calls(calls: Events, work: Work) -> Mask:
    """Synchronisations, copies that are not Async, and those that wait although they are."""
    blocks = calls.matches(classify.CALL_KINDS["sync"])
    is_plain = calls.matches(classify.CALL_KINDS["copy"]) & ~calls.matches("Async")
    copies = work[work.has_kind("memcpy") & work.is_launched]
    is_plain[copies.launch] = False  # their own records say
    blocks[copies.launch[find_awaited_copies(calls, copies)]] = True
    return blocks | is_plain


def find_awaited_copies(calls: Events, work: Work) -> Mask:
    """Copies to pageable memory block although named Async, and large ones from it do too."""
    is_copy = np.append(calls.matches(classify.CALL_KINDS["copy"]), False)[work.launch]
    is_plain = np.append(~calls.matches("Async"), False)[work.launch]
    returned = look_up(calls.end, work.launch)
    is_pinned = work.has_text("target_memory", "pinned")
    has_begun = work.start < returned
    is_over = work.end <= returned + np.where(is_pinned | has_begun, CLOCK_ERROR_NS, 0)
    is_down = work.has_text("direction", "DtoH") & (is_plain | ~is_pinned) & is_over
    is_up = (
        work.has_text("direction", "HtoD") & (is_plain | is_large_pageable_copy(work)) & has_begun
    )
    return np.asarray(is_copy & (is_down | is_up))


def is_large_pageable_copy(work: Work) -> Mask:
    """Pinning does nothing for a few bytes, such as those of `.item()`."""
    found = work.has_kind("memcpy") & (work.column("bytes") >= _LARGE_COPY_BYTES)
    ends = "source_memory", "target_memory"
    is_pageable = work.has_text(ends[0], "pageable") | work.has_text(ends[1], "pageable")
    from_host, to_host = (work.has_text(end, "pageable", "pinned") for end in ends)
    return np.asarray(found & is_pageable & ~(from_host & to_host))


def find_awaited_kernels(calls: Events, kernels: Work) -> Mask:
    """Under CUDA_LAUNCH_BLOCKING, or a tool that serialises them, every launch waits."""
    launches = calls[kernels.launch]
    is_inside = (kernels.start >= launches.start) & (kernels.end <= launches.end)
    # By time, since a tiny kernel can be over before any launch returns.
    return np.asarray(is_inside & (kernels.length[is_inside].sum() > 0.9 * kernels.length.sum()))
