"""Spectra, upsampling, patches and mirrored padding, against PyTorch on the whole recording."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as fn
from torchaudio import transforms
from torchaudio.compliance import kaldi

from wingspan.streaming import convert


@pytest.mark.parametrize(
    ("size", "hop", "settings"),
    [
        (32, 8, {}),
        (32, 12, {"center": False, "onesided": False}),
        (31, 10, {"pad_mode": "constant", "normalized": True}),
        (400, 160, {"win_length": 300}),
        (1024, 256, {"center": False}),
    ],
)
def test_stft_has_the_hop_as_its_stride(size, hop, settings, net, feeds_whole):
    def forward(m, x):
        spectrum = torch.stft(x, size, hop, window=m.window, return_complex=True, **settings)
        return torch.view_as_real(spectrum)

    module = net(forward, window=torch.hann_window(settings.get("win_length", size)))
    streamer = feeds_whole(module, (2, 8 * hop + size), 1, out_axis=2)
    assert streamer.plan.stride == hop
    assert not streamer.program.entangled


@pytest.mark.parametrize(
    ("size", "hop", "center"), [(32, 8, True), (30, 11, False), (400, 160, True)]
)
def test_masked_spectrum_goes_back_to_samples(size, hop, center, net, feeds_whole):
    def forward(m, x):
        shape = {"hop_length": hop, "window": m.window, "center": center}
        spectrum = torch.stft(x, size, return_complex=True, **shape)
        mask = m.mask(fn.pad(spectrum.abs().log1p(), (2, 0))).sigmoid()
        return torch.istft(spectrum * torch.polar(mask, mask) / (2 + 1j), size, **shape)

    bins = size // 2 + 1
    module = net(forward, window=torch.hamming_window(size), mask=nn.Conv1d(bins, bins, 3))
    feeds_whole(module, (2, 10 * hop), 1)


def test_inverse_stft_written_with_fold_and_a_constant_envelope(net, feeds_whole):
    def forward(m, x):
        def added(frames):
            return fn.fold(frames, (1, 4 * x.shape[2] + 8), (1, 12), stride=(1, 4))[:, 0, 0, 4:-4]

        frames = torch.fft.irfft(torch.polar(x.exp(), x), 12, 1) * m.window[:, None]
        return added(frames) / added(m.window.square()[None, :, None].expand(1, -1, x.shape[2]))

    feeds_whole(net(forward, window=torch.hamming_window(12) ** 3), (2, 7, 12), 2, out_axis=1)


def test_complex_arithmetic(net, feeds_whole):
    def forward(m, x):
        z = torch.fft.fft(torch.view_as_complex(x), norm="ortho")
        w = torch.cat([z.conj() * z.flip(-1) - 1j, (z / (z.abs() + 1)).exp(), x[..., 0]], -1)
        w = w.sgn() + torch.einsum("btf,btf->bt", z, z)[..., None]
        return torch.cat([w.angle().sin(), torch.fft.ifft(w).imag, torch.fft.irfft(z, 7)], -1)

    feeds_whole(net(forward), (2, 5, 6, 2), 1)


FRONT_ENDS = {
    "mel": lambda: transforms.MelSpectrogram(n_fft=256, hop_length=100, n_mels=20),
    "mfcc": lambda: transforms.MFCC(
        n_mfcc=8, log_mels=True, melkwargs={"n_mels": 20, "center": False}
    ),
    "decibels": lambda: nn.Sequential(transforms.Spectrogram(64), transforms.AmplitudeToDB()),
    "resample": lambda: transforms.Resample(48000, 16000),
    "resample unevenly": lambda: transforms.Resample(16000, 22050),
    "pre-emphasis": transforms.Preemphasis,
}


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_torchaudio_front_ends(name, feeds_whole):
    feeds_whole(FRONT_ENDS[name](), (1, 1600), 1, out_axis=-1)


def test_kaldi_filter_bank(net, feeds_whole):
    feeds_whole(net(lambda m, x: kaldi.fbank(x)), (1, 1600), 1, out_axis=0)


def test_floor_below_the_peak_slides_and_is_named(close, in_chunks):
    spectrogram, audio = transforms.Spectrogram(16), torch.randn(1, 800) * torch.logspace(3, 0, 800)
    module = nn.Sequential(spectrogram, transforms.AmplitudeToDB(top_db=10))
    streamer = convert(module, audio[:, :72], 1, "stream")
    assert "Bound: amax in 1 gates each position by the last 10 positions" in str(streamer.plan)
    levels = 10 * spectrogram(audio).log10()
    peaks = torch.stack([levels[..., max(t - 9, 0) : t + 1].max() for t in range(99)])
    close(in_chunks(streamer, audio, 1, 2), torch.maximum(levels[..., :99], peaks - 10))


UPSAMPLERS = {
    "transposed": lambda: nn.ConvTranspose1d(4, 6, 5, 3, 2, 1),
    "transposed in groups": lambda: nn.ConvTranspose1d(4, 6, 3, 2, 4, 1, 2, dilation=3),
    "transposed with gaps": lambda: nn.ConvTranspose1d(4, 2, 2, 3, 0, 1),
    "transposed, dilated": lambda: nn.ConvTranspose1d(4, 2, 3, padding=1, dilation=2),
    "nearest": lambda: nn.Upsample(scale_factor=3),
    "linear": lambda: nn.Upsample(scale_factor=4, mode="linear"),
    "by a fraction": lambda: nn.Upsample(scale_factor=1.5, mode="linear"),
    "down": lambda: nn.Upsample(scale_factor=0.5, mode="linear"),
    "reflect": lambda: nn.ReflectionPad1d((5, 2)),
}


@pytest.mark.parametrize("name", UPSAMPLERS)
def test_change_of_pace(name, feeds_whole, keeps_window):
    layer = UPSAMPLERS[name]()
    after = nn.Conv1d(getattr(layer, "out_channels", 4), 2, 3, 2, 1, padding_mode="reflect")
    module = nn.Sequential(nn.Conv1d(3, 4, 3), layer, nn.Tanh(), after)
    assert not feeds_whole(module, (2, 3, 22), 2).program.entangled
    keeps_window(module, (2, 3, 22), 2, 8)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.image(x),
        lambda m, x: fn.interpolate(x, scale_factor=2, mode="bicubic"),
        lambda m, x: fn.pixel_shuffle(x, 2)[:, :, 1:],
        lambda m, x: fn.avg_pool2d(x.repeat_interleave(3, 2), 2),
        lambda m, x: fn.unfold(x, (3, 2), (2, 1), (2, 0)).view(2, 24, x.shape[2], -1),
        lambda m, x: fn.fold(x[..., 0], (2 * x.shape[2] + 2, 1), (4, 1), stride=(2, 1)),
        lambda m, x: torch.stack([x[:, :, t : t + 3] for t in range(0, x.shape[2] - 2, 2)], 2),
        lambda m, x: fn.avg_pool2d(torch.cat([x[:, :, 1:3].flip(2), x], 2), (3, 1), 1),
        lambda m, x: fn.unfold(x.mT, (3, x.shape[2])).view(2, 12, -1, 3),
    ],
    ids=[
        "transposed",
        "bicubic",
        "shuffle",
        "repeat",
        "unfold",
        "fold",
        "slices",
        "mirror",
        "bands",
    ],
)
def test_time_as_one_axis_of_an_image(forward, net, feeds_whole):
    module = net(forward, image=nn.ConvTranspose2d(4, 2, (4, 3), 2, 1, (0, 1)))
    feeds_whole(module, (2, 4, 12, 5), 2)


def test_upsampled_step_gives_a_run_of_positions(close):
    module, frames = nn.ConvTranspose1d(2, 1, 8, 4), torch.randn(9, 1, 2)
    answers = convert(module, torch.randn(1, 2, 5), contract="stream").steps(frames)
    close(np.concatenate(answers, 2), module(frames.permute(1, 2, 0))[..., :36])
