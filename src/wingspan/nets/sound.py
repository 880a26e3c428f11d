"""A small causal network for sound, and the variations that it is trained with.

It takes (batch, frames, bands) of levels: natural logarithms of mel power above a floor, so that
silence is 0. A negative level marks a frame after the end of a sound. Each step's features depend
on earlier frames alone, and the scores are a linear map of their maximum over time. Where a word
lies in a clip, and how much silence surrounds it, then matters little.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

BANDS = 32
STRIDE = 2  # The frames from one step of the features to the next.
ENDED = -1.0
PEAK_FRAMES = 50  # Levels are also given from the peak of this many latest frames,
DEPTH = 10.0  # down to this far below it, which is 43 dB.


class CausalBlock(nn.Module):
    """A convolution of (batch, channels, time, bands) that is padded with zeros in the past."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: tuple[int, int],
        stride: tuple[int, int] = (1, 1),
        dilation: int = 1,
        side: int = 0,
    ) -> None:
        super().__init__()
        # With a stride, a step ends at the last of its frames.
        self.past = dilation * (kernel[0] - 1) + 1 - stride[0]
        self.is_residual = inputs == outputs and kernel[1] == 1
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (0, side), (dilation, 1), bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        change = self.norm(self.conv(functional.pad(x, [0, 0, self.past, 0]))).relu_()
        result: Tensor = x + change if self.is_residual else change
        return result


class SoundNetwork(nn.Module):
    """Convolutions over time and pitch, and then dilated ones over time. They span 0.4 s."""

    def __init__(self, outputs: int, width: int, dropout: float) -> None:
        super().__init__()
        narrow, middle = max(4, width // 4), max(4, width // 2)
        self.body = nn.Sequential(
            CausalBlock(2, narrow, (4, 5), (STRIDE, 2), side=2),
            CausalBlock(narrow, middle, (3, 3), (1, 2), side=1),
            CausalBlock(middle, middle, (3, 3), (1, 2), side=1),
            CausalBlock(middle, width, (1, BANDS // 8)),
            *(CausalBlock(width, width, (3, 1), dilation=dilation) for dilation in (1, 2, 4)),
        )
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        is_heard = x[:, :, 0] >= 0
        frames = _rounded_up(is_heard.sum(dim=1))
        levels = x[:, None, :frames].clamp(min=0)
        loudest = functional.pad(levels.amax(dim=3), [PEAK_FRAMES - 1, 0])
        peak = functional.max_pool1d(loudest, PEAK_FRAMES, stride=1)[..., None]
        near_peak = (levels - (peak - DEPTH).relu()).relu()
        features = self.body(torch.cat([near_peak, levels / 4], dim=1))[..., 0]
        pooled = (features * is_heard[:, None, :frames:STRIDE]).amax(dim=2)
        scores: Tensor = self.head(self.dropout(pooled))
        return scores


@dataclass(frozen=True)
class SoundVariation:
    """Makes a batch of levels sound as if from other voices, rooms and microphones.

    Without `alters`, as for a quantity that may be a pitch or a loudness, sounds are only delayed.
    """

    alters: bool = True

    def __call__(self, x: Tensor) -> Tensor:
        lengths = (x[:, :, 0] >= 0).sum(dim=1)[:, None]
        levels = x[:, : int(lengths.max())].clamp(min=0)
        speed = (0.25 * self._spread(x, 1)).exp()
        # Half of the sounds have a pause before them, and half one after them, as in a stream.
        before, after = (12 * _uniform(x, 2).relu()).round().split(1, dim=1)
        ends = (before + lengths / speed + after).ceil()
        frames = torch.arange(_rounded_up(ends), device=x.device)
        levels = self._resampled(levels, (frames - before) * speed)
        levels = self._masked(self._recorded(levels), ends) if self.alters else levels
        return levels.masked_fill((frames >= ends)[..., None], ENDED)

    def _spread(self, x: Tensor, count: int) -> Tensor:
        """Draw numbers from -1 to 1. A fifth of the sounds get zeros, and so stay as they are."""
        return _uniform(x, count) * (self.alters & (_uniform(x, 1) > -0.6))

    def _resampled(self, levels: Tensor, times: Tensor) -> Tensor:
        """Read the levels at other times, and with the bands moved as by another vocal tract."""
        bands = torch.arange(BANDS, device=levels.device)
        scale, bend = self._spread(levels, 2).split(1, dim=1)
        # Scaling the frequency scales the low bands, which are linear, and shifts the high ones.
        moved = bands + 2.0 * scale * (bands / 13).clamp(max=1)
        moved = (moved + 0.8 * bend * (2 * math.pi * bands / BANDS).sin()).clamp(0, BANDS - 1)
        places = (
            (2 * moved[:, None] + 1) / BANDS - 1,
            (2 * times[..., None] + 1) / levels.shape[1] - 1,
        )
        grid = torch.stack(torch.broadcast_tensors(*places), dim=3)
        return functional.grid_sample(levels[:, None], grid, align_corners=False)[:, 0]

    def _recorded(self, levels: Tensor) -> Tensor:
        """Give each sound another gain, frequency response and background noise."""
        bands = (torch.arange(BANDS, device=levels.device) + 0.5) / BANDS
        waves = (math.pi * torch.arange(6, device=levels.device)[:, None] * bands).cos()
        curves = waves * levels.new_tensor([4, 2, 1.5, 1, 1, 1])[:, None]
        power = levels.expm1() * (self._spread(levels, 6) @ curves).exp()[:, None]
        peak = power.amax(dim=(1, 2))[:, None]
        depth = 11 + 5 * _uniform(levels, 1) + (_uniform(levels, 5) @ curves[1:])
        noise = (peak * (-depth).exp() * (_uniform(levels, 1) > -0.4))[:, None]
        return (power + noise * (0.2 + 1.6 * torch.rand_like(power))).log1p()

    def _masked(self, levels: Tensor, ends: Tensor) -> Tensor:
        """Muffle a few bands and a few frames, as SpecAugment does."""
        for axis, size, most in [(2, ends.new_tensor(BANDS), 0.1), (1, ends, 0.08)]:
            centre, reach = (_uniform(levels, 1) + 1) / 2, most * self._spread(levels, 1).abs()
            places = torch.arange(levels.shape[axis], device=levels.device) / size
            is_hidden = ((places - centre).abs() < reach).unsqueeze(3 - axis)
            levels = (levels - 5 * is_hidden).relu()
        return levels


def _rounded_up(lengths: Tensor) -> int:
    """Return frames enough for the longest. Each size has its own kernels, so sizes are few."""
    return 4 * STRIDE * math.ceil(int(lengths.max()) / (4 * STRIDE))


def _uniform(x: Tensor, count: int) -> Tensor:
    """Draw that many numbers from -1 to 1 for each example."""
    return 2 * torch.rand(len(x), count, device=x.device) - 1
