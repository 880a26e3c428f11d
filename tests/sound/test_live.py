"""A stream of sound has the answers of `predict`, however it arrives."""

import io
import json
import subprocess
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from wingspan.errors import DataError, OptionError


def probabilities(answers):
    return np.array([list(answer["proba"].values()) for answer in answers])


@pytest.fixture(scope="module")
def talk(say):
    """Three words, each with a long pause after it."""
    return np.concatenate([np.pad(say(word, 50), (0, 12_000)) for word in ("up", "hiss", "down")])


def test_within_the_window_each_answer_is_predicts(model, say):
    sound, live = say("down", 50), model.stream()
    answers = live.feed(sound) + live.finish()
    ends = [*range(800, len(sound), 800), len(sound)]
    assert [answer["time"] for answer in answers] == [end / 8000 for end in ends]
    expected = model.predict_proba([sound[:end] for end in ends])
    np.testing.assert_allclose(probabilities(answers), expected, atol=1e-5)
    live.reset()
    stepped = [live.step(part) for part in np.split(sound, [7, 800, 1900])]
    expected = model.predict_proba([sound[:end] for end in (7, 800, 1900, None)])
    np.testing.assert_allclose(probabilities(stepped), expected, atol=1e-5)


def test_a_model_that_recomputes_answers_for_the_latest_window(statistics, talk):
    live = statistics.stream()
    answers = live.feed(talk)
    windows = [talk[: round(answer["time"] * 8000)][-4000:] for answer in answers]
    assert live.window == 0.5
    np.testing.assert_allclose(probabilities(answers), statistics.predict_proba(windows), atol=1e-6)


def test_the_network_forgets_a_word_and_ignores_how_sound_is_cut(cnn, talk):
    whole, live = cnn.stream().feed(talk), cnn.stream()
    cuts = np.sort(np.random.default_rng(0).integers(0, len(talk), 60))
    parts = [answer for part in np.split(talk, cuts) for answer in live.feed(part)]
    np.testing.assert_allclose(probabilities(parts), probabilities(whole), atol=1e-5)
    other = cnn.stream().feed(np.concatenate([np.zeros(4000), talk[4000:]]))
    gaps = np.abs(probabilities(other) - probabilities(whole)).max(axis=1)
    assert gaps[3] > 0.01
    assert gaps[23:].max() < 1e-6


def test_a_jump_in_time_starts_afresh(model, say):
    live = model.stream()
    live.step(say("up"), time=100)
    answer = live.step(say("down"), time=200)
    assert (live.restarts, answer["time"]) == (1, pytest.approx(200 + len(say("down")) / 8000))
    np.testing.assert_allclose(probabilities([answer]), model.predict_proba(say("down")), atol=1e-5)
    with pytest.raises(DataError, match="NaN"):
        live.step([0.0, np.nan])


def test_the_command_ends_a_file_with_predicts_answer(model, say, write_sound, cli, tmp_path):
    stereo = np.stack(2 * [say("up", 50, 44_100)])
    path = write_sound(tmp_path / "up.flac", stereo, 44_100)
    model.save(tmp_path / "m.wing")
    last = json.loads(cli("stream m.wing up.flac")[1].splitlines()[-1])
    np.testing.assert_allclose(probabilities([last]), model.predict_proba(path), atol=1e-5)
    assert "cannot be read as sound" in cli("stream m.wing m.wing")[2]
    assert "is for sound" in cli("stream m.wing up.flac --annotate copy.mp4")[2]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_u8"), ("a.wav", "pcm_s24le"), ("a.flac", None)]
)
def test_a_pipe_is_read_as_its_file_is(
    name, codec, statistics, talk, write_sound, tmp_path, monkeypatch
):
    path = write_sound(tmp_path / name, np.stack([talk, talk / 2])[:, :5000], 11_025, codec)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert list(statistics.stream().follow("-")) == list(statistics.stream().follow(path))


def test_a_pipe_is_answered_while_it_is_open_and_without_torch(cnn, talk, write_sound, tmp_path):
    path = write_sound(tmp_path / "talk.wav", talk)
    cnn.save(tmp_path / "m.wing")
    program = "import sys; sys.modules['torch'] = None; from wingspan.cli import main; main()"
    command = [sys.executable, "-c", program, "stream", tmp_path / "m.wing", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(path.read_bytes()[:8000])  # This is half a second.
        process.stdin.flush()
        lines = [process.stdout.readline()]
        process.stdin.write(path.read_bytes()[8000:])
        process.stdin.close()
        lines += process.stdout.readlines()
    expected = probabilities(cnn.stream().follow(path))
    np.testing.assert_allclose(probabilities(map(json.loads, lines)), expected, atol=1e-5)


@pytest.mark.skipif(not Path("/usr/share/alsa/alsa.conf").exists(), reason="ALSA is not installed")
def test_a_microphone_is_followed(statistics):
    """ALSA's null device, which the system's settings define, stands in for one."""
    with closing(statistics.stream().follow("mic:null")) as answers:
        assert [answer["time"] for answer in islice(answers, 3)] == [0.1, 0.2, 0.3]
    with pytest.raises(DataError, match="cannot open the microphone 'absent'"):
        next(statistics.stream().follow("mic:absent"))


def test_the_exported_step_gives_the_streams_answers(cnn, statistics, talk, tmp_path):
    cnn.export_streaming(tmp_path / "step.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "step.onnx")
    state = {slot.name: np.zeros(slot.shape, np.float32) for slot in session.get_inputs()[1:]}
    found = []
    for chunk in talk[:24_000].reshape(-1, 1, 1, 800):
        y, *rest = session.run(None, {"chunk": chunk, **state})
        state = dict(zip(state, rest, strict=True))
        found.append(y[-1])
    np.testing.assert_allclose(found, probabilities(cnn.stream().feed(talk[:24_000])), atol=1e-5)
    with pytest.raises(OptionError, match="--model cnn"):
        statistics.export_streaming(tmp_path / "step.onnx")
