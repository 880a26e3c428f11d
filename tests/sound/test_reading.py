"""Files, bytes and arrays all become the sound that was written into them."""

import wave
from pathlib import Path

import numpy as np
import pytest

import wingspan
from wingspan.data.sound import clips, schema
from wingspan.data.sound.clips import Sounds
from wingspan.data.sound.decode import RateConverter, Stretch, load_sound
from wingspan.errors import DataError, OptionError


def tone(rate, hertz=440, seconds=0.5):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)).astype("f4")


def load(item, rate=16_000):
    return load_sound(item, rate, 16_000, 10**9)


@pytest.mark.parametrize(
    ("suffix", "codec", "rate", "channels"),
    [
        ("wav", "pcm_u8", 8000, 1),
        ("wav", "pcm_s16le", 44_100, 2),
        ("wav", "pcm_s24le", 96_000, 6),
        ("wav", "pcm_f64le", 11_025, 1),
        ("wav", "pcm_mulaw", 8000, 1),
        ("aiff", "pcm_s16be", 22_050, 2),
        ("flac", "flac", 48_000, 8),
        ("mp3", "libmp3lame", 44_100, 2),
        ("ogg", "vorbis", 44_100, 2),
        ("opus", "libopus", 48_000, 1),
        ("m4a", "aac", 32_000, 2),
        ("m4a", "alac", 48_000, 2),
        ("wv", "wavpack", 48_000, 8),
    ],
)
def test_every_format_gives_the_same_tone(suffix, codec, rate, channels, write_sound, tmp_path):
    gains = np.linspace(0.5, 1.5, channels)[:, None] if channels > 1 else 1
    path = write_sound(tmp_path / f"a.{suffix}", gains * tone(rate), rate, codec)
    sound = load(path)
    assert 8000 <= len(sound) < 9200  # Lossy codecs add a little silence.
    spectrum = np.abs(np.fft.rfft(sound[2000:6000])) / 2000
    assert spectrum.argmax() * 4 == 440
    assert spectrum.max() == pytest.approx(0.5, rel=0.06)
    np.testing.assert_array_equal(load(path.read_bytes()), sound)


def test_a_wav_file_is_read_exactly(tmp_path):
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (300, 2), np.int16)
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 16_000, 0, "NONE", ""))
        file.writeframes(values.tobytes())
    np.testing.assert_array_equal(load(tmp_path / "a.wav"), values.mean(axis=1) / 2**15)


def test_resampling_keeps_time_removes_what_would_alias_and_ignores_the_cuts():
    sound = tone(44_100) + tone(44_100, 12_000)
    whole = load((sound, 44_100))
    np.testing.assert_allclose(whole[100:-100], tone(16_000)[100:-100], atol=2e-3)
    converter = RateConverter(16_000)
    parts = [converter.push(Stretch(part, 44_100)) for part in np.split(sound, [1, 8, 900, 9000])]
    np.testing.assert_allclose(np.concatenate([*parts, converter.flush()]), whole, atol=1e-6)


def test_every_form_of_array_gets_the_files_answer(statistics, say, write_sound, tmp_path):
    sound = np.round(say("up", 99) * 2**15).astype(np.int16)
    floats, path = sound / 2**15, write_sound(tmp_path / "a.wav", sound / 2**15)
    np.save(tmp_path / "a.npy", floats)
    forms = [sound, floats, floats.tolist(), sound.tolist(), (floats, 8000), (8000, sound)]
    forms += [np.column_stack([floats, floats]), {"array": floats, "sampling_rate": 8000}]
    forms += [path.read_bytes()]
    expected = statistics.predict_proba(path)
    for form in [*forms, tmp_path / "a.npy", floats[None], [np.stack([floats, floats])]]:
        np.testing.assert_allclose(statistics.predict_proba(form), expected, atol=1e-6)
    np.testing.assert_allclose(statistics.infer(forms).proba, expected.repeat(9, 0), atol=1e-6)
    assert statistics.predict((say("up", 99, 44_100), 44_100)).tolist() == ["up"]


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (np.array([0, np.nan]), "NaN or infinity"),
        (np.array([0, 20_000.0]), "reach 20,000; scale them"),
        (np.zeros(0), "no samples"),
        (np.zeros((40, 40)), "more than 8 channels"),
        ((np.zeros(9), 8), "its rate of 8 is not"),
        ({"file": "a.wav"}, "needs the keys"),
        (b"not a sound", "Invalid"),
    ],
)
def test_a_bad_array_is_refused_with_its_reason(item, reason, statistics):
    with pytest.raises(DataError, match=f"example 2: .*{reason}"):
        statistics.predict([np.zeros(9), item])


