"""Our graphs against torchaudio's spectrogram, transformers' Whisper, and the trained module."""

import numpy as np
import pytest

from wingspan import hub
from wingspan.data.sound.clips import Sounds
from wingspan.data.sound.mel import MelBank
from wingspan.features.sound import mel_statistics
from wingspan.features.whisper import REPOSITORY, Whisper
from wingspan.graph import Graph
from wingspan.runtime import open_session


def run(add, x):
    graph = Graph()
    graph.output("y", add(graph, graph.input("x", np.float32, x.shape)), np.float32, None)
    return open_session(graph.model().SerializeToString(), 1).run(None, {"x": x})[0]


@pytest.fixture(scope="module")
def whisper():
    try:
        return Whisper.download()
    except hub.DownloadError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_the_spectrogram_is_torchaudios(rate, say):
    torch, torchaudio = pytest.importorskip("torch"), pytest.importorskip("torchaudio")
    bank, sound = MelBank(rate, 40), say("up", rate=rate)
    theirs = torchaudio.transforms.MelSpectrogram(
        rate,
        bank.window,
        hop_length=bank.hop,
        n_mels=40,
        center=False,
        norm="slaney",
        mel_scale="slaney",
    )
    padded = np.pad(sound, (bank.window - bank.hop, -len(sound) % bank.hop))
    expected = theirs(torch.from_numpy(padded)).numpy() * (400 / bank.window) ** 2
    np.testing.assert_allclose(bank.power(sound), expected, rtol=0.01)


def test_whisper_is_that_of_transformers(whisper, say):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sound = np.resize(say("up", rate=16_000), 9600)
    spectrogram = run(lambda g, x: whisper.add_spectrogram(g, x, 16_000), sound[None, None])
    # Their frames are centred, so ours are theirs of a sound that comes 2.5 frames' hop later.
    later = np.pad(sound, (360, 1000))
    extractor = transformers.WhisperFeatureExtractor()
    theirs = extractor(later, sampling_rate=16_000, padding=False).input_features[0][:, 2:62]
    np.testing.assert_allclose(spectrogram - spectrogram.max(), theirs - theirs.max(), atol=2e-3)

    [path] = hub.fetch(REPOSITORY, ["config.json"])
    config = transformers.WhisperConfig.from_json_file(path)
    config.max_source_positions = 30
    encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(config).eval()
    weights = {name: torch.from_numpy(value) for name, value in whisper.weights.items()}
    weights["embed_positions.weight"] = weights["embed_positions.weight"][:30]
    encoder.load_state_dict(weights)
    with torch.no_grad():
        found = encoder(torch.from_numpy(spectrogram[None]), output_hidden_states=True)
    layers = torch.cat(found.hidden_states[1:], dim=2)[0].numpy()
    [features] = whisper.encoder(16_000).transform(sound[None, :, None])
    expected = np.append(layers.mean(axis=0), layers.std(axis=0))
    np.testing.assert_allclose(features, expected, atol=2e-3, rtol=1e-3)


def test_short_of_time_whisper_hears_the_loudest_piece(whisper, say):
    word, silence = np.pad(say("up"), (1000, 8000))[:8000], np.zeros(8000, np.float32)
    sounds = Sounds.of([word, np.concatenate([silence, silence, word, silence]), word / 20], 8000)
    alone, within, quieter = whisper.encoder(8000, seconds=1).transform(sounds)
    np.testing.assert_allclose(within, alone, atol=1e-4)
    np.testing.assert_allclose(quieter, alone, atol=1e-2)


def test_the_statistics_tell_loudness_apart_from_all_else(say):
    sound = say("down")
    loud, quiet = mel_statistics(8000).transform(Sounds.of([sound, sound / 2], 8000))
    np.testing.assert_allclose(loud[-40:] - quiet[-40:], np.log(4), atol=0.02)
    np.testing.assert_allclose(loud[:-40], quiet[:-40], atol=0.02)


def test_the_networks_graph_is_the_trained_module(say):
    torch = pytest.importorskip("torch")
    from wingspan.temporal.sound import SoundNet

    sounds = Sounds.of([say(word, seed) for seed in range(4) for word in ("up", "down")], 8000)
    net = SoundNet(2, width=16, epochs=3, n_jobs=1).fit(sounds, np.arange(8) % 2)
    levels = np.full((8, 50, net.bank_.bands), -1, np.float32)
    for row, sound in zip(levels, sounds, strict=True):
        power = net.bank_.power(np.pad(sound, (0, -len(sound) % 160))).T
        row[: len(power)] = np.log1p(power / 1e-8)
    with torch.no_grad():
        expected = net.net_.module_(torch.from_numpy(levels)).softmax(dim=1)
    np.testing.assert_allclose(net.predict_proba(sounds), expected, atol=2e-3)
