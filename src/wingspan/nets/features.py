"""A frozen pretrained backbone turns images into features, as a scikit-learn transformer."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import onnx
import torch
from numpy.typing import DTypeLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from wingspan.errors import WingspanError
from wingspan.nets import pretrained, settings
from wingspan.nets.architectures.transformer import TokenSummary
from wingspan.nets.attention import attention_weights
from wingspan.nets.blueprint import Blueprint
from wingspan.nets.export import ExportError, score_graph, trace_backbone
from wingspan.nets.inputs import Inputs, RowReader, check_examples, choose_layout
from wingspan.nets.isolation import FEW_ROWS, Randomness, choose_device, threads
from wingspan.nets.network import GRACE
from wingspan.nets.scaling import example_shape
from wingspan.nets.signature import digest
from wingspan.pacing import seconds_left
from wingspan.runtime import open_session

# On a CPU the graph is faster than torch, which repays its export from about this much work,
# counted as images x pixels x parameters. That is some 5 s on one core.
_WORK_FOR_GRAPH = 5e13


class OutOfTimeError(WingspanError):
    """The deadline or a stop came before the features of every image were computed."""


@dataclass(eq=False, repr=False)
class PretrainedFeatures(TransformerMixin, BaseEstimator):
    """Give each image's feature vector from a timm backbone, for another learner to learn from.

    `fit` loads the backbone. All it takes from X is the shape and, unless X is uint8 or within
    0 to 1, the range of its values. The settings are as in `NetClassifier`.
    """

    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    _: KW_ONLY
    image_size: int | None = None
    layout: str = "auto"
    device: str = "auto"
    n_jobs: int | None = None

    @property
    def key(self) -> str:
        """Identify the map from X to features: the weights, the input size and the scaling."""
        with threads(self.n_jobs):
            content = digest(self.network_.state_dict(), self.input_shape_, self.layout)
        return f"{self.blueprint_.architecture} at {self.image_size_} pixels, {content[:16]}"

    @property
    def licence(self) -> str | None:
        """Name the licence of the backbone's weights."""
        return self.blueprint_.licence

    def fit(self, X: Inputs, y: object = None) -> Self:
        settings.check(self.get_params())
        x = check_examples(self, X, reset=True)
        layout, rows = choose_layout(self.layout, x.shape), np.arange(len(x))
        name = pretrained.PREFIX + self.backbone.removeprefix(pretrained.PREFIX)
        shape = example_shape(layout, x.shape)
        self.blueprint_ = Blueprint.draw(name, shape, {"image_size": self.image_size})
        scaler = pretrained.scaler(name, layout, x.sample(rows, np.random.default_rng(0)))
        with threads(self.n_jobs), Randomness(0):
            self.network_ = self.blueprint_.build(scaler, x.take(rows[:1]), 1, load=True).eval()
        self.image_size_, net = self.blueprint_.shape[-1], self.network_.module
        self.n_features_out_, net.head = net.get_parameter("head.weight").shape[1], nn.Identity()
        if "dinov2" in name:  # Its patches were trained to be features too.
            body: Any = net.body  # timm's models share no type that declares these attributes.
            body[0].global_pool = ""
            body.append(TokenSummary(body[0].num_prefix_tokens))
            self.n_features_out_ *= 2
        return self

    def transform(self, X: Inputs) -> NDArray[np.float32]:
        """Return a row of features for each image. See `batches` for the time limit."""
        return np.concatenate(list(self.batches(X)))

    def batches(self, X: Inputs) -> Iterator[NDArray[np.float32]]:
        """Yield the features batch by batch, and raise `OutOfTimeError` at a stop or time limit."""
        check_is_fitted(self, "network_")
        x, earliest = check_examples(self, X, reset=False), time.monotonic() + GRACE
        with threads(self.n_jobs):
            for done, batch in enumerate(self._run(x), 1):
                yield batch
                is_last = done * self.network_.block_size(x) >= len(x)
                if not is_last and not seconds_left() and time.monotonic() > earliest:
                    raise OutOfTimeError(
                        f"The time ran out before {self.backbone} had seen all {len(x):,} images. "
                        "Give a larger budget, or choose a smaller model."
                    )

    def attention(self, X: Inputs) -> np.ndarray:
        """Return a Transformer's attention, as (examples, layers, heads, tokens, tokens)."""
        return attention_weights(self, X)

    def prepare_export(self) -> None:
        """Trace the backbone now, so that this and any fine-tuned copy export quickly later."""
        with threads(self.n_jobs):
            trace_backbone(self.network_.module.get_submodule("body.0"), self.blueprint_)

    def to_onnx(self) -> onnx.ModelProto:
        """Return a graph from `x`, as X was in `fit`, to float64 features `y`."""
        check_is_fitted(self, "network_")
        with threads(self.n_jobs):
            return self._graph(self.input_dtype_)

    def _graph(self, dtype: DTypeLike) -> onnx.ModelProto:
        graph, features = score_graph(self.network_, self.blueprint_, dtype, self.input_shape_)
        graph.output("y", features, np.float64, ["batch", self.n_features_out_])
        return graph.model()

    def _run(self, x: RowReader) -> Iterator[NDArray[np.float32]]:
        network, device = self.network_, choose_device(self.device if len(x) > FEW_ROWS else "cpu")
        blocks = x.blocks(np.arange(len(x)), network.block_size(x))
        size = sum(weight.numel() for weight in network.parameters())
        if device.type == "cpu" and len(x) * self.image_size_**2 * size > _WORK_FOR_GRAPH:
            with suppress(ExportError):
                graph = self._graph(np.float32).SerializeToString()
                session = open_session(graph, torch.get_num_threads())
                for block in blocks:
                    yield session.run(None, {"x": block.float().numpy()})[0].astype(np.float32)
                return
        try:
            yield from (each.numpy() for each in network.to(device).score_blocks(blocks))
        finally:
            network.cpu()
