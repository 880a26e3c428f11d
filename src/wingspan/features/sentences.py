"""Pretrained sentence encoders: choosing one, finding its files, and making its graph."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from wingspan import hub
from wingspan.data.table.encoders import ColumnEncoder
from wingspan.data.table.tokens import Tokeniser
from wingspan.errors import OptionError
from wingspan.graph import OPSETS, Graph
from wingspan.runtime import GRAPH_ERRORS, open_session

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_GRAPHS_OF = {ENGLISH: "Xenova/all-MiniLM-L6-v2"}  # The same weights, as ONNX alone.

_LARGE = 16_384  # A matrix with this many weights is stored in bytes.
_COMMON_ENGLISH = re.compile(
    "(?i)the|and|of|to|my|you|your|it|for|with|that|this|have|has|not|are|were|what|how|can|be"
    "|from|they|we|but|would|there|their|been|when|which|about|is|i"
)
_UNUSABLE: tuple[type[Exception], ...] = (*GRAPH_ERRORS, RuntimeError, ValueError)


def encoder_for(texts: Sequence[str]) -> str:
    """Name the English encoder, unless the texts show that they are in another language.

    Names and titles show no language, since their words are capitalised or few.

    >>> encoder_for(["Where is my card?"]) == encoder_for(["Braund, Mr. Owen Harris"]) == ENGLISH
    True
    >>> encoder_for(["Wo ist meine neue Karte?"]) == encoder_for(["我的卡在哪里"]) == MULTILINGUAL
    True
    """
    words = re.findall(r"[^\W\d_]+", " ".join(text[:1000] for text in texts))
    letters, plain = "".join(words), [word for word in words if word.islower()]
    if 5 * sum(ord(letter) > 0x24F for letter in letters) > len(letters):  # Another script.
        return MULTILINGUAL
    if sum(bool(_COMMON_ENGLISH.fullmatch(word)) for word in words) > 0.08 * len(words):
        return ENGLISH
    has_accents = 20 * sum(not word.isascii() for word in plain) > len(words)
    is_prose = len(plain) > 0.4 * len(words) and len(words) >= 4 * len(texts)
    return MULTILINGUAL if has_accents or is_prose else ENGLISH


@dataclass(frozen=True)
class Published:
    """A Transformer in the layout of the Hugging Face Hub, there or in a folder."""

    name: str

    @property
    def title(self) -> str:
        """Its name, without the path to a folder, which is no part of a model."""
        return Path(self.name).resolve().name if Path(self.name).is_dir() else self.name

    def files(self, *names: str) -> list[Path]:
        if not Path(self.name).is_dir():
            if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
                raise OptionError(f"--encoder {self.name} is neither a folder nor a model's name.")
            return hub.fetch(self.name, names)
        if missing := [name for name in names if not Path(self.name, name).is_file()]:
            raise hub.NotOnHubError(f"The folder {self.name} lacks {' and '.join(missing)}.")
        return [Path(self.name, name) for name in names]

    def weights_folder(self) -> Path:
        """Return the folder from which `transformers` can load it."""
        return self.files("config.json", "model.safetensors")[0].parent

    def licence(self) -> str | None:
        from huggingface_hub import metadata_load

        with suppress(hub.DownloadError, ValueError):
            stated = (metadata_load(self.files("README.md")[0]) or {}).get("license")
            return stated if isinstance(stated, str) else None
        return None


def load_encoder(
    name: str, columns: Sequence[str], export: Callable[[Path], onnx.ModelProto]
) -> ColumnEncoder:
    """Return the encoder for those columns. `export` makes a graph of a model that has none."""
    source = Published(_GRAPHS_OF.get(name, name))
    tokeniser = source.files("tokenizer.json")[0].read_bytes()
    ready = _graph_file(source)
    path = ready or source.weights_folder() / "model.safetensors"

    def make() -> bytes:
        body = onnx.load(ready) if ready else export(path.parent)
        return bytes(_summed(_in_bytes(body)).SerializeToString())

    stamp = repr([str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns, OPSETS])
    try:
        key = hashlib.blake2b(stamp.encode(), digest_size=16).hexdigest()
        graph = hub.cached(f"{key}.onnx", make)
        [(_, pieces)] = Tokeniser(tokeniser).batches(["a"])
        [[vector]] = open_session(graph, 1).run(["y"], {"x": pieces})
    except _UNUSABLE as error:
        cause = str(error).strip().partition("\n")[0]
        raise OptionError(f"{name} cannot be used as a sentence encoder: {cause}") from error
    title = Published(name).title
    return ColumnEncoder(title, columns, len(vector), graph, tokeniser, {title: source.licence()})


def _graph_file(source: Published) -> Path | None:
    for name in ("onnx/model.onnx", "model.onnx"):
        with suppress(hub.DownloadError):
            return source.files(name)[0]
    return None


def _in_bytes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Raise the graph's opset, and store each large matrix in bytes with a scale for each row.

    The arithmetic stays in single precision. In integers it would be twice as fast, but a rounding
    error could then grow until the same model gave other answers on another processor.
    """
    large = {}
    for index, each in reversed(list(enumerate(model.graph.initializer))):
        if each.data_type == each.FLOAT and len(each.dims) == 2 and np.prod(each.dims) >= _LARGE:
            large[each.name] = numpy_helper.to_array(each)  # The converter would copy it, slowly.
            model.graph.input.append(
                helper.make_tensor_value_info(each.name, each.FLOAT, each.dims)
            )
            del model.graph.initializer[index]
    source = onnx.version_converter.convert_version(model, OPSETS[""]).graph
    graph, stored = Graph(), {}
    for name, weights in large.items():
        scales = np.maximum(np.abs(weights).max(axis=1, keepdims=True), 1e-12) / np.float32(127)
        stored[name] = (
            graph.constant(np.rint(weights / scales).astype(np.int8)),
            graph.constant(scales),
        )

    def restored(whole: str, scales: str) -> str:
        return graph.op("Mul", graph.cast(whole, np.float32), scales)

    for node in source.node:
        is_lookup = node.op_type == "Gather" and not any(each.i for each in node.attribute)
        if is_lookup and node.input[0] in stored:  # Only the rows that it takes are restored.
            rows = (graph.op("Gather", each, node.input[1]) for each in stored[node.input[0]])
            graph.add(helper.make_node("Identity", [restored(*rows)], node.output))
        else:
            node.input[:] = [restored(*stored[n]) if n in stored else n for n in node.input]
            graph.add(node)
    result = graph.model()
    result.graph.initializer.extend(source.initializer)
    result.graph.input.extend(each for each in source.input if each.name not in large)
    result.graph.output.append(source.output[0])
    return result


def _summed(body: onnx.ModelProto) -> onnx.ModelProto:
    """Wrap a Transformer into the graph of a `ColumnEncoder`."""
    graph = Graph()
    x = graph.input("x", np.int64, ["batch", "tokens"])
    mask = graph.cast(graph.op("GreaterOrEqual", x, 0), np.int64)
    given = {
        "input_ids": graph.op("Max", x, 0),
        "attention_mask": mask,
        "token_type_ids": graph.op("Mul", mask, 0),
    }
    if unknown := [each.name for each in body.graph.input if each.name not in given]:
        raise ValueError(f"it takes {unknown[0]}, which an encoder alone does not")
    if len(body.graph.output[0].type.tensor_type.shape.dim) != 3:
        raise ValueError("its first output is not a vector for each token")
    [vectors] = graph.inline(body, *(given[each.name] for each in body.graph.input))
    weights = graph.op("Unsqueeze", graph.cast(mask, np.float32), [2])
    sums = graph.op("ReduceSum", graph.op("Mul", vectors, weights), [1], keepdims=0)
    graph.output("y", sums, np.float32, ["batch", None])
    return graph.model()
