"""Which axes a call with no lowering leaves alone. If time is among them, the call streams."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from wingspan.streaming.compiler.capture.registry import named_arguments
from wingspan.streaming.compiler.network import AxisMap, Shape

# Elementwise, though PyTorch does not tag them so.
_ELEMENTWISE = re.compile(
    "angle|complex|floor_divide|(hard|soft)shrink|log_sigmoid|polar|threshold"
)
# These work along their argument `dim`, and treat every other axis as a batch.
_ALONG_DIM = re.compile(
    "(arg)?sort|cosine_similarity|count_nonzero|cummax|cumprod|fft_i?r?fft[2n]?|gather|kthvalue"
    "|linalg_(cross|norm|vector_norm)|logcumsumexp|median|nanmean|nansum|norm|prod|scatter(_add)?"
    "|(std|var)_mean|take_along_dim|topk"
)


def kept_axes(
    target: Any, args: Any, kwargs: Any, shapes: Sequence[Shape], result: Shape
) -> list[AxisMap] | None:
    """`Op.axes` for a call on tensors of `shapes`, or None if any axis might be mixed."""
    name, rank = target.__name__.split(".")[0], len(shapes[0])
    if torch.Tag.pointwise in target.tags or _ELEMENTWISE.fullmatch(name):
        return [range(len(result) - len(shape), len(result)) for shape in shapes]
    if name in ("view_as_complex", "view_as_real"):
        return [[axis if axis < len(result) else None for axis in range(rank)]]
    if not (rank and _ALONG_DIM.fullmatch(name)):
        return None
    named = named_arguments(target, args, kwargs)
    dims = [named["dim"]] if isinstance(named.get("dim"), int) else named.get("dim")
    if not dims or any(len(shape) != rank for shape in shapes):
        return None
    kept = [axis for axis in range(rank) if axis not in {dim % rank for dim in dims}]
    places = kept if len(result) == rank else range(len(result))
    if any([shape[axis] for axis in kept] != [result[p] for p in places] for shape in shapes):
        return None
    return [[dict(zip(kept, places, strict=True)).get(axis) for axis in range(rank)]] * len(shapes)
