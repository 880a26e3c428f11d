import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

from wingspan.streaming import convert


def last(m, x):
    return m.body(x)[:, :, -1]


def causal(channels, kernel, dilation=1):
    conv = nn.Conv1d(channels, channels, kernel, dilation=dilation)
    return nn.Sequential(nn.ConstantPad1d(((kernel - 1) * dilation, 0), 0), conv, nn.ReLU())


def test_causal_network_within_its_window_is_all_cached(net, keeps_window, modes):
    body = nn.Sequential(causal(3, 3), nn.BatchNorm1d(3), causal(3, 3, 2), causal(3, 12))
    streamer = keeps_window(net(last, body=body), (2, 3, 18), 2)
    assert modes(streamer, "conv") == ["cached"] * 3
    assert streamer.plan.receptive_field == 18
    assert streamer.plan.operations_before > 10 * streamer.plan.operations_after


def test_field_one_frame_too_wide_is_not_taken_from_the_stream(net, keeps_window, modes):
    body = nn.Sequential(causal(3, 3), causal(3, 3, 4))
    assert modes(keeps_window(net(last, body=body), (1, 3, 10), 2), "conv")[-1] == "recomputed"


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_both_kinds_of_weight_norm_with_chomp(net, keeps_window, modes):
    module = net(
        lambda m, x: m.b(m.a(x)[:, :, :-2].contiguous().relu())[:, :, :-4][..., -1],
        a=nn.utils.weight_norm(nn.Conv1d(3, 4, 3, padding=2)),
        b=parametrizations.weight_norm(nn.Conv1d(4, 4, 3, padding=4, dilation=2)),
    )
    assert modes(keeps_window(module, (1, 3, 12), 2), "conv") == ["cached"] * 2


def test_only_padded_edges_are_recomputed(net, keeps_window, modes):
    body = nn.Sequential(nn.Conv1d(3, 8, 4, padding="same"), nn.ReLU(), nn.Conv1d(8, 8, 3, 2, 1))
    streamer = keeps_window(net(lambda m, x: m.body(x).mean(2), body=body), (1, 3, 64), 2)
    assert modes(streamer, "conv") == ["partly cached"] * 2
    assert streamer.plan.stride == 2
    assert streamer.plan.operations_before > 4 * streamer.plan.operations_after


def test_valid_video_network(net, keeps_window, modes):
    body = nn.Sequential(
        nn.Conv3d(2, 4, 3, (2, 1, 1), (0, 1, 1)),
        nn.BatchNorm3d(4),
        nn.MaxPool3d(2),
        nn.Conv3d(4, 4, (2, 3, 3), padding=(0, 1, 1), groups=4),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(4, 3),
    )
    streamer = keeps_window(net(lambda m, x: m.body(x), body=body), (1, 2, 18, 6, 6), 2)
    assert modes(streamer, "conv", "max_pool") == ["cached"] * 3
    assert streamer.plan.stride == 4


def test_causal_video_network_with_per_frame_gates(net, keeps_window):
    def forward(m, x):
        x = m.conv(functional.pad(x, (1, 1, 1, 1, 2, 0)))
        b, c, t, h, w = x.shape
        x = m.norm(x.transpose(1, 2).reshape(b * t, c, h, w)).view(b, t, c, h, w).transpose(1, 2)
        x = x * m.gate(x.mean((3, 4), keepdim=True)).sigmoid()
        return functional.avg_pool1d(functional.pad(x.mean((3, 4)), (11, 0)), 12, 1)[..., -1]

    module = net(forward, conv=nn.Conv3d(2, 4, 3), norm=nn.GroupNorm(2, 4), gate=nn.Conv3d(4, 4, 1))
    rows = keeps_window(module, (2, 2, 14, 4, 4), 2).plan.layers
    assert {row.mode for row in rows if row.operations_before} == {"cached"}


@pytest.mark.parametrize("time_axis", [0, 3, -1])
def test_time_on_any_axis(time_axis, net, keeps_window, modes):
    shape = np.insert([2, 3, 5], time_axis % 4, 9).tolist()
    module = net(lambda m, x: m.conv(x.movedim(time_axis, 3)).amax((2, 3)), conv=nn.Conv2d(3, 4, 3))
    assert modes(keeps_window(module, shape, time_axis), "conv") == ["cached"]


def test_unbatched_and_as_long_as_its_field(net, keeps_window, modes):
    module = net(lambda m, x: m.b(m.a(x).flatten()), a=nn.Conv1d(3, 4, 6), b=nn.Linear(4, 2))
    assert modes(keeps_window(module, (3, 6), 1), "conv") == ["cached"]


