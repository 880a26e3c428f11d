"""This learner cuts a timeline into crops, trains a causal network on them, and compiles it."""

import wingspan.nets  # noqa: F401  It must be the first to import torch, to set OpenMP up.

# isort: split
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from wingspan import streaming
from wingspan.arrays import Index
from wingspan.data.series.timeline import Timeline
from wingspan.data.store import store
from wingspan.nets import Augment, NetClassifier, NetRegressor, PretrainedFeatures, causal, defaults
from wingspan.nets.blueprint import build_checked
from wingspan.nets.inputs import RowSource
from wingspan.nets.isolation import Randomness, threads
from wingspan.pacing import time_limit
from wingspan.temporal.base import TemporalLearner

_BLOCK_CELLS = 2_000_000
# These settings are passed on to the estimator that trains the network.
_SHARED = ["epochs", "batch_size", "optimizer", "learning_rate", "weight_decay", "checkpoint"]
_SHARED += ["device", "max_seconds", "n_jobs", "random_state"]


@dataclass(frozen=True)
class Crops:
    """These stretches of a timeline are read only when a batch of them is asked for."""

    frames: RowSource
    places: Index  # Its shape is (crops, length). Past a segment's end, the last frame repeats.

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.places.shape, *self.frames.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.frames.dtype

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Index) -> np.ndarray:
        return np.asarray(self.frames[self.places[rows]])


