"""A causal network as a learner: cutting a timeline into crops, training, and compiling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from wingspan import streaming
from wingspan.arrays import Index
from wingspan.data.series.timeline import Timeline
from wingspan.data.store import store
from wingspan.nets import Augment, NetClassifier, NetRegressor, causal
from wingspan.nets.features import PretrainedFeatures
from wingspan.nets.isolation import Randomness, threads
from wingspan.temporal.base import TemporalLearner

_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Crops:
    """Stretches of a timeline, read only when a batch of them is asked for."""

    frames: Any
    places: Index  # (crops, length). Past the end of a segment, its last frame repeats.

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.places.shape, *self.frames.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.frames.dtype
        return dtype

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Index) -> np.ndarray:
        return np.asarray(self.frames[self.places[rows]])


def cut(x: Timeline, window: int, stride: int, length: int = 0) -> tuple[Crops, Index]:
    """The crops, and for each of their steps the example that it is trained on, or -1.

    A sample is trained on only with its whole window in the crop. Any stretch of a clip is a clip.
    """
    segments = np.array(list(x.segments()))
    sizes = segments[:, 1] - segments[:, 0]
    context = 0 if x.has_clips else window - 1
    wanted = (
        min(np.median(sizes), 2 * window) if x.has_clips else min(sizes.max(), max(3 * window, 64))
    )
    length = length or int(np.ceil(wanted))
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


class FrameFeatures:
    """A frozen pretrained backbone, run once on each frame, whatever the folds."""

    def __init__(self, backbone: PretrainedFeatures, keep: Callable[..., Any]) -> None:
        self.backbone, self._keep = backbone, keep

    def transform(self, x: Timeline) -> Timeline:
        """Compute the features of all frames, and pass the timeline on as it is."""
        rows = (row for batch in self.backbone.batches(x.frames) for row in batch)
        shape = (self.backbone.n_features_out_,)
        self.features_ = self._keep("features", lambda: store(rows, len(x.frames), shape, "f4"))
        return x


class TemporalNet(TemporalLearner):
    """`architecture` is tcn, transformer, gru, or cnn for video. 0 classes means regression."""

    def __init__(
        self,
        architecture: str,
        *,
        window: int,
        n_classes: int,
        fed_back: Sequence[int] = (),
        encoder: FrameFeatures | None = None,
        stride: int = 1,
        width: int = 64,
        dropout: float = 0.1,
        epochs: int | None = None,
        batch_size: int | None = None,
        optimizer: str = "muon",
        learning_rate: float | None = None,
        weight_decay: float = 0.1,
        augment: bool = True,
        monitor: tuple[Any, ...] | None = None,
        checkpoint: Path | None = None,
        device: str = "auto",
        max_seconds: float | None = None,
        n_jobs: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.architecture = architecture
        self.window = window
        self.n_classes = n_classes
        self.fed_back = fed_back
        self.encoder = encoder
        self.stride = stride
        self.width = width
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.augment = augment
        self.monitor = monitor
        self.checkpoint = checkpoint
        self.device = device
        self.max_seconds = max_seconds
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def licence(self) -> str | None:
        return None if self.encoder is None else self.encoder.backbone.licence

    def fit(self, x: Timeline, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        x = self._seen(x)
        self.frame_shape_ = x.frames.shape[1:]
        is_video = len(self.frame_shape_) > 1
        self.stride_ = 1 if is_video else max(1, min(self.stride, self.window // 2))
        crops, owners = cut(x, self.window, self.stride_)
        if self.n_classes and len(set(y[owners[owners >= 0]])) < len(set(y)):
            self.stride_ = 1  # A class is so brief that the stride steps over it.
            crops, owners = cut(x, self.window, 1)
        goals, weights = self._step_goals(x, y, sample_weight, owners)
        if self.n_classes:
            self.classes_ = np.unique(goals[owners >= 0])

        batch_size = self.batch_size or (4 if is_video else int(np.clip(len(crops) // 8, 4, 32)))
        # Little data needs many passes, but a forecast soon learns its noise by heart.
        least = 10 if len(self.fed_back) else 100 if is_video else 40
        epochs = self.epochs or int(
            np.clip(15 * least * batch_size // len(crops), least, 5 * least)
        )
        trainer = (NetClassifier if self.n_classes else NetRegressor)(
            self._build(x, len(self.classes_) if self.n_classes else y.shape[1]),
            optimizer=self.optimizer,
            learning_rate=self.learning_rate
            or (0.012 if is_video and self.optimizer == "muon" else None),
            batch_size=batch_size,
            epochs=epochs,
            max_seconds=self.max_seconds,
            weight_decay=self.weight_decay,
            augment=self._augmentation(x) if self.augment and self.n_classes else None,
            monitor=self._monitored(crops.shape[1]),
            checkpoint=self.checkpoint,
            device=self.device,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
        )
        trainer.fit(crops, goals, weights)
        self.network_: Any = trainer.module_
        self.history_ = trainer.history_
        self.finish_: nn.Module = causal.Probabilities()
        if isinstance(trainer, NetRegressor):
            mean, scale = (
                torch.tensor(v).float() for v in (trainer.target_mean_, trainer.target_scale_)
            )
            self.finish_ = causal.Values(mean, scale, [])
        return self

    def _step_goals(
        self, x: Timeline, y: np.ndarray, weights: np.ndarray | None, owners: Index
    ) -> tuple[np.ndarray, np.ndarray | None]:
        goals = self._goals(x, y)[owners]
        goals[owners < 0] = -1 if self.n_classes else np.nan
        return goals, None if weights is None else weights[owners]

    def _monitored(self, length: int) -> tuple[Any, ...] | None:
        if self.monitor is None:
            return None
        x, y, weights = self.monitor
        crops, owners = cut(x := self._seen(x), self.window, self.stride_, length)
        return (crops, *self._step_goals(x, y, weights, owners)) if len(crops) else None

    def to_program(self) -> streaming.Program:
        contract: streaming.Contract = "stream" if self.network_.is_recurrent else "window"
        example = self.example(self.network_.window)
        return streaming.convert(self.deployed(), example, time_axis=1, contract=contract).program

    def deployed(self) -> causal.Deployed:
        finish = self.finish_
        if isinstance(finish, causal.Values):
            finish = causal.Values(finish.mean, finish.scale, list(self.fed_back))
        encoder = None if self.encoder is None else self.encoder.backbone.network_
        return causal.Deployed(self.network_, encoder, finish)

    def example(self, window: int) -> Tensor:
        """Values like the data's own, since the compiler checks its work on such."""
        shape = self.encoder.backbone.input_shape_ if self.encoder else self.frame_shape_
        values = torch.rand(1, window, *shape, generator=torch.Generator())
        return 255 * values if len(shape) > 1 else self.network_.mean + self.network_.scale * values

    def _seen(self, x: Timeline) -> Timeline:
        return replace(x, frames=self.encoder.features_) if self.encoder else x

    def answers(self, x: Timeline, start: int, stop: int) -> np.ndarray:
        # In blocks, each with a window of context before it. A recurrent state needs it all.
        x, stride = self._seen(x), self.stride_
        context = -(-self.window // stride) * stride
        size = max(min(2048, _BLOCK_CELLS // int(np.prod(self.frame_shape_))), 2 * context)
        size = stop - start if self.network_.is_recurrent else size // stride * stride
        blocks = []
        with threads(self.n_jobs), torch.no_grad():
            for first in range(start, stop, size):
                begin = max(start, first - context)
                frames = torch.tensor(x.frames[begin : min(first + size, stop)]).float()
                scores = self.network_(frames[None])[0, (first - begin) // stride :]
                blocks.append(self.finish_(scores, frames).double().numpy())
        return np.concatenate(blocks)

    def _build(self, x: Timeline, outputs: int) -> causal.Causal:
        owned = np.flatnonzero(x.owners() >= 0)
        most = max(8, _BLOCK_CELLS // int(np.prod(self.frame_shape_)))
        sample = x.frames[owned[:: -(-len(owned) // most)]].reshape(-1, self.frame_shape_[-1])
        spread = np.where(np.ptp(sample, axis=0), sample.std(axis=0, dtype=np.float64), 1)
        mean, scale = (
            torch.tensor(v).float() for v in (sample.mean(axis=0, dtype=np.float64), spread)
        )
        with Randomness(self.random_state):
            if len(self.frame_shape_) > 1:
                body, window = causal.video_body(self.window, self.width)
            else:
                smooth = bool(self.n_classes) or x.has_clips
                settings = self.window, self.stride_, self.width, smooth
                body, window = causal.series_body(self.architecture, len(mean), *settings)
            head = nn.Sequential(nn.Dropout(self.dropout), nn.Linear(self.width, outputs))
        network = causal.Causal(mean, scale, body, head, window, self.stride_)
        if self.augment and len(self.frame_shape_) > 1:
            network.mirror = causal.Mirror(self.width, outputs)
        return network

    def _augmentation(self, x: Timeline) -> Any:
        if len(self.frame_shape_) > 1:
            return _move_camera
        spread = torch.tensor(x.frames[x.first[:: -(-len(x) // 5000)]].std(axis=0))
        spread *= 3 if x.has_clips and len(x) < 500 else 1  # Few clips show few offsets.
        shift = Augment(shift=0.1 if x.has_clips else 0)

        def vary(batch: Tensor) -> Tensor:
            """Another wearer or sensor has another gain and offset in each channel."""
            gain, offset = 0.1 * torch.randn(2, len(batch), 1, batch.shape[2], device=batch.device)
            centre = batch.mean(dim=1, keepdim=True)
            batch = batch + gain * (batch - centre) + offset * spread.to(batch.device)
            return shift(batch.transpose(1, 2)).transpose(1, 2)

        return vary


def _move_camera(batch: Tensor) -> Tensor:
    """One shift and zoom for each clip."""
    count, length, height, width, channels = batch.shape
    planes = batch.permute(0, 1, 4, 2, 3).reshape(count, length * channels, height, width)
    moved = Augment(shift=0.1, scale=0.15)(planes)
    return moved.reshape(count, length, channels, height, width).permute(0, 1, 3, 4, 2)
