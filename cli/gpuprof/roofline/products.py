"""The cost of matrix products and convolutions. As in torch's counter, a bias adds no FLOPs."""

from collections.abc import Iterable
from math import prod

from gpuprof.roofline.arguments import Arguments, Cost, Shape
from gpuprof.trace.families import CONVOLUTION, MATRIX_PRODUCT

# For each product, where its two matrices are among its inputs.
PRODUCTS = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::mv", "aten::_int_mm"), 0),
    **dict.fromkeys(("aten::_scaled_mm", "aten::_scaled_mm_v2"), 0),
    **dict.fromkeys(("aten::_grouped_mm", "aten::_scaled_grouped_mm"), 0),
    "aten::_scaled_grouped_mm_v2": 0,
    **dict.fromkeys(("aten::addmm", "aten::addmm_", "aten::_addmm_activation"), 1),
    **dict.fromkeys(("aten::baddbmm", "aten::baddbmm_", "aten::addbmm", "aten::addbmm_"), 1),
    **dict.fromkeys(("aten::addmv", "aten::addmv_"), 1),
}
# Where a grouped product has the ends of its groups.
_OFFSETS = {"aten::_grouped_mm": 2, "aten::_scaled_grouped_mm": 4, "aten::_scaled_grouped_mm_v2": 8}
FORWARD = ("aten::convolution", "aten::_convolution")
_BACKWARD = "aten::convolution_backward"  # inputs: the output's gradient, the input, the weight
OLD_BACKWARD = "aten::cudnn_convolution_backward"  # the input comes first
# One inside it for each gradient that is wanted. They are counted with its inputs.
OLD_GRADIENTS = (f"{OLD_BACKWARD}_input", f"{OLD_BACKWARD}_weight")
CONVOLUTIONS = (*FORWARD, _BACKWARD, OLD_BACKWARD, *OLD_GRADIENTS)

# The input, weight and output of each convolution whose backward pass was seen.
Layers = set[tuple[Shape, Shape, Shape]]


def count_product(name: str, given: Arguments) -> Cost:
    first = PRODUCTS[name]
    left, right = given.shape(first), given.shape(first + 1)
    right = (*right, 1) if len(right) == 1 else right
    if left[-1] != right[-2]:
        raise ValueError("the matrices do not fit")
    flops, result = 2.0 * prod(left) * right[-1], prod(left[:-1]) * right[-1]
    if "grouped" in name and (len(left), len(right)) == (3, 2):  # each group has its own columns
        flops, result = flops / left[0], result // left[0]
    elif "grouped" in name and (len(left), len(right)) == (2, 2):  # and here, its own result
        result *= given.shape(_OFFSETS[name])[0]
    elif "addbmm" in name and "baddbmm" not in name:
        result //= left[0]
    precision, width = given.precision(first), given.width(first)
    width = {"fp4": 2, "fp8": 2, "int8": 4}.get(precision or "", width)
    bias = given.size(0) if first and given.value(3) != 0 else 0  # not read if beta is 0
    moved = given.size(first, first + 1) + bias + result * width
    unaligned = given.find_unaligned(first, left[-1], right[-1])
    return Cost(MATRIX_PRODUCT, flops, moved, precision, result, unaligned)


def list_layers(calls: Iterable[tuple[str, Arguments]]) -> Layers:
    layers = set()
    for name, given in calls:
        if order := {_BACKWARD: (1, 2, 0), OLD_BACKWARD: (0, 2, 1)}.get(name):
            try:
                source, weight, output = map(given.shape, order)
            except (ValueError, TypeError, LookupError):
                continue
            layers.add((source, weight, output))
    return layers


def count_convolution(name: str, given: Arguments, layers: Layers) -> Cost:
    """Before torch 2.1, the strides were not recorded, so only the backward pass has the output."""
    passes, transposed = 1, None
    if name in FORWARD and given.values:
        source, weight, transposed = given.shape(0), given.shape(1), given.values[6]
        output = _find_output(source, weight, given)
    elif name in FORWARD:
        source, weight = given.shape(0), given.shape(1)
        (output,) = (layer[2] for layer in layers if layer[:2] == (source, weight))
    elif name == _BACKWARD:
        output, source, weight = map(given.shape, range(3))
        passes, transposed = sum(map(bool, given.values[10][:2])), given.values[7]
    elif name in OLD_GRADIENTS:
        (source, output, weight), transposed = map(given.shape, range(3)), False
    else:
        raise ValueError("the operators inside it say which gradients were wanted")
    if min(len(source), len(weight)) < 3:
        raise ValueError(source)
    if transposed is None and (weight[0] != output[1] or prod(output[2:]) > prod(source[2:])):
        raise ValueError("it may be transposed")
    # A transposed convolution is the same sums with input and output swapped.
    flops = 2.0 * passes * prod(source if transposed else output) * prod(weight[1:])
    # Two gradients need the output's only once.
    moved = (prod(output) + passes * (prod(source) + prod(weight))) * given.width(0)
    unaligned = given.find_unaligned(0, source[1], output[1])
    return Cost(CONVOLUTION, flops, moved, given.precision(0), prod(output), unaligned)


def _find_output(source: Shape, weight: Shape, given: Arguments) -> Shape:
    sides = source[2:]
    settings = [*given.values[3:6], given.value(7) or [0]]
    each = zip(
        sides, weight[2:], *(s * len(sides) if len(s) == 1 else s for s in settings), strict=True
    )
    if given.values[6]:
        lengths = ((n - 1) * s - 2 * p + d * (k - 1) + more + 1 for n, k, s, p, d, more in each)
        return source[0], weight[1] * (given.value(8) or 1), *lengths
    lengths = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d, _ in each)
    return source[0], weight[0], *lengths
