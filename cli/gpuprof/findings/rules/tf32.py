from gpuprof.findings.base import Fault, Rule, quote_largest
from gpuprof.findings.precision import UNKNOWN_PEAKS, halve_precision, select_float32
from gpuprof.measure.rank import Gpu


def _explain(gpu: Gpu) -> Fault | None:
    kernels = select_float32(gpu, "yes")
    if not (total := gpu.measure(kernels)):
        return None
    evidence = (
        f"Float32 matrix work ran as TF32 for {gpu.scale.time(total)}, led by "
        f"{quote_largest(kernels)}."
    )
    how = ' (torch.autocast("cuda", torch.bfloat16))' if gpu.rank.index.uses_torch else ""
    advice = f"Use bfloat16{how}. It also halves the bytes that the other kernels move."
    fault = Fault(total, evidence, advice, source=gpu.locate(kernels))
    return halve_precision(gpu, kernels, "tf32", fault)


RULE = Rule("tf32", "that work in bfloat16", on_gpu=_explain, unpredictable=UNKNOWN_PEAKS)
