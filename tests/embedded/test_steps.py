"""Streams as C: fitted models against `predict`, and converted modules against PyTorch."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import wingspan
from wingspan.errors import NotPortableError
from wingspan.streaming import Streamer, convert

torch = pytest.importorskip("torch")
nn = torch.nn

SAVED = Path(__file__).parents[1] / "model" / "saved"
CHANNELS = ["x", "y", "z"]


def recording(rows, seed=0):
    state = np.repeat(["rest", "shake"] * (rows // 100), 50)
    values = np.random.default_rng(seed).normal(3, np.where(state == "rest", 0.5, 1), (3, rows))
    return pd.DataFrame(values.T, columns=CHANNELS).assign(state=state)


def fit(name, **options):
    options |= {"kind": "series", "window": 64, "budget": 1, "jobs": 1}
    return wingspan.fit(recording(1200), "state", model=name, **options)


@pytest.fixture(scope="module")
def tcn():
    return fit("tcn", set={"width": 16, "epochs": 2}, threshold=0.4)


@pytest.fixture
def new():
    frame = recording(200, seed=1)
    frame.iloc[[0, 1, 70, 71], 1] = np.nan
    return frame


@pytest.mark.parametrize("name", ["tcn", "statistics"])
def test_each_sample_gets_the_answer_of_predict(name, tcn, new, c, tmp_path):
    model = tcn if name == "tcn" else fit(name)
    model.export(tmp_path / "motor.c")
    frames = np.insert(new[CHANNELS].to_numpy(), 90, [0, np.inf, 0], axis=0)
    found, expected = c.run(tmp_path / "motor.c", frames), model.infer(new)
    assert np.flatnonzero(found["ok"] == 0).tolist() == [90]
    np.testing.assert_allclose(np.delete(found["out"], 90, 0), expected.proba, atol=1e-5)
    assert np.delete(found["label"], 90).tolist() == expected.codes.tolist()


def test_a_cortex_m4_agrees_and_needs_what_was_printed(tcn, new, cortex, tmp_path):
    notes = tcn.export(source := tmp_path / "motor.c")
    found = cortex.run(source, new[CHANNELS], on_cortex=True)
    np.testing.assert_allclose(found["out"], tcn.predict_proba(new), atol=1e-5)
    flash, ram = (1000 * float(re.search(r"(\S+) kB", note)[1]) for note in notes[:2])
    linked, state, stack = cortex.cortex_sizes(source)
    assert (flash, ram) == (pytest.approx(linked, rel=0.2), pytest.approx(state, abs=150))
    assert stack < 512
    symbols = cortex.call(["arm-none-eabi-nm", "sized"], tmp_path)
    assert "motor_step" in symbols
    assert not re.search("alloc|sbrk|printf", symbols)


def test_the_manual_s_programs_compile(tcn, shop, c, tmp_path):
    tcn.export(tmp_path / "har.c")
    sold = wingspan.fit(
        shop[["price", "city", "day", "bought"]], "bought", model="logistic", jobs=1
    )
    sold.export(tmp_path / "sold.c")
    page = (Path(__file__).parents[2] / "docs" / "microcontrollers.md").read_text()
    blocks = re.findall(r"^```c\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    main = """
        int main(void) {
            const float frame[] = {3, 3, 3};
            start();
            return printf("%s %.9f", on_sample(frame), chance(900, "Köln", 1.6e9)) < 0;
        }
    """
    (tmp_path / "main.c").write_text("\n".join(["#include <stdio.h>", *blocks, main]), "utf-8")
    c.call(["gcc", *c.STRICT, "har.c", "sold.c", "main.c", "-lm"], tmp_path)
    label, chance = c.call(["./a.out"], tmp_path).split()
    assert label == tcn.stream().step([3, 3, 3])["prediction"]
    row = {"price": 900, "city": "Köln", "day": "2020-09-13 12:26:40"}
    assert float(chance) == pytest.approx(sold.predict_proba(row)[0, 1])


def test_a_regression_gives_its_interval(c, tmp_path):
    model, frame = wingspan.load(SAVED / "v1-forecast.wing"), pd.read_csv(SAVED / "series/new.csv")
    frame = frame[:15]  # A gap in time follows, at which a caller would reset the state.
    model.export(tmp_path / "ahead.c")
    found = c.run(tmp_path / "ahead.c", frame[model.content.schema.names])
    expected = model.infer(frame)
    for name, values in {"out": expected.value, "low": expected.low, "high": expected.high}.items():
        np.testing.assert_allclose(found[name].ravel(), values, atol=1e-5)


def test_video(c, tmp_path):
    model = wingspan.load(SAVED / "v1-video.wing")
    schema = model.content.schema
    frames = np.random.default_rng(0).integers(0, 256, (12, *schema.shape), np.uint8)
    model.export(tmp_path / "camera.c")
    live = model.stream()
    answers = [live.step(frame, i / schema.rate) for i, frame in enumerate(frames)]
    expected = [list(answer["proba"].values()) for answer in answers]
    np.testing.assert_allclose(c.run(tmp_path / "camera.c", frames)["out"], expected, atol=1e-5)


class Mixed(nn.Module):
    """Strides, dilation, groups, attention and recurrence, with two inputs and two outputs."""

    def __init__(self):
        super().__init__()
        self.words, self.first = nn.Embedding(7, 4), nn.Conv1d(4, 8, 4, stride=2)
        self.second = nn.Conv1d(8, 8, 3, dilation=2, groups=2)
        self.each, self.norm = nn.Conv1d(8, 8, 3, groups=8), nn.LayerNorm(8)
        self.lstm, self.gru = nn.LSTM(8, 6, batch_first=True), nn.GRU(6, 5, batch_first=True)

    def forward(self, x, tokens):
        x = torch.selu(self.first(nn.functional.pad((x + self.words(tokens)).mT, (3, 0))))
        x = nn.functional.gelu(self.second(nn.functional.pad(x, (4, 0))))
        x = self.norm(self.each(nn.functional.pad(x, (2, 0), mode="replicate")).mT)
        lag = torch.arange(x.shape[1])[:, None] - torch.arange(x.shape[1])
        x = nn.functional.scaled_dot_product_attention(x, x, x, (lag >= 0) & (lag < 4))
        return self.gru(self.lstm(x)[0])[0], x.topk(3).values


def test_a_converted_module_equals_itself_on_the_whole_stream(c, tmp_path):
    torch.manual_seed(0)
    module, x, tokens = Mixed().eval(), torch.randn(1, 60, 4), torch.randint(7, (1, 60))
    streamer = convert(module, (x[:, :16], tokens[:, :16]), time_axis=1, contract="stream")
    assert "Flash" in streamer.export(tmp_path / "mixed.c")[0]
    frames = np.column_stack([x[0], tokens[0]])
    found = c.run(tmp_path / "mixed.c", np.insert(frames, 9, [[0, 0, 0, 0, 7], [np.nan] * 5], 0))
    with torch.no_grad():
        expected = np.column_stack([each[0] for each in module(x, tokens)])
    np.testing.assert_allclose(found["out"][found["ok"] == 1], expected, atol=1e-5)


def test_a_window_that_the_stride_does_not_divide(c, tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv1d(2, 32, 5, stride=3), nn.ReLU(), nn.MaxPool1d(2, 1), nn.Conv1d(32, 4, 3)
    module, x = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1)), torch.randn(2, 2, 70)
    streamer = convert(module, x[..., :32], time_axis=2)
    stride = streamer.plan.stride
    with torch.no_grad():
        expected = [module(x[..., end - 32 : end]).ravel() for end in range(32, 71, stride)]
    for int8, (least, most) in [(False, (0, 1e-5)), (True, (1e-5, 1e-2))]:
        streamer.export(tmp_path / "clip.c", int8=int8)
        found = c.run(tmp_path / "clip.c", x.movedim(2, 0).numpy())
        assert np.flatnonzero(found["ok"]).tolist() == list(range(31, 70, stride))
        assert least <= np.abs(found["out"][31::stride] - np.stack(expected)).max() < most


def test_an_operator_without_a_rule_is_named(tcn, tmp_path):
    graph = onnx.load_from_string(tcn.content.program.graph)
    next(node for node in graph.graph.node if node.op_type == "Relu").op_type = "Softsign"
    streamer = Streamer(replace(tcn.content.program, graph=graph.SerializeToString()))
    with pytest.raises(NotPortableError, match=r"Softsign.*\.onnx"):
        streamer.export(tmp_path / "odd.c")
