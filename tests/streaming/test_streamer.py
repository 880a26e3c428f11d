import copy
import json
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

from wingspan.errors import DataError, ModelFileError, OptionError
from wingspan.streaming import Program, Streamer, backend, convert, load

HERE = Path(__file__).parent
FRAMES = np.random.default_rng(0).standard_normal((70, 3, 2), np.float32)


@pytest.fixture(scope="module")
def programs(net):
    """A strided network with padding, attention and two outputs, under each contract."""

    def forward(m, x):
        x = m.b(functional.max_pool1d(m.a(x), 3, 1, 1)).mT
        near = torch.ones(6, 6, dtype=torch.bool).tril().triu(-2)
        x = functional.scaled_dot_product_attention(x, x, x, near)
        return x.mean(1), {"last": x[:, -1]}

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = net(forward, a=nn.Conv1d(2, 4, 3), b=nn.Conv1d(4, 4, 3, 2, 1))
        example = torch.randn(3, 2, 13)
    return {c: convert(module, example, 2, c).program for c in ("window", "stream")}


@pytest.fixture(params=["window", "stream"])
def streamer(request, programs):
    return Streamer(programs[request.param])


def answers(outputs):
    """The answers side by side, of shape (answers, streams, numbers)."""
    return np.array([np.hstack([out[0], out[1]["last"]]) for out in outputs if out is not None])


def test_many_frames_equal_single_steps_and_reset_starts_over(streamer):
    singly = answers([streamer.step(frame) for frame in FRAMES])
    assert len(np.unique(singly[:, 0, 0])) == len(singly) > 20  # No answer shares memory.
    streamer.step(FRAMES[0])
    streamer.reset()
    together = streamer.steps(FRAMES[:7]) + streamer.steps(FRAMES[:0]) + streamer.steps(FRAMES[7:])
    np.testing.assert_array_equal(answers(together), singly)


@pytest.mark.parametrize("when", [4, 30, 31])
def test_one_stream_is_reset_and_the_others_go_on(streamer, when):
    undisturbed = answers(Streamer(streamer.program).steps(FRAMES))
    fresh = answers(Streamer(streamer.program).steps(FRAMES[when + when % 2 :]))
    outputs = streamer.steps(FRAMES[:when])
    streamer.reset(1)
    assert not streamer.ready[1]
    found = answers(outputs + streamer.steps(FRAMES[when:]))
    np.testing.assert_array_equal(found[:, ::2], undisturbed[:, ::2])
    np.testing.assert_allclose(found[-len(fresh) :, 1], fresh[:, 1], atol=1e-6)
    assert np.isnan(found[len(answers(outputs)) : -len(fresh), 1]).all()
    assert streamer.ready.all()


def test_streams_that_do_not_exist_or_are_mixed_cannot_be_reset_alone(programs):
    for bad in (3, -1, [0.5], "a"):
        with pytest.raises(OptionError):
            Streamer(programs["window"]).reset(bad)
    with pytest.raises(OptionError, match="softmax"):
        convert(nn.Softmax(0), torch.randn(2, 1, 4)).reset(0)


@pytest.mark.parametrize(
    "bad",
    [
        np.zeros(2),
        np.zeros((3, 2, 1)),
        np.full((3, 2), np.nan, np.float32),
        np.full((3, 2), 1e300),
        np.zeros((3, 2), complex),
        [[1, 2], [3]],
        "frame",
        None,
    ],
    ids=["short", "long", "nan", "overflow", "complex", "ragged", "text", "none"],
)
def test_bad_frame_is_refused_and_changes_nothing(streamer, bad):
    expected, outputs = answers(Streamer(streamer.program).steps(FRAMES)), []
    for frame in FRAMES:
        with pytest.raises(DataError):
            streamer.step(bad)
        with pytest.raises(DataError):
            streamer.steps([frame, bad])
        outputs.append(streamer.step(frame.tolist()))
    np.testing.assert_array_equal(answers(outputs), expected)


