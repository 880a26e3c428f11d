"""The many ways to write a module, and the few that are refused."""

import copy
from dataclasses import make_dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from wingspan.errors import DataError, OptionError
from wingspan.runtime import open_session
from wingspan.streaming import ConversionError, convert
from wingspan.streaming.compiler.rules.sliding import Conv
from wingspan.streaming.portable import portable_graph


def in_place(x):
    y = x.clone()
    y[:, 0] = 0
    y[:, 1:3] *= 2
    y[:, ::2] += 1
    y[y > 1] = 0.5
    return y.relu_()


def shift_channels(x):
    y = torch.zeros_like(x)
    y[:, :2, 1:], y[:, 2:] = x[:, :2, :-1], x[:, 2:]
    return y


# Each takes (2, 4, time, 6), and leaves time on axis 2.
PER_FRAME = {
    "activations": lambda x: [
        *(f(x) for f in (fn.celu, fn.elu, fn.hardsigmoid, fn.hardswish, fn.hardtanh, fn.selu)),
        *(f(4 * x) for f in (fn.leaky_relu, fn.mish, fn.relu6, fn.silu, fn.gelu, torch.erf)),
        fn.softplus(x, 2, 3),
        fn.gelu(x, approximate="tanh"),
        fn.glu(x),
        fn.logsigmoid(x) + x.expm1() + x.abs().log1p(),
        fn.rrelu(x),
    ],
    "arithmetic": lambda x: [
        (1 - x).square().add(x, alpha=0.1).abs().add(1).rsqrt().log().neg().exp(),
        2 / (x**2 + 1) + 2**x + x.sin().floor() + x.cos().ceil() + x.round() * x.sign(),
        x.clamp(-1, 0.5) + x.clamp(min=0) + x.clamp_max(0.2) + torch.max(x, x.tanh()),
        torch.where((x > 0) & ~(x >= 1) | (x < -1), x, 3.0) + (x.long() != 0) + (x.int() <= 0.5),
        x.double().mul(3).float().masked_fill(x == x.amax(1, keepdim=True), 0),
    ],
    "reductions": lambda x: [
        *(f(x, 3) for f in (torch.sum, torch.amin, torch.logsumexp, torch.std, torch.argmax)),
        *x.min(1, keepdim=True),
        x.var((1, 3), unbiased=False, keepdim=True),
        fn.normalize(x) + fn.rms_norm(x, [6]) + x.cumsum(1) + x.log_softmax(-1),
        x.norm(1, -1),
        x.cummin(1).values + x.cumprod(3),
        (x > 1).any(1).float() + (x < 1).all(1),
    ],
    "movement": lambda x: [
        x.flip(1).roll(2, 3)[:, [0, 2, 2]],
        x.repeat(1, 2, 1, 2).repeat_interleave(2, 3),
        torch.stack(x.split([3, 3], 3), -1),
        fn.pad(x, (2, 1, 0, 0), "circular") + fn.pad(x, (-1, 4)),
        fn.interpolate(x, scale_factor=(1, 2))
        + fn.interpolate(x, (x.shape[2], 12), mode="bilinear"),
        in_place(x),
        x.diff(2, 3),
    ],
    "products": lambda x: [
        torch.einsum("bctw,bdtw->bctd", x, x),
        torch.einsum("dc,bctw,w->bdt", torch.arange(8.0).view(2, 4), x, torch.arange(6.0)),
        x @ torch.arange(6.0),
    ],
    "no lowering of ours": lambda x: [torch.logaddexp(x, torch.arange(6.0))],
}


@pytest.mark.parametrize("name", PER_FRAME)
def test_per_frame_operations_stream(name, net, keeps_window):
    streamer = keeps_window(net(lambda m, x: PER_FRAME[name](x)), (2, 4, 5, 6), 2, 4)
    assert {row.mode for row in streamer.plan.layers} == {"cached"}


