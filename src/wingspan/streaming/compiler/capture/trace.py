"""Exports a module with `torch.export`, and gives it as a network."""

from contextlib import nullcontext, redirect_stderr
from dataclasses import dataclass
from dis import opname
from io import StringIO
from typing import Any

import numpy as np
import torch

from wingspan.errors import OptionError
from wingspan.graph import quietly
from wingspan.streaming.compiler.capture.copying import private_copy
from wingspan.streaming.compiler.capture.decisions import Decisions
from wingspan.streaming.compiler.capture.lower import lower_graph
from wingspan.streaming.compiler.capture.running import (
    FAILURES,
    evaluate,
    flatten,
    plain_attention,
    prepare,
)
from wingspan.streaming.compiler.network import (
    Array,
    Input,
    Network,
    Node,
    Origin,
)
from wingspan.streaming.errors import ConversionError


@dataclass(frozen=True)
class Captured:
    network: Network
    structure: Any
    example: Array
    module: torch.nn.Module
    """A private copy, in evaluation mode."""

    def run(self, clip: Array) -> list[Array]:
        """The module's own outputs, in the order of the network's."""
        return [leaf.numpy() for leaf in evaluate(self.module, torch.tensor(clip))[1]]


def capture(module: torch.nn.Module, example: Any) -> Captured:
    if not isinstance(module, torch.nn.Module):
        raise OptionError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
    module, clip = prepare(module, _as_clip(example))
    try:
        structure = evaluate(module, clip)[0]
    except FAILURES as error:
        raise ConversionError(
            f"The module fails on the example, of shape {tuple(clip.shape)}: {error}"
        ) from error
    source = Node(Input(), (), tuple(clip.shape), clip.numpy().dtype, Origin(0, "", "input"))
    try:
        outputs = lower_graph(_export(_Flat(module), clip), source)
    except ConversionError:
        if not (outputs := _lower_with_decisions(module, clip, source)):
            raise
    if all(output.array is not None for output in outputs):
        raise ConversionError("The module gives no tensor that depends on its input.")
    return Captured(Network(source, outputs), structure, clip.numpy(), module)


def _as_clip(example: Any) -> torch.Tensor:
    if isinstance(example, np.ndarray) and example.dtype.kind in "biufc":
        example = torch.from_numpy(example.astype(example.dtype.name, order="C"))
    if not isinstance(example, torch.Tensor) or 0 in example.shape:
        raise OptionError("example must be one tensor or array of numbers, and must not be empty.")
    if example.is_complex():
        raise OptionError(
            "example must be real. Pass torch.view_as_real(example), and start the module with "
            "torch.view_as_complex."
        )
    if not example.isfinite().all():
        raise OptionError("example holds NaN or infinity. Pass a clip of real or random frames.")
    return example.detach().cpu().contiguous()


class _Flat(torch.nn.Module):
    """Gives the module's tensors in a list, and then those that `values` stood in for."""

    def __init__(self, module: torch.nn.Module, values: list[torch.Tensor] | None = None) -> None:
        super().__init__()
        self.module, self.decisions = module, Decisions(values) if values else None

    def forward(self, clip: torch.Tensor) -> list[torch.Tensor]:
        leaves: list[torch.Tensor] = []
        with self.decisions or nullcontext():
            flatten(self.module(clip), leaves)
        return leaves + (self.decisions.take() if self.decisions else [])


def _export(module: _Flat, clip: torch.Tensor) -> torch.export.ExportedProgram:
    try:
        # On failure the exporter prints its partial graph, which would bury the message.
        with torch.no_grad(), plain_attention(), quietly(), redirect_stderr(StringIO()):
            program: torch.export.ExportedProgram = torch.export.export(module, (clip.clone(),))
            program = program.run_decompositions({})
    except Exception as error:  # It runs the user's code, which may raise anything.
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise ConversionError(
            f"torch.export cannot capture the module: {reason} "
            "Most often, forward branches on a tensor's values: use torch.where instead."
        ) from error
    return program


def _lower_with_decisions(
    module: torch.nn.Module, clip: torch.Tensor, source: Node
) -> tuple[Node, ...]:
    """The outputs of a module whose code reads values; none if they can change what it does."""
    with Decisions() as noted:
        count = len(evaluate(module, clip)[1])
    if not (values := noted.take()):
        return ()
    nodes = lower_graph(_export(_Flat(module, values), clip), source)
    if len(nodes) != count + len(values):
        return ()
    for index, (node, value) in enumerate(zip(nodes[count:], values, strict=True)):
        fixed = node.array is not None and np.array_equal(node.array, value.numpy())
        if not (fixed or _only_asserts(module, clip, values[:index], value)):
            return ()
    return nodes[:count]


def _only_asserts(
    module: torch.nn.Module, clip: torch.Tensor, earlier: list[torch.Tensor], value: torch.Tensor
) -> bool:
    """Whether the other branch of a decision is a `raise` or a failed `assert`."""
    if value.dtype != torch.bool or value.ndim:
        return False
    copy = private_copy(module)  # The other branch may change the module.
    flipped = Decisions([*earlier, ~value])
    try:
        with flipped:
            evaluate(copy, clip)
    except FAILURES as error:
        # A branch that fails a later check, or an operation, might work on the clips that take it.
        if any(later.dtype == torch.bool for later in flipped.take()[len(earlier) + 1 :]):
            return False
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        assert last
        return opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return False
