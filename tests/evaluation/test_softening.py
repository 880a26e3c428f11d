import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from wingspan.evaluation.softening import soften


@pytest.mark.parametrize("excess", [0.5, 1, 1.5, 4, 12, 30])
@pytest.mark.parametrize("count", [2, 7])
def test_the_factor_has_the_least_loss_on_a_grid(excess, count):
    rng = np.random.default_rng(0)
    truth, weights = 2 * rng.normal(size=(2000, count)), rng.random(2000)
    classes = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)

    def loss(factor):
        return log_loss(classes, softmax(factor * excess * truth, axis=1), sample_weight=weights)

    found = soften(excess * truth, classes, weights)
    assert found.loss == pytest.approx(loss(found.factor))
    assert found.loss < 1.001 * min(map(loss, np.geomspace(0.01, 1, 40)))