@pytest.mark.parametrize(
    ("forward", "stride"),
    [
        (lambda m, x: m.linear(x.unfold(2, 4, 2)), 2),
        (lambda m, x: m.linear(x.reshape(2, 4, 3, 4)), 4),
        (lambda m, x: m.linear((x[..., 1::3] - x[..., :-1:3]).mT), 3),
        (lambda m, x: m.linear(torch.cat([x.new_zeros(2, 4, 2), x], 2).mT)[:, -3], 1),
        (lambda m, x: m.linear(torch.cat([x[..., :1].repeat(1, 1, 2), x], 2).mT)[:, -3], 1),
    ],
    ids=["unfold", "patches", "differences", "zeros by cat", "copies by cat"],
)
def test_moves_along_time_stream(forward, stride, net, keeps_window, modes):
    streamer = keeps_window(net(forward, linear=nn.Linear(4, 3)), (2, 4, 12), 2)
    assert (streamer.plan.stride, modes(streamer, "linear")) == (stride, ["cached"])


def test_operations_across_time(net, keeps_window):
    def forward(m, x):
        centred = (x - x[..., -1:]) / x.std(2, keepdim=True)
        mixed = [m.linear(centred), x.flip(2), x.cumsum(2), x @ x.mT, x.view(8, 3, 2), x.mean()]
        return [*mixed, x[..., :3] + x[..., ::2], shift_channels(x), None, torch.ones(2)]

    keeps_window(net(forward, linear=nn.Linear(6, 2)), (2, 4, 6), 2, 8)


def test_temporal_shift_streams(net, keeps_stream):
    keeps_stream(net(lambda m, x: shift_channels(x)), (2, 4, 6), 2)


def test_operation_without_a_rule_is_recomputed_and_named(net, keeps_window):
    module = net(lambda m, x: m.conv(x).topk(3).values, conv=nn.Conv1d(2, 3, 3))
    conv, topk = keeps_window(module, (1, 2, 9), 2).plan.layers
    assert (conv.mode, topk.mode, topk.operation) == ("cached", "recomputed", "topk")
    assert topk.why == "has no streaming rule"


def test_operations_that_the_onnx_exporter_lacks(net, keeps_window):
    module = net(lambda m, x: (x.median(2).values, x.median(), x.cummax(2).values))
    keeps_window(module, (2, 3, 6), 2, 4)


def test_spectrum_of_the_window(net, keeps_window):
    module = net(lambda m, x: torch.fft.rfft(m.conv(x)).abs().mean(1), conv=nn.Conv1d(2, 3, 3))
    assert keeps_window(module, (1, 2, 10), 2, 4).plan.layers[0].mode == "cached"


def test_tokens(net, close):
    module = net(
        lambda m, x: m.conv(m.table(x).mT), table=nn.Embedding(9, 4), conv=nn.Conv1d(4, 2, 3)
    )
    tokens = torch.randint(9, (1, 20))
    streamer = convert(module, tokens[:, :6], 1)
    streamer.steps(tokens.T[:-1])
    for bad in ([2.5], [9]):
        with pytest.raises(DataError):
            streamer.step(bad)
    close(streamer.step(tokens[:, -1]), module(tokens[:, -6:]))


def test_module_is_left_as_it_was(close):
    module = nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Tanh()).double()
    module[3].eval()
    example = np.zeros((1, 2, 8))
    weights, seed = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    streamer = convert(module, example)
    assert [part.training for part in module.modules()] == [True, True, True, True, False]
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(seed, torch.get_rng_state())
    assert torch.backends.mha.get_fastpath_enabled()
    frames = torch.randn(8, 1, 2, dtype=torch.float64)
    close(streamer.steps(frames)[-1], module.eval()(frames.movedim(0, 2)))


def test_closures_and_hooks_do_not_reach_the_module(net, close):
    norm, frames = nn.BatchNorm1d(2), torch.randn(5, 1, 2)
    module = net(lambda m, x: norm(x), norm=norm)
    norm.register_forward_hook(lambda layer, x, y: module.__dict__.update(seen=y))
    streamer = convert(module, torch.randn(1, 2, 5))
    assert not norm.num_batches_tracked
    assert not hasattr(module, "seen")
    close(streamer.steps(frames)[-1], module.eval()(frames.movedim(0, 2)))


def test_code_that_reads_buffers_and_checks_its_input(net, keeps_window):
    def forward(m, x):
        if x.isnan().any():
            raise ValueError("a gap")
        return x[:, m.used, int(m.start) :] * (2 if m.ready else 3)

    parts = {"used": [True, False, True], "start": 2, "ready": True}
    keeps_window(net(forward, **{k: torch.tensor(v) for k, v in parts.items()}), (2, 3, 5), 2, 4)


