"""The compiler, in stages.

capture     PyTorch module -> `network`, in the operations of `rules`
optimise    `rewrites`; then `timeline` and `schedule` decide what is cached
emit        `live` and `window` have each rule build its ONNX nodes; `report` writes the plan
check       the streamer against the module
"""

from dataclasses import replace
from functools import partial
from typing import Any, get_args

from wingspan.errors import OptionError
from wingspan.streaming.compiler.capture import capture
from wingspan.streaming.compiler.check import check
from wingspan.streaming.compiler.emit import emit
from wingspan.streaming.compiler.optimise import plan_for, simplify
from wingspan.streaming.compiler.report import describe
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.engine import RUN_ERRORS, check_placement
from wingspan.streaming.errors import ConversionError
from wingspan.streaming.plan import Contract
from wingspan.streaming.streamer import Streamer


def compile_module(
    module: Any,
    example: Any,
    time_axis: int,
    contract: Contract,
    batch_axis: int | None,
    threads: int,
    device: str,
) -> Streamer:
    """Run the stages. See `wingspan.streaming.convert`."""
    if contract not in get_args(Contract):
        raise OptionError(f'contract must be "window" or "stream", not {contract!r}.')
    check_placement(threads, device)
    time_axis, batch_axis = _axes(example, time_axis, batch_axis)

    captured = capture(module, example)
    network = simplify(captured.network, time_axis)
    chosen = plan_for(network, time_axis, contract)
    other = plan_for(network, time_axis, "stream" if contract == "window" else "window")
    program = emit(
        chosen, batch_axis, captured.structure, partial(describe, network, chosen, other)
    )
    try:
        streamer = Streamer(program, threads=threads, device=device)
    except RUN_ERRORS as error:
        raise ConversionError(f"ONNX Runtime cannot run the converted module: {error}") from error
    difference = check(
        streamer, captured, chosen, Schedule(network, time_axis, "window", cache=False)
    )
    if contract == "stream":
        streamer.program = replace(program, plan=replace(program.plan, difference=difference))
    return streamer


def _axes(example: Any, time_axis: int, batch_axis: int | None) -> tuple[int, int | None]:
    if not hasattr(example, "shape"):
        raise OptionError(f"example must be one tensor or array, not {type(example).__name__}.")
    shape = tuple(example.shape)
    for name, axis in [("time_axis", time_axis), ("batch_axis", batch_axis or 0)]:
        if not hasattr(axis, "__index__") or not -len(shape) <= axis < len(shape):
            raise OptionError(f"{name}={axis!r} is not an axis of the example, of shape {shape}.")
    time_axis = int(time_axis) % len(shape)
    if batch_axis is None:
        return time_axis, int(time_axis == 0) if len(shape) > 1 else None
    if batch_axis % len(shape) == time_axis:
        raise OptionError("batch_axis and time_axis must differ.")
    return time_axis, int(batch_axis) % len(shape)
