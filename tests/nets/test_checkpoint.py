import threading
import time
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss
from torch import nn

from wingspan import pacing
from wingspan.errors import OptionError
from wingspan.nets import Augment, NetClassifier, NetRegressor, checkpoint

CNN = {"architecture": "cnn", "width": 4, "dropout": 0.2, "epochs": 4, "batch_size": 16}


class Killed(BaseException):
    pass


def kill():
    raise Killed


class Steps:
    """An augmentation that counts the steps, and calls `act` in one of them."""

    def __init__(self, at=None, act=kill):
        self.count, self.at, self.act = 0, at, act

    def __call__(self, batch):
        self.count += 1
        if self.count == self.at:
            self.act()
        return Augment(noise=0.1)(batch)


def losses(net):
    return [(point["loss"], point.get("validation_loss")) for point in net.history_]


@pytest.mark.parametrize(
    ("settings", "at"),
    [
        ({}, 5),
        ({}, 6),  # The last step of an epoch.
        ({"optimizer": "adamw", "early_stopping": True}, 7),
        ({"optimizer": "momentum", "restarts": 2}, 14),
        ({"optimizer": "nadam", "learning_rate": "find", "restarts": 2}, -3),
    ],
)
def test_a_stopped_fit_is_usable_and_resumes_to_the_same_model(make_bars, tmp_path, settings, at):
    (x, y), stop = make_bars(), threading.Event()

    def fit(steps, path):
        others = {"augment": steps, "checkpoint": path, "monitor": make_bars(9, seed=1)}
        return NetClassifier(**CNN | settings | others).fit(x, y)

    whole = fit(all_steps := Steps(), None)
    at %= all_steps.count
    with pacing.stopped_by(stop):
        cut = fit(first := Steps(at, stop.set), tmp_path / "progress")
    assert first.count == at
    assert np.isfinite(cut.predict_proba(x)).all()
    for left in (all_steps.count - at, 0):
        resumed = fit(later := Steps(), tmp_path / "progress")
        assert later.count == left
        np.testing.assert_array_equal(resumed.predict_proba(x), whole.predict_proba(x))
        assert losses(resumed) == losses(whole)


