import numpy as np
import pytest


def _features(name, rng):
    if name == "wide":
        return rng.normal(size=(40, 120))
    if name == "collinear":
        x = rng.normal(size=(3000, 8))
        return 100 * np.column_stack([x, x[:, :3] + 1e-5 * x[:, 3:6] ** 2, x[:, 0], x.sum(axis=1)])
    if name == "badly scaled":
        x = rng.normal(size=(3000, 12)) * np.logspace(-4, 7, 12)
        x[:, 6] += 1e6
        return x
    if name == "rare one-hot":
        level = np.minimum(rng.geometric(0.45, size=40_000), 18)
        return np.column_stack([rng.normal(size=(40_000, 3)), np.eye(19)[level]])
    if name == "heavy tails":
        return rng.lognormal(sigma=2.5, size=(40_000, 8))
    return rng.normal(size=(40_000, 8))


@pytest.fixture(
    params=["tall", "wide", "collinear", "badly scaled", "rare one-hot", "heavy tails", "1:1000"]
)
def awkward(request):
    """Make a seeded problem of each awkward kind: features, noisy scores, and weights."""

    def make(outputs):
        rng = np.random.default_rng(outputs)
        x = _features(request.param, rng)
        standard = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9)
        scores = standard @ rng.normal(size=(x.shape[1], outputs)) / np.sqrt(x.shape[1])
        scores += rng.gumbel(size=scores.shape)
        if request.param == "1:1000":
            scores[:, 0] -= np.quantile(scores[:, 0] - scores[:, -1], 0.999)
        return x, scores, rng.uniform(0.2, 3, len(x))

    return make
