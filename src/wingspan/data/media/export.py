"""Resizing decoded images and volumes within a graph, as `decode.py` does it."""

from collections.abc import Sequence

import numpy as np

from wingspan.data.draft import Draft
from wingspan.data.media.decode import PILLOW_CHANNELS
from wingspan.data.media.pixels import PixelSchema, millimetres
from wingspan.graph import Graph, Shape

_AXES = {"image": ["height", "width"], "volume": ["x", "y", "z"]}
_NOTES = {
    "image": "Files are not decoded. Give pixels that are turned upright by their EXIF tag, with "
    "any transparent parts on white. `predict` decodes a large JPEG at a lower resolution, so its "
    "answers for such a file differ a little.",
    "volume": "Files are not decoded. Give a NIfTI or DICOM volume's scaled values in the closest "
    "canonical (RAS) orientation.",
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
    if schema.fill is None:
        return add_resized(draft.graph, x, schema.shape, schema.dtype)
    if not schema.usual_spacing:
        return _add_within(draft.graph, x, schema)
    meaning = f"The millimetres between cells, by default {millimetres(schema.usual_spacing)}"
    spacing = draft.optional_input("spacing", np.array(schema.usual_spacing), meaning)
    draft.notes.append("Give `spacing` for each side in order, unless it is the default.")
    return _add_resampled(draft.graph, x, spacing, schema)


def add_resized(graph: Graph, x: str, shape: Sequence[int], dtype: str) -> str:
    """Add a batch with its channels last, stretched to the size in `shape`."""
    resized = _resized(graph, x, graph.constant(list(shape[:-1])), shape, dtype)
    return graph.op("Reshape", resized, [-1, *shape])


def _add_within(graph: Graph, x: str, schema: PixelSchema) -> str:
    """Do what `within` and `centred` do."""
    grid, dtype = np.array(schema.shape[:-1]), schema.dtype
    sides = graph.cast(graph.op("Shape", x, start=1, end=-1), np.float64)
    scale = graph.op("ReduceMin", graph.op("Div", grid.astype(float), sides))
    inner = graph.op("Max", _rounded(graph, graph.op("Mul", sides, scale)), 1.0)
    inner = graph.op("Where", graph.op("Less", inner, grid - 1.0), inner, grid.astype(float))
    size = graph.cast(inner, np.int64)
    spare = graph.op("Sub", grid, size)
    before = graph.op("Div", spare, 2)
    pads = graph.op("Concat", before, graph.op("Sub", spare, before), axis=0)
    resized, axes = _resized(graph, x, size, schema.shape, dtype), np.arange(1, len(grid) + 1)
    channels = [
        graph.op("Pad", graph.op("Gather", resized, [i], axis=-1), pads, np.array(v, dtype), axes)
        for i, v in enumerate(schema.fill or ())
    ]
    return graph.op("Reshape", graph.op("Concat", *channels, axis=-1), [-1, *schema.shape])


def _add_resampled(graph: Graph, x: str, spacing: str, schema: PixelSchema) -> str:
    """Do what `resampled` does."""
    fill, last = np.array(schema.fill, np.float32), len(schema.shape)
    steps = graph.op("Div", np.array(schema.spacing, float), spacing)
    values = graph.op("Sub", graph.cast(x, np.float32), fill)
    values = graph.op("Transpose", values, perm=[0, last, *range(1, last)])
    for axis, new in reversed(list(enumerate(schema.shape[:-1]))):
        old, step = _side(graph, x, axis + 1), graph.op("Gather", steps, axis)
        offsets = graph.op("Mul", np.arange(new) + 0.5 - new / 2, step)
        centres = graph.op("Add", offsets, graph.op("Div", old, 2.0))
        margins = graph.op("Div", graph.op("Min", centres, graph.op("Sub", old, centres)), step)
        inside = graph.op("Min", graph.op("Max", graph.op("Add", margins, 0.5), 0.0), 1.0)
        weights = graph.op("Mul", _weights(graph, old, centres, step), inside)
        values = graph.op("MatMul", values, graph.cast(weights, np.float32))
        values = graph.op("Transpose", values, perm=[0, 1, last, *range(2, last)])
    values = graph.op("Add", graph.op("Transpose", values, perm=[0, *range(2, last + 1), 1]), fill)
    values = graph.op("Round", values) if schema.dtype == "uint8" else values
    return graph.op("Reshape", graph.cast(values, schema.dtype), [-1, *schema.shape])


def _resized(graph: Graph, x: str, size: str, shape: Sequence[int], dtype: str) -> str:
    excess = graph.op("Sub", graph.op("Shape", x, start=1, end=-1), size)
    if dtype == "uint8" and len(shape) == 3 and shape[-1] in PILLOW_CHANNELS:
        # Pillow rounds after each axis, and starts with the height if that shrinks much more.
        tall, wide = (graph.op("Gather", excess, axis) for axis in (0, 1))
        height_first = graph.op("Greater", tall, graph.op("Max", graph.op("Mul", wide, 2), 0))
        [x] = graph.only_if(height_first, [_as_pillow(graph, x, 1, size)], [x])
        resized = _as_pillow(graph, _as_pillow(graph, x, 2, size), 1, size)
    else:
        resized = _interpolated(graph, x, size, len(shape), dtype)
    return graph.only_if(graph.cast(graph.op("ReduceL1", excess), bool), [resized], [x], [size])[0]


def _interpolated(graph: Graph, x: str, size: str, last: int, dtype: str) -> str:
    planes = graph.op("Transpose", graph.cast(x, np.float32), perm=[0, last, *range(1, last)])
    sizes = graph.op("Concat", graph.op("Shape", planes, end=2), size, axis=0)
    planes = graph.op(
        "Resize", planes, "", "", sizes, mode="linear", antialias=1, exclude_outside=1
    )
    planes = graph.op("Round", planes) if dtype == "uint8" else planes
    return graph.cast(graph.op("Transpose", planes, perm=[0, *range(2, last + 1), 1]), dtype)


def _side(graph: Graph, x: str, axis: int) -> str:
    return graph.cast(graph.op("Gather", graph.op("Shape", x), axis), np.float64)


def _rounded(graph: Graph, values: str) -> str:
    return graph.op("Floor", graph.op("Add", values, 0.5))


def _weights(graph: Graph, old: str, centres: str, step: str) -> str:
    """Add the weights of linear interpolation, with a row for each old cell."""
    sources = graph.op("Unsqueeze", graph.op("Range", 0.5, old, 1.0), [1])
    offsets = graph.op("Abs", graph.op("Sub", sources, centres))
    distances = graph.op("Div", offsets, graph.op("Max", step, 1.0))
    weights = graph.op("Max", graph.op("Sub", 1.0, distances), 0.0)
    return graph.op("Div", weights, graph.op("Max", graph.op("ReduceSum", weights, [0]), 1e-9))


def _as_pillow(graph: Graph, x: str, axis: int, size: str) -> str:
    """Resize one axis exactly as Pillow does. With ONNX's Resize, some pixels are a level off."""
    old, new = _side(graph, x, axis), graph.cast(graph.op("Gather", size, axis - 1), np.float64)
    step = graph.op("Div", old, new)
    weights = _weights(graph, old, graph.op("Mul", graph.op("Range", 0.5, new, 1.0), step), step)
    weights = graph.op("Div", _rounded(graph, graph.op("Mul", weights, _ONE)), _ONE)
    order = [0, 3, 3 - axis, axis]
    # Older runtimes fuse a Transpose with the MatMul after it, and have no such kernel for doubles.
    # Taking the absolute value changes no pixel, and keeps the two apart.
    lines = graph.op("Abs", graph.cast(graph.op("Transpose", x, perm=order), np.float64))
    lines = graph.cast(_rounded(graph, graph.op("MatMul", lines, weights)), np.uint8)
    return graph.op("Transpose", lines, perm=np.argsort(order).tolist())
