"""Networks composed at random from the supported operations must agree with PyTorch.

STREAMING_SEEDS=300 runs a longer search.
"""

import os
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

SEEDS = range(int(os.environ.get("STREAMING_SEEDS", "12")))
WIDTH = 4


class Blocks:
    """Makes random blocks that map (batch, WIDTH, time, *space) to the same form."""

    def __init__(self, seed, net):
        self.random, self.net = random.Random(seed), net
        self.space = self.random.choice([(), (), (3,), (3, 2)])
        self.dims = 1 + len(self.space)

    def layer(self, name):
        return getattr(nn, f"{name}{self.dims}d")

    def sizes(self, time, space):
        return (time, *[space] * len(self.space))

    def padded(self, body, before, after):
        amounts = (0, 0) * len(self.space) + (before, after)
        style = self.random.choice(
            [{}, {}, {"value": 0.5}, {"mode": "replicate"}, {"mode": "reflect"}]
        )
        return self.net(lambda m, x: m.body(functional.pad(x, amounts, **style)), body=body)

    def conv(self, kernel, stride=1, dilation=1, padding=0):
        side = self.random.choice([1, 3])
        sizes = [(kernel, side), (stride, 1), (padding, side // 2), (dilation, 1)]
        groups, bias = self.random.choice([1, 1, 2, WIDTH]), self.random.random() < 0.7
        return self.layer("Conv")(WIDTH, WIDTH, *(self.sizes(*s) for s in sizes), groups, bias)

    def symmetric(self):
        half, dilation = self.random.randint(0, 2), self.random.randint(1, 2)
        return self.conv(2 * half + 1, 1, dilation, half * dilation)

    def causal(self):
        kernel, dilation = self.random.randint(2, 3), self.random.randint(1, 3)
        return self.padded(self.conv(kernel, 1, dilation), (kernel - 1) * dilation, 0)

    def chomped(self):
        body = nn.Sequential(self.conv(3, padding=2), self.random.choice([nn.Identity(), nn.ELU()]))
        return self.net(lambda m, x: m.body(x)[:, :, :-2], body=body)

    def shifted(self):
        return self.net(lambda m, x: x - m.pad(x)[:, :, :-2], pad=self.padded(nn.Identity(), 2, 0))

    def smoothed(self):
        shape = self.sizes(3, 1), 1, self.sizes(1, 0)
        if self.random.random() < 0.5:
            return self.layer("MaxPool")(*shape)
        return self.layer("AvgPool")(*shape, count_include_pad=self.random.random() < 0.5)

    def pointwise(self):
        choices = [nn.Tanh(), nn.GELU(), nn.PReLU(WIDTH), nn.Softmax(1), nn.Dropout()]
        return self.random.choice([*choices, *[self.layer("BatchNorm")(WIDTH)] * 3])

    def per_frame(self):
        body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH, eps=0.1))
        return self.net(lambda m, x: m.body(x.movedim(1, -1)).movedim(-1, 1), body=body)

    def attention(self):
        back, ahead = self.random.randint(1, 3), self.random.choice([0, 0, 1])

        def forward(m, x):
            lag = torch.arange(x.shape[2])[:, None] - torch.arange(x.shape[2])
            bias = (-0.2 * lag).masked_fill((lag > back) | (lag < -ahead), -torch.inf)
            rows = x.movedim(1, -1).movedim(1, -2)
            mixed = functional.scaled_dot_product_attention(*m.qkv(rows).chunk(3, -1), bias)
            return mixed.movedim(-2, 1).movedim(-1, 1)

        return self.net(forward, qkv=nn.Linear(WIDTH, 3 * WIDTH))

    def recurrent(self):
        def forward(m, x):
            rows = x.movedim(1, -1).movedim(1, 0)
            return m.rnn(rows.flatten(1, -2))[0].view(rows.shape).movedim(0, 1).movedim(-1, 1)

        return self.net(forward, rnn=self.random.choice([nn.GRU, nn.LSTM])(WIDTH, WIDTH))

    def scanned(self):
        def forward(m, x):
            state, rows = m.start, []
            for frame in x.unbind(2):
                rows.append(state := frame.sigmoid() * state + frame)
            return torch.stack(rows, 2)

        if self.random.random() < 0.3:
            return self.net(lambda m, x: x.cumsum(2) / 8)
        return self.net(forward, start=torch.tensor(self.random.choice([0.0, 0.5])))

    def resampled(self):
        """Down by a factor, and up again to the same length."""
        factor, extra = self.random.randint(2, 3), self.random.randint(0, 3)
        sizes = self.sizes(factor + extra, 1), self.sizes(factor, 1)
        up = self.layer("ConvTranspose")(WIDTH, WIDTH, *sizes, groups=self.random.choice([1, 2]))
        if self.random.random() < 0.4:
            mode = self.random.choice(
                ["nearest", ["linear", "bilinear", "trilinear"][self.dims - 1]]
            )
            up = nn.Upsample(scale_factor=sizes[1], mode=mode)
        down = self.conv(3, factor, padding=1)
        return self.net(lambda m, x: m.up(m.down(x))[:, :, : x.shape[2]], up=up, down=down)

    def residual(self):
        return self.net(lambda m, x: x + m.a(m.b(x)), a=self.keeping(), b=self.keeping())

    def inception(self):
        def forward(m, x):
            return torch.cat([m.a(x)[:, :1], m.b(x)[:, 1:3], x[:, 3:]], 1)

        return self.net(forward, a=self.keeping(), b=self.keeping())

    def keeping(self):
        """A block that keeps the length."""
        makers = [self.symmetric, self.causal, self.causal, self.chomped, self.shifted]
        makers += [self.smoothed, self.pointwise, self.per_frame, self.attention, self.recurrent]
        makers += [self.scanned, self.resampled]
        return self.random.choice(makers)()

    def shortening(self):
        pool = self.layer(self.random.choice(["MaxPool", "AvgPool"]))
        return self.random.choice(
            [
                self.conv(3, dilation=2),
                self.conv(3, self.random.randint(2, 3), padding=self.random.randint(0, 2)),
                pool(self.sizes(2, 1), ceil_mode=self.random.random() < 0.5),
            ]
        )

    def network(self):
        makers = self.random.choices([self.keeping, self.residual, self.inception], k=3)
        makers += [self.shortening] * self.random.randint(0, 2)
        self.random.shuffle(makers)
        return nn.Sequential(*(make() for make in makers))

    def shape(self):
        return (self.random.randint(1, 3), WIDTH, self.random.randint(34, 44), *self.space)


