import itertools

import numpy as np
import pytest

from wingspan.explain.shapley import Game, shapley


def enumerated(answer, row, backgrounds):
    """Shapley values by their definition: the mean credit over every order of the columns."""
    effects, orders = np.zeros(len(row)), list(itertools.permutations(range(len(row))))
    for order in orders:
        mixed = backgrounds.copy()
        for j in order:
            before, mixed[:, j] = answer(mixed).mean(), row[j]
            effects[j] += answer(mixed).mean() - before
    return effects / len(orders)


def game(answer, row, backgrounds, calls=None, batch=1000):
    def play(masks, origins):
        if calls is not None:
            calls.append(len(masks))
        return answer(np.where(masks, row, backgrounds[origins]))

    return Game(play, backgrounds != row, answer(backgrounds), answer(row[None])[0], batch)


@pytest.fixture
def rows():
    return np.random.default_rng(0).integers(0, 4, (101, 6)).astype(float)


def test_interactions_of_pairs_are_shared_exactly(rows):
    def answer(x):
        return np.sin(x[:, 0] * x[:, 1]) + x[:, 1] * x[:, 2] ** 2 + x[:, 3]

    base, effects = shapley(game(answer, rows[0], rows[1:], batch=7), orders=100)
    assert base == pytest.approx(answer(rows[1:]).mean())
    assert effects == pytest.approx(enumerated(answer, rows[0], rows[1:]), abs=1e-12)
    assert effects[4] == 0


def test_higher_interactions_are_estimated_closely_and_add_up(rows):
    def answer(x):
        return 1 / (1 + np.exp(4 - x[:, 0] * x[:, 1] * x[:, 2] / 4 - x[:, 3] + x[:, 4]))

    exact = enumerated(answer, rows[0], rows[1:])
    base, effects = shapley(game(answer, rows[0], rows[1:]), orders=100)
    assert base + effects.sum() == pytest.approx(answer(rows[:1])[0], abs=1e-12)
    assert np.abs(effects - exact).max() < 0.01
    _, closer = shapley(game(answer, rows[0], rows[1:]), orders=10_000)
    assert np.abs(closer - exact).max() < 0.001
    _, few = shapley(game(answer, rows[0, :5], rows[1:, :5], batch=7), orders=1)
    assert few == pytest.approx(exact[:5], abs=1e-12)


def test_a_column_that_equals_the_background_costs_no_prediction():
    row, calls = np.arange(50.0), []
    backgrounds = np.stack([row, row + (row < 3)])
    base, effects = shapley(game(lambda x: x.sum(axis=1), row, backgrounds, calls), orders=4)
    assert (base, effects.tolist()) == (row.sum() + 1.5, [-0.5] * 3 + [0] * 47)
    assert sum(calls) == 2 * 2 * 2  # Two orders, each walked both ways, with two inner steps.
