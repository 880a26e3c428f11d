"""For these temporal networks, training and streaming are the same function.

Each takes (batch, time, *frame) and scores frames 0, stride, 2 * stride and so on from the past
alone, as (batch, steps, outputs). The past before the first frame is that frame repeated. Every
layer of a constant past is constant, so each pads its own input and little is computed twice.

With `unpadded()`, a network instead takes `window` frames, and its last step is the answer.
"""

import copy
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from wingspan.nets.architectures.layers import Residual, Stack
from wingspan.nets.architectures.transformer import SelfAttention


class PastFrames(nn.Module):
    """This repeats the first step of (batch, channels, time, ...) in front."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        if not self.steps:
            return x
        return functional.pad(x, [0, 0] * (x.ndim - 3) + [self.steps, 0], mode="replicate")


class Mirror(nn.Module):
    """In training, this mirrors half of the clips, whose scores then get a learned correction.

    Where a mirror image is of the same class, the correction stays near zero and the data is
    doubled. Where it is of another, as with "swipe left", the correction absorbs the difference.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.correction = nn.Parameter(torch.zeros(width, outputs))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the clips, and a matrix for each from features to the correction."""
        # It is drawn as dropout, which ranks that share a batch draw as one process would.
        chosen = functional.dropout(x.new_ones(len(x), 1, 1), 0.5) > 0
        return x.flip(3).where(chosen[..., None, None], x), self.correction.where(chosen, 0)


class Causal(nn.Module):
    """`body` maps (batch, channels, time, ...) to (batch, width, steps)."""

    def __init__(
        self, mean: Tensor, scale: Tensor, body: nn.Module, head: nn.Module, window: int
    ) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(mean), nn.Buffer(scale)
        self.body, self.head, self.window = body, head, window
        self.mirror: Mirror | None = None

    @property
    def is_recurrent(self) -> bool:
        return any(isinstance(layer, nn.GRU) for layer in self.modules())

    def forward(self, x: Tensor) -> Tensor:
        x, correction = self.mirror(x) if self.mirror and self.training else (x, None)
        x = (x - self.mean) / self.scale
        features = self.body(x.movedim(-1, 1)).transpose(1, 2)
        scores: Tensor = self.head(features)
        return scores if correction is None else scores + features @ correction

    def unpadded(self) -> Self:
        twin = copy.deepcopy(self).eval()
        for layer in twin.modules():
            if isinstance(layer, PastFrames):
                layer.steps = 0
        return twin


class CausalResidual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.branch(x)
        return x[:, :, x.shape[2] - change.shape[2] :] + change


class BandedAttention(nn.Module):
    """In these Transformer blocks a step attends to the `band` latest, and more to nearer ones."""

    def __init__(self, width: int, depth: int, band: int, heads: int = 4) -> None:
        super().__init__()
        self.band, self.heads, self.past = band, heads, PastFrames(band - 1)
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.past(x).transpose(1, 2)
        steps = torch.arange(x.shape[1], device=x.device)
        lag = steps[:, None] - steps
        slopes = 0.25 ** torch.arange(self.heads, device=x.device)[:, None, None]
        bias = (-slopes * lag).masked_fill((lag < 0) | (lag >= self.band), -torch.inf)
        for block in self.blocks:
            x = block(x, bias)
        return torch.transpose(self.norm(x[:, self.past.steps :]), 1, 2)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), SelfAttention(width, heads)
        hidden = Stack((width,)).add(nn.LayerNorm(width)).dense(2 * width).act()
        self.feed = Residual(hidden.dense(width).layers)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        result: Tensor = self.feed(x + self.attention(self.norm(x), bias))
        return result


class RecurrentLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return torch.transpose(self.gru(x.transpose(1, 2))[0], 1, 2)


class Movement(nn.Module):
    """This adds the change from the frame before, which a network cannot learn from few clips."""

    def __init__(self) -> None:
        super().__init__()
        self.past = PastFrames(1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.past(x)
        change = (x[:, :, 1:] - x[:, :, :-1]).mean(dim=1, keepdim=True)
        return torch.cat([x[:, :, 1:], 2 * change], dim=1)


class OverSpace(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.amax(dim=(3, 4))


def _dilations(reach: int) -> Iterator[tuple[int, int]]:
    """Yield kernels and doubling dilations that together look `reach` steps back.

    >>> list(_dilations(9))
    [(3, 1), (3, 2), (3, 1), (2, 1)]
    """
    dilation = 1
    while reach > 1:
        dilation = min(dilation, reach // 2)
        yield 3, dilation
        reach, dilation = reach - 2 * dilation, 2 * dilation
    if reach:
        yield 2, 1


def _convolution(
    inputs: int, width: int, kernel: int, dilation: int = 1, stride: int = 1
) -> list[nn.Module]:
    layer = nn.Conv1d(inputs, width, kernel, stride, dilation=dilation, bias=False)
    return [PastFrames(dilation * (kernel - 1)), layer, nn.BatchNorm1d(width), nn.ReLU()]


def _smoothing(reach: int) -> list[nn.Module]:
    return [PastFrames(reach), nn.AvgPool1d(reach + 1, stride=1)] if reach else []


def series_body(
    name: str, channels: int, window: int, stride: int, width: int, smooth: bool
) -> tuple[nn.Module, int]:
    """Build a `tcn`, `transformer` or `gru`, and count the frames that it needs, up to `window`.

    With `smooth`, the later half of the reach goes to averaging, as suits a state that lasts.
    """
    kernel = min(2 * stride, window) if channels < 256 else 1  # Many channels are features already.
    layers = _convolution(channels, width, kernel, stride=stride)
    reach = (window - kernel) // stride
    if name == "gru":
        return nn.Sequential(*layers, RecurrentLayer(width)), kernel + stride
    pooled = reach // 2 if smooth else 0
    if name == "transformer":
        band = (reach - pooled) // 2 + 1
        layers.append(BandedAttention(width, 2, band))
        pooled = reach - 2 * (band - 1) if smooth else 0
        reach = 2 * (band - 1) + pooled
    else:
        for size, dilation in _dilations(reach - pooled):
            layers.append(CausalResidual(*_convolution(width, width, size, dilation)))
    return nn.Sequential(*layers, *_smoothing(pooled)), kernel + stride * reach


def video_body(window: int, width: int) -> tuple[nn.Module, int]:
    """Build a 3-D CNN that halves the frame at each layer, and looks further back as it does."""
    layers: list[nn.Module] = [Movement()]
    inputs, reach = 4, window - 2
    for share, dilation, side in [(0.25, 0, 5), (0.5, 1, 3), (0.75, 1, 3), (1, 2, 3)]:
        outputs, dilation = max(4, round(share * width)), min(dilation, reach // 2)
        kernel, step = (3 if dilation else 1, side, side), 3 if side == 5 else 2
        geometry = kernel, (1, step, step), (0, side // 2, side // 2), (dilation or 1, 1, 1)
        convolution = nn.Conv3d(inputs, outputs, *geometry, bias=False)
        layers += [PastFrames(2 * dilation), convolution, nn.BatchNorm3d(outputs), nn.ReLU()]
        inputs, reach = outputs, reach - 2 * dilation
    return nn.Sequential(*layers, OverSpace(), *_smoothing(reach)), window


class TargetScale(nn.Module):
    """This undoes the scaling of a regression's targets."""

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(mean), nn.Buffer(scale)

    def forward(self, scores: Tensor) -> Tensor:
        return scores * self.scale + self.mean


class Deployed(nn.Module):
    """This is compiled to a stream. It maps the latest window of raw frames to one answer."""

    def __init__(
        self, network: Causal, encoder: nn.Module | None, link: nn.Module, fed_back: list[int]
    ) -> None:
        super().__init__()
        self.encoder, self.network, self.link = encoder, network.unpadded(), link
        self.fed_back = fed_back  # A forecast is a change from these channels.

    def forward(self, x: Tensor) -> Tensor:
        if self.encoder is not None:
            x = self.encoder(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        answer: Tensor = self.link(self.network(x)[:, -1])
        present = [x[:, -1][:, channel : channel + 1] for channel in self.fed_back]
        return answer + torch.cat(present, dim=1) if present else answer
