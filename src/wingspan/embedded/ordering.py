"""The operators whose results go to places that the data decides."""

import numpy as np

from wingspan.embedded.tape import SourceTape
from wingspan.lowering.operators import known
from wingspan.lowering.tape import View, constant


def top_k(
    tape: SourceTape, x: View, k: View, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[View]:
    """Put each value at its rank, which counts those that are better, or equal and earlier.

    Only attention that is updated by running sums computes its `k`, which is how many rows need
    computing afresh. C's sizes are fixed, so it takes them all.
    """
    source, x = tape.source, x.move(axis, -1)
    [count] = known(k) if k.is_constant else x.shape[-1:]
    values, places = (
        tape.store(tape.new((*x.shape[:-1], count), dtype), 0, constant(0, dtype))
        for dtype in (x.dtype, np.int64)
    )
    with source.loops(x.shape) as (*outer, i), source.block():
        own = tape.element(x, [*outer, i])
        source.line("int32_t rank = 0;")
        with source.loops(x.shape[-1:]) as (j,):
            other, better = tape.element(x, [*outer, j]), ">" if largest else "<"
            if j != i:
                source.line(
                    f"rank += {other} {better} {own} || ({other} == {own} && {j} < {i});", 1
                )
        with source.block(f"if (rank < {count})"):
            source.line(f"{tape.element(values, [*outer, 'rank'])} = {own};")
            source.line(f"{tape.element(places, [*outer, 'rank'])} = {i};")
    return [values.move(-1, axis), places.move(-1, axis)]


def scatter(tape: SourceTape, x: View, places: View, updates: View, axis: int = 0) -> View:
    """ONNX's ScatterElements."""
    out, source = tape.compute(0, x), tape.source
    with source.loops(places.shape) as counters, source.block():
        moved = list(counters)
        moved[axis] = tape.checked_index(tape.element(places, counters), x.shape[axis])
        source.line(f"{tape.element(out, moved)} = {tape.element(updates, counters)};")
    return out
