"""Networks as ONNX graphs.

Our own layers are written out directly, in milliseconds. Any other module goes through torch's
exporter, which takes from 4 to 12 seconds.
"""

from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from wingspan.errors import WingspanError
from wingspan.graph import OPSETS, Graph, quietly
from wingspan.nets.architectures.transformer import ClassToken, Tokens, vit
from wingspan.nets.emit import can_emit, emit
from wingspan.nets.isolation import Randomness
from wingspan.nets.network import ScaledNetwork


def score_graph(
    network: ScaledNetwork, dtype: np.dtype[Any], shape: tuple[int, ...], ours: bool
) -> tuple[Graph, str]:
    """A graph from `x` to the network's float64 scores. Only a module that is `ours` is trusted
    to do no more than its layers' types say."""
    graph = Graph()
    x = graph.input("x", dtype, ["batch", *shape])
    x = emit(network.resize, graph, emit(network.scaler, graph, x))
    with torch.no_grad(), Randomness(0):
        example = network.resize(network.scaler(torch.from_numpy(np.zeros((2, *shape), dtype))))
        module = network.module.eval()
        if ours:
            module = _with_our_vit(module, example)
        if ours and can_emit(module):
            return graph, graph.cast(emit(module, graph, x), np.float64)
        [scores] = graph.inline(_trace(module, example), x)
        if module(example).ndim == 1:
            scores = graph.op("Unsqueeze", scores, [1])
    return graph, graph.cast(scores, np.float64)


def _trace(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    try:
        with quietly():
            program = torch.onnx.export(
                module,
                (example,),
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                opset_version=OPSETS[""],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise WingspanError(f"torch cannot export this module to ONNX: {cause}") from error
    assert program is not None
    # The exporter notes the source lines and file paths of every node, which are the user's own.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto


def _with_our_vit(net: Any, example: Tensor) -> nn.Module:
    """Our own form of a net whose backbone is one of timm's plain Vision Transformers.

    Those have many variants, so the copy stands only if it gives the same features.
    """
    theirs = net.body[0]
    if type(theirs).__name__ != "VisionTransformer":
        return net  # type: ignore[no-any-return]
    probe = torch.randn_like(example)
    try:
        body = _copy_vit(theirs, example.shape[1:])
        same = torch.allclose(body(probe), theirs(probe), rtol=1e-3, atol=1e-3)
    except (AttributeError, RuntimeError, TypeError):  # It lacks a part, or has another shape.
        same = False
    return nn.Sequential(body, *net.body[1:], net.head) if same else net


def _copy_vit(theirs: Any, shape: torch.Size) -> nn.Module:
    with torch.device("meta"):
        layers: Any = vit(
            shape,
            1,
            width=theirs.embed_dim,
            depth=len(theirs.blocks),
            heads=theirs.blocks[0].attn.num_heads,
        ).body
    tokens = Tokens(0, 0)
    tokens.token, tokens.positions = theirs.cls_token, theirs.pos_embed
    for block, mix, feed in zip(theirs.blocks, layers[2:-2:2], layers[3:-2:2], strict=True):
        attention = mix.branch[1]
        attention.qkv, attention.proj = block.attn.qkv, _scaled(block.attn.proj, block.ls1)
        mix.branch[0] = _plain(block.norm1)
        feed.branch = nn.Sequential(
            _plain(block.norm2), block.mlp.fc1, nn.GELU(), _scaled(block.mlp.fc2, block.ls2)
        )
    blocks = [*layers[2:-2], *([ClassToken()] if theirs.global_pool else [])]
    return nn.Sequential(theirs.patch_embed.proj, tokens, *blocks, _plain(theirs.norm)).eval()


def _plain(norm: nn.LayerNorm) -> nn.LayerNorm:
    """timm's layer norm as torch's own, for which there is a rule."""
    plain = nn.LayerNorm(list(norm.normalized_shape), norm.eps)
    plain.weight, plain.bias = norm.weight, norm.bias
    return plain


def _scaled(linear: nn.Linear, layer_scale: nn.Module) -> nn.Linear:
    """`linear` with the layer scale that follows it, if any, folded in."""
    gamma = getattr(layer_scale, "gamma", torch.ones(1))
    folded = nn.Linear(linear.in_features, linear.out_features, device="meta")
    folded.weight = nn.Parameter(linear.weight * gamma[:, None])
    folded.bias = nn.Parameter(linear.bias * gamma)
    return folded
