import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics as sk

from wingspan.evaluation.dependence import Dependence
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import Scorer
from wingspan.tasks import Classification, Regression


def scorer(y, weights=None, positive=None, **dependence):
    if y.ndim == 1:
        task = Classification(["y"], list("abcd"[: max(2, y.max() + 1)]), positive=positive)
    else:
        task = Regression(list("abc"[: y.shape[1]]), [""] * y.shape[1], [0] * y.shape[1])
    return Scorer(task, y, Bootstrap(Dependence(len(y), **dependence).units(), weights))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (4, None)])
def test_classification_matches_scikit_learn(classes, positive, weighted):
    rng = np.random.default_rng(0)
    y = rng.integers(0, classes, 300)
    proba = softmax((np.eye(classes)[y] + rng.normal(size=(300, classes))).round(), axis=1)
    said, weights = proba.argmax(axis=1), rng.uniform(0, 3, 300) if weighted else None
    w = {"sample_weight": weights}
    how = {"average": "macro"} if positive is None else {"pos_label": positive}
    expected = {
        "accuracy": sk.accuracy_score(y, said, **w),
        "balanced_accuracy": sk.balanced_accuracy_score(y, said, **w),
        "precision": sk.precision_score(y, said, **how, **w),
        "recall": sk.recall_score(y, said, **how, **w),
        "f1": sk.f1_score(y, said, **how, **w),
        "roc_auc": sk.roc_auc_score(
            y, proba if classes > 2 else proba[:, 1], multi_class="ovr", **w
        ),
        "log_loss": sk.log_loss(y, proba, **w),
    }
    scoring = scorer(y, weights, positive)
    got = scoring.metrics(proba)
    assert {name: m["value"] for name, m in got.items()} == pytest.approx(expected)
    assert all(m["low"] < m["value"] < m["high"] for m in got.values())
    matrix = scoring.details(proba)["confusion"]
    scaled = None if weights is None else weights / weights.mean()
    np.testing.assert_allclose(matrix["counts"], sk.confusion_matrix(y, said, sample_weight=scaled))
    assert (np.array(matrix["low"]) <= matrix["counts"]).all()
    assert (np.array(matrix["high"]) > matrix["counts"]).all()


@pytest.mark.parametrize("targets", [1, 3])
def test_regression_matches_scikit_learn(targets):
    rng = np.random.default_rng(0)
    y = 1e9 + rng.normal(size=(200, targets))
    predicted, weights = y + rng.normal(0, 0.5, y.shape), rng.uniform(0, 3, 200)
    got = scorer(y, weights).metrics(predicted)
    for name, metric in [
        ("rmse", sk.root_mean_squared_error),
        ("mae", sk.mean_absolute_error),
        ("r2", sk.r2_score),
    ]:
        assert got[name]["value"] == pytest.approx(metric(y, predicted, sample_weight=weights))


def test_intervals_cover_the_truth():
    rng = np.random.default_rng(0)
    truth = {"accuracy": stats.norm.cdf(1), "roc_auc": stats.norm.cdf(2**0.5)}
    covered = dict.fromkeys(truth, 0)
    for _ in range(200):
        y = rng.integers(0, 2, 100)
        got = scorer(y, positive=1).metrics(
            softmax(np.outer(rng.normal(2 * y - 1), [0, 2]), axis=1)
        )
        for name, value in truth.items():
            covered[name] += got[name]["low"] <= value <= got[name]["high"]
    assert all(182 <= count <= 199 for count in covered.values()), covered


@pytest.mark.parametrize("role", ["groups", "times"])
def test_dependent_rows_are_resampled_together(role):
    rng = np.random.default_rng(0)
    block, covered = np.repeat(np.arange(12), 30), 0
    for _ in range(150):
        errors = rng.uniform(1, 3, 12)[block] + rng.normal(0, 0.1, 360)
        mae = scorer(np.zeros((360, 1)), **{role: block}).metrics(errors[:, None])["mae"]
        covered += mae["low"] <= 2 <= mae["high"]
    assert covered >= 135


def test_a_perfect_score_still_has_an_interval():
    y = np.arange(20) % 2
    got = scorer(y, positive=1).metrics(np.eye(2)[y] * 0.8 + 0.1)
    assert got["accuracy"]["low"] == pytest.approx(
        stats.binomtest(20, 20).proportion_ci(method="wilson").low
    )
    assert all(got[name]["low"] < 0.9 for name in ("precision", "recall", "f1", "roc_auc"))


def test_undefined_metrics_are_left_out():
    assert "roc_auc" not in scorer(np.zeros(5, int), positive=1).metrics(np.full((5, 2), 0.5))
    assert set(scorer(np.ones((1, 1))).metrics(np.zeros((1, 1)))) == {"rmse", "mae"}
