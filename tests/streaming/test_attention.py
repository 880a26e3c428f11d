import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from wingspan.streaming import convert


def encoder(depth, **settings):
    settings = {"batch_first": True, **settings}
    layers = [nn.TransformerEncoderLayer(8, 2, 16, **settings) for _ in range(depth)]
    stack = nn.TransformerEncoder(layers[0], depth, enable_nested_tensor=False)
    stack.layers = nn.ModuleList(layers)
    return stack


def lags(length):
    return torch.arange(length)[:, None] - torch.arange(length)


def outside_band(length, band):
    return (lags(length) < 0) | (lags(length) >= band)


@pytest.mark.parametrize(
    "settings", [{}, {"norm_first": True, "activation": "gelu"}, {"activation": functional.mish}]
)
def test_one_block_computes_one_query(settings, net, keeps_window):
    module = net(lambda m, x: m.body(x)[:, -1], body=encoder(1, **settings))
    plan = keeps_window(module, (2, 20, 8), 1).plan
    assert plan.operations_before == 20 * plan.operations_after


def test_long_window_reads_its_cache_in_place(net, keeps_window):
    module = net(lambda m, x: m.body(x)[-1], body=encoder(1, batch_first=False))
    assert keeps_window(module, (600, 2, 8), 0, 3).plan.state_bytes == 2 * 599 * 2 * 8 * 4


def test_two_blocks_update_the_first_and_fold_the_second(net, keeps_window, modes):
    module = net(lambda m, x: m.body(x)[:, -1], body=encoder(2))
    streamer = keeps_window(module, (2, 256, 8), 1, 12)
    assert modes(streamer, "attention") == ["updated", "recomputed"]
    assert streamer.plan.operations_before > 8 * streamer.plan.operations_after


def test_absolute_positions_and_a_class_token(net, keeps_window, modes):
    def forward(m, x):
        x = m.embed(x)
        x = x + m.positions[: x.size(1)]
        return m.body(torch.cat([m.token.expand(len(x), -1, -1), x], 1))[:, 0]

    parts = {"positions": torch.randn(50, 8), "token": torch.randn(1, 1, 8)}
    module = net(forward, embed=nn.Linear(3, 8), body=encoder(1), **parts)
    streamer = keeps_window(module, (2, 12, 3), 1)
    assert modes(streamer, "linear")[0] == "cached"
    assert any("position within the window" in row.why for row in streamer.plan.layers)
    assert streamer.plan.operations_before > 4 * streamer.plan.operations_after


def test_causal_mask_built_in_forward(net, keeps_window):
    def forward(m, x):
        return m.body(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1])).mean(1)

    keeps_window(net(forward, body=encoder(2)), (1, 10, 8), 1)


def test_banded_blocks_are_cached_at_any_depth(net, keeps_window, keeps_stream, modes):
    module = net(lambda m, x: m.body(x, m.mask)[:, -1], body=encoder(3), mask=outside_band(13, 5))
    assert modes(keeps_window(module, (2, 13, 8), 1), "attention") == ["cached"] * 3
    keeps_stream(module, (2, 13, 8), 1, over=lambda x: module.body(x, outside_band(x.shape[1], 5)))


def by_matmul(q, k, v, blocked, bias):
    scores = (q @ k.transpose(-2, -1) / math.sqrt(4) + bias).masked_fill(blocked, -1e9)
    return functional.dropout(scores.softmax(-1), training=False) @ v


def by_einsum(q, k, v, blocked, bias):
    scores = torch.einsum("bhid,bhjd->bhij", q * 0.5, k) + bias - 1e4 * blocked
    return torch.einsum("...ij,...jd", scores.softmax(3), v).transpose(-1, -2)


def by_bmm(q, k, v, blocked, bias):
    scores = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).view(*q.shape[:3], -1)
    scores = torch.where(~blocked, scores + bias, -torch.inf).flatten(0, 1)
    return torch.bmm(scores.softmax(-1), v.flatten(0, 1)).view(q.shape)


def by_function(q, k, v, blocked, bias):
    mask = bias.masked_fill(blocked, -torch.inf)
    return functional.scaled_dot_product_attention(q, k[:, :1], v[:, :1], mask, enable_gqa=True)


