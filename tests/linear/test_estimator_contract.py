from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pandas as pd
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

from wingspan.errors import OptionError
from wingspan.linear import LeastSquaresRegressor, LogisticClassifier
from wingspan.runtime import open_session

both = pytest.mark.parametrize("kind", [LogisticClassifier, LeastSquaresRegressor])


def table(rows=200, classes=2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 6))
    return x, (x[:, :classes] + rng.gumbel(size=(rows, classes))).argmax(axis=1)


@both
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@both
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "convert", [np.asfortranarray, np.float32, pd.DataFrame, sparse.csr_array, sparse.coo_matrix]
)
def test_containers_give_the_same_model(kind, classes, convert):
    x, y = table(classes=classes)
    np.testing.assert_allclose(kind().fit(convert(x), y).coef_, kind().fit(x, y).coef_, atol=1e-5)


@both
def test_unsorted_and_repeated_sparse_entries_are_summed_and_left_alone(kind):
    x, y = table()
    columns = np.tile(np.arange(6)[::-1], 2 * len(x))
    data = np.tile(x[:, ::-1] / 2, 2).ravel()
    messy = sparse.csr_array((data.copy(), columns.copy(), np.arange(len(x) + 1) * 12))
    np.testing.assert_allclose(kind().fit(messy, y).coef_, kind().fit(x, y).coef_, atol=1e-8)
    np.testing.assert_array_equal(messy.indices, columns)
    np.testing.assert_array_equal(messy.data, data)


@pytest.mark.parametrize(
    ("kind", "outputs"),
    [
        (LogisticClassifier, 2),
        (LogisticClassifier, 4),
        (LeastSquaresRegressor, 1),
        (LeastSquaresRegressor, 3),
    ],
)
def test_onnx_graph_matches_the_estimator(kind, outputs):
    x, y = table(classes=outputs)
    model = kind().fit(x, y if kind is LogisticClassifier else x[:, :outputs].squeeze() ** 3)
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    new = np.vstack([x, 1e4 * x])
    (result,) = open_session(graph.SerializeToString()).run(["y"], {"x": new})
    expected = getattr(model, "predict_proba", model.predict)(new).reshape(len(new), outputs)
    np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12)


@both
def test_concurrent_fits_agree_and_leave_arrays_and_blas_alone(kind):
    x, y = table(rows=30_000)
    original = x.copy()
    with threadpool_limits(2, user_api="blas"):
        expected = kind().fit(x, y).coef_
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda _: kind().fit(x, y).coef_, range(8)))
        assert threadpool_info() == before
    for result in results:
        np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(x, original)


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
