"""Ways of writing a network that hide the fact that it streams."""

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from wingspan.streaming import convert


def test_encoder_in_a_loop_over_frames_runs_once_per_frame(net, keeps_window, keeps_stream):
    def forward(m, x):
        return m.rnn(torch.stack([m.encoder(frame) for frame in x.unbind(1)], 1))[0]

    layers = [nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(3, 4)]
    module = net(forward, encoder=nn.Sequential(*layers), rnn=nn.GRU(4, 2, batch_first=True))
    rows = keeps_window(module, (2, 3, 2, 3, 3), 1, 5).plan.layers
    assert {row.mode for row in rows if row.name.startswith("encoder")} == {"cached"}
    assert not keeps_stream(module, (2, 3, 2, 3, 3), 1, 5).program.entangled


def test_turns_of_a_loop_that_differ_are_kept_apart(net, keeps_window):
    def forward(m, x):
        turns = [m.layers[t % 2](x[:, t]) + t // 2 for t in range(4)]
        return torch.stack(turns, 1), torch.cat([x[:, t].tanh() for t in (2, 1, 3)], 1)

    layers = nn.ModuleList([nn.Linear(3, 2), nn.Linear(3, 2)])
    keeps_window(net(forward, layers=layers), (2, 4, 3), 1, 5)


def test_temporal_shift_module_streams(net, keeps_window, keeps_stream):
    def forward(m, x):
        y = torch.zeros_like(x)
        y[:, :-1, :1] = x[:, 1:, :1]
        y[:, 1:, 1:3] = x[:, :-1, 1:3]
        y[:, :, 3:] = x[:, :, 3:]
        return m.linear(y)

    module = net(forward, linear=nn.Linear(5, 2))
    keeps_window(module, (2, 6, 5), 1, 5)
    assert keeps_stream(module, (2, 6, 5), 1, 5).plan.delay == 1


@pytest.mark.parametrize(
    "padded",
    [
        lambda x: torch.cat([x, torch.zeros_like(x[..., :2])], 2),
        lambda x: torch.cat([x[..., :1], x, x[..., -1:].repeat(1, 1, 2)], 2),
    ],
    ids=["zeros", "copies"],
)
def test_padding_at_the_end_by_cat(padded, net, keeps_window, keeps_stream):
    module = net(lambda m, x: m.conv(padded(x)), conv=nn.Conv1d(2, 3, 3))
    keeps_window(module, (2, 2, 8), 2, 5)
    keeps_stream(module, (2, 2, 8), 2, 5)


def test_last_position_picked_by_a_list(net, keeps_window):
    module = net(lambda m, x: m.linear(x.cumsum(1))[:, [-1], :], linear=nn.Linear(3, 2))
    (row,) = (
        row for row in keeps_window(module, (2, 6, 3), 1, 5).plan.layers if row.name == "linear"
    )
    assert row.operations_before == 6 * row.operations_after


def test_spectrum_within_a_frame_streams(net, keeps_stream):
    module = net(lambda m, x: m.linear(torch.fft.rfft(x).abs()), linear=nn.Linear(3, 2))
    assert not keeps_stream(module, (2, 5, 4), 1, 5).program.entangled


def test_query_with_every_key_masked_gives_zeros(net, close):
    def forward(m, x):
        earlier = torch.ones(4, 4, dtype=torch.bool).tril(-1)
        masks = earlier, x.any(-1)[:, None]
        return [fn.scaled_dot_product_attention(x, x + 1, x + 2, mask) for mask in masks]

    module, silence = net(forward), torch.zeros(1, 4, 2)
    streamer = convert(module, torch.randn(1, 4, 2), 1)
    close(streamer.steps(silence.transpose(0, 1))[-1], module(silence))


def test_nan_from_before_the_stream_does_not_reach_attention(net, keeps_stream):
    def forward(m, x):
        x, band = x / x.norm(dim=-1, keepdim=True), torch.ones(x.shape[1], x.shape[1]).tril()
        return fn.scaled_dot_product_attention(x, x, x, band.triu(-2).bool())[:, ::2]

    keeps_stream(net(forward), (2, 6, 4), 1, 5)
