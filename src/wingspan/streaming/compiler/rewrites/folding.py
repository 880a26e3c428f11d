"""Folds padding, trimming and per-channel scales (batch norm, biases) into their neighbours."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wingspan.streaming.compiler.network import Array, Node, Track, resized
from wingspan.streaming.compiler.rules.arithmetic import Affine, Map
from wingspan.streaming.compiler.rules.layout import Pad, Reshape, Slice, Transpose
from wingspan.streaming.compiler.rules.sliding import Conv, Sliding, Sweep


def fold(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
    if isinstance(node.op, Sliding):
        return _absorb_padding(node, node.op)
    variables = [item for item in node.inputs if item.array is None]
    if len(variables) != 1 or readers[variables[0]] > 1:
        return None
    if isinstance(node.op, Slice):
        return _absorb_trim(node, node.op)
    if isinstance(node.op, Map) and node.shape == variables[0].shape:
        return _absorb_scale(node, node.op, variables[0])
    return None


def _absorb_padding(node: Node, op: Sliding) -> Node:
    x = _padding_last(node.inputs[0])
    while isinstance(padding := x.op, Pad) and padding.axis >= 2:
        sweep = op.sweeps[padding.axis - 2]
        # Where two different constants meet at a corner, the order of padding would matter.
        fills = {padding.fill, *(other.fill for other in op.sweeps if other.padded)}
        adds_up = not sweep.padded or sweep.fill == padding.fill != "reflect"
        if len(fills - {"edge", "reflect"}) > 1 or not adds_up:
            break
        before, after = sweep.before + padding.before, sweep.after + padding.after
        wider = replace(sweep, before=before, after=after, fill=padding.fill)
        op, x = _with_sweep(op, padding.axis, wider), _padding_last(x.inputs[0])
    return node if op is node.op else replace(node, op=op, inputs=(x,))


def _padding_last(x: Node) -> Node:
    """The same tensor, with padding moved after the reshapes and transposes that follow it."""
    if not isinstance(x.op, Reshape | Transpose):
        return x
    padded = _padding_last(x.inputs[0])
    if not isinstance(padding := padded.op, Pad):
        return x
    track, (inner,) = Track(padding.axis, padded.shape[padding.axis]), padded.inputs
    follow = x.op.follow(x, [track])
    if isinstance(follow, str) or follow.track.folded or follow.track.length != track.length:
        return x
    shape = follow.track.resize(x.shape, inner.shape[padding.axis])
    moved = replace(x, inputs=(inner,), shape=shape)
    return replace(
        padded, op=replace(padding, axis=follow.track.axis), inputs=(moved,), shape=x.shape
    )


def _absorb_trim(node: Node, trim: Slice) -> Node | None:
    """Padding both ends and cutting one off again is padding one end."""
    (x,) = node.inputs
    if not isinstance(x.op, Sliding) or trim.axis < 2 or len(trim.places) < 2:
        return None
    sweep = x.op.sweeps[trim.axis - 2]
    before = sweep.before - trim.places.start
    after = sweep.after - (x.shape[trim.axis] - trim.places.stop)
    if sweep.stride > 1 or trim.places.step > 1 or min(before, after) < 0:
        return None
    op = _with_sweep(x.op, trim.axis, replace(sweep, before=before, after=after))
    return replace(x, op=op, shape=node.shape)


def _with_sweep(op: Sliding, axis: int, sweep: Sweep) -> Sliding:
    return replace(op, sweeps=(*op.sweeps[: axis - 2], sweep, *op.sweeps[axis - 1 :]))


def _absorb_scale(node: Node, step: Map, x: Node) -> Node | None:
    if step.kind not in ("Add", "Mul") or not isinstance(x.op, Affine | Conv):
        return None
    (term,) = (item.array for item in node.inputs if item.array is not None)
    amount = _per_channel(term, x, 1 if isinstance(x.op, Conv) else x.rank - 1)
    if amount is None:
        return None
    weight, bias = x.op.weight, x.op.bias
    if step.kind == "Add":
        bias = amount if bias is None else bias + amount
    else:
        bias = None if bias is None else bias * amount
        shape = resized((1,) * weight.ndim, 0 if isinstance(x.op, Conv) else 1, -1)
        weight = weight * amount.reshape(shape)
    return replace(x, op=replace(x.op, weight=weight, bias=bias))


def _per_channel(term: Array, x: Node, axis: int) -> Array | None:
    """One finite number for each channel, if `term` varies along no other axis."""
    term = term.reshape((1,) * (x.rank - term.ndim) + term.shape)
    if term.size != term.shape[axis] or not np.isfinite(term).all():
        return None
    return np.broadcast_to(term.ravel(), x.shape[axis])
