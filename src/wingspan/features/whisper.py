"""Whisper's encoder as frozen features of a sound.

The model is that of Radford et al., "Robust Speech Recognition via Large-Scale Weak Supervision".
Its graph is written here from the published weights, so that neither fitting nor predicting needs
PyTorch. It runs on a sound's own length, and not on 30 s of padding. The features are the mean and
the standard deviation over time of every layer's output.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open

from wingspan import hub
from wingspan.data.sound.mel import FRAMES_A_SECOND, MelBank
from wingspan.features.sound import SoundEncoder, add_moments
from wingspan.graph import Graph

REPOSITORY, _LICENCE = "openai/whisper-tiny", "apache-2.0"
PIECE_SECONDS = 10  # A longer sound is heard in pieces, since attention's cost is quadratic.

_PREFIX = "model.encoder."
_TOP = 8000  # Its mel bands reach this frequency, whatever a sound's rate.
# In decades of power: the range that is kept below the peak, the level to which the peak is
# brought, and the least peak. A fainter one is silence, and is not amplified.
_RANGE, _PEAK, _FAINTEST = 8.0, 1.0, -5.0


@dataclass(frozen=True)
class Whisper:
    weights: Mapping[str, np.ndarray]
    layers: int
    heads: int

    @classmethod
    def download(cls, repository: str = REPOSITORY) -> Self:
        """Read the weights, which are fetched the first time. This may raise `DownloadError`."""
        settings, tensors = hub.fetch(repository, ["config.json", "model.safetensors"])
        try:
            config = json.loads(settings.read_bytes())
            with safe_open(tensors, "np") as file:
                names = [name for name in list(file.keys()) if name.startswith(_PREFIX)]
                weights = {name.removeprefix(_PREFIX): file.get_tensor(name) for name in names}
        except (SafetensorError, ValueError) as error:
            raise hub.DownloadError(
                f"The copy of {repository} in {tensors.parent} is damaged. Delete it."
            ) from error
        return cls(weights, config["encoder_layers"], config["encoder_attention_heads"])

    def encoder(self, rate: int, seconds: float = math.inf, n_jobs: int = 1) -> SoundEncoder:
        """Return an encoder that hears at most the loudest `seconds` of each sound."""
        frames = round(FRAMES_A_SECOND * min(seconds, PIECE_SECONDS))
        pieces = max(1, int(min(seconds / PIECE_SECONDS, 2**31)))

        def add_features(graph: Graph, x: str) -> str:
            heard = _add_pieces(graph, self.add_spectrogram(graph, x, rate), frames, pieces)
            moments = graph.map(heard, 2, self._add_moments)
            means, variances = graph.multi_op("Split", 2, moments, axis=1, num_outputs=2)
            mean, between = add_moments(graph, means, 0)
            variance = graph.op("Add", between, graph.op("ReduceMean", variances, [0]))
            both = graph.op("Concat", mean, graph.op("Sqrt", variance), axis=1)
            return graph.op("Reshape", both, [-1])

        return SoundEncoder(
            f"{REPOSITORY} {rate} {frames} {pieces}", _LICENCE, add_features, n_jobs
        )

    def add_spectrogram(self, graph: Graph, x: str, rate: int) -> str:
        """Add Whisper's input, as (bands, frames), for the sound brought to a standard loudness."""
        bank = MelBank(rate, self.weights["conv1.weight"].shape[1], _TOP)
        power = graph.op("Squeeze", bank.add_power(graph, bank.add_whole_frames(graph, x, 2)), [0])
        peak = graph.op("Max", graph.op("ReduceMax", power), np.float32(10**_FAINTEST))
        share = graph.op("Max", graph.op("Div", power, peak), np.float32(10**-_RANGE))
        scaled = graph.op("Mul", graph.op("Log", share), np.float32(1 / math.log(10) / 4))
        return graph.op("Add", scaled, np.float32((_PEAK + 4) / 4))

    def add_layers(self, graph: Graph, spectrogram: str) -> list[str]:
        """Add the output of each layer, as (positions, width)."""
        x = graph.op("Unsqueeze", spectrogram, [0])
        for name, stride in [("conv1", 1), ("conv2", 2)]:
            kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
            x = graph.op("Conv", x, graph.halved(kernel), bias, strides=[stride], pads=[1, 1])
            x = graph.op("Gelu", x)
        x = graph.op("Transpose", graph.op("Squeeze", x, [0]))
        table = self.weights["embed_positions.weight"][: FRAMES_A_SECOND * PIECE_SECONDS // 2]
        x = graph.op("Add", x, graph.op("Gather", graph.halved(table), graph.positions(x)))
        outputs = []
        for layer in (f"layers.{i}." for i in range(self.layers)):
            normed = self._add_norm(graph, x, layer + "self_attn_layer_norm")
            x = graph.op("Add", x, self._add_attention(graph, normed, layer + "self_attn."))
            normed = self._add_norm(graph, x, layer + "final_layer_norm")
            hidden = graph.op("Gelu", self._add_dense(graph, normed, layer + "fc1"))
            outputs.append(x := graph.op("Add", x, self._add_dense(graph, hidden, layer + "fc2")))
        return [*outputs[:-1], self._add_norm(graph, x, "layer_norm")]

    def _add_moments(self, graph: Graph, spectrogram: str) -> str:
        outputs = graph.op("Concat", *self.add_layers(graph, spectrogram), axis=1)
        return graph.op("Concat", *add_moments(graph, outputs, 0), axis=0)

    def _add_attention(self, graph: Graph, x: str, name: str) -> str:
        def heads(part: str, order: list[int]) -> str:
            whole = self._add_dense(graph, x, f"{name}{part}_proj")
            return graph.op(
                "Transpose", graph.op("Reshape", whole, [0, self.heads, -1]), perm=order
            )

        scale = np.float32((len(self.weights["layer_norm.bias"]) / self.heads) ** -0.5)
        scores = graph.op(
            "MatMul", graph.op("Mul", heads("q", [1, 0, 2]), scale), heads("k", [1, 2, 0])
        )
        mixed = graph.op("MatMul", graph.op("Softmax", scores, axis=-1), heads("v", [1, 0, 2]))
        joined = graph.op("Reshape", graph.op("Transpose", mixed, perm=[1, 0, 2]), [0, -1])
        return self._add_dense(graph, joined, name + "out_proj")

    def _add_dense(self, graph: Graph, x: str, name: str) -> str:
        # The weights were published in half precision, so storing them in it loses nothing.
        product = graph.op("MatMul", x, graph.halved(self.weights[f"{name}.weight"].T))
        bias = self.weights.get(f"{name}.bias")
        return product if bias is None else graph.op("Add", product, bias)

    def _add_norm(self, graph: Graph, x: str, name: str) -> str:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return graph.op("LayerNormalization", x, scale, bias)


def _add_pieces(graph: Graph, spectrogram: str, frames: int, most: int) -> str:
    """Cut (bands, time) into equal pieces of up to `frames`, and stack the `most` loudest."""

    def shares(total: str, each: str | int) -> str:
        return graph.op("Div", graph.op("Add", total, graph.op("Sub", each, 1)), each)

    time = graph.op("Shape", spectrogram, start=1)
    count = shares(time, frames)
    size = shares(time, count)
    pads = graph.op("Concat", [0], graph.op("Sub", graph.op("Mul", count, size), time), axis=0)
    padded = graph.op("Pad", spectrogram, pads, "", [1], mode="edge")
    pieces = graph.op("Reshape", padded, graph.op("Concat", [0], count, size, axis=0))
    loudness = graph.op("ReduceMean", pieces, [0, 2], keepdims=0)
    _, loudest = graph.multi_op("TopK", 2, loudness, graph.op("Min", count, most))
    return graph.op("Transpose", graph.op("Gather", pieces, loudest, axis=1), perm=[1, 0, 2])
