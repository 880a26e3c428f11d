"""Sentence encoders, against the `tokenizers` and `transformers` libraries themselves."""

import json
import logging
import socket
import zipfile

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import wingspan
from wingspan import hub
from wingspan.errors import DataError, OptionError
from wingspan.features.sentences import ENGLISH, load_encoder

ANIMALS = (
    "dog cat horse cow sheep goat pig rabbit mouse rat lion tiger wolf fox bear deer monkey zebra "
    "giraffe elephant camel donkey otter beaver squirrel hedgehog badger leopard panda kangaroo"
)
TOOLS = (
    "hammer saw drill wrench screwdriver pliers chisel axe shovel rake ladder clamp file knife "
    "scissors crowbar mallet lathe sander trowel spanner grinder anvil vise hoe spade hatchet "
    "stapler tweezers pickaxe"
)
ODD = ["", " ", "Café naïve 我的 ≠ x!", "a" * 200 + " b", "[SEP] \x01 dog", "the dog ran. " * 90]


def sentences():
    """Each noun is in one row only, so its spelling teaches nothing, and its meaning everything."""
    rows = [(f"look at that {word} over there", "animal") for word in ANIMALS.split()]
    rows += [(f"look at that {word} over there", "tool") for word in TOOLS.split()]
    return pd.DataFrame(rows, columns=["note", "kind"]).sample(frac=1, random_state=0)


def exported(model, path, **inputs):
    model.export(path)
    return onnxruntime.InferenceSession(path).run(["probabilities"], inputs)[0]


