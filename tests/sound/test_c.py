"""The keyword network as C, with its log-mel front end."""

import numpy as np
import pytest

from wingspan.errors import NotPortableError


def test_the_last_answer_for_a_word_is_that_of_predict(cnn, say, cortex, tmp_path):
    cnn.export(source := tmp_path / "words.c")
    assert "fourier(" in source.read_text()
    word = say("up", 70)[:1920]
    found = cortex.run(source, word, on_cortex=True)
    assert np.flatnonzero(found["ok"]).tolist() == list(range(159, 1920, 160))
    np.testing.assert_allclose(found["out"][-1], cnn.predict_proba([word])[0], atol=1e-4)


def test_a_long_stream_equals_the_live_run(cnn, say, c, tmp_path):
    sound = np.concatenate([say(word, 71) for word in ["up", "hiss", "down"] * 3])[:8000]
    expected = [list(answer["proba"].values()) for answer in cnn.stream().feed(sound)]
    for int8, tolerance in [(False, 1e-4), (True, 0.02)]:
        cnn.export(tmp_path / "words.c", int8=int8)
        found = c.run(tmp_path / "words.c", sound)["out"][799::800]
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_another_model_is_refused_with_the_option_for_a_network(statistics, tmp_path):
    with pytest.raises(NotPortableError, match="--model cnn"):
        statistics.export(tmp_path / "words.c")
