"""Runs the module in PyTorch, as the reference that everything else is held to."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any
from unittest.mock import patch

import torch

from wingspan.graph import quietly
from wingspan.streaming.compiler.capture.copying import private_copy

FAILURES = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)
"""What a module raises for an input that it cannot take."""

# The error that single precision may add: half of what the self-check allows.
_NARROWING = 5e-5


@contextmanager
def plain_attention() -> Iterator[None]:
    """Keep PyTorch's Transformer layers on their plain path, with their masks as given.

    The fused path reads an additive bias as a mask. And the test for whether a mask happens to be
    causal branches on the mask's values, which `torch.export` cannot follow.
    """
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with patch(
            "torch.nn.modules.transformer._detect_is_causal_mask",
            lambda mask, is_causal=None, size=None: is_causal is True,
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def evaluate(module: torch.nn.Module, clip: torch.Tensor) -> tuple[Any, list[torch.Tensor]]:
    """The output's nesting, and its tensors."""
    leaves: list[torch.Tensor] = []
    with torch.no_grad(), plain_attention(), torch.random.fork_rng([]), quietly():
        return flatten(module(clip.clone()), leaves), leaves


def flatten(output: Any, leaves: list[torch.Tensor]) -> Any:
    """Append the output's tensors to `leaves`, and return its nesting with their indices."""
    if isinstance(output, torch.Tensor | int | float):
        leaves.append(torch.as_tensor(output))
        return len(leaves) - 1
    if isinstance(output, Mapping) and all(isinstance(key, str) for key in output):
        return {key: flatten(item, leaves) for key, item in output.items()}
    if is_dataclass(output):
        return {item.name: flatten(getattr(output, item.name), leaves) for item in fields(output)}
    if isinstance(output, list | tuple):
        return [flatten(item, leaves) for item in output]
    if output is None:
        return None
    raise TypeError(f"it gives a {type(output).__name__}, not tensors in tuples, lists or dicts")


def prepare(module: torch.nn.Module, clip: torch.Tensor) -> tuple[torch.nn.Module, torch.Tensor]:
    """A private copy and its input, in single precision unless the module needs double."""
    single = private_copy(module).float(), clip.float() if clip.is_floating_point() else clip
    if not any(x.dtype == torch.float64 for x in (clip, *module.parameters(), *module.buffers())):
        return single
    given = private_copy(module), clip
    exact, rounded = _outputs(*given), _outputs(*single)
    if exact is None or (rounded is not None and all(map(_agree, exact, rounded))):
        return single
    return given


def _outputs(module: torch.nn.Module, clip: torch.Tensor) -> list[torch.Tensor] | None:
    try:
        return evaluate(module, clip)[1]
    except FAILURES:
        return None


def _agree(exact: torch.Tensor, rounded: torch.Tensor) -> bool:
    a, b = (x.real.double().nan_to_num(0, 0, 0) for x in (exact, rounded))
    return not a.numel() or bool((a - b).abs().max() <= _NARROWING * a.abs().max())