@pytest.mark.parametrize(
    ("layer", "operation"),
    [
        (nn.GroupNorm(2, 4), "group_norm"),
        (nn.InstanceNorm1d(4, affine=True), "instance_norm"),
        (nn.Upsample(scale_factor=2, mode="linear", align_corners=True), "upsample_linear1d"),
        (nn.CircularPad1d(2), "pad"),
        (nn.AdaptiveAvgPool1d(5), "adaptive_avg_pool1d"),
        (nn.AdaptiveMaxPool1d(4), "adaptive_max_pool1d"),
    ],
)
def test_layer_that_mixes_time_is_named_and_the_rest_streams(layer, operation, net, keeps_window):
    module = net(
        lambda m, x: m.after(m.mixer(m.before(x))),
        before=nn.Conv1d(3, 4, 3),
        mixer=layer,
        after=nn.Conv1d(4, 2, 3),
    )
    rows = {row.name: row for row in keeps_window(module, (2, 3, 15), 2, 8).plan.layers}
    assert (rows["before"].mode, rows["mixer"].mode) == ("cached", "recomputed")
    assert rows["mixer"].operation == operation
    assert "mixer" in rows["after"].why


def test_stream_slides_global_pooling_and_reports_the_difference(net, close):
    body = nn.Sequential(nn.Conv1d(3, 8, 5, 2, 2), nn.ReLU(), nn.Conv1d(8, 8, 3, padding=1))
    module = net(lambda m, x: m.head(m.body(x).mean(2)), body=body, head=nn.Linear(8, 2))
    streamer = convert(module, torch.randn(1, 3, 8), contract="stream")
    plan = streamer.plan
    assert (plan.stride, plan.delay, plan.warmup) == (2, 4, 11)
    assert plan.difference > 1e-3

    recording = torch.randn(1, 3, 80)
    expected = module.head(functional.avg_pool1d(body(recording), 4, 1).permute(2, 0, 1))
    found = [output for output in streamer.steps(recording.movedim(2, 0)) if output is not None]
    assert len(found) == 35
    close(np.stack(found), expected[:35])


def test_stream_with_a_last_step_head_answers_from_the_first_frame(net, keeps_stream):
    body = nn.Sequential(causal(3, 3), causal(3, 3, 8))
    plan = keeps_stream(net(last, body=body), (1, 3, 10), 2, over=body).plan
    assert (plan.delay, plan.warmup) == (0, 1)


def test_squeeze_and_excitation(net, keeps_window, keeps_stream, modes):
    def forward(m, x):
        x = m.a(x)
        gate = m.gate(functional.adaptive_avg_pool1d(x, 1).flatten(1)).sigmoid()
        return m.b(x * gate.view(2, 4, 1).expand_as(x))

    def sliding(x):
        x = module.a(x)
        means = [x[..., max(t - 5, 0) : t + 1].mean(2) for t in range(x.shape[2])]
        return module.b(x * module.gate(torch.stack(means)).sigmoid().permute(1, 2, 0))

    module = net(forward, a=nn.Conv1d(3, 4, 3), gate=nn.Linear(4, 4), b=nn.Conv1d(4, 2, 3, 2, 1))
    assert modes(keeps_window(module, (2, 3, 8), 2), "conv") == ["cached", "recomputed"]
    assert modes(keeps_stream(module, (2, 3, 8), 2, over=sliding), "conv") == ["cached"] * 2


def test_plan_says_when_the_other_contract_would_save_much_more(net):
    body = nn.Sequential(*(nn.Conv1d(8, 8, 5, padding=2) for _ in range(4)))
    module, example = net(lambda m, x: m.body(x).mean(2), body=body), torch.randn(1, 8, 12)
    table = str(convert(module, example).plan)
    assert 'contract="stream" would save much more' in table
    assert all(word in table for word in ["body.*", "recomputed", "padding", "ops before", "state"])
    assert "differed from the clip model" in str(convert(module, example, contract="stream").plan)


@pytest.mark.parametrize(("contract", "stride", "delay"), [("window", 1, 0), ("stream", 8, 54)])
def test_torchvision_video_resnet(contract, stride, delay):
    from torchvision.models.video import resnet

    module = resnet.r3d_18()
    for name in ("layer3", "layer4"):  # The same structure with far fewer weights.
        module.inplanes = 128
        setattr(module, name, module._make_layer(resnet.BasicBlock, resnet.Conv3DSimple, 128, 2, 2))
    module.fc = nn.Linear(128, 5)
    plan = convert(module, torch.randn(1, 3, 8, 8, 8), contract=contract).plan
    assert (plan.stride, plan.delay) == (stride, delay)
