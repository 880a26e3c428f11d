"""Runs a program's graphs on the host's memory, in native code or in ONNX Runtime."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import onnx
import onnxruntime

from wingspan.errors import OptionError
from wingspan.runtime import GRAPH_ERRORS, open_session
from wingspan.streaming.memory import Memory, Phase
from wingspan.streaming.program import AGE, SHARED, Array, Program, frames_name

RUN_ERRORS: tuple[type[Exception], ...] = (IndexError, RuntimeError, ValueError, *GRAPH_ERRORS)
"""What opening or running a graph can raise."""

_PROVIDERS = {
    "cpu": ("CPUExecutionProvider",),
    "cuda": ("CUDAExecutionProvider", "CPUExecutionProvider"),
}
# On the CPU the fused kernel is over ten times slower than the sum and layer norm it replaces.
_SLOWER = ("SkipLayerNormFusion",)
_MOST_NATIVE_OPERATIONS = 2**29
_MOST_SERIAL_OPERATIONS = 2**22
_MOST_NATIVE_BYTES = 2**27
_MOST_PER_LAYER = 150_000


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


class Backend:
    """`ticks` has a function for each phase, which runs the graph once and stores its outputs."""

    def __init__(self, program: Program, memory: Memory, threads: int, device: str) -> None:
        self._program, self._memory, self._placement = program, memory, (threads, device)
        self.ticks: Sequence[Callable[[], object]] = ()
        self._native_chunk: Callable[[int], Any] | None = None
        if device == "cpu" and program.native and _suits_native_code(program, threads):
            from wingspan.streaming.native import NativeCode  # LLVM takes a moment to load.

            code = NativeCode(program, memory)
            if code.ticks:
                self.ticks = code.ticks
                self._native_chunk = cache(code.chunk) if threads == 1 else None
                return
        session = open_graph(program.graph, threads, device)
        if device == "cuda":
            # Binding host memory for a GPU uploads it there and then, so it cannot be done ahead.
            self.ticks = [partial(_run_by_copying, session, phase) for phase in memory.phases]
        else:
            self.ticks = [
                partial(_run_in_place, session, _bind(session, p), p) for p in memory.phases
            ]

    def run_chunk(self, frames: Sequence[Array], age: Array, phase: int) -> list[Array]:
        """Run some or all of the ticks whose frames are given, and give their answers, stacked.

        `age` is that at the first of them. The buffers stay at `phase`.
        """
        if self._native_chunk:
            # A tape has a fixed length. With powers of two, a few tapes serve for any chunk.
            stride = self._program.plan.stride
            ticks = 1 << (len(frames[0]) // stride).bit_length() - 1
            plays, inputs, answers = self._native_chunk(ticks)
            if plays:
                for target, source in zip(inputs, [*frames, age], strict=True):
                    target[...] = source[: len(target)]
                plays[phase]()
                return list(answers)
        session, count = self._chunk_session, len(self._program.answers)
        histories = [ring.history(phase) for ring in self._memory.rings]
        feeds = {frames_name(index): np.ascontiguousarray(x) for index, x in enumerate(frames)}
        feeds[AGE] = age
        for history, (name, shape) in zip(histories, self._state_shapes.items(), strict=True):
            feeds[name] = history.reshape(shape)
        results: list[Array] = session.run(None, feeds)
        for history, result in zip(histories, results[count:], strict=True):
            history[...] = result.ravel()
        return results[:count]

    @cached_property
    def _chunk_session(self) -> Any:
        """It holds another copy of the weights, so it is opened only when a chunk calls for it."""
        model = onnx.load_from_string(self._program.chunk_graph)
        wanted = {name for node in model.graph.node for name in node.input}
        for weight in onnx.load_from_string(self._program.graph).graph.initializer:
            if SHARED + weight.name in wanted:
                weight.name = SHARED + weight.name
                model.graph.initializer.append(weight)
        return open_graph(model.SerializeToString(), *self._placement)

    @cached_property
    def _state_shapes(self) -> dict[str, list[int]]:
        given = self._chunk_session.get_inputs()
        return {item.name: item.shape for item in given if item.name.startswith("state")}


def _suits_native_code(program: Program, threads: int) -> bool:
    """Native code has one thread, and large convolutions of images are quicker in ONNX Runtime."""
    plan = program.plan
    on_images = [row for row in plan.layers if row.operation in ("conv2d", "conv3d")]
    return (
        plan.operations_after
        <= (_MOST_NATIVE_OPERATIONS if threads == 1 else _MOST_SERIAL_OPERATIONS)
        and sum(row.operations_after for row in on_images) <= _MOST_PER_LAYER * len(plan.layers)
        and len(program.graph) <= _MOST_NATIVE_BYTES
    )


def _bind(session: Any, phase: Phase) -> Any:
    binding = session.io_binding()
    for name, array in phase.inputs.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    for name, array in phase.outputs.items():
        binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    return binding


def _run_in_place(session: Any, binding: Any, phase: Phase) -> None:
    session.run_with_iobinding(binding)
    for target, source in phase.scatters:
        target[...] = source


def _run_by_copying(session: Any, phase: Phase) -> None:
    results = session.run(list(phase.targets), phase.inputs)
    for array, result in zip(phase.targets.values(), results, strict=True):
        array[...] = result.reshape(array.shape)
