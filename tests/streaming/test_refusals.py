"""Under "stream", a function other than the module's is computed only if the caller asks for it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from wingspan.streaming import ConversionError, convert

ACROSS_TIME = {
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "instance_norm": lambda: nn.InstanceNorm1d(4),
    "pad": lambda: nn.CircularPad1d(1),
    "upsample_linear1d": lambda: nn.Upsample(scale_factor=2, mode="linear", align_corners=True),
    "softmax": lambda: nn.Softmax(2),
}


@pytest.mark.parametrize("operation", ACROSS_TIME)
def test_layer_is_named_with_the_remedy_which_then_works(operation, net, close):
    layers = {"before": nn.Conv1d(3, 4, 3), "mixer": ACROSS_TIME[operation]()}
    module = net(lambda m, x: m.after(m.mixer(m.before(x))), after=nn.Conv1d(4, 2, 3), **layers)
    frames = torch.randn(1, 3, 20)
    with pytest.raises(
        ConversionError, match=rf"^{operation} in mixer [^.]+ recompute=True [^.]+\.$"
    ):
        convert(module, frames[..., :12], contract="stream")
    streamer = convert(module, frames[..., :12], contract="stream", recompute=True)
    assert f"first blocked where {operation} in mixer" in str(streamer.plan)
    close(streamer.feed(frames)[-1], module(frames[..., -12:]))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: x.flip(1),
        lambda m, x: x - x.mean(1, keepdim=True),
        lambda m, x: x - x[:, :1],
        lambda m, x: x - x[:, -1:],
        lambda m, x: x[:, 0],
        lambda m, x: x[:, x.shape[1] // 2],
        lambda m, x: x.sort(1).values.mean(1),
        lambda m, x: fn.scaled_dot_product_attention(x, x, x)[:, -1],
        lambda m, x: x @ x.mT,
        lambda m, x: torch.fft.rfft(x, dim=1).abs(),
        lambda m, x: x.flip(1).cumsum(1).flip(1),
        lambda m, x: torch.cat([m.token, x], 1),
        lambda m, x: x.cumsum(1) / x.shape[1],
    ],
)
def test_no_other_function_passes(forward, net):
    with pytest.raises(ConversionError, match='contract="window"'):
        convert(net(forward, token=torch.randn(1, 1, 3)), torch.randn(1, 8, 3), 1, "stream")


@pytest.mark.parametrize(
    "head",
    [
        lambda m, x: torch.cat([x.mean(1), x.std(1)], 1),
        lambda m, x: (x[..., :1].softmax(1) * x).sum(1),
        lambda m, x: m.linear(x.flatten(1)),
    ],
    ids=["statistics", "attention", "learned weights"],
)
def test_pooling_over_all_time_slides_and_is_named(head, net, close):
    module = net(lambda m, x: head(m, m.embed(x)), embed=nn.Linear(3, 2), linear=nn.Linear(16, 2))
    frames = torch.randn(2, 30, 3)
    streamer = convert(module, frames[:, :8], 1, "stream")
    assert "pools over the last 8 positions only" in streamer.plan.bounds[0]
    close(streamer.feed(frames), torch.stack([module(frames[:, t : t + 8]) for t in range(23)]))


def test_plan_leads_with_times_and_blames_the_transform_itself(net):
    def forward(m, x):
        return torch.stft(m.norm(x), 16, window=torch.ones(16), return_complex=True).abs()

    plan = convert(net(forward, norm=nn.Identity()), torch.randn(1, 64), 1).plan
    first, second, *_ = str(plan).splitlines()
    assert f"Plain ONNX Runtime takes {1e3 * plan.seconds[1]:.3g} ms" in first
    assert second.startswith("Caching is first blocked where stft reaches")


def test_window_is_recomputed_plainly_where_caching_would_be_slower(monkeypatch, keeps_window):
    from wingspan.streaming.compiler import timing

    def by_state(self, program):
        seconds = (1.0 if len(program.buffers) > 1 else 0.1, 0.1)
        return timing.replace(program, plan=timing.replace(program.plan, seconds=seconds))

    monkeypatch.setattr(timing.Stopwatch, "_timed", by_state)
    module = nn.Sequential(nn.Conv1d(2, 3, 3, 2), nn.Conv1d(3, 2, 3))
    plan = keeps_window(module, (1, 2, 11), 2).plan
    assert plan.stride == 2
    assert {row.mode for row in plan.layers if row.operations_before} == {"recomputed"}