def test_infer_opens_no_file(statistics, words):
    path = words / "test/up/10.wav"
    playlist = f"ffconcat version 1.0\nfile '{path}'\n".encode()
    for records in ([path], [str(path)], [np.zeros(9), str(path)], [playlist]):
        with pytest.raises(DataError):
            statistics.infer(records)


def test_unreadable_files_are_listed_together(statistics, write_sound, write_video, tmp_path):
    write_sound(tmp_path / "good.wav", tone(8000))
    (tmp_path / "empty.wav").touch()
    (tmp_path / "header.wav").write_bytes((tmp_path / "good.wav").read_bytes()[:30])
    (tmp_path / "text.mp3").write_text("hello")
    write_video(tmp_path / "mute.mov", np.zeros((2, 8, 8, 3), np.uint8))
    listed = r"(?s)4 of 5 .*empty.wav: it is empty.*header.wav.*mute.mov: it holds no sound.*text"
    with pytest.raises(DataError, match=listed):
        statistics.predict(tmp_path)
    assert len(statistics.predict(tmp_path, skip_unreadable=True)) == 1


def test_a_little_damage_is_passed_over_and_much_is_not(statistics, write_sound, tmp_path):
    mp3, flac = (
        write_sound(tmp_path / name, tone(8000, seconds=4)).read_bytes()
        for name in ("a.mp3", "a.flac")
    )
    assert "damaged frames" in " ".join(statistics.infer(mp3 + mp3).warnings)
    with pytest.raises(DataError, match="cut short"):
        statistics.infer(flac[: len(flac) * 2 // 3])


def test_any_length_is_answered_whatever_shares_its_batch(model, say):
    sounds = [np.zeros(1), np.zeros(4000), np.ones(3), say("up"), np.tile(say("down"), 40)]
    alone = np.vstack([model.predict_proba([sound]) for sound in sounds])
    np.testing.assert_allclose(alone.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict_proba(sounds), alone)


def test_the_user_is_told_where_a_long_sound_is_cut(statistics, say, monkeypatch):
    monkeypatch.setattr(schema, "LONGEST_SECONDS", 60)
    sound = np.resize(say("up"), 70 * 8000)
    found = statistics.infer(sound)
    assert "Only the first 1 minutes" in " ".join(found.warnings)
    np.testing.assert_array_equal(found.proba, statistics.predict_proba(sound[: 60 * 8000]))


@pytest.mark.parametrize(
    ("rates", "hertz", "expected"),
    [([44_100], 500, 16_000), ([44_100, 8000], 500, 8000), ([48_000], 12_000, 48_000)],
)
def test_the_rate_suits_the_sounds(rates, hertz, expected):
    rate_of = [rates[i // 2 % len(rates)] for i in range(12)]
    sounds = [(tone(r, hertz * (1 + i % 2 / 4 + i / 999), 0.1), r) for i, r in enumerate(rate_of)]
    model = wingspan.fit(sounds, np.arange(12) % 2, model="statistics", jobs=1)
    assert model.content.schema.rate == expected
    assert model.predict(sounds).tolist() == [0, 1] * 6


def test_a_window_in_seconds_is_caught(words):
    with pytest.raises(OptionError, match="milliseconds"):
        wingspan.fit(Path(words, "train"), window=2)


def test_sounds_on_disk_are_the_same(monkeypatch):
    monkeypatch.setattr(clips, "MEMORY_BYTES", 20_000)
    given = [np.random.default_rng(n).random(n, np.float32) for n in (5000, 0, 1, 2048, 9000)]
    stored = Sounds.of(given, 8000)
    assert not isinstance(stored.blocks, np.ndarray)
    assert [sound.tolist() for sound in stored] == [sound.tolist() for sound in given]
    batch = stored.subset(np.array([3, 2]))[:]
    assert np.isfinite(batch).sum(axis=1).tolist() == [[2048], [1]]