def cut(
    x: Timeline, window: int, stride: int, length: int = 0, windows: int = 3
) -> tuple[Crops, Index]:
    """Return the crops, and for each of their steps the example that it is trained on, or -1.

    A sample is trained on only with its whole window in the crop, which by default is that many
    `windows` long. Any stretch of a clip is a clip.
    """
    segments = np.array(list(x.segments()))
    sizes = segments[:, 1] - segments[:, 0]
    context = 0 if x.has_clips else window - 1
    wanted = min(np.median(sizes), 2 * window) if x.has_clips else max(windows * window, 64)
    length = length or math.ceil(min(wanted, sizes.max()))
    hop = max(1, (length - context) * 3 // 4)
    begins = [
        np.linspace(start, max(start, stop - length), -(-max(0, stop - start - length) // hop) + 1)
        for start, stop in segments
    ]
    start, stop = np.repeat(segments, list(map(len, begins)), axis=0).T[:, :, None]
    places = np.concatenate(begins).round().astype(np.intp)[:, None] + np.arange(length)
    usable = (places < stop) & ((places[:, :1] == start) | (np.arange(length) >= context))
    places = np.minimum(places, stop - 1)
    owners = np.where(usable, x.owners()[places], -1)[:, ::stride]
    wanted = (owners >= 0).any(axis=1)
    return Crops(x.frames, places[wanted]), owners[wanted]


@dataclass(eq=False)
class FrameFeatures:
    """A frozen pretrained backbone is run once on each frame, whatever the folds."""

    backbone: PretrainedFeatures
    keep: Callable[[str, Callable[[], RowSource]], RowSource]

    def transform(self, x: Timeline) -> Timeline:
        """Compute the features of all frames, and pass the timeline on as it is."""
        rows = (row for batch in self.backbone.batches(x.frames) for row in batch)
        shape = (self.backbone.n_features_out_,)
        self.features_ = self.keep("features", lambda: store(rows, len(x.frames), shape, "f4"))
        return x


@dataclass(eq=False, repr=False)
class TemporalNet(TemporalLearner):
    """Train a tcn, transformer or gru, or for video a cnn. With 0 classes it is a regression."""

    architecture: str
    _: KW_ONLY
    window: int
    n_classes: int
    fed_back: Sequence[int] = ()
    uncounted: int = 0
    encoder: FrameFeatures | None = None
    stride: int = 1
    quantile: float | None = None
    width: int = 64
    dropout: float = 0.1
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str = "muon"
    learning_rate: float | None = None
    weight_decay: float | None = None
    augment: bool = True
    monitor: tuple[Timeline, np.ndarray, np.ndarray | None] | None = None
    checkpoint: Path | None = None
    device: str = "auto"
    max_seconds: float | None = None
    n_jobs: int | None = None
    random_state: int = 0

    @property
    def licence(self) -> str | None:
        return None if self.encoder is None else self.encoder.backbone.licence

    def fit(self, x: Timeline, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        with threads(self.n_jobs), time_limit(self.max_seconds):
            self._train(self._seen(x), y, sample_weight)
        return self

    def to_program(self) -> streaming.Program:
        """Compile the network. The compiler checks it on random values like the data's."""
        encoder = None if self.encoder is None else self.encoder.backbone.network_
        shape = self.encoder.backbone.input_shape_ if self.encoder else self.frame_shape_
        contract: streaming.Contract = "stream" if self.network_.is_recurrent else "window"
        with threads(self.n_jobs):
            module = causal.Deployed(self.network_, encoder, self.link_, list(self.fed_back))
            x = torch.rand(1, self.network_.window, *shape, generator=torch.Generator())
            x = 255 * x if len(shape) > 1 else self.network_.mean + self.network_.scale * x
            return streaming.convert(module, x, time_axis=1, contract=contract).program

    def answers(self, x: Timeline, start: int, stop: int) -> np.ndarray:
        # Each block has a window of context before it. A recurrent state needs the whole past.
        x, stride = self._seen(x), self.stride_
        context = math.ceil(self.window / stride) * stride
        size = max(min(2048, _BLOCK_CELLS // math.prod(self.frame_shape_)), 2 * context)
        size = stop - start if self.network_.is_recurrent else size // stride * stride
        blocks = []
        with threads(self.n_jobs), torch.no_grad():
            for first in range(start, stop, size):
                begin = max(start, first - context)
                frames = torch.tensor(x.frames[begin : min(first + size, stop)]).float()
                scores = self.network_(frames[None])[0, (first - begin) // stride :]
                blocks.append(self.link_(scores).double().numpy())
        return np.concatenate(blocks)

    def _train(self, x: Timeline, y: np.ndarray, sample_weight: np.ndarray | None) -> None:
        self.frame_shape_ = x.frames.shape[1:]
        is_video = len(self.frame_shape_) > 1
        self.stride_ = 1 if is_video else max(1, min(self.stride, self.window // 2))
        crops, targets, weights = self._labelled_crops(x, y, sample_weight)
        if self.n_classes:
            self.classes_ = np.unique(y)
            if not np.isin(self.classes_, targets).all():
                self.stride_ = 1  # A class is so brief that the stride steps over it.
                crops, targets, weights = self._labelled_crops(x, y, sample_weight)
        source = "forecast" if len(self.fed_back) else "video" if is_video else "series"
        settings = defaults.for_crops(source, len(crops), self.batch_size, self.optimizer)
        settings |= {name: value for name in _SHARED if (value := getattr(self, name)) is not None}
        make = partial(self._build, x, len(self.classes_) if self.n_classes else y.shape[1])
        with Randomness(self.random_state):
            net = (NetClassifier if self.n_classes else NetRegressor)(build_checked(make))
        settings |= {"quantile": self.quantile} if self.quantile else {}
        net.set_params(**settings, augment=self._augmentation(x))
        if self.monitor is not None:
            held_out, length = self._seen(self.monitor[0]), crops.shape[1]
            monitor = self._labelled_crops(held_out, *self.monitor[1:], length)
            net.set_params(monitor=monitor if len(monitor[0]) else None)
        net.fit(crops, targets, weights)
        self.network_, self.history_ = cast(causal.Causal, net.module_), net.history_
        self.link_: nn.Module = nn.Softmax(dim=-1)
        if isinstance(net, NetRegressor):
            self.link_ = causal.TargetScale(*map(_floats, (net.target_mean_, net.target_scale_)))

    def _labelled_crops(
        self, x: Timeline, y: np.ndarray, weights: np.ndarray | None, length: int = 0
    ) -> tuple[Crops, np.ndarray, np.ndarray | None]:
        # A recurrent state can recall how a lasting class began, if the crops are long enough.
        recalls = self.architecture == "gru" and self.n_classes
        windows = int(np.clip(len(x) // (32 * self.window), 3, 8)) if recalls else 3
        crops, owners = cut(x, self.window, self.stride_, length, windows)
        targets = self._targets(x, y)[owners]
        targets[owners < 0] = -1 if self.n_classes else np.nan
        return crops, targets, None if weights is None else weights[owners]

    def _seen(self, x: Timeline) -> Timeline:
        """Return the timeline as the network sees it, after any encoder."""
        return replace(x, frames=self.encoder.features_) if self.encoder else x

    def _build(self, x: Timeline, outputs: int) -> causal.Causal:
        owned = np.flatnonzero(x.owners() >= 0)
        most = max(8, _BLOCK_CELLS // math.prod(self.frame_shape_))
        sample = x.frames[owned[:: math.ceil(len(owned) / most)]].reshape(-1, self.frame_shape_[-1])
        spread = np.where(np.ptp(sample, axis=0), sample.std(axis=0, dtype=np.float64), 1)
        mean, scale = _floats(sample.mean(axis=0, dtype=np.float64)), _floats(spread)
        if len(self.frame_shape_) > 1:
            body, window = causal.video_body(self.window, self.width)
        else:
            settings = self.window, self.stride_, self.width, self.n_classes > 0 or x.has_clips
            body, window = causal.series_body(self.architecture, len(mean), *settings)
        head = nn.Sequential(nn.Dropout(self.dropout), nn.Linear(self.width, outputs))
        network = causal.Causal(mean, scale, body, head, window)
        if self.augment and len(self.frame_shape_) > 1:
            network.mirror = causal.Mirror(self.width, outputs)
        return network

    def _augmentation(self, x: Timeline) -> Callable[[Tensor], Tensor] | None:
        if not (self.augment and self.n_classes):
            return None
        if len(self.frame_shape_) > 1:
            return _move_camera
        spread = torch.tensor(x.frames[x.first[:: math.ceil(len(x) / 5000)]].std(axis=0))
        spread *= 3 if x.has_clips and len(x) < 500 else 1  # Few clips show few offsets.
        shift = Augment(shift=0.1 if x.has_clips else 0)

        def vary(batch: Tensor) -> Tensor:
            """Give each channel another gain and offset, as another wearer or sensor would."""
            gain, offset = 0.1 * torch.randn(2, len(batch), 1, batch.shape[2], device=batch.device)
            centre = batch.mean(dim=1, keepdim=True)
            batch = batch + gain * (batch - centre) + offset * spread.to(batch.device)
            return shift(batch.transpose(1, 2)).transpose(1, 2)

        return vary


def _floats(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _move_camera(batch: Tensor) -> Tensor:
    """Shift and zoom all the frames of each clip alike."""
    count, length, height, width, channels = batch.shape
    planes = batch.permute(0, 1, 4, 2, 3).reshape(count, length * channels, height, width)
    moved = Augment(shift=0.1, scale=0.15)(planes)
    return moved.reshape(count, length, channels, height, width).permute(0, 1, 3, 4, 2)
