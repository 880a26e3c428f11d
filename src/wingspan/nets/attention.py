"""This module reads the attention weights that a network's fused kernels never show."""

from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from wingspan.errors import OptionError
from wingspan.nets.inputs import Inputs, check_examples
from wingspan.nets.isolation import threads


def attention_weights(estimator: BaseEstimator, X: Inputs) -> np.ndarray:
    """Return the weights in the shape (examples, layers, heads, queries, keys)."""
    check_is_fitted(estimator, "network_")
    network, x, blocks = estimator.network_, check_examples(estimator, X, reset=False), []
    with threads(estimator.n_jobs), _Recorder() as recorder:
        for scores in network.score_blocks(x.blocks(np.arange(len(x)), network.block_size(x))):
            layers, recorder.layers = recorder.layers, []
            if len({each.shape for each in layers}) != 1 or len(layers[0]) != len(scores):
                raise OptionError(
                    "attention needs a network whose layers attend over the same tokens through "
                    "scaled_dot_product_attention, such as vit or timm's Vision Transformers."
                )
            blocks.append(torch.stack(layers, dim=1))
        return torch.cat(blocks).float().numpy()


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention and len(args) >= 3:
            # With the identity for values, the result is the weights, whatever the mask or scale.
            query, key, _, *rest = args
            identity = torch.eye(key.shape[-2], dtype=key.dtype).expand(*key.shape[:-1], -1)
            self.layers.append(func(query, key, identity, *rest, **kwargs))
        return func(*args, **kwargs)
