"""The search on tables: what it picks, and that its score holds."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import wingspan
from wingspan.dense import DenseClassifier
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import Scorer
from wingspan.evaluation.selection import corrected, losses
from wingspan.evaluation.splits import make_folds
from wingspan.tasks import Classification
from wingspan.trees import ForestClassifier, TreesClassifier
from wingspan.workflow.candidates import choose_candidates
from wingspan.workflow.candidates.base import Candidate, Context
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare
from wingspan.workflow.search.fold_runner import FoldRunner
from wingspan.workflow.search.jobs import Job
from wingspan.workflow.search.training import Fitted
from wingspan.workflow.search.trials import Trial
from wingspan.workflow.select.ensemble import OutOfFold
from wingspan.workflow.select.leaderboard import Contender, _Board

BINARY = Classification(["y"], ["no", "yes"], positive=1)


def fit(data, **options):
    return wingspan.fit(data, **{"jobs": 1, "budget": 1000, **options})


def codes(model):
    return [finding["code"] for finding in model.summary["findings"]]


def seen(y, predictions):
    options = Options()
    problem = prepare((np.random.default_rng(9).normal(size=(len(y), 1)), y), options)
    folds = make_folds(problem.dependence, None, 5, 0)
    return OutOfFold(FoldRunner(problem, options, folds), np.arange(len(y)), np.array(predictions))


def test_the_blend_finds_the_likeliest_weights_and_so_calibrates():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3, 20_000, 3))
    y = np.argmax(0.5 * scores[0] + 1.5 * scores[1] + rng.gumbel(size=(20_000, 3)), axis=1)
    members = seen(y, softmax(scores, axis=2))

    def loss(weights):
        return -log_softmax(np.tensordot(weights, scores, 1), axis=1)[np.arange(len(y)), y].mean()

    best = minimize(loss, [0.3] * 3, bounds=[(0, None)] * 3).x
    np.testing.assert_allclose(members.learn().weights, best, atol=0.02)
    np.testing.assert_allclose(best, [0.5, 1.5, 0], atol=0.05)


def test_the_blend_of_values_is_least_squares():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 5000, 1))
    y = (0.3 * values[0] + 0.7 * values[2] + rng.normal(0, 0.1, (5000, 1))).ravel()
    np.testing.assert_allclose(seen(y, values).learn().weights, [0.3, 0, 0.7], atol=0.01)


def test_the_best_of_many_guessers_is_corrected_to_chance():
    rng, naive, honest = np.random.default_rng(0), [], []
    for _ in range(12):
        y = rng.integers(0, 2, 100)
        scorer = Scorer(BINARY, y, Bootstrap(np.arange(100), None))
        guessers = [(np.eye(2)[rng.integers(0, 2, 100)] * 0.8 + 0.1, None) for _ in range(30)]
        resampled = np.array([losses(scorer, each, "accuracy") for each in guessers])
        naive.append(-resampled[:, 0].min())
        honest.append(corrected(scorer, guessers.__getitem__, resampled)["accuracy"].values[0])
    assert np.mean(naive) > 0.58
    assert np.mean(honest) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("learner", [TreesClassifier(n_jobs=1), DenseClassifier(width=16)], ids=str)
def test_a_half_that_is_scored_has_no_say_in_when_to_stop(learner):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 300, 4))
    y = (x[..., 0] + rng.logistic(size=(3, 300)) > 0).astype(int)
    answers = []
    for other in (y[2], 1 - y[2]):
        learner.fit(x[0], y[0], watch=[(x[1], y[1], None), (x[2], other, None)])
        answers.append([learner.stopped_by(part).predict_proba(x[2]) for part in (0, 1)])
    np.testing.assert_array_equal(answers[0][0], answers[1][0])
    assert not np.array_equal(answers[0][1], answers[1][1])


def curved(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, rng.random(rows) < expit(2 * x[:, 0] + 3 * (np.abs(x[:, 1]) > 0.7) - 1.5)


def test_the_interval_holds_on_new_rows_and_cores_change_nothing():
    (x, y), one, two = curved(20_000, 1), fit(curved(250, 0)), fit(curved(250, 0), jobs=2)
    summary, (low, high) = one.summary, one.summary["interval"]
    assert low < log_loss(y, one.predict_proba(x)) < high < summary["baseline"]
    assert summary["score"] >= summary["leaderboard"][0]["score"] - 1e-3
    assert {"logistic", "trees", "forest", "dense"} <= {e["model"] for e in summary["leaderboard"]}
    assert any(entry["dropped"] for entry in summary["leaderboard"])
    assert {entry["folds"] for entry in summary["leaderboard"]} == {5}  # There was time for all.
    assert codes(one) == []
    assert one.content.graph == two.content.graph


@pytest.mark.parametrize(("excess", "winner"), [(0.004, "ensemble"), (0.5, "single")])
def test_a_single_candidate_must_beat_the_ensemble_beyond_noise(excess, winner):
    rng = np.random.default_rng(0)
    y, errors = rng.normal(size=300), rng.normal(size=(2, 300, 1))
    errors *= np.array([1, 1 + excess])[:, None, None] / np.sqrt(np.mean(errors**2, 1))[:, None]
    runner, trials = seen(y, [y]).runner, [Trial(Candidate(name, print)) for name in "ab"]
    rows = np.concatenate([valid for _, valid in runner.folds])
    field = [
        Contender(name, members, 5, y[rows, None] + error)
        for name, members, error in zip(
            ["single", "ensemble"], [trials[:1], trials], errors, strict=True
        )
    ]
    board = _Board(runner, 5, "rmse")
    assert board.order(field) == field
    assert board.with_ensemble_first(field)[0].name == winner


def test_trees_of_all_rows_count_as_much_as_those_of_the_folds(monkeypatch):
    fitted, export = [], Fitted.export
    monkeypatch.setattr(Fitted, "export", lambda self: fitted.append(self) or export(self))
    x = np.random.default_rng(0).normal(size=(150, 2))
    monkeypatch.setattr(
        "wingspan.workflow.fitting.choose_candidates",
        lambda context: [c for c in choose_candidates(context) if c.racing.stays],
    )
    model = fit((x, 5.0 * (x > 0).all(axis=1) + x[:, 0] + 100))
    *folds, final = (each.apply(x)[:, 0] for each in fitted if each.candidate.name == "trees")
    assert len(folds) == 5
    raw = model.raw_outputs({"x": x})[:, 0]
    # The linear member and the constant take up the last three weights.
    weights = np.linalg.lstsq(np.column_stack([final, *folds, x, np.ones(150)]), raw)[0]
    expected = model.summary["members"]["trees"] * np.array([0.5, 0.1, 0.1, 0.1, 0.1, 0.1])
    np.testing.assert_allclose(weights[:6], expected, atol=1e-6)


def test_the_simplest_model_is_picked_if_it_is_as_good():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 3))
    data = x, x @ [1, 2, 3] + 0.45 * x[:, 0] ** 2 + rng.normal(0, 1, 90)
    usual, simplest = fit(data).summary, fit(data, simplest=True).summary
    assert usual["simpler"] == simplest["model"] == "least-squares"
    assert simplest["simpler"] is None


def test_a_failing_candidate_is_shown_and_the_rest_go_on(monkeypatch):
    monkeypatch.setattr(ForestClassifier, "fit", lambda *_: 1 / 0)
    summary = fit(curved(80, 0)).summary
    assert summary["failures"] == {"forest": "ZeroDivisionError: division by zero"}
    assert "forest" not in [entry["model"] for entry in summary["leaderboard"]]


def test_shuffled_labels_show_no_signal():
    x, y = curved(90, 0)
    model = fit((x, np.random.default_rng(0).permutation(y)))
    assert codes(model) == ["no-signal"]
    assert model.summary["interval"][0] < model.summary["baseline"] < model.summary["interval"][1]


def test_a_few_confident_mistakes_do_not_hide_a_clear_signal(shop):
    model = fit(shop, target="bought", model="logistic")
    assert model.summary["interval"][1] > model.summary["baseline"]
    assert codes(model) == []


def test_a_model_that_memorises_is_overfit():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(80, 100)), rng.normal(size=80)
    assert "overfit" in codes(fit(data, model="least-squares", set={"alpha": 1e-3}))
    assert "overfit" not in codes(fit(data, model="forest", set={"n_estimators": 10}))


def test_test_rows_that_were_trained_on_are_found(make_shop):
    train, new = (make_shop(200, seed).drop(columns="spend") for seed in (0, 1))
    options = {"target": "bought", "model": "logistic"}
    assert codes(fit(train, test=new, **options)) == []
    new.iloc[:20] = train.iloc[:20]
    [finding] = fit(train, test=new, **options).summary["findings"]
    assert finding["code"] == "train-test-overlap"
    assert "20 test examples" in finding["message"]


def test_in_time_order_the_ensemble_is_scored_by_weights_from_earlier_rows():
    rng = np.random.default_rng(0)
    y, options = rng.normal(size=2000), Options(time=np.arange(2000))
    problem = prepare((rng.normal(size=(2000, 1)), y), options)
    members = np.array([y + rng.normal(0, 0.1, 2000), y + rng.normal(0, 0.3, 2000), 0 * y])[
        ..., None
    ]
    blend = OutOfFold(FoldRunner(problem, options, []), np.arange(2000), members)
    before = blend.cross_fit()
    assert np.std(before[:, 0] - y) < 0.105
    problem.y[1000:] = 0
    np.testing.assert_array_equal(blend.cross_fit()[:1500], before[:1500])


def test_drifting_class_shares_are_no_skill_in_ranking():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 3)), rng.random(2000) < np.linspace(0.9, 0.05, 2000)
    auc = fit((x, y), model="logistic", time=np.arange(2000)).summary["metrics"]["roc_auc"]
    assert auc["baseline"] == pytest.approx(0.5)
    assert auc["low"] < 0.5 < auc["high"]


def test_auc_within_folds_counts_each_folds_pairs():
    rng = np.random.default_rng(0)
    y, folds = rng.integers(0, 2, 300), rng.integers(0, 3, 300)
    proba = softmax(np.eye(2)[y] + rng.integers(0, 3, (300, 2)) + folds[:, None] * [0, 1], axis=1)
    scorer = Scorer(BINARY, y, Bootstrap(np.arange(300), None), folds)
    areas = [roc_auc_score(y[folds == k], proba[folds == k, 1]) for k in range(3)]
    pairs = [np.prod(np.bincount(y[folds == k])) for k in range(3)]
    expected = np.average(areas, weights=pairs)
    assert scorer.metrics(proba)["roc_auc"]["value"] == pytest.approx(expected)


def test_a_loser_whose_folds_lack_a_class_does_not_end_the_run():
    x, y = curved(95, 0)
    y[-22:] = False
    summary = fit((x, y), time=np.arange(95), metric="roc_auc").summary
    assert {entry["folds"] for entry in summary["leaderboard"]} == {5}


def test_a_wide_table_is_screened_within_each_fold():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(150, 1000))).add_prefix("x")
    x["town"] = rng.choice(["a", "b"], 150)
    scores = []
    for y in (rng.normal(size=150), x.x500 + 2 * (x.town == "a")):
        options = Options(task="regression")
        problem = prepare((x, y), options)
        context = Context(problem, options, None, 0, None)
        [candidate] = (c for c in choose_candidates(context) if c.name == "least-squares, screened")
        runner = FoldRunner(problem, options, make_folds(problem.dependence, None, 2, 0))
        predicted = runner.perform(Job(candidate, 0, 100)).predicted
        scores.append(r2_score(problem.y[runner.folds[0][1]], predicted))
    assert scores[0] < 0.05 < 0.5 < scores[1]
