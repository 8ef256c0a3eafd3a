"""Telling a language model's prefill from its decoding, by the tokens that it is given."""

from __future__ import annotations

import inspect
import re
from typing import Any

import torch

from gpuprof.protocol import labels, settings

_TOKENS = ("decoder_input_ids", "input_ids", "inputs_embeds", "idx", "tokens")
_GENERATES = re.compile(r"_*generate(_(text|token|stream|sample|response|completion|sequence)s?)?")
_CACHES = ("past_key_values", "cache", "cache_params", "kv_cache", "cache_position")


class Generation:
    """Decoding takes one token. Without a cache, it takes all those of the last call and one more,
    or as many again once the context is full."""

    def __init__(self) -> None:
        self._length, self._stage = 0, ""

    def note_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        length = 0 if torch.is_grad_enabled() else _count_tokens(args, kwargs)
        is_full = length == self._length and self._stage == labels.DECODE
        decodes = length == 1 or length == self._length + 1 or is_full
        self._stage = (labels.DECODE if decodes else labels.PREFILL) if length else ""
        self._length = length

    def name_stage(self, kwargs: dict[str, Any]) -> str:
        """Name the last call's stage. A classifier takes tokens too, but does not generate."""
        is_generating = self._stage and (any(key in kwargs for key in _CACHES) or _is_in_generate())
        return self._stage if is_generating else ""

    def name_cache(self, kwargs: dict[str, Any]) -> str:
        """How the last call, if it decoded, had the earlier tokens' keys and values."""
        if self._stage != labels.DECODE:
            return ""
        cache = next((kwargs[key] for key in _CACHES if kwargs.get(key) is not None), None)
        if self._length > 1:
            return settings.NO_CACHE if cache is None else ""
        kind = type(getattr(cache, "self_attention_cache", cache)).__name__
        known = {"StaticCache": settings.STATIC_CACHE, "DynamicCache": settings.DYNAMIC_CACHE}
        return known.get(kind, settings.DYNAMIC_CACHE if kind == "tuple" else "")


def _count_tokens(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    named = [kwargs[key] for key in _TOKENS if kwargs.get(key) is not None]
    tokens = next(iter([*named, *args]), None)
    # A subclass of Tensor would run the program's own code.
    if type(tokens) is not torch.Tensor or tokens.is_nested or tokens.dim() < 2:
        return 0
    are_ids = tokens.dtype in (torch.int64, torch.int32) and tokens.dim() == 2
    return tokens.shape[1] if named or are_ids else 0


def _is_in_generate() -> bool:
    frame = inspect.currentframe()
    while frame and not _GENERATES.fullmatch(frame.f_code.co_name):
        frame = frame.f_back
    return frame is not None
