"""State that Python loops and running sums carry from frame to frame."""

import numpy as np
import pytest
import torch
from torch import nn

from wingspan.streaming import ConversionError, convert


def cells(m, x):
    hidden, state, rows = None, None, []
    for frame in x.unbind(1):
        hidden = m.gru(frame, hidden)
        state = m.lstm(hidden, state)
        rows.append(m.rnn(state[0], hidden))
    return torch.stack(rows, 1)


def smoothed_from_the_first_frame(m, x):
    rows = [x[:, 0]]
    for t in range(1, x.shape[1]):
        rows.append(0.9 * rows[-1] + 0.1 * x[:, t])
    return x / (1 + torch.stack(rows, 1).abs())


def assigned(m, x):
    y, state = torch.zeros_like(x), m.start.expand(len(x), -1)
    for t in range(x.shape[1]):
        state = torch.tanh(m.linear(state) + x[:, t])
        y[:, t] = state
    return y


def two_loops(m, x):
    return assigned(m, m.linear(cells(m, x)))


def cumulative_norm(m, x):
    counts = torch.from_numpy(np.arange(4, 4 * x.shape[1] + 1, 4)).float()[:, None]
    mean = x.sum(2, keepdim=True).cumsum(1) / counts
    power = x.square().sum(2, keepdim=True).cumsum(1) / counts
    return (x - mean) / (power - mean**2 + 1e-3).sqrt()


@pytest.fixture
def layers():
    recurrent = {"gru": nn.GRUCell(4, 4), "lstm": nn.LSTMCell(4, 4), "rnn": nn.RNNCell(4, 4)}
    return {**recurrent, "linear": nn.Linear(4, 4), "start": torch.randn(4)}


@pytest.mark.parametrize(
    "forward",
    [
        cells,
        smoothed_from_the_first_frame,
        assigned,
        two_loops,
        cumulative_norm,
        lambda m, x: x.cummax(1).values + (1 + x / 9).cumprod(1) + x.logcumsumexp(1),
    ],
)
def test_state_is_carried(forward, layers, net, feeds_whole):
    streamer = feeds_whole(net(forward, **layers), (2, 6, 4), 1, times=12)
    assert streamer.plan.receptive_field is None
    assert not streamer.program.entangled


@pytest.mark.parametrize("forward", [assigned, smoothed_from_the_first_frame, cumulative_norm])
def test_state_starts_with_the_stream_after_a_delay_and_before_a_stride(
    forward, layers, net, feeds_whole
):
    def around(m, x):
        return m.after(forward(m, m.before(x).mT).mT)

    convolutions = {"before": nn.Conv1d(2, 4, 3, padding=1), "after": nn.Conv1d(4, 2, 4, 3)}
    feeds_whole(net(around, **layers, **convolutions), (2, 2, 10), 2, times=10)


def test_only_the_final_state_is_read(layers, net, close):
    def forward(m, x):
        hidden = None
        for frame in x:
            hidden = m.gru(frame, hidden)
        return m.linear(hidden)

    module, frames = net(forward, **layers), torch.randn(20, 2, 4)
    expected = torch.stack([module(frames[:seen]) for seen in range(1, 21)])
    close(convert(module, frames[:5], 0, "stream").feed(frames), expected)


def test_running_mean_is_accurate_after_a_million_frames(net, close):
    module = net(lambda m, x: x.cumsum(1) / torch.arange(1, x.shape[1] + 1))
    frames = 1 + torch.randn(1, 1_000_000)
    found = convert(module, frames[:, :8], 1, "stream").feed(frames)
    close(found, module(frames.double()), 1e-6)


@pytest.mark.parametrize("order", [reversed, lambda times: [0, 1, 2, 4, 3, *times[5:]]])
def test_loop_that_does_not_go_forwards_evenly_is_refused(order, layers, net):
    def forward(m, x):
        hidden, rows = None, []
        for t in order(range(len(x))):
            rows.append(hidden := m.gru(x[t], hidden))
        return torch.stack(rows)

    with pytest.raises(ConversionError, match="recompute=True"):
        convert(net(forward, **layers), torch.randn(7, 1, 4), 0, "stream")


def test_turns_that_differ_are_refused(net):
    def forward(m, x):
        rows = [x[0]]
        for t in range(1, len(x)):
            rows.append(rows[-1] + (x[t] - rows[-1]) / (t + 1))
        return torch.stack(rows)

    with pytest.raises(ConversionError, match="recompute=True"):
        convert(net(forward), torch.randn(7, 1, 4), 0, "stream")
