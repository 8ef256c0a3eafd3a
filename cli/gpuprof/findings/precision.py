"""What float32 matrix work would take in 16 bits on tensor cores, by the GPU's peaks."""

from dataclasses import replace

from gpuprof.findings.base import Fault, quicken
from gpuprof.measure.rank import Gpu
from gpuprof.roofline.calls import find_calls
from gpuprof.roofline.peaks import Given, find_peaks
from gpuprof.roofline.result import identify
from gpuprof.roofline.rows import GOOD_PERCENT
from gpuprof.trace import families
from gpuprof.trace.arrays import np
from gpuprof.trace.events import Work

UNKNOWN_PEAKS = "this GPU's peaks are not known"
_THREE_PASSES = r"fmha_cutlass[FB]_f32"  # for float32's accuracy, from three products in TF32


def select_float32(gpu: Gpu, tensor_cores: str) -> Work:
    kernels = gpu.work[gpu.rank.index.has_family(gpu.work, *families.MATRIX_WORK)]
    kernels = kernels[kernels.has_name(families.is_float32)]
    return kernels[kernels.has_name(lambda name: families.tensor_cores(name) == tensor_cores)]


def halve_precision(gpu: Gpu, kernels: Work, precision: str, fault: Fault) -> Fault:
    """Only the time that a limit explains shrinks. Without shapes, arithmetic is the limit."""
    peaks = find_peaks(identify(gpu), Given())
    now, then = peaks.find_flop_rate(precision), peaks.find_flop_rate("fp16")
    if not (now and then and peaks.bytes_per_s):
        return replace(fault, avoidable=gpu.busy_share)
    calls = gpu.rank.index.once(find_calls)
    rate = now / np.where(kernels.matches(_THREE_PASSES), 3, 1)
    left, owner = rate / then, calls.owner[kernels.rows]
    if calls.frame.height:
        figures = calls.frame.select("flops", "bytes", "matrix_ns").to_numpy()
        flops, size, ns = np.vstack([figures, np.full(3, np.nan)])[owner].T
        moving = size / peaks.bytes_per_s
        old = np.fmax(flops / rate, moving) * 1e11 / GOOD_PERCENT
        new = np.fmax(flops / then, moving / 2) * 1e11 / GOOD_PERCENT
        left = np.where(flops > 0, np.fmin((np.fmax(ns - old, 0) + new) / ns, 1), left)
    return quicken(gpu, kernels.sum_by_name((kernels.length * (1 - left)).astype(np.int64)), fault)
