"""The networks that `streaming.py` times, written as one would write them for clips."""

import torch
from torch import nn
from torch.nn import functional


class CausalConv(nn.Conv1d):
    def forward(self, x):
        return super().forward(functional.pad(x, (2 * self.dilation[0], 0)))


class Residual(nn.Module):
    def __init__(self, body, shortcut=None):
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x):
        return functional.relu(self.body(x) + self.shortcut(x))


class TCN(nn.Module):
    def __init__(self, inputs=16, width=64, classes=10):
        super().__init__()
        self.stem = nn.Conv1d(inputs, width, 1)
        self.blocks = nn.Sequential(*(self.block(width, 2**level) for level in range(6)))
        self.head = nn.Linear(width, classes)

    @staticmethod
    def block(width, dilation):
        def conv():
            return CausalConv(width, width, 3, dilation=dilation), nn.BatchNorm1d(width)

        return Residual(nn.Sequential(*conv(), nn.ReLU(), *conv()))

    def forward(self, x):
        return self.head(self.blocks(self.stem(x))[:, :, -1])


def conv3d(inputs, outputs, kernel, stride=1, groups=1):
    """Convolution and batch norm, padded to keep the length, and strided in space only."""
    padding = tuple(size // 2 for size in kernel)
    conv = nn.Conv3d(inputs, outputs, kernel, (1, stride, stride), padding, 1, groups, bias=False)
    return conv, nn.BatchNorm3d(outputs)


def shortcut(inputs, outputs, stride):
    if stride == 1 and inputs == outputs:
        return None
    return nn.Sequential(*conv3d(inputs, outputs, (1, 1, 1), stride))


def classifier(layers, width, classes=10):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(width, classes))


def res10():
    layers, inputs = [*conv3d(3, 32, (3, 7, 7), 2), nn.ReLU()], 32
    for width, stride in [(32, 1), (64, 2), (128, 2), (256, 2)]:
        first, second = conv3d(inputs, width, (3, 3, 3), stride), conv3d(width, width, (3, 3, 3))
        body = nn.Sequential(*first, nn.ReLU(), *second)
        layers.append(Residual(body, shortcut(inputs, width, stride)))
        inputs = width
    return classifier(layers, inputs)


def x3d_like():
    layers = [*conv3d(3, 24, (1, 3, 3), 2)[:1], *conv3d(24, 24, (5, 1, 1), groups=24), nn.ReLU()]
    inputs = 24
    for width, depth in [(24, 3), (48, 5), (96, 11), (192, 7)]:
        inner = int(2.25 * width)
        for stride in [2] + [1] * (depth - 1):
            body = nn.Sequential(
                *conv3d(inputs, inner, (1, 1, 1)),
                nn.ReLU(),
                *conv3d(inner, inner, (3, 3, 3), stride, groups=inner),
                nn.SiLU(),
                *conv3d(inner, width, (1, 1, 1)),
            )
            layers.append(Residual(body, shortcut(inputs, width, stride)))
            inputs = width
    return classifier([*layers, *conv3d(inputs, 432, (1, 1, 1)), nn.ReLU()], 432)


class Transformer(nn.Module):
    """Gives the last token. With a `band`, each token sees that many, itself included."""

    def __init__(self, depth, window, band=None):
        super().__init__()
        layer = nn.TransformerEncoderLayer(192, 8, 384, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
        lag = torch.arange(window)[:, None] - torch.arange(window)
        self.register_buffer("mask", band and (lag < 0) | (lag >= band))

    def forward(self, x):
        return self.encoder(x, mask=self.mask, is_causal=False)[:, -1]
