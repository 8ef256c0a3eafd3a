"""The cost of fused attention. Unlike torch's counter, it leaves out what a causal mask skips."""

from typing import NamedTuple

from gpuprof.roofline.arguments import Arguments, Cost
from gpuprof.trace.families import ATTENTION

_BACKWARD_FACTOR = 2.5  # five products for two, since it computes the scores again


class _Signature(NamedTuple):
    """Positions among the inputs. The query, key and value come first, after any gradient."""

    causal: int
    has_heads_first: bool = True  # or else the sequence is
    offsets: int | None = None  # of packed sequences, whose lengths are not recorded
    window: int | None = None
    is_mask_type: bool = False  # in place of a flag: 1 is causal from the start, 2 from the end
    bias: int | None = None
    query: int = 0  # 1 if a tensor for the result comes first


_SDPA = "aten::_scaled_dot_product"
ATTENTIONS = {
    f"{_SDPA}_flash_attention": _Signature(4),
    f"{_SDPA}_flash_attention_backward": _Signature(11),
    f"{_SDPA}_flash_attention_for_cpu": _Signature(4, bias=5),
    f"{_SDPA}_flash_attention_for_cpu_backward": _Signature(7, bias=8),
    f"{_SDPA}_efficient_attention": _Signature(6, bias=3),
    f"{_SDPA}_efficient_attention_backward": _Signature(11, bias=4),
    f"{_SDPA}_cudnn_attention": _Signature(6, bias=3),
    f"{_SDPA}_cudnn_attention_backward": _Signature(14, bias=8),
    f"{_SDPA}_fused_attention_overrideable": _Signature(5, bias=3),
    f"{_SDPA}_fused_attention_overrideable_backward": _Signature(13, bias=4),
    "aten::_cudnn_attention_forward": _Signature(10, offsets=4, bias=3),
    "aten::_cudnn_attention_backward": _Signature(14, offsets=9, bias=8),
    "aten::_flash_attention_forward": _Signature(8, False, 3, 11),
    "aten::_flash_attention_forward_no_dropout_inplace": _Signature(9, False, 4, 12, query=1),
    "aten::_flash_attention_backward": _Signature(11, False, 6, 15),
    "aten::_efficient_attention_forward": _Signature(9, False, 4, 13, is_mask_type=True, bias=3),
    "aten::_efficient_attention_backward": _Signature(14, False, 6, 18, is_mask_type=True, bias=4),
    "flash_attn::_flash_attn_forward": _Signature(5, False, window=6),
    "flash_attn::_flash_attn_backward": _Signature(11, False, window=12),
}


def count_attention(name: str, given: Arguments) -> Cost:
    signature, is_backward = ATTENTIONS[name], name.endswith("backward")
    first = signature.query + is_backward
    if signature.offsets and given.count(signature.offsets) > 2:
        raise ValueError("several packed sequences")
    query, key, value = (given.shape(first + n) for n in range(3))
    if len(query) != len(key):
        raise ValueError("a paged cache, of which the part in use is not recorded")
    if len(query) == 3:  # one packed sequence
        query, key, value = ((1, shape[1], shape[0], shape[2]) for shape in (query, key, value))
    elif not signature.has_heads_first:
        query, key, value = ((b, h, s, d) for b, s, h, d in (query, key, value))
    # With grouped queries, the keys have fewer heads, and each query head still does all the work.
    batch, heads, queries, depth = query
    pairs = _count_pairs(signature, given, queries, key[2])
    flops = 2.0 * batch * heads * pairs * (depth + value[3])
    result = batch * heads * queries * value[3]
    moved = given.size(first, first + 1, first + 2) + result * given.width(first)
    if is_backward:  # it reads all that and the result's gradient, and writes three gradients
        flops, moved = flops * _BACKWARD_FACTOR, 2 * moved
    moved += given.size(signature.bias) if signature.bias else 0
    unaligned = given.find_unaligned(first, depth, value[3])
    return Cost(ATTENTION, flops, moved, given.precision(first), result, unaligned)


def _count_pairs(signature: _Signature, given: Arguments, queries: int, keys: int) -> float:
    """Count the pairs of a query and a key that it sees. A causal mask leaves about half."""
    mask, window = given.value(signature.causal), given.value(signature.window)
    if type(mask) is not (int if signature.is_mask_type else bool):
        raise ValueError("whether it is causal was not recorded")
    has_window = type(window) is int and 0 < window < keys
    if not mask:
        if has_window:
            raise ValueError("a window on both sides")
        return queries * keys
    # The queries line up with the last keys in flash-attention, and with the first in torch's API.
    from_end = mask == 2 if signature.is_mask_type else not signature.has_heads_first
    first = keys - queries if from_end else 0
    reach = window if has_window else keys

    def sum_seen(position: int) -> float:
        growing = min(max(position, 0), reach)
        return float(growing**2 / 2 + max(position - reach, 0) * reach)

    return sum_seen(first + queries) - sum_seen(first)
