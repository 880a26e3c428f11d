"""Opens a program's graphs in ONNX Runtime, bound to the host's memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import onnxruntime

from wingspan.errors import OptionError
from wingspan.runtime import GRAPH_ERRORS, open_session
from wingspan.streaming.fused import fused_ticks
from wingspan.streaming.memory import Memory, Phase
from wingspan.streaming.program import SHARED, Program

RUN_ERRORS: tuple[type[Exception], ...] = (RuntimeError, *GRAPH_ERRORS)
"""What opening or running a graph can raise."""

_PROVIDERS = {
    "cpu": ("CPUExecutionProvider",),
    "cuda": ("CUDAExecutionProvider", "CPUExecutionProvider"),
}
# On the CPU the fused kernel is over ten times slower than the sum and layer norm it replaces.
_SLOWER = ("SkipLayerNormFusion",)


def check_placement(threads: int, device: str) -> None:
    """Refuse a thread count or device that cannot be used."""
    if not isinstance(threads, int) or threads < 1:
        raise OptionError(f"threads must be a whole number from 1 up, not {threads!r}.")
    if device not in _PROVIDERS:
        raise OptionError(f'device must be "cpu" or "cuda", not {device!r}.')
    if _PROVIDERS[device][0] not in onnxruntime.get_available_providers():
        raise OptionError(
            'device="cuda" needs the GPU build of ONNX Runtime. Run: pip uninstall onnxruntime; '
            'pip install onnxruntime-gpu. Or use device="cpu".'
        )


def open_graph(graph: bytes, threads: int, device: str) -> Any:
    session = open_session(graph, threads, _PROVIDERS[device], _SLOWER)
    if _PROVIDERS[device][0] not in session.get_providers():  # It falls back without raising.
        raise OptionError(
            'ONNX Runtime could not start on the GPU. Check the CUDA driver, or use device="cpu".'
        )
    return session


def whole_chunk_graph(program: Program) -> onnx.ModelProto:
    """The chunk graph, with the weights that it shares with the graph of one tick."""
    model = onnx.load_from_string(program.chunk_graph)
    wanted = {name for node in model.graph.node for name in node.input if name.startswith(SHARED)}
    for weight in onnx.load_from_string(program.graph).graph.initializer:
        if SHARED + weight.name in wanted:
            weight.name = SHARED + weight.name
            model.graph.initializer.append(weight)
    return model


def open_ticks(
    program: Program, memory: Memory, threads: int, device: str
) -> list[Callable[[], object]]:
    """For each phase, a function that runs the graph once."""
    session = open_graph(program.graph, threads, device)
    if device == "cuda":
        # Binding host memory for a GPU uploads it there and then, so it cannot be done ahead.
        return [partial(_run_by_copying, session, phase) for phase in memory.phases]
    return fused_ticks(program.graph, memory) or [
        partial(session.run_with_iobinding, _bind(session, phase)) for phase in memory.phases
    ]


def _bind(session: Any, phase: Phase) -> Any:
    binding = session.io_binding()
    for name, array in phase.inputs.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    for name, array in phase.outputs.items():
        binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    return binding


def _run_by_copying(session: Any, phase: Phase) -> None:
    results = session.run(list(phase.outputs), phase.inputs)
    for array, result in zip(phase.outputs.values(), results, strict=True):
        array[...] = result
