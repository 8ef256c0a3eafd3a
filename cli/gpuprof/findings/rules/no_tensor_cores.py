import re

from gpuprof.findings.base import Fault, Rule, quote_largest
from gpuprof.findings.precision import UNKNOWN_PEAKS, halve_precision, select_float32
from gpuprof.measure.rank import Gpu

# Turing without tensor cores, and AMD, whose "compute capability" means something else.
_LACKS_TENSOR_CORES = re.compile(r"GTX 16|\bMX\d|\bT\d{3,4}\b|AMD|Radeon|Instinct|^$")


def _explain(gpu: Gpu) -> Fault | None:
    device, is_torch = gpu.known, gpu.rank.index.uses_torch
    if not device or not device.capability or device.capability < (7, 0):
        return None
    kernels = select_float32(gpu, "no")
    if not len(kernels) or _LACKS_TENSOR_CORES.search(device.name):
        return None
    total = gpu.measure(kernels)
    evidence = (
        f"Float32 matrix work ran for {gpu.scale.time(total)} without this {device.name}'s tensor "
        f"cores, led by {quote_largest(kernels)}."
    )
    advice = "Use mixed precision" + (" (torch.autocast)" if is_torch else "")
    if device.capability >= (8, 0):
        advice += ", or allow TF32" + (" for matmul and cuDNN" if is_torch else "")
    advice += ", with channel counts that are multiples of 8."
    fault = Fault(total, evidence, advice, source=gpu.locate(kernels))
    return halve_precision(gpu, kernels, "fp32", fault)


RULE = Rule("no-tensor-cores", "that work in 16 bits", on_gpu=_explain, unpredictable=UNKNOWN_PEAKS)
