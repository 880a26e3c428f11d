"""The candidates on random kernels, and blends of temporal candidates."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import wingspan
from wingspan.data.series.timeline import Timeline, clips
from wingspan.model.runner import RecordingRunner
from wingspan.streaming.joining import joined
from wingspan.temporal.kernels import RandomKernels
from wingspan.temporal.network import TemporalNet
from wingspan.temporal.pooled import Rocket
from wingspan.workflow.candidates import temporal
from wingspan.workflow.candidates.base import Candidate, Pipeline, TimeShare
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare
from wingspan.workflow.select.streams import out_of_fold

FEW = {"kernels": 256}


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setattr(temporal, "find_spec", lambda name: None)


def streamed(model, frames):
    live = model.stream()
    return np.array([list(live.step(frame)["proba"].values()) for frame in frames])


def exported(model, tmp_path, **inputs):
    model.export(tmp_path / "m.onnx")
    return onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], inputs)[0]


def endings(count, seed, lengths=(70, 71)):
    """Noise, whose class shows only in the pitch of a burst near its end."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 3
    x = [rng.normal(0, 0.3, (rng.integers(*lengths), 1)) for _ in y]
    for clip, label in zip(x, y, strict=True):
        clip[-20:-2, 0] += np.sin(np.arange(18) * (0.5 + 0.7 * label) + rng.uniform(0, 6))
    return x, y