def test_program_is_a_plain_value(streamer):
    description, parts = streamer.program.pack()
    again = Program.unpack(json.loads(json.dumps(description, allow_nan=False)), parts)
    assert again == streamer.program
    with pytest.raises(TypeError, match=r"Streamer\(streamer.program\)"):
        copy.deepcopy(streamer)


def test_saved_streamer_gives_the_same_answers(streamer, tmp_path):
    streamer.save(tmp_path / "saved")
    loaded = load(tmp_path / "saved", threads=2)
    assert str(loaded.plan) == str(streamer.plan)
    np.testing.assert_allclose(answers(loaded.steps(FRAMES)), answers(streamer.steps(FRAMES)))


def test_file_of_format_1_opens_and_runs_without_torch(tmp_path):
    script = f"""
import sys
import numpy as np
import wingspan.streaming as streaming

streamer = streaming.load({str(HERE / "data" / "format1.stream")!r})
known = np.load({str(HERE / "data" / "format1.npz")!r})
found = [answer for answer in streamer.steps(known["frames"]) if answer is not None]
np.testing.assert_allclose(found, known["answers"], atol=1e-5)
streamer.export({str(tmp_path / "step.onnx")!r})
assert "torch" not in sys.modules

sys.modules["torch"] = None
try:
    streaming.convert(None, None)
except ImportError as error:
    print(type(error).__name__, error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("MissingExtraError")


def test_file_of_format_2_gives_the_same_answers():
    streamer, known = load(HERE / "data" / "format2.stream"), np.load(HERE / "data" / "format2.npz")
    found = [streamer.feed(chunk) for chunk in np.split(known["recording"], [1, 9], 2)]
    np.testing.assert_allclose(np.concatenate(found, 2), known["answers"], atol=1e-5)
    with pytest.raises(OptionError, match="convert the module again"):
        load(HERE / "data" / "format1.stream").feed(known["recording"])


DAMAGE = {
    "no graph": lambda program, parts: parts.clear(),
    "cut graph": lambda program, parts: parts.update({"step.onnx": parts["step.onnx"][:200]}),
    "cut chunk graph": lambda program, parts: parts.update({"chunk.onnx": b"\x3a\x7f"}),
    "no buffers": lambda program, parts: program.pop("buffers"),
    "no reads": lambda program, parts: program["reads"].clear(),
    "read beyond its buffer": lambda program, parts: program["reads"][0].update(start=10**6),
    "negative size": lambda program, parts: program["buffers"][0].update(depth=-1),
    "vast size": lambda program, parts: program["buffers"][0].update(depth=10**15),
    "wrong lane": lambda program, parts: program["buffers"][0].update(lane=7),
    "wrong answer lane": lambda program, parts: program["answers"][0].update(lane=7),
    "objects": lambda program, parts: program["frame"].update(dtype="object"),
    "wrong frame": lambda program, parts: program["frame"].update(shape=[5]),
    "no stride": lambda program, parts: program["plan"].update(stride=0),
    "no such answer": lambda program, parts: program.update(structure=[9]),
    "large size": lambda program, parts: program["buffers"][0].update(depth=3 * 10**7),
    "large frame": lambda program, parts: program["inputs"][0].update(shape=[10**9]),
    "large stride": lambda program, parts: program["plan"].update(stride=10**8),
    "many streams": lambda program, parts: program.update(streams=10**9),
    "large answer": lambda program, parts: program["answers"][0].update(shape=[10**9]),
    "no such axis": lambda program, parts: program["inputs"][0].update(time_axis=9),
    "text for a number": lambda program, parts: program["plan"].update(difference="small"),
    "no such contract": lambda program, parts: program["plan"].update(contract="clip"),
    "wrong type": lambda program, parts: program.update(plan=3),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_file(damage, programs, tmp_path):
    path = tmp_path / "saved"
    Streamer(programs["stream"]).save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(parts.pop("manifest.json"))
    DAMAGE[damage](manifest["program"], parts)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**parts, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, content)
    tracemalloc.start()
    with pytest.raises(ModelFileError, match="damaged"):
        load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


def test_portable_graph_in_plain_onnx_runtime(streamer, tmp_path):
    streamer.export(tmp_path / "step.onnx")
    onnx.checker.check_model(tmp_path / "step.onnx", full_check=True)
    session, found = onnxruntime.InferenceSession(tmp_path / "step.onnx"), {}
    slots = session.get_inputs()[1:]
    state = {s.name: np.zeros(s.shape, s.type[7:-1].replace("float", "float32")) for s in slots}
    for index, frame in enumerate(FRAMES):
        ready, y, *rest = session.run(None, {"frame": np.asarray(frame), **state})
        state = dict(zip(state, rest[-len(state) :], strict=True))
        found |= {index: y} if ready else {}
    expected = {index: out[0] for index, out in enumerate(streamer.steps(FRAMES)) if out}
    assert list(found) == list(expected)
    np.testing.assert_allclose(list(found.values()), list(expected.values()), atol=1e-6)


@pytest.mark.parametrize("stride", [1, 2])
def test_portable_graph_of_a_network_that_skips_work_in_warm_up(stride, close, tmp_path):
    module = nn.Sequential(
        nn.Conv1d(2, 256, 2, stride), nn.GroupNorm(1, 256), nn.Conv1d(256, 600, 3)
    )
    streamer = convert(module, torch.randn(3, 2, 16))
    assert "If" in {
        node.op_type for node in onnx.load_from_string(streamer.program.graph).graph.node
    }
    streamer.export(tmp_path / "step.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "step.onnx")
    state = {item.name: np.zeros(item.shape, np.float32) for item in session.get_inputs()[1:]}
    state["seen"] = np.zeros(1, np.int64)
    for frame in FRAMES[:20]:
        ready, y, *rest = session.run(None, {"frame": frame, **state})
        state = dict(zip(state, rest, strict=True))
    assert ready
    close(y, module(torch.tensor(FRAMES[4:20]).permute(1, 2, 0)))


def test_cuda_without_its_runtime_says_what_to_install(programs, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(OptionError, match="pip install onnxruntime-gpu"):
        Streamer(programs["window"], device="cuda")


def test_the_copying_loop_that_a_gpu_uses(streamer, monkeypatch):
    monkeypatch.setitem(backend._PROVIDERS, "cuda", ("CPUExecutionProvider",))
    copying = Streamer(streamer.program, device="cuda")
    found, expected = (answers(item.steps(FRAMES)) for item in (copying, streamer))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_steps_allocate_nothing_but_their_answers():
    module = nn.Sequential(nn.Conv1d(2000, 2, 40), nn.AdaptiveMaxPool1d(1))
    streamer, frame = convert(module, torch.randn(1, 2000, 50)), np.ones((1, 2000), np.float32)
    streamer.steps([frame] * 60)
    tracemalloc.start()
    for _ in range(500):
        streamer.step(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.nbytes / 2


@pytest.mark.parametrize("batch", [1, 2])
def test_small_convolutional_step_runs_in_native_code(batch, net, keeps_window, monkeypatch):
    def forward(m, x):
        x = m.a(2 * x - 1).relu()
        return (m.b(x).tanh() * m.c(x).sigmoid() + x[..., 4:])[..., -1]

    monkeypatch.setattr(backend, "_bind", None)  # So ONNX Runtime cannot be what runs it.
    layers = {"a": nn.Conv1d(3, 10, 2, bias=False), "b": nn.Conv1d(10, 10, 3, dilation=2)}
    keeps_window(net(forward, c=nn.Conv1d(10, 10, 5, groups=10), **layers), (batch, 3, 9), 2)
