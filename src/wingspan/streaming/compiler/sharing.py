"""Finds the weights that a chunk's graph shares with a tick's, so that a file has them once."""

from hashlib import sha256

import numpy as np
import onnx
from onnx import numpy_helper

from wingspan.streaming.compiler.network import Array
from wingspan.streaming.program import SHARED

_LEAST_BYTES = 1024


def is_weight(array: Array) -> bool:
    return array.nbytes >= _LEAST_BYTES and array.dtype != np.int64


def digest(array: Array) -> bytes:
    content = sha256(np.ascontiguousarray(array).data).digest()
    return repr((array.dtype.name, array.shape)).encode() + content


def shared_weights(step: onnx.ModelProto) -> dict[bytes, str]:
    """The name by which a chunk's graph reads each weight of `step`, by the weight's digest."""
    arrays = ((tensor.name, numpy_helper.to_array(tensor)) for tensor in step.graph.initializer)
    return {digest(array): SHARED + name for name, array in arrays if is_weight(array)}
