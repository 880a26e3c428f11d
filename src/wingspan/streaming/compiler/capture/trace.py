"""Exports a module with `torch.export`, and gives it as a network."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from dataclasses import dataclass
from dis import opname
from io import StringIO
from typing import Any

import numpy as np
import torch

from wingspan.errors import OptionError
from wingspan.graph import quietly
from wingspan.process_state import shared
from wingspan.streaming.compiler.capture.arguments import Arguments, read_arguments
from wingspan.streaming.compiler.capture.banding import Banded
from wingspan.streaming.compiler.capture.copying import private_copy
from wingspan.streaming.compiler.capture.decisions import Decisions, Place, Readings
from wingspan.streaming.compiler.capture.lower import lower_graph
from wingspan.streaming.compiler.capture.running import (
    FAILURES,
    evaluate,
    flatten,
    plain_attention,
    prepare,
)
from wingspan.streaming.compiler.network import Array, Network, Node
from wingspan.streaming.errors import ConversionError


@dataclass(frozen=True)
class Captured:
    network: Network
    structure: Any
    arguments: Arguments
    module: torch.nn.Module
    """A private copy, in evaluation mode."""

    @property
    def examples(self) -> list[Array]:
        return [clip.numpy() for clip in self.arguments.clips]

    def run(self, clips: Sequence[Array]) -> list[Array]:
        """The module's own outputs, in the order of the network's."""
        arguments = self.arguments.with_clips([torch.tensor(clip) for clip in clips])
        return [leaf.numpy() for leaf in evaluate(self.module, arguments)[1]]

    def try_run(self, clips: Sequence[Array]) -> list[Array] | None:
        """As `run`, or None if the module does not accept clips of this length."""
        try:
            outputs = self.run(clips)
        except FAILURES:
            return None
        return outputs if len(outputs) == len(self.network.outputs) else None

    def try_run_banded(self, clips: Sequence[Array], band: int, layers: int) -> list[Array] | None:
        """As `try_run`, if causal attention can be limited to `band` in at least `layers` calls."""
        with Banded(band) as mode:
            outputs = self.try_run(clips)
        return outputs if mode.calls >= layers else None


def capture(module: torch.nn.Module, example: Any, time_axis: Any, batch_axis: Any) -> Captured:
    if not isinstance(module, torch.nn.Module):
        raise OptionError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
    module, arguments = prepare(module, read_arguments(example, time_axis, batch_axis))
    try:
        structure = evaluate(module, arguments)[0]
    except FAILURES as error:
        shapes = " and ".join(str(tuple(clip.shape)) for clip in arguments.clips)
        raise ConversionError(
            f"The module fails on the example, of shape {shapes}: {error}"
        ) from error
    sources = arguments.sources()
    try:
        outputs = lower_graph(_export(_Flat(module, arguments)), sources)
    except ConversionError:
        if not (outputs := _lower_with_decisions(module, arguments, sources)):
            raise
    if all(output.array is not None for output in outputs):
        raise ConversionError("The module gives no tensor that depends on its input.")
    return Captured(Network(sources, outputs), structure, arguments, module)


class _Flat(torch.nn.Module):
    """Gives the module's tensors in a list, and then those whose values were `known` beforehand."""

    def __init__(
        self, module: torch.nn.Module, arguments: Arguments, decisions: Decisions | None = None
    ) -> None:
        super().__init__()
        self.module, self.arguments, self.decisions = module, arguments, decisions

    def forward(self, *clips: torch.Tensor) -> list[torch.Tensor]:
        leaves: list[torch.Tensor] = []
        with self.decisions or nullcontext():
            flatten(self.arguments.with_clips(clips).call(self.module), leaves)
        return leaves + (list(self.decisions.take().values()) if self.decisions else [])


@shared
def _silenced() -> AbstractContextManager[object]:
    return redirect_stderr(StringIO())


def _export(module: _Flat) -> torch.export.ExportedProgram:
    try:
        # On failure the exporter prints its partial graph, which would bury the message.
        with torch.no_grad(), plain_attention(), quietly(), _silenced():
            clips = tuple(clip.clone() for clip in module.arguments.clips)
            program: torch.export.ExportedProgram = torch.export.export(module, clips)
            program = program.run_decompositions({})
    except Exception as error:  # It runs the user's code, which may raise anything.
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise ConversionError(
            f"torch.export cannot capture the module: {reason} "
            "Most often, forward branches on a tensor's values: use torch.where instead."
        ) from error
    return program


def _lower_with_decisions(
    module: torch.nn.Module, arguments: Arguments, sources: tuple[Node, ...]
) -> tuple[Node, ...]:
    """The outputs of a module whose code reads values; none if they can change what it does."""
    with Decisions() as noted:
        count = len(evaluate(module, arguments)[1])
    if not (values := noted.take()):
        return ()
    decisions = Decisions(values)
    nodes = lower_graph(_export(_Flat(module, arguments, decisions)), sources)
    for node, place in zip(nodes[count:], decisions.places, strict=True):
        if place not in values:
            continue  # The export could tell this value by itself.
        fixed = node.array is not None and np.array_equal(node.array, values[place].numpy())
        if not (fixed or _only_asserts(module, arguments, values, place)):
            return ()
    return nodes[:count]


def _only_asserts(
    module: torch.nn.Module, arguments: Arguments, values: Readings, place: Place
) -> bool:
    """Whether the other branch of a decision is a `raise` or a failed `assert`."""
    if values[place].dtype != torch.bool or values[place].ndim:
        return False
    copy = private_copy(module)  # The other branch may change the module.
    flipped = Decisions({place: ~values[place]})
    try:
        with flipped:
            evaluate(copy, arguments)
    except FAILURES as error:
        # A branch that fails a later check, or an operation, might work on the clips that take it.
        read = list(flipped.take().values())
        if any(later.dtype == torch.bool for later in read[flipped.places.index(place) + 1 :]):
            return False
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        assert last
        return opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return False