HEADS = [
    lambda m, x: m.body(x),
    lambda m, x: m.body(x)[:, :, -1],
    lambda m, x: m.body(x)[:, :, -1],
    lambda m, x: m.body(x).flatten(2).mean(2),
    lambda m, x: (m.body(x).amax(2), x[:, :, 0]),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_window_contract(seed, net, keeps_window):
    blocks = Blocks(seed, net)
    keeps_window(net(blocks.random.choice(HEADS), body=blocks.network()), blocks.shape(), 2, 20)


@pytest.mark.parametrize("seed", SEEDS)
def test_stream_contract(seed, net, feeds_whole, close):
    blocks = Blocks(1000 + seed, net)
    module, shape = net(HEADS[0], body=blocks.network()), blocks.shape()
    streamer = feeds_whole(module, shape, 2, times=3)

    # One stream, reset in the middle of the others, must repeat what it did from a fresh start.
    frames = torch.randn(streamer.plan.warmup + 12, *np.delete(shape, 2))
    streamer.reset()
    fresh = [output[-1] for output in streamer.steps(frames) if output is not None]
    streamer.steps(frames[: -len(frames) % streamer.plan.stride])
    streamer.reset(shape[0] - 1)
    again = [output[-1] for output in streamer.steps(frames) if output is not None]
    close(np.stack(again[-len(fresh) :]), np.stack(fresh))
