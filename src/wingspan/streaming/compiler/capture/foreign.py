"""Operations that have no lowering: PyTorch's own exporter gives each its ONNX form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
import torch

from wingspan.graph import OPSETS, quietly
from wingspan.runtime import GRAPH_ERRORS, open_session
from wingspan.streaming.compiler.capture.axes import kept_axes
from wingspan.streaming.compiler.capture.nesting import leaves, mapped
from wingspan.streaming.compiler.network import AxisMap, Node, Origin, Shape
from wingspan.streaming.compiler.rules.arithmetic import Foreign
from wingspan.streaming.errors import ConversionError

_REFUSALS: tuple[type[Exception], ...] = (torch.onnx.OnnxExporterError, *GRAPH_ERRORS)


def _kth(x: torch.Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[torch.Tensor]:
    found = [part.narrow(dim, k - 1, 1) for part in x.topk(k, dim, largest=False)]
    return found if keepdim else [part.squeeze(dim) for part in found]


def _median(x: torch.Tensor, dim: int, keepdim: bool = False) -> list[torch.Tensor]:
    return _kth(x, (x.shape[dim] + 1) // 2, dim, keepdim)


def _running_max(x: torch.Tensor, dim: int) -> list[torch.Tensor]:
    rows = x.movedim(dim, -1).unsqueeze(-2)
    so_far = torch.ones(rows.shape[-1], rows.shape[-1], dtype=torch.bool).tril()
    return [part.movedim(-1, dim) for part in torch.where(so_far, rows, rows[..., :1]).max(-1)]


# Operations that the exporter lacks, in terms of those that it has.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "cummax.default": _running_max,
    "kthvalue.default": _kth,
    "median.default": lambda x: _median(x.flatten(), 0)[0],
    "median.dim": _median,
}


class _OneCall(torch.nn.Module):
    def __init__(self, run: Callable[..., Any]) -> None:
        super().__init__()
        self.run = run

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.run(*tensors)


@dataclass(eq=False)
class Deferred:
    """One result of a call, yet to be exported.

    ONNX has no complex numbers, so a call on them that has no lowering is put off, and exported
    together with the call that gives real numbers again.
    """

    target: Any
    arguments: tuple[Any, Any]
    result: int
    shape: Shape

    def nodes(self) -> Iterator[Node]:
        for leaf in leaves(self.arguments):
            if isinstance(leaf, Deferred):
                yield from leaf.nodes()
            elif isinstance(leaf, Node):
                yield leaf

    def axes(self) -> dict[Node, AxisMap] | None:
        """For each node that is read, the result's axis that each of its axes becomes."""
        tensors = [x for x in leaves(self.arguments) if isinstance(x, Node | Deferred)]
        own = kept_axes(self.target, *self.arguments, [x.shape for x in tensors], self.shape)
        # A complex constant cannot be an input, and so cannot be cut to a few positions.
        if own is None or any(isinstance(x, Node) and x.dtype.kind == "c" for x in tensors):
            return None
        found: dict[Node, AxisMap] = {}
        for tensor, outer in zip(tensors, own, strict=True):
            inner = tensor.axes() if isinstance(tensor, Deferred) else {tensor: range(tensor.rank)}
            if inner is None:
                return None
            for node, axes in inner.items():
                through = [None if axis is None else outer[axis] for axis in axes]
                if found.setdefault(node, through) != through:
                    return None
        return found

    def run(self, known: "dict[Node | Deferred, torch.Tensor]") -> torch.Tensor:
        def value(leaf: Any) -> Any:
            if isinstance(leaf, Deferred):
                return known[leaf] if leaf in known else leaf.run(known)
            return known[leaf]

        args, kwargs = mapped(Node | Deferred, value, self.arguments)
        function = _STAND_INS.get(self.target.__name__, self.target)
        known[self] = leaves(function(*args, **kwargs))[self.result]
        return known[self]


def foreign(call: Deferred, origin: Origin) -> tuple[Foreign, tuple[Node, ...]]:
    """The rule for a call, and the nodes among its arguments that the rule reads."""
    maps, nodes = call.axes(), dict.fromkeys(call.nodes())
    # A call that keeps axes may be given a few positions, so its constants must be cut to match.
    inputs = tuple(node for node in nodes if maps or node.array is None)
    constants = {node: torch.tensor(node.array) for node in nodes if node not in inputs}

    def run(*tensors: torch.Tensor) -> torch.Tensor:
        return call.run(dict([*constants.items(), *zip(inputs, tensors, strict=True)]))

    @cache
    def export(shapes: tuple[Shape, ...]) -> onnx.ModelProto:
        pairs = zip(shapes, inputs, strict=True)
        samples = tuple(torch.from_numpy(np.zeros(shape, node.dtype)) for shape, node in pairs)
        try:
            with quietly():
                program = torch.onnx.export(
                    _OneCall(run).eval(), samples, opset_version=OPSETS[""], verbose=False
                )
            assert program
            model: onnx.ModelProto = program.model_proto
            open_session(model.SerializeToString(), 1)
        except _REFUSALS as error:
            raise no_onnx_form(origin) from error
        return model

    return Foreign(export, [maps[node] for node in inputs] if maps else None), inputs


def no_onnx_form(origin: Origin, detail: str = "") -> ConversionError:
    return ConversionError(
        f"{origin} has no ONNX form that ONNX Runtime can run{detail}. Rewrite it with other "
        "operations, or apply it outside the module."
    )
