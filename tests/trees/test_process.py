"""The learners keep to a stop, and work in forked children and on bare machines."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone

from wingspan import pacing
from wingspan.dense import DenseRegressor
from wingspan.errors import OptionError
from wingspan.linear import LeastSquaresRegressor
from wingspan.trees import ForestRegressor, TreesClassifier, TreesRegressor

DATA = """
import numpy as np
x = np.random.default_rng(0).normal(size=(6000, 30))
y = x[:, 0] > 0
"""


def run(script):
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, "-W", "ignore", "-c", DATA + script]
    return subprocess.check_output(command, text=True, timeout=120, env=env)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can fork safely.")
def test_a_forked_child_fits_after_its_parent_has():
    script = """
import os, signal
from wingspan.linear import LogisticClassifier
from wingspan.trees import TreesClassifier

def fit():
    models = TreesClassifier(n_estimators=3, n_jobs=2), LogisticClassifier([1, 10], n_jobs=2)
    return all(model.fit(x, y).score(x, y) > 0.9 and model.to_onnx() for model in models)

fit()
if not os.fork():
    signal.alarm(30)
    os._exit(0 if fit() else 1)
print(os.wait()[1])
"""
    assert run(script).strip() == "0"


def test_without_openmp_forests_work_and_boosting_names_the_remedy():
    script = """
import sys

class NoOpenMP:
    def find_spec(self, name, *_):
        if name == "lightgbm":
            raise OSError("libgomp.so.1: cannot open shared object file")

sys.meta_path.insert(0, NoOpenMP())
from wingspan import WingspanError
from wingspan.trees import ForestClassifier, TreesClassifier

assert ForestClassifier(n_estimators=2).fit(x, y).score(x, y) > 0.9
try:
    TreesClassifier().fit(x, y)
except WingspanError as error:
    print(error)
"""
    assert "apt-get install libgomp1" in run(script)


def test_a_stop_ends_each_learner_at_its_first_step():
    x, stop = np.random.default_rng(0).normal(size=(500, 3)), threading.Event()
    stop.set()
    with pacing.stopped_by(stop):
        trees, forest, dense = (
            kind().fit(x, x) for kind in (TreesRegressor, ForestRegressor, DenseRegressor)
        )
    assert (trees.n_estimators_, len(forest.trees_), len(dense.history_)) == (1, 1, 1)
    np.testing.assert_allclose(trees.predict(x)[:, 2], x[:, 2].mean())


def test_rounds_that_many_classes_would_make_too_slow_are_refused():
    x, y = np.random.default_rng(0).normal(size=(20_000, 20)), np.arange(20_000) % 2000
    with pytest.raises(OptionError, match="2,000 classes"):
        TreesClassifier(max_seconds=10, n_jobs=1).fit(x, y)


@pytest.mark.parametrize(
    "model",
    [
        ForestRegressor(n_estimators=1),
        TreesRegressor(n_estimators=1),
        DenseRegressor(width=4, epochs=1),
        LeastSquaresRegressor(),
    ],
)
def test_overlapping_fits_leave_the_warning_filters_alone(model):
    """scikit-learn swaps the filters while it converts X, and here the first in is first out."""
    x = np.random.default_rng(0).normal(size=(50, 2))
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    class Slow:
        def __init__(self, arrived, may_leave):
            self.arrived, self.may_leave = arrived, may_leave

        def __array__(self, *_, **__):
            self.arrived.set()
            assert self.may_leave.wait(30)
            return x

    clone(model).fit(x, x[:, 0])  # Importing a library may add filters of its own.
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(clone(model).fit, Slow(first_is_in, second_is_in), x[:, 0])
        assert first_is_in.wait(30)
        second = pool.submit(clone(model).fit, Slow(second_is_in, first_is_out), x[:, 0])
        first.result()
        first_is_out.set()
        second.result()
    assert warnings.filters == before
