"""Published networks of the families that stream, with random weights.

Those of torchaudio, transformers and pytorch-tcn are used as they ship. The others are written from
their papers, as one would write them for whole recordings. The tests use them too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torchaudio import models, transforms
from torchvision.models import resnet18


def conv_block(inputs, outputs, kernel, **settings):
    conv = nn.Conv1d(inputs, outputs, kernel, **settings)
    return nn.Sequential(conv, nn.BatchNorm1d(outputs), nn.ReLU())


class KeywordSpotter(nn.Module):
    """A log-mel front end and a causal depthwise-separable network (arXiv:1711.07128).

    It scores the keywords at every hop.
    """

    def __init__(self, width=128, center=True):
        super().__init__()
        self.mel = transforms.MelSpectrogram(16000, 400, hop_length=160, n_mels=40, center=center)
        layers = [conv_block(40, width, 1)]
        for dilation in (1, 2, 4, 8):
            layers += [
                nn.ConstantPad1d((4 * dilation, 0), 0.0),
                conv_block(width, width, 5, dilation=dilation, groups=width),
                conv_block(width, width, 1),
            ]
        self.body = nn.Sequential(*layers, nn.Conv1d(width, 12, 1))

    def forward(self, audio):
        return self.body(torch.log(self.mel(audio) + 1e-6))


class WaveNet(nn.Module):
    """Gated dilated convolutions with skip connections (arXiv:1609.03499)."""

    def __init__(self, width=32, depth=10, stacks=2):
        super().__init__()
        dilations = [2**level for _ in range(stacks) for level in range(depth)]
        self.stem = nn.Conv1d(1, width, 1)
        self.gates = nn.ModuleList(nn.Conv1d(width, 2 * width, 2, dilation=d) for d in dilations)
        self.residuals = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in dilations)
        self.skips = nn.ModuleList(nn.Conv1d(width, 2 * width, 1) for _ in dilations)
        wide = 2 * width
        self.head = nn.Sequential(
            nn.ReLU(), nn.Conv1d(wide, wide, 1), nn.ReLU(), nn.Conv1d(wide, 256, 1)
        )

    def forward(self, x):
        x, total = self.stem(x), 0
        for gate, residual, skip in zip(self.gates, self.residuals, self.skips, strict=True):
            signal, opening = gate(functional.pad(x, (gate.dilation[0], 0))).chunk(2, 1)
            gated = signal.tanh() * opening.sigmoid()
            x, total = x + residual(gated), total + skip(gated)
        return self.head(total)


class Demucs(nn.Module):
    """The causal waveform denoiser of arXiv:2006.12847. It works at four times the sample rate."""

    def __init__(self, width=32, depth=5, zeros=56):
        super().__init__()
        self.encoder, self.decoder, inputs = nn.ModuleList(), nn.ModuleList(), 1
        for level in range(depth):
            down = [nn.Conv1d(inputs, width, 8, 4), nn.ReLU()]
            self.encoder.append(nn.Sequential(*down, nn.Conv1d(width, 2 * width, 1), nn.GLU(1)))
            up = [
                nn.Conv1d(width, 2 * width, 1),
                nn.GLU(1),
                nn.ConvTranspose1d(width, inputs, 8, 4),
            ]
            self.decoder.insert(0, nn.Sequential(*up, nn.ReLU() if level else nn.Identity()))
            inputs, width = width, 2 * width
        self.lstm = nn.LSTM(inputs, inputs, 2)
        times = torch.arange(2 * zeros) - zeros + 0.5
        taper = torch.cos(math.pi * times / (2 * zeros)) ** 2
        self.register_buffer("halfway", (torch.sinc(times) * taper).view(1, 1, -1))

    def between(self, x):
        """The signal half a sample before each of its samples, and after the last."""
        return functional.conv1d(x, self.halfway, padding=self.halfway.shape[-1] // 2)

    def valid_length(self, length):
        length *= 4
        for _ in self.encoder:
            length = max(math.ceil((length - 8) / 4) + 1, 1)
        for _ in self.encoder:
            length = (length - 1) * 4 + 8
        return math.ceil(length / 4)

    def forward(self, audio):
        length, skips = audio.shape[-1], []
        x = functional.pad(audio, (0, self.valid_length(length) - length))
        for _ in range(2):
            x = torch.stack([x, self.between(x)[..., 1:]], -1).flatten(2)
        for layer in self.encoder:
            skips.append(x := layer(x))
        x = self.lstm(x.permute(2, 0, 1))[0].permute(1, 2, 0)
        for layer in self.decoder:
            x = layer(x + skips.pop()[..., : x.shape[-1]])
        for _ in range(2):
            x = (x[..., ::2] + self.between(x[..., 1::2])[..., :-1]) / 2
        return x[..., :length]


def with_neighbours(x):
    """Give each frequency band the channels of the bands on both sides."""
    batch, channels, frames, bands = x.shape
    return functional.unfold(x, (1, 3), padding=(0, 1)).view(batch, 3 * channels, frames, bands)


def normed(conv, activation=None):
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), activation or nn.PReLU())


class GroupedTemporalBlock(nn.Module):
    def __init__(self, dilation, transposed):
        super().__init__()
        kind, self.history = nn.ConvTranspose2d if transposed else nn.Conv2d, 2 * dilation
        padding = (self.history if transposed else 0, 1)
        self.widen = normed(kind(24, 16, 1))
        self.mix = normed(kind(16, 16, 3, padding=padding, dilation=(dilation, 1), groups=16))
        self.narrow = normed(kind(16, 8, 1), nn.Identity())
        self.energy, self.gate = nn.GRU(8, 16, batch_first=True), nn.Linear(16, 8)

    def forward(self, x):
        active, passive = x.chunk(2, 1)
        y = functional.pad(self.widen(with_neighbours(active)), (0, 0, self.history, 0))
        y = self.narrow(self.mix(y))
        gates = self.gate(self.energy(y.pow(2).mean(-1).mT)[0]).sigmoid()
        return torch.stack([y * gates.mT[..., None], passive], 2).flatten(1, 2)


class DualPathBlock(nn.Module):
    """Grouped GRUs across the bands of a frame, both ways, and then along time."""

    def __init__(self):
        super().__init__()
        self.across = nn.ModuleList(
            nn.GRU(8, 4, batch_first=True, bidirectional=True) for _ in range(2)
        )
        self.along = nn.ModuleList(nn.GRU(8, 8, batch_first=True) for _ in range(2))
        self.mixers = nn.ModuleList(nn.Linear(16, 16) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm((33, 16), 1e-8) for _ in range(2))

    @staticmethod
    def grouped(layers, x):
        rows = x.flatten(0, 1).chunk(2, -1)
        outputs = [layer(part)[0] for layer, part in zip(layers, rows, strict=True)]
        return torch.cat(outputs, -1).view(x.shape)

    def forward(self, x):
        x = x.permute(0, 2, 3, 1)
        x = x + self.norms[0](self.mixers[0](self.grouped(self.across, x)))
        along = self.grouped(self.along, x.transpose(1, 2)).transpose(1, 2)
        return (x + self.norms[1](self.mixers[1](along))).permute(0, 3, 1, 2)


class GTCRN(nn.Module):
    """The grouped temporal convolutional recurrent denoiser of Rong et al. (ICASSP 2024)."""

    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(512).sqrt())
        self.merge, self.split = nn.Linear(192, 64, bias=False), nn.Linear(64, 192, bias=False)
        shape = {"kernel_size": (1, 5), "stride": (1, 2), "padding": (0, 2)}
        self.encoder = nn.ModuleList([normed(nn.Conv2d(9, 16, **shape))])
        self.encoder.append(normed(nn.Conv2d(16, 16, groups=2, **shape)))
        self.encoder.extend(GroupedTemporalBlock(d, False) for d in (1, 2, 5))
        self.middle = nn.Sequential(DualPathBlock(), DualPathBlock())
        self.decoder = nn.ModuleList(GroupedTemporalBlock(d, True) for d in (5, 2, 1))
        self.decoder.append(normed(nn.ConvTranspose2d(16, 16, groups=2, **shape)))
        self.decoder.append(normed(nn.ConvTranspose2d(16, 2, **shape), nn.Tanh()))

    def forward(self, audio):
        spectrum = torch.stft(audio, 512, 256, window=self.window, return_complex=True).mT
        x, skips = torch.stack([spectrum.abs(), spectrum.real, spectrum.imag], 1), []
        x = with_neighbours(torch.cat([x[..., :65], self.merge(x[..., 65:])], -1))
        for layer in self.encoder:
            skips.append(x := layer(x))
        x = self.middle(x)
        for layer in self.decoder:
            x = layer(x + skips.pop())
        mask = torch.cat([x[..., :65], self.split(x[..., 65:])], -1)
        cleaned = spectrum * torch.complex(mask[:, 0], mask[:, 1])
        return torch.istft(cleaned.mT, 512, 256, window=self.window)


class BroadcastBlock(nn.Module):
    """A 2-D convolution along frequency, and a 1-D one along time on its mean."""

    def __init__(self, inputs, width, stride, dilation):
        super().__init__()
        self.entry = normed(nn.Conv2d(inputs, width, 1), nn.ReLU()) if inputs != width else None
        self.frequency = nn.Conv2d(width, width, (3, 1), (stride, 1), (1, 0), groups=width)
        self.sub_bands = nn.BatchNorm2d(5 * width)
        time = nn.Conv2d(width, width, (1, 3), 1, (0, dilation), (1, dilation), groups=width)
        self.time = nn.Sequential(normed(time, nn.SiLU()), nn.Conv2d(width, width, 1))

    def forward(self, x):
        y = self.frequency(self.entry(x) if self.entry else x)
        y = self.sub_bands(y.view(len(y), 5 * y.shape[1], -1, y.shape[3])).view(y.shape)
        y = y + self.time(y.mean(2, keepdim=True))
        return functional.relu(y if self.entry else x + y)


def bc_resnet(scale=3):
    """The keyword network of arXiv:2106.04140, on 40 mel bands. It is padded on both sides."""
    inputs = 16 * scale
    layers = [normed(nn.Conv2d(1, inputs, 5, (2, 1), 2), nn.ReLU())]
    for level, (width, depth, stride) in enumerate([(8, 2, 1), (12, 2, 2), (16, 4, 2), (20, 4, 1)]):
        for step in [stride] + [1] * (depth - 1):
            layers.append(BroadcastBlock(inputs, width * scale, step, 2**level))
            inputs = width * scale
    layers.append(nn.Conv2d(inputs, inputs, 5, padding=(0, 2), groups=inputs))
    layers += [normed(nn.Conv2d(inputs, 32 * scale, 1), nn.ReLU()), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Conv2d(32 * scale, 12, 1), nn.Flatten())


def strided_encoder(width=16):
    """A causal encoder of the SoundStream kind (arXiv:2107.03312), padded with zeros."""

    def causal(inputs, outputs, kernel, stride=1):
        padding = nn.ConstantPad1d((kernel - stride, 0), 0.0)
        return padding, nn.Conv1d(inputs, outputs, kernel, stride), nn.ELU()

    layers = [*causal(1, width, 7)]
    for stride in (2, 4, 5, 8):
        layers += [*causal(width, width, 7), *causal(width, 2 * width, 2 * stride, stride)]
        width *= 2
    return nn.Sequential(*layers)


def encodec(**settings):
    from transformers import EncodecConfig, EncodecModel

    return EncodecModel(EncodecConfig(**settings))


def emformer(width=256, depth=4):
    contexts = {"left_context_length": 16, "right_context_length": 1, "max_memory_size": 4}
    return models.Emformer(width, 4, 4 * width, depth, segment_length=4, **contexts)


def language_model(kind, width=256, depth=4, **settings):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"vocab_size": 1000, "hidden_size": width, "num_hidden_layers": depth}
    if kind != "mamba":
        sizes |= {"num_attention_heads": 4}
    if kind in ("llama", "mistral"):
        sizes |= {"num_key_value_heads": 2, "intermediate_size": 2 * width}
    tokens = {"bos_token_id": 0, "eos_token_id": 0}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | tokens | settings))


def tcn(width=64):
    from pytorch_tcn import TCN

    return TCN(16, [width] * 6, 3, causal=True)


@dataclass(frozen=True)
class Case:
    """A network, and a maker of random inputs of any length."""

    build: Callable[[], nn.Module]
    inputs: Callable[[int], Any]
    window: int
    time_axis: Any = 2
    contract: str = "stream"


def noise(*shape):
    """Makes inputs of `shape`, in which None stands for the length."""
    return lambda length: torch.randn([length if size is None else size for size in shape])


def tokens(length):
    return torch.randint(1000, (1, length))


def with_lengths(width):
    return lambda length: (torch.randn(1, length, width), torch.tensor([length]))


CASES = {
    "mel-keywords": Case(KeywordSpotter, noise(1, None), 16000, 1),
    "encodec-encoder": Case(lambda: encodec().encoder, noise(1, 1, None), 24000),
    "encodec-decoder": Case(lambda: encodec().decoder, noise(1, 128, None), 75),
    "demucs": Case(Demucs, noise(1, 1, None), 16000),
    "gtcrn": Case(GTCRN, noise(1, None), 16000, 1),
    "emformer": Case(emformer, with_lengths(256), 129, (1, None)),
    "llama": Case(lambda: language_model("llama"), tokens, 128, 1),
    "mistral": Case(lambda: language_model("mistral", sliding_window=32), tokens, 128, 1),
    "gpt2": Case(lambda: language_model("gpt2"), tokens, 128, 1),
    "mamba": Case(lambda: language_model("mamba"), tokens, 64, 1),
    "wavenet": Case(WaveNet, noise(1, 1, None), 2047),
    "pytorch-tcn": Case(tcn, noise(1, 16, None), 256),
}

# These look at their whole window, so they leave little or nothing to cache.
CLIP_CASES = {
    "bc-resnet": Case(bc_resnet, noise(1, 1, 40, None), 101, 3, "window"),
    "resnet18": Case(resnet18, noise(1, 3, 64, None), 101, 3, "window"),
    "conformer": Case(
        lambda: models.Conformer(80, 4, 160, 2, 15), with_lengths(80), 100, (1, None), "window"
    ),
    "conv-tasnet": Case(
        lambda: models.ConvTasNet(2, 16, 128, 3, 64, 128, 4, 2),
        noise(1, 1, None),
        4000,
        2,
        "window",
    ),
    "deepspeech": Case(lambda: models.DeepSpeech(40, 128), noise(1, 1, None, 40), 100, 2, "window"),
    "wav2letter": Case(
        lambda: models.Wav2Letter(40, "mfcc", 13), noise(1, 13, None), 100, 2, "window"
    ),
    "lstm": Case(
        lambda: nn.LSTM(32, 64, 2, batch_first=True), noise(1, None, 32), 100, 1, "window"
    ),
    "llama-window": Case(lambda: language_model("llama", 128, 2), tokens, 64, 1, "window"),
}
