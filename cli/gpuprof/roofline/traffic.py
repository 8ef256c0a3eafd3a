"""The bytes of operators that do next to no arithmetic. Their FLOPs are not counted."""

import re
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from math import prod

from gpuprof.roofline.arguments import Arguments, Cost

ELEMENTWISE, NORMALISATION, REDUCTION = "elementwise", "normalisation", "reduction"
FUSED = "fused"  # by a compiler or over lists, so there is nothing more to fuse

Rule = Callable[[Arguments], Cost]

# By how many of their first arguments are read. Any tensor after those is the output.
_POINTWISE = {
    1: "abs neg sign sgn exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan "
    "tanh sigmoid erf floor ceil round trunc relu gelu silu elu mish softplus leaky_relu hardtanh "
    "hardswish hardsigmoid threshold clamp clamp_min clamp_max bitwise_not nan_to_num",
    2: "add sub rsub mul div pow remainder fmod floor_divide maximum minimum atan2 masked_fill "
    "bitwise_and bitwise_or bitwise_xor threshold_backward gelu_backward silu_backward "
    "tanh_backward sigmoid_backward leaky_relu_backward hardtanh_backward hardswish_backward "
    "hardsigmoid_backward softplus_backward mish_backward native_dropout_backward mse_loss",
    3: "addcmul addcdiv lerp where mse_loss_backward",
}
_PREDICATES = {1: "isnan isinf logical_not", 2: "eq ne lt le gt ge logical_and logical_or"}
_NORMS = {
    1: "native_layer_norm native_group_norm _fused_rms_norm native_batch_norm cudnn_batch_norm "
    "miopen_batch_norm _native_batch_norm_legit batch_norm_elemt _softmax _log_softmax",
    2: "native_layer_norm_backward native_group_norm_backward _fused_rms_norm_backward "
    "native_batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward "
    "batch_norm_backward_elemt _softmax_backward_data _log_softmax_backward_data",
}
_REDUCTIONS = (
    "sum nansum mean prod amax amin argmax argmin all any var std var_mean std_mean norm "
    "linalg_vector_norm batch_norm_stats"
)
_FOREACH = re.compile(r"aten::_foreach_(\w+)")
_TRITON = re.compile(r"triton_(poi|red|per)_")
# These take a whole tensor and touch a part of it.
_PARTIAL = re.compile(r"embedding|index|gather|scatter|slice|select|split|cat|nll_loss")


def is_compiled(name: str) -> bool:
    """Such a kernel may both read and write an argument, and the trace does not say which."""
    return bool(_TRITON.match(name))


def find_rule(name: str) -> Rule | None:
    if is_compiled(name):
        return None if _PARTIAL.search(name) else _count_compiled
    if found := _FOREACH.fullmatch(name):
        return partial(_count_lists, found[1])
    bare = name.removeprefix("aten::")
    return _RULES.get(bare) or _RULES.get(bare.removesuffix("_")) if bare != name else None


def _count_pointwise(
    arity: int, given: Arguments, width: int | None = None, *, in_place: bool = False
) -> Cost:
    inputs = [position for position in range(arity) if given.count(position)] or [0]
    sides = zip_longest(*(given.shape(position)[::-1] for position in inputs), fillvalue=1)
    result, typed_as = prod(map(max, sides)), 0 if in_place else max(inputs, key=given.width)
    precision = given.precision(typed_as)
    written = result * (width if width and precision else given.width(typed_as))
    return Cost(ELEMENTWISE, 0, given.size(*inputs) + written, precision, result)


def _count_norm(arity: int, given: Arguments) -> Cost:
    moved = given.size(0, *range(arity))
    return Cost(NORMALISATION, 0, moved, given.precision(0), given.count(0))


def _count_reduction(given: Arguments) -> Cost:
    shape, along = given.shape(0), given.value(1)
    is_partial = isinstance(along, list) and along
    result = prod(shape) // (prod(shape[axis] for axis in along) or 1) if is_partial else 1
    moved = (prod(shape) + result) * given.width(0)
    return Cost(REDUCTION, 0, moved, given.precision(0), prod(shape))


def _count_tensors(family: str, positions: tuple[int, ...], given: Arguments) -> Cost:
    return Cost(family, 0, given.size(*positions), given.precision(0), given.count(0))


def _count_dropout(given: Arguments) -> Cost:
    cost = _count_pointwise(1, given)
    return cost._replace(bytes=cost.bytes + (given.count(0) if cost.precision else 0))  # the mask


def _count_compiled(given: Arguments) -> Cost:
    """Inductor passes its outputs as arguments."""
    return _count_tensors(FUSED, tuple(range(len(given))), given)


def _count_lists(operation: str, given: Arguments) -> Cost:
    is_read = operation not in ("copy_", "zero_")
    is_written = operation not in ("norm", "max")
    return _count_tensors(FUSED, (0,) * (is_read + is_written) + (1, 2), given)


def _spread(rule: Callable[..., Cost], names: dict[int, str], **more: int) -> dict[str, Rule]:
    return {name: partial(rule, n, **more) for n, text in names.items() for name in text.split()}


_RULES: dict[str, Rule] = {
    **_spread(_count_pointwise, _POINTWISE),
    **{
        f"{name}_": rule
        for name, rule in _spread(_count_pointwise, _POINTWISE, in_place=True).items()
    },
    **_spread(_count_pointwise, _PREDICATES, width=1),
    **_spread(_count_norm, _NORMS),
    **dict.fromkeys(_REDUCTIONS.split(), _count_reduction),
    "native_dropout": _count_dropout,
    "cumsum": partial(_count_tensors, REDUCTION, (0, 0)),
    "copy": partial(_count_tensors, ELEMENTWISE, (0, 1)),
    "cat": partial(_count_tensors, ELEMENTWISE, (0, 0)),
    **dict.fromkeys(("fill", "zero"), partial(_count_tensors, ELEMENTWISE, (0,))),
    "max_pool2d_with_indices_backward": partial(_count_tensors, "pooling", (0, 1, 7)),
    # It reads the weights, gradients and two moments, and writes all but the gradients.
    **dict.fromkeys(
        ("_fused_adam", "_fused_adamw"), partial(_count_tensors, FUSED, (0, 0, 1, 2, 2, 3, 3))
    ),
}
