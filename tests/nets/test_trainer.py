import copy
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from torch import nn

from wingspan.errors import DataError, OptionError
from wingspan.nets import DivergenceError, NetClassifier, NetRegressor
from wingspan.nets.optimisers import OPTIMISERS, SCHEDULES, orthogonalise

TO_OPTIMUM = {"optimizer": "momentum", "learning_rate": 0.5, "batch_size": "full", "epochs": 400}


def weights_of(estimator):
    return torch.cat([each.detach().flatten() for each in estimator.module_.parameters()]).numpy()


@pytest.mark.parametrize(("classes", "outputs"), [(2, 1), (2, 2), (3, 3)])
def test_weighted_cross_entropy_has_scikit_learns_optimum(blobs, linear, classes, outputs):
    x, y = blobs[0], blobs[1] % classes
    weight = np.random.default_rng(1).integers(0, 4, len(y))
    ours = NetClassifier(linear(4, outputs), class_weight={0: 3.0}, **TO_OPTIMUM)
    theirs = LogisticRegression(C=np.inf, class_weight={0: 3.0}, tol=1e-8, max_iter=1000)
    ours, theirs = (each.fit(x, y, weight).predict_proba(x) for each in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_squared_error_has_the_least_squares_optimum_and_its_noise_precision(blobs, linear):
    x, rng = blobs[0], np.random.default_rng(1)
    y = x @ rng.normal(size=(4, 2)) * [1, 1000] + [5, -1e6] + rng.normal(size=(120, 2)) * [0.5, 90]
    weight = rng.uniform(0.2, 2, 120)
    ours = NetRegressor(linear(4, 2), **TO_OPTIMUM | {"learning_rate": 0.1}).fit(x, y, weight)
    exact = LinearRegression().fit(x.astype(float), y, weight).predict(x.astype(float))
    np.testing.assert_allclose((ours.predict(x) - exact) / y.std(axis=0), 0, atol=1e-4)
    variance = np.average((y - exact) ** 2, axis=0, weights=weight)
    np.testing.assert_allclose(ours.noise_precision_, 1 / variance, rtol=1e-3)


@pytest.mark.parametrize("shape", [(30,), (8, 8)])
def test_intervals_cover_new_rows_where_the_network_could_learn_its_own_by_heart(shape):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1150, *shape)), rng.normal(size=1150)
    low, high = NetRegressor().fit(x[:150], y[:150]).predict_interval(x[150:], coverage=0.9)
    assert 0.75 < np.mean((low < y[150:]) & (y[150:] < high)) < 0.99


def test_intervals_cover_new_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (4000, 1))
    y = np.sin(2 * x[:, 0]) + rng.normal(0, 0.3, 4000)
    model = NetRegressor(width=32, epochs=10).fit(x[:2000], y[:2000])
    low, high = model.predict_interval(x[2000:], coverage=0.8)
    assert np.mean((low < y[2000:]) & (y[2000:] < high)) == pytest.approx(0.8, abs=0.05)
    assert model.noise_precision_ == pytest.approx(1 / 0.09, rel=0.25)


@pytest.mark.parametrize(
    "name", ["SGD", "RMSprop", "Adagrad", "Adadelta", "Adam", "Adamax", "NAdam"]
)
def test_steps_are_those_of_a_plain_loop(blobs, linear, name):
    (x, y), module = blobs, linear(4, 3)
    settings = {"schedule": "constant", "batch_size": "full", "epochs": 5, "learning_rate": 0.05}
    ours = NetClassifier(module, optimizer=name.lower(), **settings).fit(x, y)
    optimiser, losses = getattr(torch.optim, name)(module.parameters(), lr=0.05), []
    for _ in range(5):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y))
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    torch.testing.assert_close(ours.module_.weight, module.weight, atol=1e-5, rtol=1e-4)
    assert [epoch["loss"] for epoch in ours.history_] == pytest.approx(losses, rel=1e-4)


