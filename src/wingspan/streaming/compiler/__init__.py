"""The compiler, in stages.

capture     PyTorch module -> `network`, in the operations of `rules`
optimise    `rewrites`; then `timeline` and `schedule` decide what is cached
emit        `live` and `window` have each rule build its ONNX nodes; `report` writes the plan
check       the streamer against the module; `timing` measures it against plain ONNX Runtime
"""

import gc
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
from wingspan.streaming.compiler.timing import Stopwatch, is_quicker, is_too_slow
from wingspan.streaming.errors import ConversionError
from wingspan.streaming.plan import Contract
from wingspan.streaming.program import Program
from wingspan.streaming.streamer import Streamer

_WORTH_COLLECTING = 2**26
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

    def emitted(schedule: Schedule) -> Program:
        return emit(schedule, captured.structure, partial(describe, network, schedule, other))

    try:
        program = emitted(chosen)
        _free_builders(program)
        stopwatch = Stopwatch(network, captured.examples, threads, device)
        program = stopwatch.quickest(program)
        if contract == "window" and is_too_slow(program):
            plain = Schedule(network, contract, cache=False, stride=chosen.stride)
            if is_quicker(recomputing := stopwatch.quickest(emitted(plain)), program):
                chosen, program = plain, recomputing
        del stopwatch
        _free_builders(program)
        program = check(program, captured, chosen, network, recompute=recompute)
        return Streamer(program, threads=threads, device=device)
    except ConversionError:
        raise
    except _RUN_FAILURES as error:
        raise ConversionError(f"ONNX Runtime cannot run the converted module: {error}") from error


def _free_builders(program: Program) -> None:
    """Collect the builders, whose closures form cycles and hold copies of the weights."""
    if len(program.graph) > _WORTH_COLLECTING:
        gc.collect()


def _for_stream(network: Network, contract: Contract, recompute: bool) -> Schedule:
    schedule = plan_for(network, "stream")
    if contract == "window":
        return schedule
    fault, limit = Reach(schedule).fault, schedule.limit
    if fault and not recompute:
        raise refusal(fault)
    # Positions are counted from the window's start where a stream would end too soon otherwise.
    if fault or (limit and limit <= (schedule.window if recompute else schedule.warmup)):
        schedule = plan_for(network, "stream", count_positions=False)
        if not recompute and (fault := Reach(schedule).fault):
            raise refusal(fault)
    return schedule
