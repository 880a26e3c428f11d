import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

import wingspan
from wingspan.errors import OptionError
from wingspan.linear import (
    BasisClassifier,
    BasisRegressor,
    DecisionClassifier,
    GaussianClassifier,
    LeastSquaresClassifier,
    LeastSquaresRegressor,
    LogisticClassifier,
    MarginClassifier,
    Perceptron,
    PiecewiseClassifier,
    PiecewiseRegressor,
    ThresholdClassifier,
)
from wingspan.runtime import open_session

pytestmark = pytest.mark.filterwarnings("ignore:Perceptron had not converged")

PLAIN = [
    LeastSquaresRegressor(),
    LeastSquaresClassifier(),
    LogisticClassifier(),
    MarginClassifier(),
    Perceptron(max_iter=50),
    GaussianClassifier(),
    ThresholdClassifier(),
    BasisClassifier(),
    BasisRegressor("radial", n_centres=100, alpha=0.01),
    PiecewiseClassifier(),
    PiecewiseRegressor(),
    DecisionClassifier(),
]
VARIANTS = [
    LeastSquaresClassifier([0.1, 10], multi_class="ovo", probability=True),
    LeastSquaresClassifier([0.1, 10], multi_class="ovr"),
    LogisticClassifier(multi_class="ovr", l1_ratio=0.5),
    LogisticClassifier([0.1, 10], multi_class="ovo"),
    MarginClassifier(loss="squared_hinge", multi_class="joint", probability=True),
    MarginClassifier(loss="exponential", multi_class="ovo"),
    Perceptron(keep="average", multi_class="joint", max_iter=50, probability=True),
    GaussianClassifier("per-class", shrinkage=[0.1, 0.5]),
    GaussianClassifier("diagonal"),
    BasisClassifier("radial", n_centres=30),
    BasisRegressor(degree=3),
    PiecewiseClassifier(alpha=[0.1, 10], cv=2),
]
every = pytest.mark.parametrize("model", PLAIN + VARIANTS, ids=lambda m: "".join(repr(m).split()))
plain = pytest.mark.parametrize("model", PLAIN, ids=lambda model: type(model).__name__)
both = pytest.mark.parametrize("kind", [LogisticClassifier, LeastSquaresRegressor])


