import pytest
import torch
from torch import nn

from wingspan.streaming import convert


@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(4, 5, 2, batch_first=True, dropout=0.5),
        nn.LSTM(4, 5, bidirectional=True, batch_first=True),
        nn.GRU(4, 5, bias=False, batch_first=True),
        nn.RNN(4, 5, 2, "relu", bidirectional=True, batch_first=True),
    ],
    ids=repr,
)
def test_window_restarts_the_state_and_streams_what_comes_before(layer, net, keeps_window):
    module = net(lambda m, x: m.rnn(m.embed(x)), embed=nn.Linear(3, 4), rnn=layer)
    rows = {row.name: row.mode for row in keeps_window(module, (2, 7, 3), 1, 10).plan.layers}
    assert rows == {"embed": "cached", "rnn": "recomputed"}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_lstm_with_projections(keeps_window):
    keeps_window(
        nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True, proj_size=2), (2, 4, 3), 1, 4
    )


def test_cells_in_a_loop(net, keeps_window):
    def forward(m, x):
        hidden = state = None
        for frame in x:
            hidden = m.gru(frame, hidden)
            state = m.lstm(hidden, state)
        return state

    keeps_window(net(forward, gru=nn.GRUCell(3, 4), lstm=nn.LSTMCell(4, 2)), (3, 2, 3), 0, 5)


def test_stream_carries_hidden_states_and_cells(close):
    module, frames = nn.LSTM(3, 5, 2), torch.randn(30, 2, 3)
    streamer = convert(module, frames[:6], 0, "stream")
    assert streamer.plan.receptive_field is None
    for seen, found in enumerate(streamer.steps(frames), 1):
        outputs, states = module(frames[:seen])
        close(found, (outputs[-1], states))


def test_stream_starts_from_a_learned_state_after_a_delay(net, keeps_stream):
    def forward(m, x):
        x = m.rnn(m.before(x).permute(2, 0, 1), m.start.expand(1, len(x), -1).contiguous())[0]
        return m.after(x.permute(1, 2, 0))

    layers = {"before": nn.Conv1d(3, 4, 3, padding=1), "after": nn.Conv1d(5, 2, 3, 2, 1)}
    module = net(forward, rnn=nn.GRU(4, 5), start=torch.randn(1, 1, 5), **layers)
    keeps_stream(module, (2, 3, 8), 2)


def test_stream_recomputes_a_bidirectional_layer_if_asked(net, close):
    module = net(lambda m, x: m.rnn(x)[0][-1], rnn=nn.GRU(3, 4, bidirectional=True))
    frames = torch.randn(15, 1, 3)
    close(
        convert(module, frames[:6], 0, "stream", recompute=True).steps(frames)[-1],
        module(frames[-6:]),
    )
