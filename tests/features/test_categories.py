import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

import wingspan
from wingspan.runtime import open_session

LEVELS = ["ash", "beech", "cedar", "damson", "elm"]
LEARNERS = [
    ("linear", "LogisticClassifier", {}),
    ("linear", "LeastSquaresRegressor", {}),
    ("linear", "GaussianClassifier", {}),
    ("trees", "TreesClassifier", {}),
    ("trees", "ForestRegressor", {"n_estimators": 20}),
    ("dense", "DenseClassifier", {"width": 16, "epochs": 60}),
    ("nets", "NetClassifier", {"architecture": "mlp", "epochs": 30}),
]


@pytest.mark.parametrize(("package", "name", "settings"), LEARNERS)
def test_a_learner_takes_pandas_categories(package, name, settings):
    if package == "nets":
        pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    codes, size = rng.integers(0, 5, 400), rng.normal(size=400)
    X = pd.DataFrame({"size": size, "tree": pd.Categorical.from_codes(codes, LEVELS)})
    y = codes % 2  # The order of the levels does not help.
    learner = getattr(getattr(wingspan, package), name)(**settings).fit(X, y)
    assert learner.score(X, y) > 0.95
    assert (learner.n_features_in_, list(learner.feature_names_in_)) == (2, ["size", "tree"])
    answer = learner.predict_proba if is_classifier(learner) else learner.predict

    # Levels are matched by name, whatever their order or type in the new frame.
    for dtype in (pd.CategoricalDtype(LEVELS[::-1]), str):
        np.testing.assert_allclose(
            answer(X.astype({"tree": str}).astype({"tree": dtype})), answer(X)
        )
    new, missing = answer(pd.DataFrame({"size": [0.0, 0.0], "tree": ["fig", None]}))
    np.testing.assert_allclose(new, missing)

    session = open_session(learner.to_onnx().SerializeToString())
    [found] = session.run(["y"], {"x": np.array([[size[0], codes[0]], [0, np.nan]])})
    np.testing.assert_allclose(found.ravel(), np.ravel([answer(X)[0], missing]), atol=1e-4)
