"""The compiler, in stages.

capture     PyTorch module -> `network`, in the operations of `rules`
optimise    `rewrites`; then `timeline` and `schedule` decide what is cached
emit        `live` and `window` have each rule build its ONNX nodes; `report` writes the plan
check       the streamer against the module; `timing` measures it against plain ONNX Runtime
"""

from dataclasses import replace
from functools import partial
from typing import Any, get_args

from wingspan.errors import DataError, OptionError
from wingspan.streaming.backend import RUN_ERRORS, check_placement
from wingspan.streaming.compiler.capture import capture
from wingspan.streaming.compiler.check import check
from wingspan.streaming.compiler.emit import emit
from wingspan.streaming.compiler.faithful import Reach, refusal
from wingspan.streaming.compiler.network import Network
from wingspan.streaming.compiler.optimise import plan_for, simplify
from wingspan.streaming.compiler.report import describe
from wingspan.streaming.compiler.schedule import Schedule
from wingspan.streaming.compiler.timing import caching_loses, measure
from wingspan.streaming.errors import ConversionError
from wingspan.streaming.plan import Contract
from wingspan.streaming.program import Program
from wingspan.streaming.streamer import Streamer

_RUN_FAILURES: tuple[type[Exception], ...] = (*RUN_ERRORS, DataError)


def compile_module(
    module: Any,
    example: Any,
    time_axis: Any,
    contract: Contract,
    recompute: bool,
    batch_axis: Any,
    threads: int,
    device: str,
) -> Streamer:
    """Run the stages. See `wingspan.streaming.convert`."""
    if contract not in get_args(Contract):
        raise OptionError(f'contract must be "window" or "stream", not {contract!r}.')
    check_placement(threads, device)
    captured = capture(module, example, time_axis, batch_axis)
    network = simplify(captured.network)
    chosen, other = plan_for(network, "window"), _for_stream(network, contract, recompute)
    if contract == "stream":
        chosen, other = other, chosen

    def timed(schedule: Schedule) -> Program:
        program = emit(schedule, captured.structure, partial(describe, network, schedule, other))
        seconds = measure(program, network, captured.examples, threads, device)
        return replace(program, plan=replace(program.plan, seconds=seconds))

    try:
        program = timed(chosen)
        if contract == "window" and caching_loses(program.plan):
            chosen = Schedule(network, contract, cache=False, stride=chosen.stride)
            program = timed(chosen)
        program = check(program, captured, chosen, network, recompute=recompute)
        return Streamer(program, threads=threads, device=device)
    except _RUN_FAILURES as error:
        raise ConversionError(f"ONNX Runtime cannot run the converted module: {error}") from error


def _for_stream(network: Network, contract: Contract, recompute: bool) -> Schedule:
    schedule = plan_for(network, "stream")
    fault = Reach(schedule).fault
    if fault and contract == "stream":
        if not recompute:
            raise refusal(fault)
        return plan_for(network, "stream", count_positions=False)
    return schedule
