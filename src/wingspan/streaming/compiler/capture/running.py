"""Runs the module in PyTorch, as the reference that everything else is held to."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from inspect import signature
from typing import Any

import torch

from wingspan.graph import quietly
from wingspan.process_state import shared
from wingspan.streaming.compiler.capture.arguments import Arguments
from wingspan.streaming.compiler.capture.copying import private_copy

FAILURES = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)
"""What a module raises for an input that it cannot take."""

# The error that single precision may add: half of what the self-check allows.
_NARROWING = 5e-5


@shared
@contextmanager
def plain_attention() -> Iterator[None]:
    """Keep PyTorch's Transformer layers off their fused path, which reads a bias as a mask."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def evaluate(module: torch.nn.Module, arguments: Arguments) -> tuple[Any, list[torch.Tensor]]:
    """The output's nesting, and its tensors."""
    leaves: list[torch.Tensor] = []
    with torch.no_grad(), plain_attention(), torch.random.fork_rng([]), quietly():
        return flatten(arguments.changed(torch.clone).call(module), leaves), leaves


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
    if output is None or any(kind.__name__.endswith("Cache") for kind in type(output).__mro__):
        return None  # The streamer keeps a cache of its own in place of a Hugging Face model's.
    raise TypeError(f"it gives a {type(output).__name__}, not tensors in tuples, lists or dicts")


def prepare(module: torch.nn.Module, arguments: Arguments) -> tuple[torch.nn.Module, Arguments]:
    """A private copy and its arguments, in single precision unless the module needs double."""
    narrowed = arguments.changed(lambda x: x.float() if x.is_floating_point() else x)
    single = _trust_masks(private_copy(module).float()), narrowed
    tensors = (*arguments.tensors, *module.parameters(), *module.buffers())
    if not any(x.dtype == torch.float64 for x in tensors):
        return single
    given = _trust_masks(private_copy(module)), arguments
    exact, rounded = _outputs(*given), _outputs(*single)
    if exact is None or (rounded is not None and all(map(_agree, exact, rounded))):
        return single
    return given


def _trust_masks(module: torch.nn.Module) -> torch.nn.Module:
    """Have Transformer stacks take their masks as given.

    Told nothing, they test whether a mask happens to be causal. That branches on the mask's values,
    which `torch.export` cannot follow.
    """
    for part in module.modules():
        if isinstance(part, torch.nn.TransformerEncoder | torch.nn.TransformerDecoder):
            part.register_forward_pre_hook(_say_not_causal, with_kwargs=True)
    return module


def _say_not_causal(module: torch.nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    call = signature(module.forward).bind(*args, **kwargs)
    for name in {"is_causal", "tgt_is_causal"} & set(call.signature.parameters):
        call.arguments[name] = call.arguments.get(name) is True
    return call.args, call.kwargs


def _outputs(module: torch.nn.Module, arguments: Arguments) -> list[torch.Tensor] | None:
    try:
        return evaluate(module, arguments)[1]
    except FAILURES:
        return None


def _agree(exact: torch.Tensor, rounded: torch.Tensor) -> bool:
    a, b = (x.real.double().nan_to_num(0, 0, 0) for x in (exact, rounded))
    return not a.numel() or bool((a - b).abs().max() <= _NARROWING * a.abs().max())
