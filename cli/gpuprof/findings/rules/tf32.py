from gpuprof.findings.advice import advise_16_bits
from gpuprof.findings.base import Fault, Rule, quote_largest
from gpuprof.findings.precision import UNKNOWN_PEAKS, halve_precision, select_float32
from gpuprof.measure.rank import Gpu


def _explain(gpu: Gpu) -> Fault | None:
    kernels = select_float32(gpu, "yes")
    capability = gpu.known and gpu.known.capability
    if not (total := gpu.measure(kernels)) or (capability and capability < (8, 0)):
        return None
    evidence = (
        f"Float32 matrix work ran as TF32 for {gpu.scale.time(total)}, led by "
        f"{quote_largest(kernels)}."
    )
    fault = Fault(total, evidence, *advise_16_bits(gpu), source=gpu.locate(kernels))
    return halve_precision(gpu, kernels, "tf32", fault)


RULE = Rule("tf32", "that work in bfloat16", on_gpu=_explain, unpredictable=UNKNOWN_PEAKS)
