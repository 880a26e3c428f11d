"""The candidates for smooth targets, and for columns of many levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import wingspan
from wingspan.features import fourier
from wingspan.features.level_effects import LevelEffects
from wingspan.runtime import open_session
from wingspan.tasks.regression import Regression
from wingspan.workflow.candidates import choose_candidates
from wingspan.workflow.candidates.base import Context
from wingspan.workflow.dataset import outer_folds
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job

TASK = Regression(columns=["y"], units=[""])


def test_the_evidence_and_its_gradient_are_those_of_a_gaussian_process():
    z = np.random.default_rng(0).normal(size=(30, 3))
    y, start = np.sin(z[:, :1]), np.array([0.1, -0.3, -1, -2])

    def ours(logs):
        return fourier._evidence(z * np.exp(logs[:3]), y, np.exp(logs[3]))

    def theirs(logs):
        kernel = Matern(np.exp(-logs[:3]), nu=2.5)
        variance = (y.T @ np.linalg.solve(kernel(z) + np.exp(logs[3]) * np.eye(30), y)).item() / 30
        process = GaussianProcessRegressor(
            variance * kernel, alpha=variance * np.exp(logs[3]), optimizer=None
        )
        return -process.fit(z, y).log_marginal_likelihood_value_

    assert ours(start)[0] - ours(0 * start)[0] == pytest.approx(theirs(start) - theirs(0 * start))
    np.testing.assert_allclose(ours(start)[1], optimize.approx_fprime(start, theirs), atol=1e-4)


def test_waves_find_a_smooth_function_of_two_columns_among_ten():
    x = np.random.default_rng(0).normal(size=(1300, 10))
    y = np.sin(2 * x[:, 0]) * np.cos(x[:, 1])
    errors = {
        name: np.std(wingspan.fit(x[:300], y[:300], model=name).predict(x[300:]) - y[300:])
        for name in ("fourier", "radial-basis")
    }
    assert errors["fourier"] < 0.25 * errors["radial-basis"]


def ratings(rows, seed):
    """Tastes of rank two, with ids that are large and have no order."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    tastes, ids = fixed.normal(size=(2, 80, 2)), fixed.choice(10**12, (2, 80), replace=False)
    users, items = rng.integers(80, size=(2, rows))
    truth = (tastes[0, users] * tastes[1, items]).sum(axis=1) + tastes[1, items, 0]
    columns = {"user_id": ids[0, users], "item_id": ids[1, items]}
    return pd.DataFrame(columns | {"rating": truth + rng.normal(0, 0.3, rows)})


def test_crossed_ids_are_factorised_by_default():
    model, new = wingspan.fit(ratings(3000, 1), "rating", budget=6), ratings(1000, 2)
    error = np.std(model.predict(new) - new.rating)
    assert error < 0.45  # The noise is 0.3, and the best sum of two effects leaves 1.3.
    assert 0.9 * error < model.summary["score"] < 1.5 * error  # A fold has fewer rows to factorise.
    strangers = new[:5].assign(user_id=10**16)
    assert np.abs(model.predict(strangers, allow_drift=True)).max() < 5
    assert "groups" not in [finding["code"] for finding in model.summary["findings"]]


def test_a_row_does_not_see_its_own_target_through_its_level():
    rng = np.random.default_rng(0)
    x, y = rng.integers(200, size=(1000, 2)).astype(float), rng.normal(size=(1000, 1))
    y += np.sin(x[:, :1])
    step = LevelEffects(["category"] * 2, TASK, [0, 1], True, np.arange(1000) % 5)
    noise = y[:, 0] - np.sin(x[:, 0])
    assert abs(np.corrcoef(step.fit_transform(x, y)[:, -1], noise)[0, 1]) < 0.08
    assert np.corrcoef(step.transform(x)[:, -1], noise)[0, 1] > 0.16


@pytest.mark.parametrize("levels", [0, 1, 2, 7, 8])
def test_the_graph_finds_each_level_and_holds_no_rare_one(levels):
    rng, common = np.random.default_rng(0), np.arange(levels).repeat(3) * 10.0 - 20
    x = np.append(common, [12345, 12345, 54321, np.nan])
    x = np.column_stack([x, rng.permutation(x)])
    step = LevelEffects(["number"] * 2, TASK, [0, 1], True, np.zeros(len(x)))
    graph = step.fit(x, rng.normal(size=(len(x), 1))).to_onnx().SerializeToString()
    new = np.vstack([x, [[-99, 1e300], [5, -20]]])
    np.testing.assert_allclose(open_session(graph).run(None, {"x": new})[0], step.transform(new))
    assert np.float64(12345).tobytes() not in graph


def test_a_reading_that_recurs_gets_an_effect_of_its_own():
    rng = np.random.default_rng(0)
    readings, effects = rng.normal(size=(2, 400))
    day, x = rng.integers(400, size=4000), rng.normal(size=4000)
    frame, options = (
        pd.DataFrame({"pressure": readings[day], "x": x}),
        Options(target=["y"], split="random"),
    )

    def losses(y):
        problem = prepare(frame.assign(y=y), options)
        runner = FoldRunner(problem, options, outer_folds(problem, 0))
        found = choose_candidates(Context(problem, options, None, 0, None))
        trees = [each for each in found if each.name in ("trees", "trees, value effects")]
        results = (runner.perform(Job(each, 0, 100)) for each in trees)
        return [np.std(each.predicted[:, 0] - y[runner.folds[0][1]]) for each in results]

    plain, with_effects = losses(effects[day] + x)
    assert with_effects < 0.4 < 0.6 < plain
    assert len(losses(np.sin(readings[day]) + x)) == 1
