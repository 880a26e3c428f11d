"""Run a trained PyTorch temporal model one frame at a time, without recomputing its window.

`convert` needs PyTorch. Loading and running a streamer do not.
"""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from wingspan.errors import MissingExtraError
from wingspan.streaming.errors import ConversionError
from wingspan.streaming.plan import Contract, Layer, Plan
from wingspan.streaming.pool import Pool
from wingspan.streaming.program import Program
from wingspan.streaming.streamer import Streamer, load

if TYPE_CHECKING:
    import torch

__all__ = [
    "Contract",
    "ConversionError",
    "Layer",
    "Plan",
    "Pool",
    "Program",
    "Streamer",
    "convert",
    "load",
]

Axes = int | Sequence[int | None] | Mapping[str, int | None]


def convert(
    module: "torch.nn.Module",
    example: Any,
    time_axis: Axes = 2,
    contract: Contract = "window",
    *,
    recompute: bool = False,
    batch_axis: Axes | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> Streamer:
    """Compile `module` into a streamer, and check the streamer's answers against it.

    Parameters
    ----------
    module
        It is read in evaluation mode and left as it was.
    example
        A tensor or array that the module accepts, a tuple of its arguments, or a dict of its
        keyword arguments. Its length along `time_axis` is the window.
    time_axis
        The axis of time, or one for each input. An input whose axis is None is constant: the
        streamer keeps the example's value.
    contract
        Under "window" each answer equals `module(the latest window)`. Under "stream" it equals the
        network run over the whole stream so far, delayed, within the bounds that the plan names.
    recompute
        Under "stream", rerun on the latest window any layer that cannot be carried from frame to
        frame, in place of refusing it. The answers then differ from the module's on a recording.
    batch_axis
        The axis of independent streams. By default, the first one that is not time.
    threads, device
        Where the step runs: see `Streamer`.

    Raises
    ------
    ConversionError
        If the module cannot be captured, holds an operation that ONNX cannot express or the
        contract cannot carry, or disagrees with the streamer.
    """
    if not all(map(find_spec, ["torch", "onnxscript"])):
        raise MissingExtraError("Converting a module to a streamer", "torch")
    from wingspan.streaming.compiler import compile_module

    return compile_module(
        module, example, time_axis, contract, recompute, batch_axis, threads, device
    )