@pytest.mark.parametrize("optimizer", [*OPTIMISERS, torch.optim.AdamW])
def test_every_optimiser_learns_at_its_default_rate(blobs, optimizer):
    model = NetClassifier(width=64, depth=2, optimizer=optimizer, epochs=15).fit(*blobs)
    assert model.score(*blobs) > 0.7


def test_muon_keeps_the_directions_and_evens_their_sizes():
    matrix = torch.randn(30, 8, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 9)
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    core = u.T @ orthogonalise(matrix) @ v.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < core.diag().min() <= core.diag().max() < 1.25


def test_weight_decay_acts_on_the_named_layer_only(blobs, linear):
    module = nn.Sequential(linear(4, 5), nn.Tanh(), linear(5, 3))
    step = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": "full", "epochs": 1}
    free, by_layer, everywhere = (
        NetClassifier(module, schedule="constant", weight_decay=decay, **step).fit(*blobs).module_
        for decay in (0, {"2": 2.0}, 2.0)
    )
    torch.testing.assert_close(by_layer[0].weight, free[0].weight)
    torch.testing.assert_close(by_layer[2].weight, free[2].weight - 0.2 * module[2].weight)
    torch.testing.assert_close(everywhere[0].weight, free[0].weight - 0.2 * module[0].weight)
    torch.testing.assert_close(everywhere[0].bias, free[0].bias)
    with pytest.raises(OptionError, match=r"no layer '7'. It has: 0, 2"):
        NetClassifier(module, weight_decay={"7": 1}).fit(*blobs)


def test_early_stopping_restores_the_best_weights_and_uses_only_its_fold(blobs, linear):
    x, y = blobs
    module = nn.Sequential(linear(4, 200), nn.ReLU(), linear(200, 3))
    cv = [(np.arange(30), np.arange(30, 90)), (np.arange(60, 120), np.arange(60))]
    model = NetClassifier(module, cv=cv, epochs=500, patience=8, schedule="constant").fit(x, y)
    losses = [epoch["validation_loss"] for epoch in model.history_]
    assert len(losses) == model.best_epoch_ + 8 == np.argmin(losses) + 9
    assert log_loss(y[30:90], model.predict_proba(x[30:90])) == pytest.approx(min(losses), rel=1e-4)

    kept = weights_of(model)
    x[90:], y[90:] = 99, 0
    np.testing.assert_array_equal(weights_of(model.fit(x, y)), kept)


def test_early_stopping_keeps_groups_whole(linear):
    seen = {True: set(), False: set()}

    class Spy(nn.Linear):
        def forward(self, x):
            if len(x) > 2:  # Smaller batches only probe the module.
                seen[self.training].update(x[:, 0].tolist())
            return super().forward(x)

    groups = np.arange(100) % 10
    model = NetRegressor(Spy(1, 1), early_stopping=True, epochs=1)
    model.fit(groups[:, None], np.arange(100.0), groups=groups)
    assert (len(seen[True]), len(seen[False]), seen[True] & seen[False]) == (8, 2, set())


def test_a_seed_repeats_in_threads_and_leaves_the_caller_alone(blobs, linear):
    module = nn.Sequential(linear(4, 16), nn.Dropout(0.5), linear(16, 3))
    original, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()

    def fit(seed):
        return weights_of(NetClassifier(module, epochs=5, random_state=seed, n_jobs=1).fit(*blobs))

    torch.set_num_threads(3)
    alone = fit(1)
    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(fit, [1, 1, 2])
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    assert np.array_equal(alone, first)
    assert np.array_equal(alone, second)
    assert not np.allclose(alone, other)
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(module.state_dict(), original, rtol=0, atol=0)


def test_a_budget_with_time_to_spare_changes_nothing(blobs):
    fits = [NetClassifier(width=8, epochs=3, max_seconds=s).fit(*blobs) for s in (None, 600)]
    np.testing.assert_array_equal(*map(weights_of, fits))