def test_outputs_in_a_dataclass_with_a_number_and_an_empty_tensor(net):
    result = make_dataclass("Result", ["y", "loss", "rest"])
    streamer = convert(net(lambda m, x: result(-x, 0.5, x[..., :0])), torch.randn(1, 1, 2))
    answer = streamer.steps(torch.ones(2, 1, 1, dtype=torch.bfloat16))[-1]
    assert {k: v.tolist() for k, v in answer.items()} == {
        "y": [[[-1, -1]]],
        "loss": 0.5,
        "rest": [[[]]],
    }


def test_double_precision_is_kept_where_single_would_differ(net, close):
    def forward(m, x):
        return m.rnn(m.conv(x - 1e6).permute(2, 0, 1))[0]

    module = net(forward, conv=nn.Conv1d(2, 3, 2), rnn=nn.GRU(3, 2)).double()
    clip = 1e6 + torch.randn(1, 2, 9, dtype=torch.float64)
    close(convert(module, clip[..., :5]).steps(clip.movedim(2, 0))[-1], module(clip[..., -5:]))


def test_types_that_onnx_runtime_has_few_kernels_for(net):
    def forward(m, x):
        loud = x.amax(1, keepdim=True) > 3
        return x * fn.pad(loud, (1, 0))[..., :-1]

    module, clip = net(forward), torch.randint(6, (1, 2, 9), dtype=torch.int16)
    streamer = convert(module, clip[..., :4], contract="stream")
    open_session(portable_graph(streamer.program).SerializeToString())
    np.testing.assert_array_equal(np.stack(streamer.steps(clip.movedim(2, 0)), 2), module(clip))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_modules_that_cannot_be_read():
    for module, message in [(nn.LazyLinear(2), "lazy"), (torch.jit.script(nn.ReLU()), "Script")]:
        with pytest.raises(ConversionError, match=message):
            convert(module, torch.randn(1, 2, 6))


def mirror_if_negative(m, x):
    x = -x if x.max() < -9 else x + 9
    assert x.min() > 0
    return x


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: torch.linalg.eigvalsh(x @ x.mT), "linalg_eigvalsh has no ONNX form"),
        (lambda m, x: x[x > 0].sum(), "index has no ONNX form"),
        (lambda m, x: x if x.sum() > 0 else -x, "branches on a tensor's values"),
        (lambda m, x: x if x.sum() < 99 else x.view(7), "branches on a tensor's values"),
        (mirror_if_negative, "branches on a tensor's values"),
        (lambda m, x: fn.dropout(x), "random even in evaluation mode"),
        (lambda m, x: x.view(7), "fails on the example"),
        (lambda m, x: torch.zeros_like(x), "no tensor that depends on its input"),
    ],
)
def test_refusals_name_the_cause(forward, message, net, capfd):
    with pytest.raises(ConversionError, match=message):
        convert(net(forward), torch.randn(1, 2, 6))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "options",
    [
        {"time_axis": 3},
        {"time_axis": 1.0},
        {"batch_axis": -1},
        {"contract": "clip"},
        {"threads": 0},
        {"device": "tpu"},
        {"example": [1, 2]},
        {"example": torch.zeros(1, 2, 0)},
        {"example": torch.full((1, 2, 6), torch.nan)},
        {"example": np.zeros((1, 2, 6), complex)},
        {"example": np.zeros((1, 2, 6), str)},
        {"module": abs},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        convert(**{"module": nn.ReLU(), "example": torch.zeros(1, 2, 6), **options})


@pytest.mark.parametrize("contract", ["window", "stream"])
def test_self_check_catches_a_wrong_rule_even_with_a_blank_example(contract, monkeypatch):
    right = Conv._tap_weights
    monkeypatch.setattr(Conv, "_tap_weights", lambda *args: [w[::-1] for w in right(*args)])
    with pytest.raises(ConversionError, match="failed its check"):
        convert(nn.Conv1d(1, 2, 3), torch.zeros(1, 1, 8), contract=contract)
