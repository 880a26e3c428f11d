"""These tests count work on a simulated clock, so that they do not depend on the machine."""

import threading
import time

import numpy as np
import pytest
import torch
from torch import nn

from wingspan import pacing
from wingspan.data.series.timeline import Timeline
from wingspan.linear import LogisticClassifier
from wingspan.nets import NetClassifier, NetRegressor, PretrainedFeatures
from wingspan.nets.features import OutOfTimeError
from wingspan.temporal.baseline import WindowStatistics


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now, stop_at, stop = 0, np.inf, threading.Event()

        def sleep(self, seconds):
            self.now += round(1000 * seconds)
            if self.now >= self.stop_at:
                self.stop.set()

    clock = Clock()
    monkeypatch.setattr(time, "monotonic", lambda: clock.now / 1000)
    monkeypatch.setattr(time, "sleep", clock.sleep)
    with pacing.stopped_by(clock.stop):
        yield clock


def slow_module(layers, training, predicting, outputs=3):
    """Each layer costs that many milliseconds for each row."""

    class Slow(nn.Linear):
        def forward(self, x):
            time.sleep(len(x) * (training if self.training else predicting) / 1000)
            return super().forward(x)

    with torch.random.fork_rng():
        torch.manual_seed(0)
        body = [each for _ in range(layers) for each in (Slow(4, 4), nn.BatchNorm1d(4))]
        return nn.Sequential(*body, nn.Dropout(0.2), nn.Linear(4, outputs))


@pytest.mark.parametrize("ending", ["stop", "deadline"])
@pytest.mark.parametrize("kind", [NetClassifier, NetRegressor])
def test_a_long_validation_is_cut_short_and_still_sees_every_class(clock, kind, ending):
    y = np.repeat(np.arange(3), 20_000)
    x = np.random.default_rng(0).normal(np.eye(3, 4)[y], 0.1).astype(np.float32)
    train = np.arange(0, 60_000, 600)
    cv = [(train, np.setdiff1d(np.arange(60_000), train))]
    net = kind(slow_module(1, 1, 0.2, 3 if kind is NetClassifier else 1), cv=cv, epochs=9)
    clock.stop_at = 2000 if ending == "stop" else np.inf
    net.set_params(max_seconds=None if ending == "stop" else 2).fit(x, y)
    assert clock.now < 3000  # One whole validation takes 12 s.
    if kind is NetClassifier:
        loss = -np.log(net.predict_proba(x)[np.arange(60_000), y]).mean()
    else:
        loss = np.mean((net.predict(x) - y) ** 2) / y[train].var()
    assert min(net.restart_losses_) == pytest.approx(loss, rel=0.05)


def test_a_stop_ends_a_slow_step_and_the_fit_resumes_exactly(clock, blobs, tmp_path):
    module = slow_module(20, 5, 0)  # A step takes 6 s.
    net = NetClassifier(module, batch_size=60, epochs=2)
    expected = net.fit(*blobs).predict_proba(blobs[0])
    clock.now, clock.stop_at = 0, 19_000  # This is early in the third step.
    net.set_params(checkpoint=tmp_path / "progress").fit(*blobs)
    assert clock.now < 20_000
    clock.stop.clear()
    clock.now, clock.stop_at = 0, np.inf
    np.testing.assert_array_equal(net.fit(*blobs).predict_proba(blobs[0]), expected)
    assert clock.now == 12_000


@pytest.mark.parametrize("ending", ["stop", "deadline"])
def test_feature_extraction_ends_between_batches(clock, make_bars, small_backbone, ending):
    x, _ = make_bars(40, (28, 28, 3))
    features = PretrainedFeatures(image_size=28).fit(x)
    features.network_.block = 4
    features.network_.register_forward_hook(lambda *_: time.sleep(0.5))
    clock.stop_at = 1200 if ending == "stop" else np.inf
    with (
        pytest.raises(OutOfTimeError, match="all 40"),
        pacing.time_limit(None if ending == "stop" else 1.2),
    ):
        features.transform(x)
    assert clock.now == 1500
    assert features.transform(x[:4]).shape == (4, 768)  # An export is checked after a stop too.


@pytest.mark.parametrize("settings", [{}, {"learning_rate": "find"}])
def test_even_the_first_step_answers_a_stop(clock, blobs, settings):
    clock.stop_at = 1000
    without_norms = nn.Sequential(*slow_module(20, 5, 0)[:40:2], nn.Linear(4, 3))
    net = NetClassifier(without_norms, batch_size=60, **settings)
    assert np.isfinite(net.fit(*blobs).predict_proba(blobs[0])).all()
    assert clock.now < 3000  # One step takes 6 s.


def test_a_slow_step_does_not_run_past_the_time_limit(clock, blobs):
    net = NetClassifier(slow_module(20, 5, 0), batch_size=60, max_seconds=14).fit(*blobs)
    assert (len(net.history_), clock.now < 15_000) == (1, True)


def test_a_module_that_forbids_autograd_hooks_still_trains(blobs):
    class Slope(nn.Linear):
        def forward(self, x):
            return super().forward(x + torch.func.grad(lambda z: z.sin().sum())(x))

    assert NetClassifier(Slope(4, 3), epochs=20, learning_rate=0.1).fit(*blobs).score(*blobs) > 0.6


def test_window_statistics_end_in_time_with_every_class(clock, monkeypatch):
    monkeypatch.setattr("wingspan.temporal.baseline._BLOCK_CELLS", 400)
    y, samples = np.repeat([0, 1, 2], [3000, 2997, 3]), np.arange(6000)
    frames = np.random.default_rng(0).normal(5 * y[:, None], 1, (6000, 2))
    x, windows = Timeline(frames, samples[:1], samples, samples), Timeline.windows
    monkeypatch.setattr(Timeline, "windows", lambda *given: time.sleep(0.03) or windows(*given))
    settings = {"window": 4, "stride": 1, "fed_back": [], "cv": [], "max_seconds": 1}
    learner = WindowStatistics(lambda folds: LogisticClassifier(), **settings).fit(x, y)
    assert clock.now < 300  # All the windows take 3.6 s.
    assert list(learner.classes_) == [0, 1, 2]
    assert np.mean(learner.predict(x).argmax(axis=1) == y) > 0.98
