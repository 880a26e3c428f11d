"""Networks that others published, unedited, against themselves on the whole recording."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchaudio.models import Emformer

from wingspan.streaming import convert

NETWORKS = Path(__file__).parents[2] / "benchmarks" / "streaming_published.py"
zoo = SimpleNamespace(**runpy.run_path(str(NETWORKS)))

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm")

SMALL_CODEC = {"num_filters": 2, "hidden_size": 8, "codebook_dim": 8, "upsampling_ratios": [4, 3]}
SIGNALS = {
    "keywords": (lambda: zoo.KeywordSpotter(8), (1, 1600), 1, 160),
    "encodec encoder": (lambda: zoo.encodec(**SMALL_CODEC).encoder, (2, 1, 120), 2, 12),
    "encodec decoder": (lambda: zoo.encodec(**SMALL_CODEC).decoder, (2, 8, 10), 2, 1),
    "demucs": (lambda: zoo.Demucs(2, 3, 4), (1, 1, 160), 2, 16),
    "gtcrn": (zoo.GTCRN, (1, 2048), 1, 256),
    "wavenet": (lambda: zoo.WaveNet(4, 4), (1, 1, 31), 2, 1),
    "pytorch-tcn": (lambda: zoo.tcn(4), (2, 16, 40), 2, 1),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_signal_network(name, feeds_whole):
    build, shape, time_axis, stride = SIGNALS[name]
    plan = feeds_whole(build(), shape, time_axis, out_axis=-1).plan
    assert (plan.stride, plan.bounds) == (stride, ())
    assert plan.checked > plan.window
    assert plan.operations_before > plan.operations_after * plan.window / stride / 2


@pytest.mark.parametrize(("batch", "window", "ahead", "memory"), [(1, 25, 1, 2), (2, 27, 2, 0)])
def test_emformer(batch, window, ahead, memory, close, in_chunks):
    contexts = {"left_context_length": 6, "right_context_length": ahead, "max_memory_size": memory}
    module, frames = Emformer(8, 2, 16, 2, 4, **contexts).eval(), torch.randn(batch, 120 + ahead, 8)
    example = frames[:, :window], torch.full((batch,), window)
    streamer = convert(module, example, (1, None), "stream")
    assert (streamer.plan.stride, streamer.plan.bounds) == (4, ())
    close(in_chunks(streamer, frames, 1, 1), module(frames, torch.full((batch,), 120 + ahead))[0])


LANGUAGE_MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 4},
    "gpt2": {},
    "mamba": {},
    "bloom": {},
    "gemma2": {"head_dim": 8, "num_key_value_heads": 2, "intermediate_size": 16},
    "rwkv": {"attention_hidden_size": 16, "intermediate_size": 16},
}


@pytest.mark.parametrize("kind", LANGUAGE_MODELS)
def test_language_model_as_it_ships(kind, close, in_chunks):
    settings = {"initializer_range": 0.2, **LANGUAGE_MODELS[kind]}
    module, tokens = (
        zoo.language_model(kind, 16, 2, **settings).eval(),
        torch.randint(1000, (2, 40)),
    )
    streamer = convert(module, tokens[:, :8], 1, "stream")
    plan = streamer.plan
    assert {row.mode for row in plan.layers if row.operations_after} == {"cached"}
    assert plan.checked > 8
    assert bool(plan.bounds) == (kind not in ("mistral", "mamba", "rwkv"))
    found = in_chunks(streamer, tokens, 1, 1)
    if kind in ("llama", "gpt2"):  # These take a mask that says what the bound says.
        band = torch.ones(40, 40, dtype=torch.bool).tril().triu(-7).expand(2, 1, -1, -1)
        close(found, module(tokens, attention_mask=band).logits)
    length = 8 if plan.bounds else 40
    close(found[:, :length], module(tokens[:, :length]).logits)


def test_what_a_tokenizer_gives_with_padding_at_the_start(close):
    module = zoo.language_model("llama", 16, 2, initializer_range=0.2).eval()
    given = {"input_ids": torch.randint(1000, (2, 12)), "attention_mask": torch.ones(2, 12).long()}
    streamer = convert(module, {**given, "use_cache": True}, 1, "stream")
    given["attention_mask"][1, :3] = 0
    found, expected = streamer.feed(given), module(**given).logits
    assert [value is None for value in found.values()] == [False, True]  # The cache is left out.
    real = given["attention_mask"].bool()
    close(found["logits"][real], expected[real])


def test_repeated_layers_fold_into_one_line():
    module = zoo.language_model("gpt2", 16, 3)
    plan = convert(module, torch.randint(1000, (1, 6)), 1, "stream").plan
    lines = str(plan).splitlines()
    assert lines[0].startswith("An answer takes")
    assert "in transformer.h.0.attn attends to the last 6 positions only, as do 2 more" in lines[1]
    (line,) = (line for line in lines if "mlp.c_fc" in line)
    assert line.split()[:3] == ["transformer.h.*.mlp.c_fc", "addmm", "x3"]
    assert np.sum(["mlp.c_fc" in row.name for row in plan.layers]) == 3


def test_example_as_long_as_the_table_of_positions(close):
    module = zoo.language_model("gpt2", 16, 1, n_positions=8).eval()
    streamer = convert(module, torch.randint(1000, (1, 8)), 1, "stream")
    tokens = torch.randint(1000, (1, 8))
    assert streamer.plan.limit == 8
    close(streamer.feed(tokens)["logits"], module(tokens).logits)