def test_the_schedule_is_fitted_to_the_time(blobs, linear, monkeypatch):
    now = [0.0]

    def slow(batch):
        now[0] += 1 if now[0] < 40 else 3  # The machine slows down halfway.
        return batch

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    settings = {"batch_size": "full", "learning_rate": 0.1, "augment": slow}
    rates = [
        epoch["learning_rate"]
        for epoch in NetClassifier(linear(4, 3), max_seconds=100, **settings).fit(*blobs).history_
    ]
    assert 97 <= now[0] <= 103
    assert max(rates) > 0.09
    assert rates[-1] < 0.1 * max(rates)


@pytest.mark.parametrize("name", [name for name in SCHEDULES if name != "constant"])
def test_schedules_decay(name):
    rates = [SCHEDULES[name](done) for done in np.linspace(0.06, 1, 50)]
    assert rates == sorted(rates, reverse=True)
    assert 0 <= rates[-1] <= 0.05 < 0.4 < rates[0] <= 1


def test_the_finder_stays_below_the_rate_at_which_descent_diverges(blobs, linear):
    x = 30 * blobs[0]
    design = np.column_stack([x, np.ones(len(x))])
    limit = 1 / np.linalg.eigvalsh(design.T @ design / len(x)).max()
    model = NetRegressor(linear(4, 1), optimizer="sgd", learning_rate="find", batch_size="full")
    model.fit(x, x[:, 0])
    assert limit / 30 < model.learning_rate_ < limit
    assert model.rate_curve_[-1, 0] > limit


def test_restarts_keep_the_best(blobs):
    cv = [(np.arange(80), np.arange(80, 120))]
    x, y = blobs[0], blobs[0][:, 0]
    model = NetRegressor(width=2, epochs=2, restarts=4, cv=cv).fit(x, y)
    assert len(set(model.restart_losses_)) == 4
    loss = np.mean((model.predict(x[80:]) - y[80:]) ** 2) / y[:80].var()
    assert loss == pytest.approx(min(model.restart_losses_), rel=1e-4)


@pytest.mark.parametrize(("rows", "batch_size"), [(33, 32), (5, 2)])
def test_no_batch_is_left_with_one_row(blobs, linear, rows, batch_size):
    sizes, module = [], nn.Sequential(nn.BatchNorm1d(4), linear(4, 3))
    model = NetClassifier(module, batch_size=batch_size, epochs=1)
    model.set_params(augment=lambda batch: sizes.append(len(batch)) or batch)
    model.fit(blobs[0][:rows], blobs[1][:rows])
    assert (min(sizes) > 1, sum(sizes)) == (True, rows)
    with pytest.raises(OptionError, match="batch_size of 2 or more"):
        model.set_params(batch_size=1).fit(*blobs)


def test_stochastic_descent_takes_one_row_at_a_time(blobs, linear):
    sizes = []
    model = NetClassifier(linear(4, 3), optimizer="sgd", batch_size=1, epochs=1)
    model.set_params(augment=lambda batch: sizes.append(len(batch)) or batch).fit(*blobs)
    assert sizes == [1] * 120
    assert model.score(*blobs) > 0.7


def test_a_constant_table_gives_the_class_shares():
    x, y = np.full((40, 3), 7.0), np.arange(40) % 4 == 0
    model = NetClassifier(width=16, batch_size="full", epochs=60, learning_rate=0.05).fit(x, y)
    np.testing.assert_allclose(model.predict_proba(x[:1]), [[0.75, 0.25]], atol=0.05)


def test_a_constant_channel_is_harmless_and_identical_images_are_explained(make_bars):
    x, y = make_bars(shape=(12, 12, 2))
    x[..., 1] = 255
    assert NetClassifier(width=8, epochs=8).fit(x, y).score(x, y) > 0.9
    with pytest.raises(DataError, match="Every training example is the same"):
        NetClassifier().fit(x[..., 1:], y)


def test_a_constant_target_is_predicted_exactly(blobs):
    model = NetRegressor(width=4, epochs=1).fit(blobs[0], np.full(120, 0.1))
    np.testing.assert_allclose(model.predict_interval(blobs[0]), 0.1, rtol=1e-12)


