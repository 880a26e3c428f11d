"""A copy of the user's module that shares nothing with it, so that running it changes nothing."""

from contextlib import suppress
from copy import deepcopy
from itertools import chain
from types import CellType, FunctionType
from typing import Any

import torch

from wingspan.streaming.compiler.capture.nesting import leaves
from wingspan.streaming.errors import ConversionError


def private_copy(module: torch.nn.Module) -> torch.nn.Module:
    """The copy is on the CPU and in evaluation mode."""
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise ConversionError(
            "torch.export cannot read TorchScript. Pass the module as it was before torch.jit."
        )
    if any(map(torch.nn.parameter.is_lazy, chain(module.parameters(), module.buffers()))):
        raise ConversionError("The module has lazy layers with no weights yet. Run it once first.")
    held = [value for part in module.modules() for value in leaves(vars(part))]
    # The older `weight_norm` leaves a computed weight on the module, which refuses to be copied.
    copies: dict[int, Any] = {
        id(value): value.detach().clone()
        for value in held
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    cells = _twin_closures(held, copies)
    try:
        copy = deepcopy(module, copies)
    except (RuntimeError, TypeError) as error:
        raise ConversionError(f"The module cannot be copied, as it must be: {error}") from error
    for cell, value in cells:
        cell.cell_contents = copies.get(id(value), value)
    copy.eval()
    return copy.cpu()


def _twin_closures(values: list[Any], copies: dict[int, Any]) -> list[tuple[CellType, Any]]:
    """Enter a twin of each closure in `copies`. Give the twins' empty cells, and what they held.

    `deepcopy` shares functions, so a hook or a `lambda x: self.norm(x)` in the copy would reach the
    user's own layers.
    """
    pending, cells, filled = list(values), dict[int, CellType](), []
    while pending:
        function = pending.pop()
        if not isinstance(function, FunctionType) or not function.__closure__:
            continue
        if id(function) in copies:
            continue
        for cell in function.__closure__:
            if id(cell) not in cells:
                cells[id(cell)] = CellType()
                with suppress(ValueError):  # A variable that was never assigned.
                    pending.append(cell.cell_contents)
                    filled.append((cells[id(cell)], cell.cell_contents))
        closure = tuple(cells[id(cell)] for cell in function.__closure__)
        twin = FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, closure
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        twin.__dict__.update(function.__dict__)
        copies[id(function)] = twin
    return filled