def machine(rows, seed):
    rng = np.random.default_rng(seed)
    state = np.repeat(rng.integers(3, size=rows // 100), 100)
    hum = np.sin(np.arange(rows) * (0.4 + 0.6 * (state == 1))) + rng.normal(0, 0.7, rows)
    load = rng.normal(1000, np.where(state == 2, 1.5, 1))
    return pd.DataFrame({"hum": hum, "load": load, "state": np.take(list("abc"), state)})


@pytest.mark.parametrize(("window", "stride"), [(2, 1), (19, 1), (50, 4)])
def test_the_shares_are_those_of_each_window_by_itself(window, stride):
    frames = np.random.default_rng(0).normal(5, 2, (300, 4)).astype(np.float32)
    x = Timeline(frames, np.array([0, 120]), np.arange(300), np.arange(300))
    k = RandomKernels.draw(x, 80, window, stride, seed=0)
    ends = np.array([0, 3, 7, 11, 100, 119, 120, 124, 125, 299])
    for end, found in zip(ends, k.pooled(x, ends), strict=True):
        seen = frames[np.maximum(np.arange(end - window + 1, end + 1), 120 * (end >= 120))]
        for g, span in enumerate(k.spans * stride):
            at = np.arange(window - span, window)[:, None]
            assert (at - np.maximum(k.lags[g], k.other_lags[g])).min() >= 0
            now, then = (
                (seen - k.centre)[at - n[g], k.channels[g]] for n in (k.lags, k.other_lags)
            )
            values = (now - k.subtracts[g] * then) @ k.weights[g]
            rivals = values.reshape(span, 2, 8)
            parts = [
                values[:, None] - k.thresholds[g],
                1 + rivals - rivals.max(axis=2, keepdims=True),
                1 - rivals + rivals.min(axis=2, keepdims=True),
            ]
            expected = np.concatenate([part.clip(0, 1).mean(axis=0).ravel() for part in parts])
            np.testing.assert_allclose(found[g], expected, atol=3e-3)


def test_no_threshold_is_what_a_kernel_gave_on_an_example():
    frames = np.random.default_rng(0).normal(size=(5 * 9, 1)).astype(np.float32)
    x = clips(frames, np.full(5, 9))
    k = RandomKernels.draw(x, 16, 9, 1, seed=0)
    values = (x.windows(np.arange(45), 9) - k.centre)[:, 8 - k.lags[0], 0] @ k.weights[0]
    for thresholds in (k.thresholds[0], k.thresholds[0] + 0.5):
        assert np.abs(values[:, None] - thresholds).min() > 1e-3


def test_a_clip_s_prediction_is_its_last_answer_and_is_calibrated(tmp_path):
    model = wingspan.fit(*endings(60, 0), kind="series", model="rocket", jobs=1)
    x, y = endings(90, 1)
    proba = np.asarray(model.predict_proba(x))
    accuracy = np.mean(proba.argmax(axis=1) == y)
    assert accuracy > 0.9
    assert proba.max(axis=1).mean() == pytest.approx(accuracy, abs=0.12)
    # A longer clip has the mean of the answers from the first whole window on.
    for clip, first in [(x[0], 69), (x[0][-30:], 29), (np.vstack(x[:2]), 69)]:
        expected = streamed(model, clip)[first:].mean(axis=0)
        np.testing.assert_allclose(np.ravel(model.predict_proba([clip])), expected, atol=1e-6)
        found = exported(model, tmp_path, column1=clip[:, 0])
        np.testing.assert_allclose(found[0], expected, atol=1e-4)


def test_a_quantity_for_each_sample_and_a_forecast():
    rng = np.random.default_rng(0)
    size = np.repeat(rng.uniform(0.5, 3, 30), 100)
    frame = pd.DataFrame({"shake": rng.normal(0, size), "size": size})
    options = {"kind": "series", "model": "rocket", "window": 32, "set": FEW, "jobs": 1}
    model = wingspan.fit(frame[:2000], "size", **options)
    assert np.std(model.predict(frame[2000:]) - size[2000:]) < 0.65 * size[2000:].std()

    frame = pd.DataFrame({"wave": 50 + np.sin(np.arange(900) / 3)})
    model = wingspan.fit(frame[:700], "wave", horizon=4, **options)
    predicted, live = model.predict(frame[700:]), model.stream()
    np.testing.assert_allclose(predicted[40:-4], frame.wave[744:], atol=0.1)
    answers = [live.step([value])["prediction"] for value in frame.wave[700:750]]
    assert answers == pytest.approx(predicted[:50])


def test_a_blend_streams_and_exports_without_torch(no_torch, cli, c, tmp_path):
    machine(3000, 0).to_csv(tmp_path / "a.csv", index=False)
    (new := machine(400, 1)).to_csv(tmp_path / "b.csv", index=False)
    status, out, _ = cli(
        "fit a.csv --target state --window 64 --budget 8 --jobs 1 -o m.wing --json"
    )
    assert (status, list(json.loads(out)["members"])) == (0, ["rocket", "statistics"])
    model, frames = wingspan.load("m.wing"), new[["hum", "load"]].to_numpy()
    proba = np.asarray(model.predict_proba(new))
    assert np.mean(model.predict(new) == new.state) > 0.7
    lines = map(json.loads, cli("stream m.wing b.csv")[1].splitlines())
    np.testing.assert_allclose([list(line["proba"].values()) for line in lines], proba, atol=1e-5)
    found = exported(model, tmp_path, hum=frames[:, 0], load=frames[:, 1])
    np.testing.assert_allclose(found, proba, atol=1e-4)
    model.export(tmp_path / "motor.c")
    np.testing.assert_allclose(c.run(tmp_path / "motor.c", frames)["out"], proba, atol=1e-4)


def test_joined_programs_keep_their_own_warm_up():
    data = machine(600, 0)
    frames, y = data[["hum", "load"]].to_numpy("f4"), np.unique(data.state, return_inverse=True)[1]
    x = Timeline(frames, np.array([0, 450]), np.arange(600), np.arange(600))
    gru = TemporalNet("gru", window=31, stride=3, n_classes=3, width=8, epochs=1, n_jobs=1)
    members = [gru.fit(x, y), Rocket(window=31, stride=3, cv=[], kernels=32).fit(x, y)]
    program = joined(
        [member.to_program() for member in members], lambda graph, ys: graph.op("Sub", *ys)
    )
    expected = members[0].predict(x) - members[1].predict(x)
    for each in (program, replace(program, native=False)):
        np.testing.assert_allclose(RecordingRunner(each).run({"x": x}), expected, atol=1e-4)


def squares(count, seed, moves):
    """Each clip has a scene of its own, and a square that keeps making one of the `moves`."""
    rng, y = np.random.default_rng(seed), np.arange(count) % len(moves)
    x = rng.integers(0, 120, (count, 1, 24, 32, 3), np.uint8).repeat(12, axis=1)
    for clip, label, corner in zip(x, y, rng.integers(0, 24, (count, 2)), strict=True):
        for t, frame in enumerate(clip):
            row, column = corner + t * np.array(moves[label])
            frame[np.ix_((row + np.arange(5)) % 24, (column + np.arange(5)) % 32)] = 255
    return x, y


def test_motion_is_learned_and_not_the_scene(no_torch, c, tmp_path):
    moves = [(0, 2), (0, -2), (2, 0)]
    x, y = squares(30, 0, moves)
    x[..., 2] = 100 * y[:, None, None, None]  # In training, the colour gives the class away.
    model = wingspan.fit(x, y, kind="video", model="motion", window=8, jobs=1)
    x, y = squares(30, 1, moves)
    assert np.mean(model.predict(x) == y) > 0.9
    answers = streamed(model, x[0])
    expected = np.asarray(model.predict_proba(x[:1]))
    np.testing.assert_allclose(answers[7:].mean(axis=0), expected[0], atol=1e-6)
    np.testing.assert_allclose(exported(model, tmp_path, frames=x[0]), expected, atol=1e-3)
    model.export(tmp_path / "camera.c")
    np.testing.assert_allclose(c.run(tmp_path / "camera.c", x[0])["out"], answers, atol=1e-3)


@pytest.mark.parametrize(("sure", "wins"), [(0.02, False), (1, True)])
def test_one_small_fold_wins_only_beyond_noise(sure, wins, no_torch, monkeypatch):
    """A rival runs one fold, and there it is a little or far better than the baseline."""
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    x = rng.normal(0.25 * y[:, None, None], 1, (100, 10, 1))

    def build(setup):
        learner = temporal._statistics(setup).learner
        own = learner.predict

        def predict(some):
            proba, truth = own(some), np.eye(2)[y[some.first // 10]]
            lift = 0.9 if sure == 1 else np.where(some.first == some.first[0], 0.9, -sure / 9)
            return proba + np.reshape(lift, (-1, 1)) * (truth - proba)

        learner.predict_proba = predict if len(setup.rows) < 100 else own
        return Pipeline([], learner)

    rival = Candidate("rival", build, "timeline", timing=TimeShare(folds=1), tolerance=1e-4)
    baseline = replace(rival, name="baseline", build=temporal._statistics, timing=TimeShare())
    family = SimpleNamespace(**vars(temporal.FAMILY), serves=temporal.FAMILY.serves)
    family.plan = lambda context: [baseline, rival]
    monkeypatch.setattr("wingspan.workflow.candidates.FAMILIES", [family])
    summary = wingspan.fit(x, y, kind="series", jobs=1).summary
    assert summary["model"] == ("rival" if wins else "baseline")


def test_long_clips_are_mixed_as_they_are_scored():
    """Two members each know about one part of the clips, and a third knows nothing."""
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    frames = rng.normal(size=(400, 20, 1))
    problem = prepare((frames, y), Options.from_keywords({"kind": "series", "window": 8}))
    right = np.where(np.arange(400) < 280, [[0.99], [0.01], [0.1]], [[0.01], [0.99], [0.1]])
    predictions = np.where(y[:, None] == [0, 1], right[..., None], 1 - right[..., None])
    runner = SimpleNamespace(problem=problem)
    blend = out_of_fold(problem)(runner, np.arange(400), predictions).learn()
    np.testing.assert_allclose(blend.weights, [0.7, 0.3, 0], atol=0.01)

    x, settings = problem.x[np.arange(20)], {"window": 8, "stride": 2, "uncounted": 7, "cv": []}
    members = [Rocket(**settings, kernels=16, random_state=i).fit(x, y[:20]) for i in range(3)]
    program = replace(joined([each.to_program() for each in members], blend.add), uncounted=7)
    expected = blend.apply(np.array([each.predict(x) for each in members]))
    np.testing.assert_allclose(RecordingRunner(program).run({"x": x}), expected, atol=1e-5)


def test_a_short_budget_holds_on_long_recordings(no_torch):
    wingspan.fit(*endings(9, 0), kind="series", model="rocket", set=FEW, jobs=1)  # It compiles.
    x = np.random.default_rng(0).normal(size=(60, 4000, 6)).astype(np.float32)
    start = time.process_time()
    wingspan.fit(x, np.arange(60) % 2, kind="series", model="rocket", budget=3, jobs=1)
    assert time.process_time() - start < 6
