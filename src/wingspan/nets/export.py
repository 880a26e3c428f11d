"""This module turns networks into ONNX graphs.

Our own layers are written out directly, in milliseconds. Any other module goes through torch's
exporter, which takes from 2 to 12 seconds, so a pretrained backbone's graph is cached.
"""

from importlib.metadata import version

import numpy as np
import onnx
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from wingspan import hub
from wingspan.errors import WingspanError
from wingspan.graph import OPSETS, Graph, quietly
from wingspan.nets.blueprint import Blueprint
from wingspan.nets.emit import emit, emit_scaling
from wingspan.nets.isolation import Randomness
from wingspan.nets.network import ScaledNetwork
from wingspan.nets.signature import digest
from wingspan.process_state import kept_start_method

_backbones: dict[str, bytes] = {}


class ExportError(WingspanError):
    """torch's exporter cannot turn a module into a graph."""


@torch.no_grad()
def score_graph(
    network: ScaledNetwork, blueprint: Blueprint | None, dtype: DTypeLike, shape: tuple[int, ...]
) -> tuple[Graph, str]:
    """Build a graph from `x` to float64 scores. The user's own module has no blueprint."""
    graph, module = Graph(), network.module.eval()
    x = graph.input("x", dtype, ["batch", *shape])
    x = emit_scaling(network.resize, graph, emit_scaling(network.scaler, graph, x))
    if blueprint is None:
        example = network.scaler(torch.from_numpy(np.zeros((2, *shape), dtype)))
        [x] = graph.inline(trace(module, (example,)), x)
        with Randomness(0):
            x = graph.op("Unsqueeze", x, [1]) if module(example).ndim == 1 else x
        return graph, graph.cast(x, np.float64)
    layers = [*module.get_submodule("body").children(), module.get_submodule("head")]
    if blueprint.is_pretrained:
        [x] = graph.inline(_backbone_graph(layers.pop(0), blueprint), x)
    return graph, graph.cast(emit(nn.Sequential(*layers), graph, x), np.float64)


def trace_backbone(backbone: nn.Module, blueprint: Blueprint) -> bytes:
    """Return the graph of a backbone with its weights as inputs, tracing it only the first time.

    It holds no weights, so it serves the fine-tuned backbone too, and reveals nothing of the data.
    """
    libraries = [OPSETS, *map(version, ["torch", "timm", "onnxscript"])]
    pooling = str(getattr(backbone, "global_pool", ""))  # A Transformer's `repr` omits it.
    key = digest(blueprint.architecture, blueprint.shape, repr(backbone), pooling, libraries)
    if key not in _backbones:
        example = torch.zeros(2, *blueprint.shape)
        _backbones[key] = hub.cached(
            f"{key}.onnx",
            lambda: trace(backbone, (example,), with_weights=False).SerializeToString(),
        )
    return _backbones[key]


def _backbone_graph(backbone: nn.Module, blueprint: Blueprint) -> onnx.ModelProto:
    model = onnx.load_from_string(trace_backbone(backbone, blueprint))
    tensors = _tensors(backbone)
    for name in (each.name for each in model.graph.input[1:]):
        model.graph.initializer.append(onnx.numpy_helper.from_array(tensors[name].numpy(), name))
    del model.graph.input[1:]
    return model


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_buffers()) | module.state_dict()


def trace(
    module: nn.Module,
    examples: tuple[Tensor, ...],
    with_weights: bool = True,
    dynamic_axes: int = 1,
) -> onnx.ModelProto:
    """Export a module whose inputs may have any lengths on their first `dynamic_axes` axes."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    settings = {"opset_version": OPSETS[""], "optimize": False, "verbose": False}
    batch = (dict.fromkeys(range(dynamic_axes), torch.export.Dim.DYNAMIC),) * len(examples)
    with Randomness(0), quietly(), kept_start_method():
        try:
            program = torch.onnx.export(module, examples, dynamic_shapes=batch, **settings)  # type: ignore[arg-type]
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ExportError(f"torch cannot export this module to ONNX: {cause}") from error
        assert program is not None
        if not with_weights:  # As inputs, they cannot be folded into other constants.
            graph = program.model.graph
            for name in sorted(_tensors(module).keys() & graph.initializers.keys()):
                graph.inputs.append(graph.initializers.pop(name))
                graph.inputs[-1].const_value = None
        program.optimize()
    # The exporter notes the source lines and file paths of every node, which are the user's own.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto
