import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from wingspan import AutoClassifier, AutoRegressor


@pytest.mark.parametrize(
    "estimator", [AutoClassifier(model="gaussian"), AutoRegressor(model="least-squares")], ids=repr
)
def test_the_estimator_checks_pass(estimator):
    """`benchmarks/estimator_checks.py` runs them on the whole search, which takes minutes."""
    results = check_estimator(estimator)
    assert sum(each["status"] == "passed" for each in results) > 45


def test_a_frame_goes_through_scikit_learns_tools(make_shop):
    frame = make_shop(200).astype({"city": "category"})
    X, y = frame[["day", "price", "stock", "city"]], frame["bought"]
    assert cross_val_score(AutoClassifier(model="logistic"), X, y, cv=2).min() > 0.8

    fitted = AutoClassifier(budget=2).fit(X, y)
    assert fitted.model_.content.task.columns == ["bought"]
    assert fitted.predict(X).tolist() == fitted.model_.predict(X).tolist()
    shuffled = permutation_importance(fitted, X, y, n_repeats=2, random_state=0)
    assert X.columns[shuffled.importances_mean.argmax()] == "price"
    curve = partial_dependence(fitted, X, ["price"], grid_resolution=3)["average"][0]
    assert curve[0] < 0.3 < 0.7 < curve[-1]
    levels = partial_dependence(fitted, X, ["city"], categorical_features=["city"])
    assert levels["grid_values"][0][levels["average"].argmax()] == "Köln"


def test_a_regressor_in_a_pipeline_with_a_column_called_y():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["x", "y"])
    target = (X.x + 2 * X.y).to_numpy()
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, AutoRegressor(model="least-squares")).fit(X, target)
    assert pipeline.score(X, target) > 0.99
    low, high = pipeline[-1].predict_interval(scaler.transform(X))
    assert np.mean((low <= target) & (target <= high)) > 0.8


def test_a_regressors_intervals_are_those_of_its_model():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(600, 2))
    fitted = AutoRegressor(model="least-squares").fit(
        X, X[:, 0] + X[:, 1] ** 3 * rng.normal(size=600)
    )
    low, high = fitted.predict_interval(X)
    np.testing.assert_allclose([low, high], fitted.model_.predict_interval(X))
    assert (high - low)[X[:, 1] > 0.8].mean() > 2 * (high - low)[X[:, 1] < 0.2].mean()


def test_probabilities_are_in_the_order_of_the_classes():
    X = np.random.default_rng(0).normal(size=(90, 1)) + 9 * (np.arange(90) % 3)[:, None]
    y = np.array(["9", "10", "8"])[np.arange(90) % 3]
    fitted = AutoClassifier(model="logistic").fit(X, y, group=np.arange(90) // 6)
    assert fitted.classes_.tolist() == ["10", "8", "9"]
    assert fitted.classes_[fitted.predict_proba(X).argmax(axis=1)].tolist() == y.tolist()
    assert fitted.predict(X).tolist() == y.tolist()
    assert fitted.model_.summary["split"]["by"] == "group"


def test_a_series_of_texts():
    texts = pd.Series([f"the {word} number {i}" for i in range(30) for word in ("card", "fee")])
    model = AutoClassifier(model="logistic").fit(texts, ["card", "fee"] * 30)
    assert model.predict(["my fee", "my card"]).tolist() == ["fee", "card"]
