from gpuprof.findings.advice import Advice, advise_channels_last
from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.rank import Gpu
from gpuprof.replay.changes import Edit
from gpuprof.trace import families


def _explain(gpu: Gpu) -> Fault:
    kernels = gpu.work[gpu.work.matches(families.NCHW_NHWC)]
    lost = gpu.measure(kernels)
    evidence = (
        f"Converting between NCHW and NHWC took {gpu.scale.time(lost)}, in "
        f"{gpu.scale.count(len(kernels), 'kernel')}."
    )
    advice = Advice("Keep tensors in NHWC from end to end.")
    advice = advise_channels_last(gpu.rank.settings) if gpu.rank.index.uses_torch else advice
    edit = Edit(savings=dict.fromkeys(kernels.sum_by_name(), 1))
    return Fault(lost, evidence, *advice, source=gpu.locate(kernels), edit=edit)


RULE = Rule("layout-conversion", "no conversions", on_gpu=_explain)
