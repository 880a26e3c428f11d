"""Resizing decoded images and volumes within a graph, as `decode.py` does it."""

from collections.abc import Sequence

import numpy as np

from wingspan.data.draft import Draft
from wingspan.data.media.decode import PILLOW_CHANNELS
from wingspan.data.media.pixels import PixelSchema
from wingspan.graph import Graph, Shape

_AXES = {"image": ["height", "width"], "volume": ["x", "y", "z"]}
_NOTES = {
    "image": "Files are not decoded. Give pixels that are turned upright by their EXIF tag, with "
    "any transparent parts on white. `predict` decodes a large JPEG at a lower resolution, so its "
    "answers for such a file differ a little.",
    "volume": "Files are not decoded. Give a NIfTI volume's scaled values in the closest canonical "
    "(RAS) orientation.",
}
_ONE = 2.0**22  # This stands for 1 in Pillow's fixed-point weights.


def add_pixels(draft: Draft, schema: PixelSchema) -> str:
    channels, (low, high) = schema.shape[-1], schema.range
    colours = {1: "Grey", 3: "RGB"}.get(channels) if schema.kind == "image" else None
    size = " x ".join(map(str, schema.shape[:-1]))
    meaning = f"{colours or 'Voxel'} values, from {low:.4g} to {high:.4g} in training"
    shape: Shape = ["batch", *_AXES[schema.kind], channels]
    x = draft.input(schema.kind, schema.dtype, shape, f"{meaning}; resized to {size}")
    draft.notes.append(_NOTES[schema.kind])
    if schema.dtype != "uint8":
        draft.notes.append(f"The range of values is not checked: {meaning}.")
        if schema.kind == "image" and schema.divisor != 1:
            draft.notes.append(f"Divide 16-bit values by {schema.divisor:g}.")
    return add_resized(draft.graph, x, schema.shape, schema.dtype)


def add_resized(graph: Graph, x: str, shape: Sequence[int], dtype: str) -> str:
    """Add a batch with its channels last, resized to the size in `shape`."""
    size = list(shape[:-1])
    excess = graph.op("Sub", graph.op("Shape", x, start=1, end=-1), size)
    if dtype == "uint8" and len(size) == 2 and shape[-1] in PILLOW_CHANNELS:
        # Pillow rounds after each axis, and starts with the height if that shrinks much more.
        tall, wide = (graph.op("Gather", excess, axis) for axis in (0, 1))
        height_first = graph.op("Greater", tall, graph.op("Max", graph.op("Mul", wide, 2), 0))
        [x] = graph.only_if(height_first, [_as_pillow(graph, x, 1, size[0])], [x])
        resized = _as_pillow(graph, _as_pillow(graph, x, 2, size[1]), 1, size[0])
    else:
        resized = _interpolated(graph, x, size, dtype)
    [x] = graph.only_if(graph.cast(graph.op("ReduceL1", excess), bool), [resized], [x])
    return graph.op("Reshape", x, [-1, *shape])


def _interpolated(graph: Graph, x: str, size: list[int], dtype: str) -> str:
    last = len(size) + 1
    planes = graph.op("Transpose", graph.cast(x, np.float32), perm=[0, last, *range(1, last)])
    sizes = graph.op("Concat", graph.op("Shape", planes, end=2), size, axis=0)
    planes = graph.op(
        "Resize", planes, "", "", sizes, mode="linear", antialias=1, exclude_outside=1
    )
    planes = graph.op("Round", planes) if dtype == "uint8" else planes
    return graph.cast(graph.op("Transpose", planes, perm=[0, *range(2, last + 1), 1]), dtype)


def _as_pillow(graph: Graph, x: str, axis: int, new: int) -> str:
    """Resize one axis exactly as Pillow does. With ONNX's Resize, some pixels are a level off."""
    old = graph.cast(graph.op("Gather", graph.op("Shape", x), axis), np.float64)
    scale = graph.op("Div", old, float(new))
    sources = graph.op("Unsqueeze", graph.op("Range", 0.5, old, 1.0), [1])
    offsets = graph.op("Sub", sources, graph.op("Mul", np.arange(new) + 0.5, scale))
    distances = graph.op("Div", graph.op("Abs", offsets), graph.op("Max", scale, 1.0))
    weights = graph.op("Max", graph.op("Sub", 1.0, distances), 0.0)
    weights = graph.op("Div", weights, graph.op("ReduceSum", weights, [0]))

    def rounded(values: str) -> str:
        return graph.op("Floor", graph.op("Add", values, 0.5))

    weights = graph.op("Div", rounded(graph.op("Mul", weights, _ONE)), _ONE)
    order = [0, 3, 3 - axis, axis]
    # Older runtimes fuse a Transpose with the MatMul after it, and have no such kernel for doubles.
    # Taking the absolute value changes no pixel, and keeps the two apart.
    lines = graph.op("Abs", graph.cast(graph.op("Transpose", x, perm=order), np.float64))
    lines = graph.cast(rounded(graph.op("MatMul", lines, weights)), np.uint8)
    return graph.op("Transpose", lines, perm=np.argsort(order).tolist())
