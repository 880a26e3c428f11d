"""This learner trains the causal network on sounds, and writes it as a graph from raw samples."""

import wingspan.nets  # noqa: F401  It must be the first to import torch, to set OpenMP up.

# isort: split
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Self, cast

import numpy as np
import onnx
from sklearn.base import BaseEstimator
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_eval

from wingspan.arrays import Batch, Floats, Index, Labels
from wingspan.data.sound.clips import Sounds, sound_at
from wingspan.data.sound.mel import FRAMES_A_SECOND, MelBank
from wingspan.data.store import DiskArray, store
from wingspan.features.sound_step import add_pooled
from wingspan.graph import Graph
from wingspan.nets import NetClassifier, NetRegressor, Weights, sound
from wingspan.nets.blueprint import build_checked
from wingspan.nets.isolation import Randomness, threads
from wingspan.pacing import time_limit
from wingspan.runtime import open_session

_FLOOR = np.float32(1e-8)  # Levels count from this power, which is about that of 16-bit rounding.
_CROP_FRAMES = 5 * FRAMES_A_SECOND  # A longer sound is trained on in pieces,
_MOST_CROPS = 6  # of which these loudest are kept.
_BATCH_FRAMES = 3000
_SHARED = ["optimizer", "learning_rate", "weight_decay", "start_from", "checkpoint", "device"]
_SHARED += ["max_seconds", "n_jobs", "random_state"]

Labelled = tuple[np.ndarray | DiskArray, Labels, Floats]


