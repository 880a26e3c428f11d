import numpy as np
import pytest

from wingspan.data.series.infer import restarts
from wingspan.evaluation.copies import copy_groups
from wingspan.evaluation.dependence import Dependence
from wingspan.evaluation.splits import make_folds


@pytest.mark.parametrize("seed", range(60))
def test_no_fold_leaks(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(30, 2000))
    groups = rng.integers(0, rng.choice([3, 12, 900]), size) if seed % 2 else None
    times = rng.integers(0, rng.choice([3, 40, 10**6]), size) * 1.0 if seed % 3 else None
    classes = rng.choice(4, size, p=[0.7, 0.2, 0.098, 0.002]) if seed % 5 else None
    folds = make_folds(Dependence(size, groups, times), classes, 5, seed)
    assert folds
    for train, valid in folds:
        assert not set(train) & set(valid)
        assert groups is None or not set(groups[train]) & set(groups[valid])
        assert times is None or times[train].max() < times[valid].min()
    validated = np.concatenate([valid for _, valid in folds])
    assert len(set(validated)) == len(validated)
    assert times is not None or len(validated) == size


def test_classes_are_spread_evenly():
    classes = np.repeat([0, 1, 2, 3], [900, 50, 2, 1])
    folds = make_folds(Dependence(len(classes)), classes, 5, 0)
    counts = np.array([np.bincount(classes[valid], minlength=4) for _, valid in folds])
    assert (np.ptp(counts, axis=0) <= 1).all()


def test_one_group_or_one_moment_cannot_be_split():
    assert make_folds(Dependence(9, groups=np.zeros(9, int)), None, 5, 0) == []
    assert make_folds(Dependence(9, times=np.zeros(9)), None, 5, 0) == []


def test_a_clock_that_restarts_is_told_from_a_calendar():
    groups, steps = np.repeat(np.arange(5), 20), np.tile(np.arange(20.0), 5)
    assert restarts(steps, groups)
    assert not restarts(steps + 2000, groups)
    assert not restarts(np.arange(100.0), groups)


def test_copied_rows_are_grouped_but_coarse_ones_are_not():
    rng = np.random.default_rng(0)
    fine = rng.normal(size=(200, 3))
    groups = copy_groups(np.vstack([fine, fine[:10]]))
    assert len(set(groups)) == 200
    assert (groups[200:] == groups[:10]).all()
    assert copy_groups(fine) is None
    assert copy_groups(rng.integers(0, 4, (2000, 3)).astype(float)) is None