@pytest.mark.parametrize("attend", [by_matmul, by_einsum, by_bmm, by_function])
def test_hand_written_band_with_relative_bias(attend, net, keeps_window, keeps_stream, modes):
    def sequence(m, x):
        b, t, _ = x.shape
        bias = m.relative(lags(t).clamp(0, 3)).permute(2, 0, 1)
        for layer in m.layers:
            q, k, v = layer(x).view(b, t, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind()
            x = x + attend(q, k, v, outside_band(t, 4), bias).transpose(1, 2).reshape(b, t, 8)
        return x

    parts = {"layers": nn.ModuleList([nn.Linear(8, 24), nn.Linear(8, 24)])}
    parts["relative"] = nn.Embedding(4, 2)
    streamer = keeps_window(net(lambda m, x: sequence(m, x)[:, -1], **parts), (2, 9, 8), 1)
    assert modes(streamer, "attention") == ["cached"] * 2
    keeps_stream(net(sequence, **parts), (2, 9, 8), 1)


def test_multihead_attention_with_its_weights(net, keeps_window, modes):
    def forward(m, x):
        mixed, weights = m.attend(x, x, x, attn_mask=outside_band(len(x), 3))
        return {"last": mixed[-1], "weights": weights}

    streamer = keeps_window(net(forward, attend=nn.MultiheadAttention(8, 2)), (7, 2, 8), 0)
    assert modes(streamer, "attention") == ["cached"]


def test_stream_limits_plain_causal_attention_to_the_window_and_says_so(net, keeps_stream):
    def attend(x, **mask):
        return functional.scaled_dot_product_attention(x, x.sin(), x.cos(), **mask)

    streamer = keeps_stream(
        net(lambda m, x: attend(x, is_causal=True)),
        (1, 6, 4),
        1,
        over=lambda x: attend(x, attn_mask=~outside_band(x.shape[1], 6)),
    )
    assert "last 6 positions" in str(streamer.plan)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.attend(x, x, x, attn_mask=m.noise, need_weights=False)[0][:, -2:],
        lambda m, x: m.attend(x, x, x, key_padding_mask=x[..., 0] > 1.5, need_weights=False)[0],
        lambda m, x: m.attend(m.noise[None, :2], x, x)[0],
        lambda m, x: m.attend(x[:, -1:], x.cumsum(1), x)[0],
        lambda m, x: (x.sum(-1, keepdim=True).softmax(1) * x).sum(1),
    ],
    ids=["arbitrary bias", "mask from data", "learned queries", "one query", "pooling"],
)
def test_attention_that_does_not_slide(forward, net, keeps_window):
    attend = nn.MultiheadAttention(8, 2, batch_first=True)
    keeps_window(net(forward, attend=attend, noise=torch.randn(8, 8)), (1, 8, 8), 1, 10)


def test_per_frame_vision_transformer_runs_once_per_frame(net, keeps_window):
    def forward(m, x):
        b, t = x.shape[:2]
        patches = m.patch(x.flatten(0, 1)).flatten(2).transpose(1, 2)
        tokens = torch.cat([m.token.expand(b * t, -1, -1), patches], 1) + m.places
        return m.temporal(m.spatial(tokens)[:, 0].view(b, t, -1)).mean(1)

    parts = {"token": torch.randn(1, 1, 8), "places": torch.randn(5, 8)}
    layers = {"patch": nn.Conv2d(3, 8, 2, 2), "spatial": encoder(1), "temporal": encoder(1)}
    rows = keeps_window(net(forward, **parts, **layers), (2, 5, 3, 4, 4), 1, 8).plan.layers
    per_frame = [row for row in rows if row.name.startswith(("patch", "spatial"))]
    assert len(per_frame) > 5
    assert [row for row in per_frame if row.operations_before != 5 * row.operations_after] == []


def plain_attention(x):
    return functional.scaled_dot_product_attention(*x.chunk(3, -1))


def test_retroactive_attention_holds_for_100_000_steps_of_large_logits(net, modes):
    window, random = 256, np.random.default_rng(0)
    streamer = convert(net(lambda m, x: plain_attention(x)), torch.randn(1, window, 6), 1)
    assert modes(streamer, "attention") == ["updated"]
    frames = random.standard_normal((100_000, 1, 6), np.float32)
    frames[..., :4] *= math.sqrt(32)  # The logits' standard deviation is 32.
    worst = 0.0
    for seen, frame in enumerate(frames, 1):
        output = streamer.step(frame)
        if seen % 250 == 0 and seen >= window:
            exact = plain_attention(torch.tensor(frames[seen - window : seen, 0]).double()).numpy()
            worst = max(worst, np.abs(output[0] - exact).max() / np.abs(exact).max())
    assert 0 < worst < 1e-3


def test_retroactive_attention_forgets_a_huge_value_once_it_leaves(net, close):
    window = 256
    streamer = convert(net(lambda m, x: plain_attention(x)), torch.randn(1, window, 6), 1)
    frames = torch.randn(2 * window + 1, 1, 6)
    frames[window, :, 4:] = 1e9
    close(streamer.steps(frames)[-1], plain_attention(frames[-window:].transpose(0, 1)))