def table(rows=200, classes=2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 6))
    return x, (x[:, :classes] + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def answers(model, x):
    """What the graph is to give."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(x)
    if not is_classifier(model):
        return model.predict(x).reshape(x.shape[0], -1)
    scores = model.decision_function(x)
    return scores if scores.ndim == 2 else np.outer(scores, [-0.5, 0.5])


@plain
def test_passes_scikit_learns_checks(model):
    failed = {
        result["check_name"]: result["exception"]
        for result in check_estimator(model, on_fail=None)
        if result["status"] == "failed"
    }
    if isinstance(model, Perceptron):  # One large step is not the same as several small ones.
        failed = {name: why for name, why in failed.items() if "weight_equivalence" not in name}
    assert failed == {}


@every
@pytest.mark.parametrize("classes", [2, 4])
def test_containers_and_the_graph_give_the_same_answers(model, classes):
    x, y = table(classes=classes)
    x = np.float64(np.float32(x * (x > -0.5)))
    fitted = clone(model).fit(x, y)
    for convert in (np.asfortranarray, np.float32, pd.DataFrame, sparse.coo_matrix):
        found = answers(clone(model).fit(convert(x), y), convert(x))
        np.testing.assert_allclose(found, answers(fitted, x), atol=2e-4)

    graph, new = fitted.to_onnx(), np.vstack([x, 1e4 * x])
    onnx.checker.check_model(graph, full_check=True)
    [result] = open_session(graph.SerializeToString()).run(["y"], {"x": new})
    np.testing.assert_allclose(result, answers(fitted, new), rtol=1e-8, atol=1e-9, strict=True)


@every
def test_a_class_without_weight_is_never_predicted(model):
    if not is_classifier(model):
        pytest.skip("It has no classes.")
    x, y = table(classes=3)
    assert set(clone(model).fit(x, y, sample_weight=y != 1).predict(x)) == {0, 2}


@plain
def test_class_weight_multiplies_sample_weight(model):
    if "class_weight" not in model.get_params():
        pytest.skip("It has no class_weight.")
    x, y = table(classes=3)
    weight = 1.0 + np.arange(len(y)) % 3
    even = weight.sum() / 3 / np.bincount(y, weight)
    for given, factors in [("balanced", even), ({0: 5}, np.array([5, 1, 1]))]:
        found = clone(model).set_params(class_weight=given).fit(x, y, weight)
        expected = clone(model).fit(x, y, weight * factors[y])
        np.testing.assert_allclose(answers(found, x), answers(expected, x), atol=1e-8)


@both
def test_unsorted_and_repeated_sparse_entries_are_summed_and_left_alone(kind):
    x, y = table()
    columns = np.tile(np.arange(6)[::-1], 2 * len(x))
    data = np.tile(x[:, ::-1] / 2, 2).ravel()
    messy = sparse.csr_array((data.copy(), columns.copy(), np.arange(len(x) + 1) * 12))
    np.testing.assert_allclose(kind().fit(messy, y).coef_, kind().fit(x, y).coef_, atol=1e-8)
    np.testing.assert_array_equal(messy.indices, columns)
    np.testing.assert_array_equal(messy.data, data)


@plain
def test_concurrent_fits_agree_and_leave_arrays_and_blas_alone(model):
    x, y = table(rows=30_000 if type(model) in (LogisticClassifier, LeastSquaresRegressor) else 500)
    weight = np.ones(len(y))
    originals = [x.copy(), y.copy(), weight.copy()]

    def fit(_):
        return answers(clone(model).fit(x, y, weight), x[:20])

    with threadpool_limits(2, user_api="blas"):
        expected, before = fit(0), threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(fit, range(4)))
        assert threadpool_info() == before
    np.testing.assert_allclose(results, [expected] * 4, atol=1e-10)
    for array, original in zip([x, y, weight], originals, strict=True):
        np.testing.assert_array_equal(array, original)


@both
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_value_in_many_rows_is_refused(kind, classes, bad):
    x, y = table(rows=30_000, classes=classes)
    x[12_345, 5] = bad
    weight = np.ones(len(x))
    weight[12_345] = 0
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        kind().fit(x, y, weight)


@both
@pytest.mark.parametrize(
    "options", [{"alpha": -1}, {"alpha": []}, {"alpha": "big"}, {"alpha": np.nan}, {"n_jobs": 0}]
)
def test_bad_options_are_named(kind, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        kind(**options).fit(*table())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (LogisticClassifier, {"solver": "lbfgs"}),
        (LogisticClassifier, {"l1_ratio": 2}),
        (LogisticClassifier, {"l1_ratio": 1, "solver": "sgd"}),
        (LogisticClassifier, {"multi_class": "all"}),
        (LogisticClassifier, {"class_weight": {7: 1}}),
        (LogisticClassifier, {"class_weight": {0: -1}}),
        (MarginClassifier, {"loss": "log"}),
        (MarginClassifier, {"alpha": 0}),
        (Perceptron, {"keep": "best"}),
        (GaussianClassifier, {"priors": [0.5, 0.2]}),
        (GaussianClassifier, {"shrinkage": 2}),
        (ThresholdClassifier, {"feature": 6}),
        (BasisRegressor, {"degree": 40}),
        (PiecewiseRegressor, {"n_regions": 0}),
        (DecisionClassifier, {"costs": [1, 2]}),
        (DecisionClassifier, {"threshold": "best"}),
    ],
)
def test_each_estimators_own_bad_options_are_named(kind, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        kind(**options).fit(*table())


@pytest.mark.skipif(
    sys.platform != "linux", reason="The user's cache folder is set in Linux's way."
)
@pytest.mark.parametrize("has_cache", [True, False])
def test_compiled_code_runs_where_the_package_cannot_be_written(tmp_path, has_cache):
    package = tmp_path / "wingspan" / "linear"
    package.mkdir(parents=True)
    for name in ("_kernels.py", "_types.py"):
        shutil.copy(Path(wingspan.__path__[0], "linear", name), package)
    for folder in (package, package.parent):
        (folder / "__init__.py").touch()
    for name in ("compiling.py", "pacing.py", "errors.py", "keywords.py"):
        shutil.copy(Path(wingspan.__path__[0], name), package.parent)
    (package / "__pycache__").touch()  # Unlike permissions, a file in the way also stops root.
    if not has_cache:
        (tmp_path / "cache").touch()
    script = (
        "import numpy as np; from wingspan.linear._kernels import largest_ratio as f;"
        "f(np.ones(1), np.ones(1)); print(len(f.stats.cache_hits))"
    )
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    env.pop("NUMBA_CACHE_DIR", None)
    hits = [subprocess.check_output([sys.executable, "-c", script], env=env) for _ in range(2)]
    assert list(map(int, hits)) == [0, 1 if has_cache else 0]
