"""What kind of work a kernel does: by the operator that launched it, or else by its name."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gpuprof.trace.names import without_parameters
from gpuprof.trace.searching import find_first_matches

COMMUNICATION, COPY, LAYOUT_CHANGE = "communication", "copy", "layout change"
CONVOLUTION, MATRIX_PRODUCT, ATTENTION = "convolution", "matrix product", "attention"
OTHER = "other"
IN_GRAPHS = "unknown, in whole CUDA graphs"  # what a graph holds, if only the graph was recorded
MATRIX_WORK = (CONVOLUTION, MATRIX_PRODUCT, ATTENTION)

COMMUNICATION_KERNELS = (
    r"\b([nr]ccl|msccl|(nv|roc)shmem|oneccl)|cross_device_reduce|(?<!sm)all_?(reduce|gather)"
    r"|reduce_?scatter|all_?(to|2)_?all|\b(dpsk::ep|deep_ep|pplx|mori|quickreduce)::|userbuffers"
    r"|multimem|(one|two)_?shot|symmetric_memory::|barrier_?(kernel|all)|(\b|_)barrier\b"
)
OPTIMIZER_KERNELS = r"multi_tensor_apply|Fused(Adam|Sgd|Adagrad)"
NCHW_NHWC = r"(?i)nchwToNhwc|nhwcToNchw|^batched_transpose_"
POINT_TO_POINT = r"Kernel_(SendRecv|Send|Recv)"
# Float32 matrix work. On tensor cores, it is TF32.
FLOAT32 = (
    r"sgemm|scudnn|_engine<float|convolve_sgemm<float|f32f32\w*ffma|tf32|_s1688(gemm|fprop|[dw]grad)"
    r"|fmha_cutlass[FB]_f32"
)
NOT_FLOAT32 = r"cf32|cgemm|[cC]omplex|half|bfloat|fp?16|double|f64|e4m3|e5m2"


class _Row(NamedTuple):
    family: str
    kernels: str
    operators: str = ""
    outranks_operator: bool = False  # as with the layout changes that a convolution launches


# The first match wins. Many convolutions call themselves a gemm, and Inductor names a kernel after
# all that it fused.
_TABLE = [
    _Row("elementwise", r"^triton_(poi|for)_", outranks_operator=True),
    _Row("reduction", r"^triton_(red|per|spl)_", outranks_operator=True),
    _Row(ATTENTION, r"^triton_(tem_\w*attention|flex_)", outranks_operator=True),
    _Row(CONVOLUTION, r"^triton_tem_(?!\w*mm)\w*convolution", outranks_operator=True),
    _Row(MATRIX_PRODUCT, r"^triton_tem_(\d|\w*(mm|linear|matmul))", outranks_operator=True),
    # Flex attention is the one other template, and older names list only what it was fused with.
    _Row(ATTENTION, r"^triton_tem_", outranks_operator=True),
    _Row(
        COMMUNICATION,
        COMMUNICATION_KERNELS,
        r"^(record_param_comms$|nccl:|c10d::|symm_mem::\w*(reduce|to_all)|_C_custom_ar::)",
        outranks_operator=True,
    ),
    _Row(COPY, r"^__amd_rocclr_(copy|fill)|^MEMORY_COPY_|^mem(cpy|set)\d", outranks_operator=True),
    _Row(
        LAYOUT_CHANGE,
        r"n[cd]*hwc?Ton|^batched_transpose_|^transpose_[nc]{2}hw|tensorTransform",
        outranks_operator=True,
    ),
    _Row(
        ATTENTION,
        r"flash_?(fwd|bwd|attn|mla)|flash::|fmha|attention|sdpa|attn_?(fwd|bwd)|^bwd_kernel_d[kq]"
        r"|Batch(Prefill|Decode)With|(?<![a-z])mla_",
        r"^aten::\w*attention|^flash_attn\w*::",
    ),
    _Row("pooling", r"pool(?!ed)", r"^aten::\w*pool"),
    _Row("elementwise", r"rotary|(?<![a-z])rope|act_and_mul"),
    _Row("embedding", r"embedding|fbgemm", r"^aten::_?embedding"),
    _Row(
        "sorting",
        r"(?<![a-z])sort|RadixSort|top_?k|moe\w*::.*routing|moe_align",
        r"^aten::(sort|topk)",
    ),
    _Row(
        "indexing",
        r"scatter|gather|index_?(select|put|Func)|CatArray|reshape_and_cache|kv_?cache",
        r"^aten::_?(index|gather|scatter|cat$|take|masked_select|nonzero)",
    ),
    _Row(
        "normalisation",
        r"(?<![a-z])bn_(fw|bw)|(batch|layer|group|instance|rms)_?norm|RowwiseMoments|GammaBeta"
        r"|ComputeInternalGradients",
        r"^aten::\w*(batch|layer|group|instance|rms)_norm",
    ),
    _Row(
        CONVOLUTION,
        r"conv(?!er)|[sh\d]cudnn|winograd|fprop|[dw]grad|im2col|col2im|implicit_gemm"
        r"|^igemm_(fwd|bwd|wrw)|computeOffsets|fft2d_[rc]2[rc]|flip_filter",
        r"^aten::\w*conv(olution|\dd|_)",
    ),
    _Row(
        MATRIX_PRODUCT,
        r"gem[mv]|matmul|nvjet|^Cijk_|splitKreduce|^triton_(add|b)?mm|^bmm_|fused_moe_kernel|marlin",
        r"^aten::(\w*mm(_activation)?|(add)?mv|dot|linear|matmul)_?$",
    ),
    _Row(LAYOUT_CHANGE, r"transpose|permut|Reformat|SwapDimension|cuPad"),
    _Row("reduction", r"reduc|softmax|nll_?loss|ClassNLL|scan|moe\w*::.*finalize"),
    _Row(
        "elementwise",
        r"elementwise|pointwise|multi_tensor_apply|dropout|EigenMetaKernel|^loop_\w+_fusion"
        r"|^cupy_\w+__|scalePackedTensor|fill|quant|cast_to|silu|gelu|swiglu|SubTensorOp",
    ),
]
FAMILIES = list(dict.fromkeys([*(row.family for row in _TABLE), IN_GRAPHS, OTHER]))

# The first match wins. TF32 came with Ampere.
_TENSOR_CORES = {
    r"ffma|fmha_cutlass[FB]_f32\w*_sm[5-7]\d": "no",
    r"[hsid](884|1688|16816|16832|8816)|tensorop|tensor\d+x\d+x\d+|[whigu]mma|warpgroupsize|nvjet"
    r"|tf32|(Ampere|Turing|Volta)_\w*mma|flash_?(fwd|bwd)|flash::|FlashAttn|fmha|^bmm_\w+_cga"
    r"|deep_gemm::|dpsk::grouped_gemm|_MI\d+x\d+x\d|mfma|xdl|^igemm_\w+_gtcx": "yes",
    r"simt|[sdczh]gemm|[sh]cudnn|gemv|gemmk1|grad_alg|dgrad_engine|convolve_|maxwell"
    r"|sm[356]\d_": "no",
}
_OPERATORS = [(re.compile(row.operators), row) for row in _TABLE if row.operators]
_MOST_REMEMBERED = 1 << 18


class _Kernel(NamedTuple):
    row: _Row | None
    tensor_cores: str


_known: dict[str, _Kernel] = {}  # ranks run the same kernels


def classify_kernel(kernel: str, operator: str = "") -> str:
    """`operator` is the innermost one around its launch."""
    named = _describe(kernel).row
    if named and named.outranks_operator:
        return named.family
    # A custom operator is no more than another name to go by.
    row = _match_operator(operator) or named or _describe(operator).row
    return row.family if row else OTHER


def tensor_cores(kernel: str) -> str:
    """yes, no or unknown."""
    return _describe(kernel).tensor_cores


def is_float32(kernel: str) -> bool:
    return bool(re.search(FLOAT32, kernel)) and not re.search(NOT_FLOAT32, kernel)


def learn_kernels(kernels: Iterable[str]) -> None:
    """Many at once, which is far quicker than each as it is asked about.

    A kernel's own name counts first: template arguments mention all sorts of things.
    """
    if not (new := [kernel for kernel in kernels if kernel not in _known]):
        return
    plain = (without_parameters(kernel.removeprefix("void ")) for kernel in new)
    full = [name.replace("(anonymous namespace)::", "")[:2000] for name in plain]
    rows = _match_rows(_TABLE, [name.replace("<unnamed>::", "").partition("<")[0] for name in full])
    left = [position for position, row in enumerate(rows) if not row]
    lesser = [row for row in _TABLE if not row.outranks_operator]
    for position, row in zip(left, _match_rows(lesser, [full[own] for own in left]), strict=True):
        rows[position] = row
    answers = list(_TENSOR_CORES.values())
    uses = (
        "unknown" if n is None else answers[n] for n in find_first_matches(list(_TENSOR_CORES), new)
    )
    if len(_known) > _MOST_REMEMBERED:
        _known.clear()
    _known.update(zip(new, map(_Kernel, rows, uses), strict=True))


def _describe(kernel: str) -> _Kernel:
    while not (known := _known.get(kernel)):
        learn_kernels([kernel])
    return known


def _match_rows(rows: list[_Row], names: list[str]) -> list[_Row | None]:
    found = find_first_matches([f"(?i){row.kernels}" for row in rows], names)
    return [None if number is None else rows[number] for number in found]


@lru_cache(maxsize=1 << 14)
def _match_operator(operator: str) -> _Row | None:
    return next((row for pattern, row in _OPERATORS if pattern.search(operator)), None)
