"""From sounds to a model, and all that is done with one."""

import logging
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import wingspan
from wingspan import hub
from wingspan.features.encoder import Encoding
from wingspan.features.sound import mel_statistics
from wingspan.workflow import fitting
from wingspan.workflow.candidates import sound
from wingspan.workflow.candidates.base import Pipeline
from wingspan.workflow.search.jobs import Job, job_key
from wingspan.workflow.select import assembly
from wingspan.workflow.select.ensemble import Blend


@pytest.fixture
def without_the_network(monkeypatch):
    monkeypatch.setattr(sound, "find_spec", lambda _: None)


def test_new_sounds_are_told_apart(model, words, tmp_path):
    model.save(tmp_path / "m.wing")
    scores = wingspan.load(tmp_path / "m.wing").evaluate(words / "test")
    assert scores["metrics"]["accuracy"]["value"] > 0.9
    assert (model.summary["kind"], model.inspect()["pretrained"]) == ("audio", {})
    assert (tmp_path / "m.wing").stat().st_size < 100_000


def test_the_export_takes_padded_batches(model, say, tmp_path):
    model.export(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    sounds, batch = [say("up", 70), say("hiss", 70)[:900]], np.full((2, 4000), np.nan, np.float32)
    for row, each in zip(batch, sounds, strict=True):
        row[: len(each)] = each
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [proba] = session.run(["probabilities"], {"audio": batch})
    np.testing.assert_allclose(proba, model.predict_proba(sounds), atol=1e-5)


def test_the_pretrained_encoder_is_saved_with_its_licence(words, tmp_path):
    try:
        wingspan.fit(
            words / "train", model="whisper", jobs=1, output=tmp_path / "m.wing", report=False
        )
    except hub.DownloadError as error:
        pytest.skip(str(error))
    model = wingspan.load(tmp_path / "m.wing")
    assert model.inspect()["pretrained"] == {"openai/whisper-tiny": "apache-2.0"}
    assert model.evaluate(words / "test")["metrics"]["accuracy"]["value"] > 0.9


@pytest.mark.usefixtures("without_the_network")
@pytest.mark.parametrize("pretrained", [True, False])
def test_the_search_goes_on_without_a_download(pretrained, words, monkeypatch, caplog):
    asked = []

    def fetch(repository, *_):
        asked.append(repository)
        raise hub.DownloadError("The hub is out of reach.")

    monkeypatch.setattr(hub, "fetch", fetch)
    with caplog.at_level(logging.INFO, "wingspan"):
        model = wingspan.fit(words, pretrained=pretrained, jobs=1)
    assert len(asked) == pretrained == ("sound encoder is left out. The hub is" in caplog.text)
    assert "The causal network is left out" in caplog.text
    assert model.summary["test"]["metrics"]["accuracy"]["value"] > 0.9


def test_a_table_of_files_teaches_a_quantity(write_sound, tmp_path):
    rng = np.random.default_rng(0)
    gains = rng.uniform(-40, -10, 30).round(1)
    for i, gain in enumerate(gains):
        write_sound(tmp_path / f"{i}.flac", 10 ** (gain / 20) * rng.uniform(-1, 1, 4000))
    table = pd.DataFrame({"file": [f"{i}.flac" for i in range(30)], "gain": gains})
    table.to_csv(tmp_path / "labels.csv", index=False)
    model = wingspan.fit(tmp_path / "labels.csv", "gain", model="statistics", jobs=1)
    quiet, loud = model.predict([10 ** (g / 20) * rng.uniform(-1, 1, 4000) for g in (-38, -12)])
    assert (quiet, loud) == pytest.approx((-38, -12), abs=5)


def test_check_notices_quieter_sounds(statistics, say):
    usual = [say(word, seed) for word in ("up", "down", "hiss") for seed in range(20, 30)]
    assert statistics.check(usual) == {"rows": 30, "findings": []}
    [found] = statistics.check([each / 1000 for each in usual])["findings"]
    assert found["columns"] == ["loudness (dB)"]


def test_explain_finds_the_moment_and_the_pitch(cnn, say):
    word = say("up", 60)
    sound = np.pad(word, (4 * len(word), len(word)))
    [row] = cnn.explain(sound, of="up").to_dict("records")
    effects = pd.Series(row).filter(like="effect_").astype(float)
    assert row["value"] == pytest.approx(cnn.predict_proba(sound)[0, 2])
    assert row["base"] == pytest.approx(cnn.predict_proba(0 * sound)[0, 2], abs=1e-6)
    assert row["base"] + effects.sum() == pytest.approx(row["value"])
    assert effects.idxmax() in ("effect_t5_f2", "effect_t5_f3")
    assert effects.filter(regex="t[123]_").abs().max() < 1e-6


def test_a_model_holds_no_sound_and_no_file_name(model, say, tmp_path):
    model.save(tmp_path / "m.wing")
    with zipfile.ZipFile(tmp_path / "m.wing") as archive:
        written = b"".join(map(archive.read, archive.namelist()))
    samples = (np.round(say("up")[1000:1002] * 2**15) / 2**15).astype(np.float32)
    assert samples.tobytes() not in written
    assert b".wav" not in written


def test_a_network_is_blended_with_the_encoders_that_are_used(words, say, monkeypatch):
    """The choice is forced, and the saved graph must then be the blend of the fitted learners."""
    pytest.importorskip("torch")
    from wingspan.temporal.sound import SoundNet

    def build(setup):
        return Pipeline([], SoundNet(3, width=8, epochs=1, n_jobs=1))

    def finish(scheduler, outcome, content, *rest):
        trials = [scheduler.trials[name] for name in ("statistics", "cnn")]
        blend = Blend(np.array([0.2, 0.7]), np.full(3, 1 / 3), content.task)
        winner = replace(outcome.winner, trials=trials, blend=blend)
        model = assembly.finish(scheduler, replace(outcome, winner=winner), content, *rest)
        finals = [scheduler.result(job_key(trial.name, None)) for trial in trials]
        exports = [scheduler.export(t, Job(t.candidate, None, 0)) for t in trials]
        problem = scheduler.runner.problem
        expected = blend.apply(np.array([export.probed for export in exports]))
        assert [final.rows for final in finals] == [30, 30]
        np.testing.assert_allclose(
            model.raw_outputs({"x": problem.x[problem.probe]}), expected, atol=1e-6
        )
        return model

    unread = Encoding("unread", "x", replace(mel_statistics(16_000), licence="MIT"))
    monkeypatch.setattr(sound, "_pretrained", lambda *_: [unread])
    monkeypatch.setattr(sound, "_build_network", build)
    monkeypatch.setattr(fitting, "finish", finish)
    model = wingspan.fit(words / "train", jobs=1)
    assert model.inspect()["pretrained"] == {}
    live = model.stream()
    assert live.step(say("up", 80))["prediction"] == model.predict(say("up", 80))[0] == "up"
    assert [node.op_type for node in onnx.load_from_string(model.content.graph).graph.node].count(
        "Scan"
    ) == 2


def test_three_speakers_are_enough_to_split_by(words):
    files = sorted(words.glob("train/*/*.wav"))
    rows = [(str(file), file.parent.name, "abc"[int(file.stem) % 3]) for file in files]
    table = pd.DataFrame(rows, columns=["file", "word", "speaker"])
    summary = wingspan.fit(table, "word", model="statistics", jobs=1).summary
    assert (summary["kind"], summary["split"]["columns"]) == ("audio", ["speaker"])
