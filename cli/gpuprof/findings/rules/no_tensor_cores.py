import re

from gpuprof.findings.advice import advise_16_bits
from gpuprof.findings.base import Fault, Rule, quote_largest
from gpuprof.findings.precision import UNKNOWN_PEAKS, halve_precision, select_float32
from gpuprof.measure.rank import Gpu

# Turing without tensor cores, and AMD, whose "compute capability" means something else.
_LACKS_TENSOR_CORES = re.compile(r"GTX 16|\bMX\d|\bT\d{3,4}\b|AMD|Radeon|Instinct|^$")


def _explain(gpu: Gpu) -> Fault | None:
    device = gpu.known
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
    fault = Fault(total, evidence, *advise_16_bits(gpu), source=gpu.locate(kernels))
    return halve_precision(gpu, kernels, "fp32", fault)


RULE = Rule("no-tensor-cores", "that work in 16 bits", on_gpu=_explain, unpredictable=UNKNOWN_PEAKS)
