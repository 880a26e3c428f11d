"""Key and value caches with rotary, ALiBi and absolute positions, and attention in blocks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from wingspan.errors import DataError
from wingspan.streaming import ConversionError, Streamer, convert

RATES = 10_000 ** -torch.linspace(0, 0.75, 4)
ANGLES = torch.outer(torch.arange(40.0), RATES)


def lags(length):
    return torch.arange(length)[:, None] - torch.arange(length)


def rotated(x, cos, sin):
    return torch.cat([x[..., :4] * cos - x[..., 4:] * sin, x[..., 4:] * cos + x[..., :4] * sin], -1)


def computed(m, x):
    angles = torch.einsum("t,f->tf", torch.arange(x.shape[-2]).float(), RATES)
    return rotated(x, angles.cos(), angles.sin())


def from_tables(m, x):
    return rotated(x, m.cos[: x.shape[-2]], m.sin[: x.shape[-2]])


def by_complex_table(m, x):
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], 4, 2))
    return torch.view_as_real(pairs * m.turns[: x.shape[-2]]).flatten(-2)


def decoder(net, rotate, band=5):
    def forward(m, x):
        near = (lags(x.shape[1]) >= 0) & (lags(x.shape[1]) < band)
        for layer in m.layers:
            heads = layer(x).unflatten(2, (8, 8)).transpose(1, 2)
            q, k, v = rotate(m, heads[:, :4]), rotate(m, heads[:, 4:6]), heads[:, 6:]
            mixed = fn.scaled_dot_product_attention(q, k, v, near, enable_gqa=True)
            x = x + mixed.transpose(1, 2).flatten(2)
        return x

    tables = {"cos": ANGLES.cos(), "sin": ANGLES.sin(), "turns": torch.polar(ANGLES**0, ANGLES)}
    return net(forward, layers=nn.ModuleList(nn.Linear(32, 64) for _ in range(2)), **tables)


@pytest.mark.parametrize("rotate", [computed, from_tables, by_complex_table])
def test_rotary_positions_stay_accurate_after_a_billion_frames(rotate, net, feeds_whole, close):
    module = decoder(net, rotate)
    streamer = feeds_whole(module, (2, 10, 32), 1)
    assert streamer.plan.limit is None
    assert streamer.plan.state_bytes == 2 * 2 * (2 * 4 * 2 * 8) * 4  # Each key is held once.
    frames = torch.randn(2, 30, 32)
    for native in (True, False):
        old = Streamer(replace(streamer.program, native=native))
        old._memory.age += 10**9
        found = [
            old.feed(frames[:, :20])[:, 9:],
            np.stack(old.steps(frames[:, 20:].transpose(0, 1)), 1),
        ]
        close(np.concatenate(found, 1), module(frames)[:, 9:], 1e-5)


def test_stream_that_is_reset_alone_counts_its_own_positions(net, close):
    module = net(
        lambda m, x: m.linear(x + m.table[:, : x.shape[1]]),
        linear=nn.Linear(3, 2),
        table=torch.randn(1, 30, 3),
    )
    streamer, frames = convert(module, torch.randn(2, 6, 3), 1, "stream"), torch.randn(2, 30, 3)
    streamer.feed(frames[:, :7])
    streamer.reset(1)
    found = streamer.feed(frames[:, 7:])
    close(found[:1], module(frames[:1])[:, 7:])
    close(found[1:], module(frames[1:, 7:]))


def test_stream_ends_with_a_learned_table_of_positions(net, close):
    module = net(lambda m, x: x + m.table(torch.arange(len(x)) + 2), table=nn.Embedding(22, 3))
    streamer, frames = convert(module, torch.randn(6, 3), 0, "stream"), torch.randn(21, 3)
    assert "positions for 20 frames" in str(streamer.plan)
    with pytest.raises(DataError, match="Reset the stream"):
        streamer.feed(frames)
    close(streamer.feed(frames[:20]), module(frames[:20]))
    with pytest.raises(DataError, match="Reset the stream"):
        streamer.step(frames[20])


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: x + m.table,
        lambda m, x: x * torch.linspace(0, 1, len(x))[:, None],
        lambda m, x: x * torch.arange(len(x))[:, None] / len(x),
    ],
    ids=["table of the window", "ramp", "scaled by the length"],
)
def test_positions_that_depend_on_the_length_are_refused(forward, net):
    with pytest.raises(ConversionError, match='contract="window"'):
        convert(net(forward, table=torch.randn(9, 3)), torch.randn(9, 3), 0, "stream")


def test_alibi_written_by_key_alone(net, feeds_whole):
    def forward(m, x, band=None):
        bias = torch.tensor([0.7, 0.03])[:, None, None] * torch.arange(x.shape[2])
        hidden = (lags(x.shape[2]) < 0) | (lags(x.shape[2]) >= (band or x.shape[2]))
        return (x @ x.mT + bias).masked_fill(hidden, -torch.inf).softmax(-1) @ x

    plan = feeds_whole(net(forward), (1, 2, 7, 3), 2, over=lambda x: forward(None, x, 7)).plan
    assert plan.bounds == ("attention attends to the last 7 positions only",)
    assert plan.checked > 7


def test_attention_in_chunks_with_left_context(net, feeds_whole):
    def forward(m, x):
        chunk = torch.arange(x.shape[1]) // 3
        behind = chunk[:, None] - chunk
        return m.body(x, src_mask=(behind < 0) | (behind > 1))

    module = net(forward, body=nn.TransformerEncoderLayer(8, 2, 8, batch_first=True))
    plan = feeds_whole(module, (2, 12, 8), 1).plan
    assert (plan.stride, plan.bounds) == (3, ())
