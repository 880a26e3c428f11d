"""Every solver ends with a usable model once it is stopped or its time is up."""

import threading
import time

import numpy as np
import pytest
from numba.core import event
from scipy import sparse
from sklearn.base import clone, is_classifier

from wingspan import pacing
from wingspan.errors import OptionError
from wingspan.linear import (
    BasisClassifier,
    GaussianClassifier,
    LeastSquaresClassifier,
    LeastSquaresRegressor,
    LogisticClassifier,
    MarginClassifier,
    Perceptron,
    PiecewiseClassifier,
    ThresholdClassifier,
)
from wingspan.runtime import open_session

pytestmark = pytest.mark.filterwarnings("error")

ALPHAS = [100, 1, 0.01]
MODELS = [
    LogisticClassifier(ALPHAS),
    LogisticClassifier(ALPHAS, multi_class="ovr"),
    LogisticClassifier(ALPHAS, l1_ratio=1),
    LogisticClassifier(solver="sgd"),
    LeastSquaresClassifier(ALPHAS, probability=True, cv=3),
    LeastSquaresRegressor(ALPHAS, cv=3),
    MarginClassifier(ALPHAS, probability=True),
    Perceptron(keep="average", multi_class="joint", probability=True),
    GaussianClassifier("per-class", shrinkage=[0.1, 0.5]),
    ThresholdClassifier(),
    BasisClassifier("radial", alpha=ALPHAS, n_centres=20),
    PiecewiseClassifier(alpha=ALPHAS),
]


def blobs(classes, rows, columns=6):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    return rng.normal(size=(classes, columns))[y] + 0.5 * rng.normal(size=(rows, columns)), y


class StopsAfter(threading.Event):
    """A stop that comes at a given check, so that no test depends on the machine's speed."""

    def __init__(self, checks):
        super().__init__()
        self.left = checks

    def is_set(self):
        self.left -= 1
        return self.left < 0


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(pacing, "_STOP_GRACE_SECONDS", 0)
    monkeypatch.setattr(pacing, "_LEAST_WORK_SECONDS", 0)


def assert_usable(model, x):
    answers = (model.predict_proba if is_classifier(model) else model.predict)(x)
    assert np.isfinite(answers).all()
    [got] = open_session(model.to_onnx().SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(got, answers.reshape(len(x), -1), atol=1e-9)


@pytest.mark.usefixtures("no_grace")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: "".join(repr(model).split()))
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_stop_at_any_point_soon_leaves_a_usable_model(model, convert):
    x, y = blobs(12, 240)
    for checks in (0, 3, 10, 40, 150):
        with pacing.stopped_by(stop := StopsAfter(checks)):
            fitted = clone(model).fit(convert(x), y)
        assert stop.left > -80  # Each phase that is left asks a few times, and does no more.
        assert_usable(fitted, x[:20])


@pytest.mark.usefixtures("no_grace")
def test_an_unfinished_search_takes_the_median_penalty():
    model = LogisticClassifier(ALPHAS, max_seconds=0).fit(*blobs(3, 90))
    assert (model.alpha_, model.converged_) == (1, False)
    assert np.isnan(model.cv_losses_).all()


def test_time_to_spare_changes_nothing():
    x, y = blobs(3, 90)
    timed, free = (LogisticClassifier(ALPHAS, max_seconds=s).fit(x, y) for s in (1000, None))
    np.testing.assert_array_equal(timed.coef_, free.coef_)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_two_thousand_classes_keep_to_the_limit(n_jobs):
    """Without the limit, this takes many minutes."""
    x, y = blobs(2000, 10_000)
    LogisticClassifier(n_jobs=n_jobs).fit(*blobs(3, 90))  # Compiling is not counted.
    start = time.monotonic()
    model = LogisticClassifier(ALPHAS, max_seconds=0.5, n_jobs=n_jobs).fit(x, y)
    assert time.monotonic() - start < 20
    assert not model.converged_


def test_a_wide_problem_under_a_limit_iterates_to_the_same_answer(monkeypatch):
    x, y = blobs(3, 60, columns=100)
    expected = LeastSquaresRegressor().fit(x, y).coef_
    monkeypatch.setattr("wingspan.linear._ridge.MAX_CELLS", 100)
    found = LeastSquaresRegressor(max_seconds=1000).fit(x, y).coef_
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("covariance", ["per-class", "diagonal"])
def test_a_gaussian_graph_has_few_nodes_for_many_classes(covariance):
    x, y = blobs(300, 1800)
    model = GaussianClassifier(covariance, shrinkage=0.1).fit(x, y)
    assert len(model.to_onnx().graph.node) < 120
    assert_usable(model, x[:20])


@pytest.mark.parametrize("kind", [LogisticClassifier, GaussianClassifier, PiecewiseClassifier])
def test_a_graph_over_two_gibibytes_is_refused_before_training(kind):
    with pytest.raises(OptionError, match="2 GiB"):
        kind().fit(sparse.eye_array(2000, 300_000, format="csr"), np.arange(2000) // 2)


def test_too_many_pairs_of_classes_are_refused():
    with pytest.raises(OptionError, match="ovr"):
        MarginClassifier(multi_class="ovo").fit(*blobs(600, 1200))


def test_compiling_uses_up_no_time_limit():
    with pacing.time_limit(0.3):
        before = pacing.discounted()
        with event.trigger_event("numba:compiler_lock"), event.trigger_event("numba:compiler_lock"):
            time.sleep(0.6)
        assert 0 < pacing.seconds_left() <= 0.3
        assert 0.6 <= pacing.discounted() - before < 1.2  # The inner one is not counted again.
