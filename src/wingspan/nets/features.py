"""A frozen pretrained backbone as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from wingspan.nets import pretrained, settings
from wingspan.nets.architectures.transformer import TokenSummary
from wingspan.nets.attention import attention_weights
from wingspan.nets.blueprint import Blueprint, example_shape
from wingspan.nets.export import score_graph
from wingspan.nets.inputs import check_examples, choose_layout
from wingspan.nets.isolation import Randomness, choose_device, kept_memory, threads


class PretrainedFeatures(TransformerMixin, BaseEstimator):
    """Each image's feature vector from a timm backbone, for a linear model to learn from.

    `fit` loads the backbone. All it takes from X is the shape and, unless X is uint8 or within
    0 to 1, the range of its values. The settings are as in `NetClassifier`.
    """

    def __init__(
        self,
        backbone: str = "vit_small_patch14_dinov2.lvd142m",
        *,
        image_size: int | None = None,
        layout: str = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.backbone = backbone
        self.image_size = image_size
        self.layout = layout
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: object = None) -> Self:
        settings.check(self.get_params())
        x = check_examples(self, X, reset=True)
        layout = choose_layout(self.layout, x.shape)
        name = pretrained.PREFIX + self.backbone.removeprefix(pretrained.PREFIX)
        blueprint = Blueprint.draw(
            name, example_shape(layout, x.shape), {"image_size": self.image_size}
        )
        rows = np.arange(len(x))
        scaler = blueprint.scaler(layout, x.sample(rows, np.random.default_rng(0)))
        with threads(self.n_jobs), Randomness(0):
            self.network_ = blueprint.build(scaler, x.take(rows[:1]), outputs=1).eval()
        self.image_size_, self.licence = blueprint.shape[-1], blueprint.licence
        net: Any = self.network_.module
        self.n_features_out_, net.head = net.head.in_features, nn.Identity()
        if "dinov2" in name:  # Its patches were trained to be features too.
            net.body[0].global_pool = ""
            net.body.append(TokenSummary(net.body[0].num_prefix_tokens))
            self.n_features_out_ *= 2
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "network_")
        x = check_examples(self, X, reset=False)
        network = self.network_.to(choose_device(self.device))
        try:
            with threads(self.n_jobs), kept_memory():
                return network.scores(x, np.arange(len(x))).numpy()
        finally:
            network.cpu()

    def attention(self, X: Any) -> np.ndarray:
        """A Transformer's attention weights, of shape (examples, layers, heads, tokens, tokens)."""
        check_is_fitted(self, "network_")
        with threads(self.n_jobs):
            return attention_weights(self.network_, check_examples(self, X, reset=False))

    def to_onnx(self) -> onnx.ModelProto:
        """A graph from `x`, as X was in `fit`, to float64 features `y`."""
        check_is_fitted(self, "network_")
        with threads(self.n_jobs):
            graph, features = score_graph(self.network_, self.input_dtype_, self.input_shape_, True)
        graph.output("y", features, np.float64, ["batch", self.n_features_out_])
        return graph.model()