@dataclass(eq=False, repr=False)
class SoundNet(BaseEstimator):
    """Train on `Sounds`. With 0 classes it is a regression."""

    n_classes: int
    _: KW_ONLY
    quantile: float | None = None
    width: int = 64
    dropout: float = 0.1
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str = "muon"
    learning_rate: float | None = None
    weight_decay: float | None = None
    augment: bool = True
    start_from: Weights | None = None
    monitor: tuple[Sounds, Labels, Floats | None] | None = None
    checkpoint: Path | None = None
    device: str = "auto"
    max_seconds: float | None = None
    n_jobs: int | None = None
    random_state: int = 0

    def fit(self, x: Sounds, y: Labels, sample_weight: Floats | None = None) -> Self:
        self.bank_ = MelBank(x.rate, sound.BANDS)
        with threads(self.n_jobs), time_limit(self.max_seconds):
            self.net_ = self._train(x, y, sample_weight)
            self._graph = self._export(self.net_).SerializeToString()
        self.history_ = self.net_.history_
        if isinstance(self.net_, NetClassifier):
            self.classes_ = self.net_.classes_
        return self

    def predict(self, x: Batch) -> Floats:
        """Run the graph that would be saved, whose weights are rounded to half precision."""
        session = open_session(self._graph, threads=1)
        sounds = (sound_at(x, row)[None, :, None] for row in range(len(x)))
        return np.concatenate([session.run(None, {"x": each})[0] for each in sounds])

    predict_proba = predict

    def to_onnx(self) -> onnx.ModelProto:
        return onnx.load_from_string(self._graph)

    def _train(self, x: Sounds, y: Labels, weights: Floats | None) -> NetClassifier | NetRegressor:
        longest = math.ceil(max(1, x.lengths.max()) / self.bank_.hop / sound.STRIDE) * sound.STRIDE
        frames = min(longest, _CROP_FRAMES)
        crops, targets, weights = self._crops(frames, x, y, weights)
        outputs = len(np.unique(y)) if self.n_classes else y.shape[1]
        with Randomness(self.random_state):
            module = build_checked(partial(sound.SoundNetwork, outputs, self.width, self.dropout))
        net = NetRegressor(module, quantile=self.quantile)
        if self.n_classes:
            net = NetClassifier(module, label_smoothing=0.02)
        usual = min(frames, max(1.0, FRAMES_A_SECOND * float(np.quantile(x.seconds, 0.9))))
        batch_size = self.batch_size or int(np.clip(min(_BATCH_FRAMES / usual, len(y) / 4), 4, 32))
        net.set_params(
            **{name: value for name in _SHARED if (value := getattr(self, name)) is not None},
            batch_size=batch_size,
            epochs=self.epochs or int(np.clip(20_000 / len(targets), 100, 200)),
            augment=sound.SoundVariation(self.augment),
            monitor=self.monitor and self._crops(frames, *self.monitor),
        )
        return net.fit(crops, targets, weights)

    def _crops(self, frames: int, x: Sounds, y: Labels, weights: Floats | None) -> Labelled:
        """Return pieces of the sounds' levels. The pieces of one sound share its weight."""
        spans = np.maximum(1, np.ceil(x.lengths / self.bank_.hop / frames)).astype(np.intp)
        counts: Index = np.minimum(spans, _MOST_CROPS)

        def pieces() -> Iterator[np.ndarray]:
            for samples, span in zip(x, spans.tolist(), strict=True):
                parts = np.array_split(np.log1p(self.bank_.power(samples).T / _FLOOR), span)
                for part in sorted(parts, key=lambda part: -part.mean())[:_MOST_CROPS]:
                    after = [(0, frames - len(part)), (0, 0)]
                    yield np.pad(part, after, constant_values=sound.ENDED)

        crops = store(pieces(), int(counts.sum()), (frames, sound.BANDS), np.float32)
        shares = (1 if weights is None else weights) / counts
        return crops, np.repeat(y, counts, axis=0), np.repeat(shares, counts)

    def _export(self, net: NetClassifier | NetRegressor) -> onnx.ModelProto:
        graph, network = Graph(), cast(sound.SoundNetwork, net.module_)
        x = graph.input("x", np.float32, ["batch", None, 1])
        pooled = add_pooled(
            graph, x, partial(self._add_features, network), self.bank_, sound.STRIDE
        )
        scores = graph.op("MatMul", pooled, graph.halved(_array(network.head.weight).T))
        scores = graph.cast(graph.op("Add", scores, _array(network.head.bias)), np.float64)
        if isinstance(net, NetRegressor):
            y = graph.op("Add", graph.op("Mul", scores, net.target_scale_), net.target_mean_)
        else:
            y = graph.op("Softmax", scores, axis=-1)
        graph.output("y", y, np.float64, ["batch", network.head.out_features])
        return graph.model()

    def _add_features(self, network: sound.SoundNetwork, graph: Graph, x: str) -> str:
        """Add what `SoundNetwork` pools, as (1, width, steps), with the front end before it."""
        power = graph.op("Div", self.bank_.add_power(graph, x), _FLOOR)
        levels = graph.op("Log", graph.op("Add", power, np.float32(1)))
        loudest = graph.past(graph.op("ReduceMax", levels, [1]), sound.PEAK_FRAMES - 1)
        peak = graph.op("MaxPool", loudest, kernel_shape=[sound.PEAK_FRAMES])
        floor = graph.op("Relu", graph.op("Sub", peak, np.float32(sound.DEPTH)))
        views = (
            graph.op("Relu", graph.op("Sub", levels, floor)),
            graph.op("Div", levels, np.float32(4)),
        )
        x = graph.op("Concat", *(graph.op("Unsqueeze", view, [1]) for view in views), axis=1)
        x = graph.op("Transpose", x, perm=[0, 1, 3, 2])
        for block in network.body:
            x = _add_block(graph, cast(sound.CausalBlock, block), x)
        return graph.op("Squeeze", x, [3])


def _add_block(graph: Graph, block: sound.CausalBlock, x: str) -> str:
    conv = fuse_conv_bn_eval(block.conv, block.norm)
    assert conv.bias is not None
    # A weight is scaled to at most 1 before it is rounded, since half precision ends at 65,504.
    kernel = _array(conv.weight)
    scale = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True) + np.float32(1e-30)
    change = graph.op(
        "Conv",
        graph.past(x, block.past) if block.past else x,
        graph.op("Mul", graph.halved(kernel / scale), scale),
        _array(conv.bias),
        strides=list(conv.stride),
        dilations=list(conv.dilation),
        pads=2 * list(conv.padding),
    )
    change = graph.op("Relu", change)
    return graph.op("Add", x, change) if block.is_residual else change


def _array(values: Tensor) -> np.ndarray:
    return np.ascontiguousarray(values.detach().numpy())
