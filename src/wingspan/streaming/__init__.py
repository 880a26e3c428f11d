"""Run a trained PyTorch temporal model one frame at a time, without recomputing its window.

`convert` needs PyTorch. Loading and running a streamer do not.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from wingspan.errors import MissingExtraError
from wingspan.streaming.errors import ConversionError
from wingspan.streaming.plan import Contract, Layer, Plan
from wingspan.streaming.program import Program
from wingspan.streaming.streamer import Streamer, load

if TYPE_CHECKING:
    import torch

__all__ = ["Contract", "ConversionError", "Layer", "Plan", "Program", "Streamer", "convert", "load"]


def convert(
    module: "torch.nn.Module",
    example: Any,
    time_axis: int = 2,
    contract: Contract = "window",
    *,
    batch_axis: int | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> Streamer:
    """Compile `module` into a streamer, and check the streamer's answers against it.

    Parameters
    ----------
    module
        Any module of one tensor. It is read in evaluation mode and left as it was.
    example
        A tensor or array that the module accepts. Its length along `time_axis` is the window.
    contract
        Under "window" each answer equals `module(the latest window)`. Under "stream" it equals the
        network run over the whole stream so far, delayed, with global pooling made sliding.
    batch_axis
        The axis of independent streams. By default, the first one that is not time.
    threads, device
        Where the step runs: see `Streamer`.

    Raises
    ------
    ConversionError
        If the module cannot be captured, holds an operation that ONNX cannot express, or disagrees
        with the streamer.
    """
    if not all(map(find_spec, ["torch", "onnxscript"])):
        raise MissingExtraError("Converting a module to a streamer", "torch")
    from wingspan.streaming.compiler import compile_module

    return compile_module(module, example, time_axis, contract, batch_axis, threads, device)