@pytest.fixture(scope="module")
def english():
    try:
        return load_encoder(ENGLISH, ["note"], None)
    except hub.DownloadError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def saved(english, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "model.wing"
    wingspan.fit(sentences(), "kind", budget=40, jobs=1, output=path)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny BERT with random weights, whose tokeniser is not WordPiece."""
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    path = tmp_path_factory.mktemp("encoder") / "tiny"
    words = ["<s>", "</s>", "?", "good", "bad", "film", "book", "very"]
    tokeniser = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    tokeniser.normalizer, tokeniser.pre_tokenizer = (
        normalizers.Lowercase(),
        pre_tokenizers.Whitespace(),
    )
    tokeniser.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 600}
    config = transformers.BertConfig(vocab_size=600, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(path)
    tokeniser.save(str(path / "tokenizer.json"))
    return path


def reviews():
    rng = np.random.default_rng(0)
    mood = rng.choice(["good", "bad"], 200)
    texts = [" ".join([*rng.choice(["film", "book", "very"], rng.integers(2, 9)), m]) for m in mood]
    return pd.DataFrame({"review": texts, "mood": mood})


def test_features_are_those_of_the_published_model(english):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    texts = ["Where is my card?", "A much longer sentence, which is padded less than the first."]
    body = transformers.AutoModel.from_pretrained(ENGLISH)
    tokeniser = transformers.AutoTokenizer.from_pretrained(ENGLISH)
    with torch.no_grad():
        means = [body(**tokeniser(text, return_tensors="pt"))[0][0].mean(0) for text in texts]
    expected = torch.nn.functional.normalize(torch.stack(means)).numpy()
    found = english.of_texts(pa.array(texts, pa.large_string()))
    assert np.sum(found * expected, axis=1).min() > 0.998


def test_a_long_text_is_read_whole_and_alone(english):
    start = "nothing much happened today. " * 120
    texts = pa.array([start + "zebra " * 40, start + "hammer " * 40, "hi"], pa.large_string())
    together = english.of_texts(texts)
    assert np.linalg.norm(together[0] - together[1]) > 0.02
    np.testing.assert_allclose(english.of_texts(texts[2:])[0], together[2], atol=1e-6)


def test_meaning_carries_over_to_new_words(saved):
    model = wingspan.load(saved)
    assert model.predict("look at that hamster over there").tolist() == ["animal"]
    assert model.predict(["a rusty chainsaw", "a sleeping kitten"]).tolist() == ["tool", "animal"]
    assert model.infer("a torque wrench").value.tolist() == ["tool"]
    assert model.inspect()["pretrained"] == {ENGLISH: "apache-2.0"}
    costs = {each["model"]: each["predict_seconds"] for each in model.summary["leaderboard"]}
    assert costs["logistic, encoder"] > 1e-4  # No Transformer is quicker, and the head alone is.
    assert len(model.predict(".")) == len(model.predict("x" * 5000)) == 1
    assert 0.2 < model.predict_proba([""])[0, 0] < 0.8
    with pytest.raises(DataError, match="does not exist"):
        model.predict("missing.csv")


def test_the_export_takes_strings(saved, tmp_path):
    model, texts = wingspan.load(saved), [*sentences().note, *ODD]
    found = exported(model, tmp_path / "m.onnx", note=np.array(texts, object))
    np.testing.assert_allclose(found, model.predict_proba(pd.DataFrame({"note": texts})), atol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_an_explanation_sees_words_that_only_the_encoder_knows(saved):
    [words] = wingspan.load(saved).explain(["look at that hamster over there"], of="animal")[
        "words_note"
    ]
    assert words.startswith("hamster +")


def test_an_encoder_that_does_not_help_is_not_kept(english, tmp_path):
    rng = np.random.default_rng(0)
    table = sentences().assign(size=rng.normal(size=60))
    table["big"] = table.pop("kind").where(table["size"] > 0, "no").where(table["size"] <= 0, "yes")
    wingspan.fit(table, "big", type={"note": "text"}, budget=40, jobs=1, output=tmp_path / "m.wing")
    model = wingspan.load(tmp_path / "m.wing")
    assert any("encoder" in entry["model"] for entry in model.summary["leaderboard"])
    assert not model.inspect()["pretrained"]
    assert (tmp_path / "m.wing").stat().st_size < 1e6
    assert np.mean(model.predict(table) == table["big"]) > 0.9


def test_a_folder_with_another_tokeniser(folder, tmp_path):
    table = reviews().assign(title=lambda rows: rows.review[::-1].to_numpy())
    texts = {"review": "text", "title": "text"}
    model = wingspan.fit(table, "mood", model="logistic", encoder=folder, type=texts, jobs=1)
    model.save(tmp_path / "m.wing")
    with zipfile.ZipFile(tmp_path / "m.wing") as archive:
        assert (
            sum(
                name.startswith("encoder") and name.endswith(".onnx") for name in archive.namelist()
            )
            == 1
        )
        assert json.loads(archive.read("manifest.json"))["pretrained"] == {"tiny": None}
    assert "tokenizer.json" in " ".join(model.export(tmp_path / "m.onnx"))
    tokeniser, inputs = Tokenizer.from_file(str(tmp_path / "m.tokenizer.json")), {}
    tokeniser.enable_padding(pad_id=99)
    for name in texts:
        rows = tokeniser.encode_batch(table[name].tolist())
        ids = np.array([row.ids for row in rows])
        inputs |= {
            name: table[name].to_numpy(object),
            f"{name} tokens": np.where(ids == 99, -1, ids),
        }
    found = exported(model, tmp_path / "m.onnx", **inputs)
    np.testing.assert_allclose(
        found, wingspan.load(tmp_path / "m.wing").predict_proba(table), atol=1e-5
    )


def test_fine_tuning(folder, tmp_path):
    table, settings = reviews(), {"epochs": 30, "body_rate": 1}
    options = {"model": "fine-tuned", "encoder": folder, "type": {"review": "text"}, "jobs": 1}
    wingspan.fit(table, "mood", set=settings, budget=200, output=tmp_path / "m.wing", **options)
    model = wingspan.load(tmp_path / "m.wing")
    assert model.predict(["very very good", "film book bad"]).tolist() == ["good", "bad"]
    assert model.explain(["very very good"], of="good").words_review[0].startswith("good +")


def test_an_encoder_needs_text_and_a_real_name():
    with pytest.raises(OptionError, match="column of text"):
        wingspan.fit(pd.DataFrame({"x": np.sin(range(40)), "y": [0, 1] * 20}), "y", encoder=ENGLISH)
    with pytest.raises(OptionError, match="neither a folder"):
        wingspan.fit(sentences(), "kind", encoder="../no such/folder")


@pytest.fixture
def silent_hub(monkeypatch, tmp_path):
    """An empty cache, and a hub on this machine that accepts connections and never answers."""
    from huggingface_hub import constants

    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        server.setblocking(False)
        yield server


def test_offline_the_search_goes_on(silent_hub, caplog):
    with caplog.at_level(logging.WARNING):
        model = wingspan.fit(sentences(), "kind", budget=10, jobs=1)
    assert "The sentence encoder is left out" in caplog.text
    assert not model.inspect()["pretrained"]
    silent_hub.accept()[0].close()
    with pytest.raises(hub.DownloadError, match="out of reach"):
        hub.fetch(ENGLISH, ["config.json"])
    with pytest.raises(BlockingIOError):  # A hub that was silent is not asked again at once.
        silent_hub.accept()


def test_no_pretrained_touches_no_network(silent_hub):
    wingspan.fit(sentences(), "kind", budget=10, jobs=1, pretrained=False)
    with pytest.raises(BlockingIOError):
        silent_hub.accept()