def test_divergence_is_retried_at_a_lower_rate(blobs, linear):
    x = blobs[0]
    model = NetRegressor(linear(4, 1), optimizer="sgd", learning_rate=10, schedule="constant")
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model.set_params(epochs=10).fit(x, x[:, 0])
    assert model.learning_rate_ == pytest.approx(0.1)
    assert model.score(x, x[:, 0]) > 0.99


def test_a_network_that_is_not_finite_is_never_kept(blobs):
    class Broken(nn.Linear):
        def forward(self, x):
            return super().forward(x) + (0 * self.bias).sqrt()  # Finite, but its gradient is not.

    model = NetClassifier(Broken(4, 3), batch_size="full", epochs=1)
    with pytest.warns(ConvergenceWarning), pytest.raises(DivergenceError, match="learning_rate"):
        model.fit(*blobs)
    with pytest.raises(NotFittedError):
        model.predict(blobs[0])


def test_the_progress_bar_goes_to_standard_error(blobs, capsys):
    NetClassifier(width=4, epochs=2, verbose=True).fit(*blobs)
    out, err = capsys.readouterr()
    assert (out, "epoch 2, loss" in err, "100%" in err) == ("", True, True)


class Mixed(nn.Module):
    """Has each kind of parameter, and a loss that depends on none of them."""

    def __init__(self):
        super().__init__()
        self.attend = nn.MultiheadAttention(4, 2, add_bias_kv=True)
        self.cross = nn.MultiheadAttention(4, 2, kdim=3, vdim=5)
        self.up, self.pairs = nn.ConvTranspose2d(2, 2, 2), nn.Bilinear(2, 2, 2)
        self.gru, self.words, self.norm = nn.GRU(2, 2), nn.Embedding(3, 2), nn.LayerNorm((2, 2))
        self.query, self.pos_embed = (nn.Parameter(torch.ones(3, 3)) for _ in range(2))

    def forward(self, x):
        return x[:, :3] + 0 * sum(weight.sum() for weight in self.parameters())


def test_weight_decay_reaches_every_matrix_and_no_bias_norm_or_embedding(blobs):
    step = {"optimizer": "sgd", "batch_size": "full", "epochs": 1, "schedule": "constant"}
    module = Mixed()
    after = NetClassifier(module, weight_decay=1, **step).fit(*blobs).module_.state_dict()
    moved = {name for name, old in module.state_dict().items() if not torch.equal(old, after[name])}
    assert moved == {
        *("attend.in_proj_weight", "attend.out_proj.weight", "cross.out_proj.weight"),
        *(f"cross.{part}_proj_weight" for part in "qkv"),
        *("up.weight", "pairs.weight", "gru.weight_ih_l0", "gru.weight_hh_l0", "query"),
    }


@pytest.mark.parametrize("own", [False, True])
def test_a_body_rate_of_zero_holds_the_batch_statistics_too(make_bars, own):
    x, y = make_bars(shape=(12, 12))
    first = NetClassifier(width=4, epochs=1).fit(x, y)
    start = {"architecture": first.module_} if own else {"start_from": first.get_weights()}
    second = NetClassifier(**start, body_rate=0, epochs=2).fit(255 - x[:, None], y)
    before, after = (net.module_.body.state_dict() for net in (first, second))
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert not torch.equal(first.module_.head.weight, second.module_.head.weight)


@pytest.mark.parametrize(("name", "shape"), [("mlp", (4,)), ("cnn", (8, 8)), ("vit", (8, 8))])
def test_a_network_too_large_to_save_is_refused_before_it_is_allocated(name, shape):
    x = np.random.default_rng(0).random((6, *shape))
    with pytest.raises(OptionError, match=r"GiB.*smaller width"):
        NetClassifier(name, width=1_000_000).fit(x, np.arange(6) % 2)


def test_a_module_too_large_to_save_is_refused(blobs):
    with pytest.raises(OptionError, match=r"3\.7 GiB"):
        NetClassifier(nn.Linear(4, 200_000_000, device="meta")).fit(*blobs)
