"""Runs a module with its causal attention limited to a band, as the "stream" contract limits it."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from wingspan.streaming.compiler.rules.bands import BLOCKING

_ATTENTION = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


class Banded(TorchFunctionMode):
    """Masks keys that lie `band` or more positions before their query in causal attention."""

    def __init__(self, band: int) -> None:
        super().__init__()
        self._band = band
        self.calls = 0
        """How many calls it has changed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "scaled_dot_product_attention":
            args, kwargs = (), dict(zip(_ATTENTION, args, strict=False)) | kwargs
            mask = kwargs.get("attn_mask")
            if kwargs.pop("is_causal", False):
                mask = torch.ones(kwargs["query"].shape[-2], kwargs["key"].shape[-2]).tril().bool()
            kwargs["attn_mask"] = None if mask is None else self._limited(mask)
        elif name == "multi_head_attention_forward" and kwargs.get("attn_mask") is not None:
            mask = kwargs["attn_mask"]  # Here True hides a key.
            mask = ~self._limited(~mask) if mask.dtype == torch.bool else self._limited(mask)
            kwargs = kwargs | {"attn_mask": mask, "is_causal": False}
        elif name == "softmax" and args:
            args = (self._limited(args[0]), *args[1:])
        return func(*args, **kwargs)

    def _limited(self, scores: torch.Tensor) -> torch.Tensor:
        """Add the band to scores or a mask that are square and hide the last key at first."""
        if scores.ndim < 2 or not scores.shape[-2] == scores.shape[-1] > self._band:
            return scores
        is_mask, corner = scores.dtype == torch.bool, scores[..., 0, -1]
        if not (~corner if is_mask else corner <= BLOCKING).all():
            return scores
        self.calls += 1
        too_old = torch.ones(scores.shape[-2:], dtype=torch.bool).tril(-self._band)
        return scores.masked_fill(too_old, False if is_mask else -torch.inf)
