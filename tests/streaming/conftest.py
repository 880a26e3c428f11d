import itertools

import numpy as np
import pytest
import torch
from torch import nn

from wingspan.streaming import convert


class Net(nn.Module):
    """`forward(self, x)` as a function, over named layers and buffers."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            if isinstance(part, torch.Tensor):
                self.register_buffer(name, part)
            else:
                self.add_module(name, part)
        for layer in self.modules():  # Fresh batch norm is the identity, which would test nothing.
            if getattr(layer, "running_var", None) is not None:
                layer.running_mean.normal_(0, 0.3)
                layer.running_var.uniform_(0.5, 2)

    def forward(self, *inputs, **keywords):
        return self.function(self, *inputs, **keywords)


def leaves(output):
    if isinstance(output, dict):
        output = list(output.values())
    if isinstance(output, list | tuple):
        return [leaf for item in output for leaf in leaves(item)]
    return [] if output is None else [output]


def assert_close(found, expected, tolerance=1e-4):
    for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
        theirs = theirs.detach().numpy() if isinstance(theirs, torch.Tensor) else theirs
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def assert_keeps_window(module, shape, time_axis, extra=40):
    """Convert, and compare when and what the streamer answers with the module on each window."""
    streamer = convert(module, torch.randn(shape), time_axis)
    window, stride = shape[time_axis], streamer.plan.stride
    frames = torch.randn(window + extra, *np.delete(shape, time_axis))
    module.eval()
    for seen, frame in enumerate(frames, 1):
        output = streamer.step(frame.numpy())
        assert (output is not None) == (seen >= window and (seen - window) % stride == 0)
        if output is not None:
            clip = frames[seen - window : seen].movedim(0, time_axis).contiguous()
            assert_close(output, module(clip))
    return streamer


def assert_keeps_stream(module, shape, time_axis, extra=40, over=None):
    """Compare a module that gives a sequence with itself, or with `over`, on the whole stream."""
    streamer = convert(module, torch.randn(shape), time_axis, "stream")
    stride, delay = streamer.plan.stride, streamer.plan.delay
    frames = torch.randn(shape[time_axis] + delay + extra, *np.delete(shape, time_axis))
    expected = (over or module.eval())(frames.movedim(0, time_axis).contiguous())
    outputs = streamer.steps(frames)
    due = [index for index, output in enumerate(outputs) if output is not None]
    assert due == list(range(delay, len(frames), stride))
    found = np.stack([outputs[index] for index in due], time_axis)
    assert_close(found, expected.narrow(time_axis, 0, len(due)))
    return streamer


def fed_in_chunks(streamer, recording, time_axis, out_axis):
    """The first output for a recording, fed in chunks of uneven sizes, some of them empty."""
    stride, length = streamer.plan.stride, recording.shape[time_axis]
    sizes = itertools.cycle([0, 1, stride, 2, 9 * stride + 1, stride - 1, 21 * stride, 3 * stride])
    edges = list(itertools.takewhile(lambda edge: edge < length, itertools.accumulate(sizes)))
    chunks = recording.tensor_split(edges, time_axis)
    return np.concatenate([leaves(streamer.feed(chunk))[0] for chunk in chunks], out_axis)


def assert_feeds_whole(module, shape, time_axis, out_axis=None, times=4, over=None):
    """Convert, and compare chunked feeding with the module, or `over`, on a longer recording."""
    streamer = convert(module, torch.randn(shape), time_axis, "stream")
    plan, out_axis = streamer.plan, time_axis if out_axis is None else out_axis
    length = times * shape[time_axis] + -(-plan.delay // plan.stride) * plan.stride
    recording = torch.randn(*shape[:time_axis], length, *shape[time_axis + 1 :])
    expected = (over or module.eval())(recording)
    found = fed_in_chunks(streamer, recording, time_axis, out_axis)
    answers = (length - plan.warmup) // plan.stride + 1
    assert found.shape[out_axis] % answers == 0
    assert found.shape[out_axis] >= expected.shape[out_axis] * (1 - 1 / times) / 2
    assert_close(found, expected.narrow(out_axis, 0, found.shape[out_axis]))
    assert {row.mode for row in plan.layers} <= {"cached"}
    assert streamer.program.chunk_graph
    return streamer


def modes_of(streamer, *operations):
    """The modes of the plan's rows whose operation's name holds one of `operations`."""
    rows = streamer.plan.layers
    return [row.mode for row in rows if any(name in row.operation for name in operations)]


@pytest.fixture(autouse=True)
def _seeded():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def net():
    return Net


@pytest.fixture(scope="session")
def close():
    return assert_close


@pytest.fixture(scope="session")
def keeps_window():
    return assert_keeps_window


@pytest.fixture(scope="session")
def keeps_stream():
    return assert_keeps_stream


@pytest.fixture(scope="session")
def modes():
    return modes_of


@pytest.fixture(scope="session")
def feeds_whole():
    return assert_feeds_whole


@pytest.fixture(scope="session")
def in_chunks():
    return fed_in_chunks
