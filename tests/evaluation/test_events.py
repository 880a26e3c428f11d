import numpy as np
import pytest

from wingspan.data.series.timeline import Timeline
from wingspan.evaluation.events import learn_patience, sample_tracks, tally
from wingspan.evaluation.smoothing import Smoother


def tracks(said, truth):
    """Each character is one sample's class, and a dash is no label."""
    rows, codes = np.arange(len(said)), np.array(["abc".find(each) for each in truth])
    proba = np.eye(3)[["abc".index(each) for each in said]]
    return list(sample_tracks(Timeline(rows, np.array([0]), rows, rows), proba, codes))


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_the_smoother_is_pages_test_however_the_answers_are_cut(size):
    rng, patience = np.random.default_rng(0), np.array([1.0, 2.0, 3.0])
    proba = rng.dirichlet(np.ones(3), 20).repeat(50, axis=0) + rng.random((1000, 3))
    label, gathered, since = proba[0].argmax(), np.zeros(3), np.ones(3, int)
    expected = [(0, 0, label)]
    for i in range(1, 1000):
        gathered = np.maximum(0, gathered + proba[i] - proba[i, label])
        since[gathered == 0] = i + 1
        if (gathered > patience).any():
            label = np.where(gathered > patience, gathered, 0).argmax()
            expected.append((since[label], i, label))
            gathered[:], since[:] = 0, i + 1
    smoother, parts = Smoother(patience), np.split(proba, range(size, 1000, size))
    assert [c for part in parts for c in smoother.feed(part, np.ones(len(part)))] == expected


def test_events_counted_by_hand():
    truth = "aaaabbbbbbaaaaaaccaaaa----aaaa"
    found = "aaaaaabbabaaccaaaaaaaaabbaaaaa"
    assert tally(tracks(found, truth), [0, 0, 0], background=0).scores(seconds=1) == {
        "events": 2,
        "found": 1,
        "missed": 1,
        "segments": 4,
        "false_alarms": 2,  # The second piece of b, and c. The last b lies in unlabelled time.
        "false_alarms_per_hour": pytest.approx(2 / 26 * 3600, abs=0.001),
        "delay": 2,
        "delay_unit": "seconds",
    }


def test_the_learned_patience_outlasts_blips_but_not_brief_events():
    truth = ("a" * 100 + "b" * 20 + "a" * 100 + "c" * 100) * 3
    said = "".join("b" if i % 50 in (30, 31, 32) else each for i, each in enumerate(truth))
    scores = tally(given := tracks(said, truth), learn_patience(given, None, 3), None).scores(0)
    assert (scores["found"], scores["segments"], scores["delay_unit"]) == (12, 12, "samples")