def test_a_killed_fit_repeats_no_finished_epoch(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_PATIENCE", 0)
    x, y = blobs[0], blobs[1] + 0.5
    net = NetRegressor(width=8, epochs=5, batch_size=30, augment=Steps())
    expected = net.fit(x, y).predict_interval(x)
    with pytest.raises(Killed):
        net.set_params(checkpoint=tmp_path / "progress", augment=Steps(11)).fit(x, y)
    net.set_params(augment=Steps()).fit(x, y)
    assert net.augment.count == 3 * 4
    np.testing.assert_array_equal(net.predict_interval(x), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["progress"]


@pytest.mark.parametrize(("given", "used"), [(100, 60), (70, 60), (20, 20), (150, 110)])
def test_a_resumed_fit_gets_the_time_that_was_left(blobs, tmp_path, monkeypatch, given, used):
    now, stop = [0.0], threading.Event()

    def slow(batch):
        now[0] += 1
        if now[0] == 40:
            stop.set()
        return batch

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    net = NetClassifier(width=4, batch_size="full", augment=slow, checkpoint=tmp_path / "progress")
    with pacing.stopped_by(stop):
        net.set_params(max_seconds=100).fit(*blobs)
    now[0] = 1000
    net.set_params(max_seconds=given).fit(*blobs)
    assert now[0] - 1000 == pytest.approx(used, abs=1)


def test_another_fits_file_is_refused_and_left_whole(blobs, tmp_path):
    (x, y), path = blobs, tmp_path / "progress"
    settings = {"width": 4, "epochs": 1, "checkpoint": path}
    NetClassifier(**settings).fit(x, y)
    before, changed = path.read_bytes(), x.copy()
    changed[77, 2] += 1
    for data, more in [((changed, y), {}), ((x, y[::-1]), {}), ((x, y), {"dropout": 0.3})]:
        with pytest.raises(OptionError, match="other data or settings"):
            NetClassifier(**settings | more).fit(*data)
    assert path.read_bytes() == before
    path.write_bytes(before[:-9])
    with pytest.raises(OptionError, match="damaged"):
        NetClassifier(**settings).fit(x, y)


def test_monitored_rows_are_scored_a_dozen_times_and_steer_nothing(make_bars):
    (x, y), (new, answers) = make_bars(), make_bars(12, seed=1)
    weights, settings = np.arange(1.0, 13), CNN | {"epochs": 8}
    answers[0] = 7  # No network can predict a class that it never met.
    plain = NetClassifier(**settings).fit(x, y)
    net = NetClassifier(**settings, monitor=(new, answers, weights)).fit(x, y)
    np.testing.assert_array_equal(net.predict_proba(x), plain.predict_proba(x))
    epochs = [point["epoch"] for point in net.history_]
    np.testing.assert_allclose(epochs, np.arange(1, 13) * 8 / 12, atol=0.34)
    expected = log_loss(answers[1:], net.predict_proba(new[1:]), sample_weight=weights[1:])
    assert net.history_[-1]["validation_loss"] == pytest.approx(expected, rel=1e-4)


def seeded(make, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make()


def with_activation(function):
    class Custom(nn.Linear):
        def forward(self, x):
            return function(super().forward(x))

    return seeded(lambda: Custom(4, 3))


def keep(part, scores):
    return scores + scores[:, part].sum(dim=1, keepdim=True)


def partly_frozen(is_frozen):
    module = seeded(lambda: nn.Linear(4, 3))
    module.bias.requires_grad_(not is_frozen)
    return module


class Scale:
    def __init__(self, factors):
        self.factors = factors

    def __call__(self, batch):
        return batch * self.factors["all"]


def numpy_noise(levels):
    rng = np.random.default_rng()
    return lambda batch: batch + int(rng.integers(10**9)) / 10**9 * levels


def rarely(chance):
    return lambda batch: -batch if torch.rand(()) < chance else batch


# Each makes settings that differ between 0 and 1, though their `repr` may not.
ALIKE = {
    "initial weights": lambda i: {"architecture": seeded(lambda: nn.Linear(4, 3), i)},
    "frozen weights": lambda i: {"architecture": partly_frozen(i)},
    "forward": lambda i: {"architecture": with_activation([torch.tanh, torch.sin][i])},
    "slice": lambda i: {"architecture": with_activation(partial(keep, slice(i, None)))},
    "schedule": lambda i: {"schedule": [lambda done: 1 - done, lambda done: 1 - done**2][i]},
    "closure": lambda i: {"augment": lambda batch: batch + i},
    "attribute": lambda i: {"augment": Scale({"all": 2 + i})},
    "numpy's generator": lambda i: {"augment": numpy_noise(1 + i)},
    "probability": lambda i: {"augment": rarely(0.001 * (1 + i))},
    "optimiser": lambda i: {"optimizer": lambda groups, lr: torch.optim.SGD(groups, lr, 0.5 * i)},
    "partial": lambda i: {"optimizer": partial(torch.optim.SGD, momentum=0.5 * i)},
}


@pytest.mark.parametrize("difference", ALIKE)
def test_a_checkpoint_is_matched_by_content_and_not_by_appearance(blobs, tmp_path, difference):
    def fit(variant):
        settings = ALIKE[difference](variant)
        return NetClassifier(epochs=1, checkpoint=tmp_path / "progress", **settings).fit(*blobs)

    assert fit(0).history_ == fit(0).history_  # Even the seconds are equal, so it was resumed.
    with pytest.raises(OptionError, match="other data or settings"):
        fit(1)


def test_a_finished_fit_is_read_back_even_after_a_stop(blobs, tmp_path):
    net, stop = (
        NetClassifier(width=8, epochs=3, checkpoint=tmp_path / "progress"),
        threading.Event(),
    )
    expected = net.fit(*blobs).predict_proba(blobs[0])
    stop.set()
    with pacing.stopped_by(stop):
        np.testing.assert_array_equal(net.fit(*blobs).predict_proba(blobs[0]), expected)
