"""Transformers for text from the `transformers` library, to export or to fine-tune."""

from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from wingspan.errors import MissingExtraError
from wingspan.nets.export import trace
from wingspan.nets.isolation import Randomness


class TokenVectors(nn.Module):
    """Gives a vector for each token. The weights are read from safetensors, and no code is."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        try:
            import transformers
        except ModuleNotFoundError as error:
            raise MissingExtraError("A text encoder that is not ONNX", "torch") from error

        logging: Any = transformers.logging
        level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()  # It lists the weights of any head as unused.
        logging.disable_progress_bar()
        try:
            with Randomness(0):
                self.inner = transformers.AutoModelForTextEncoding.from_pretrained(
                    folder,
                    local_files_only=True,
                    use_safetensors=True,
                    trust_remote_code=False,
                    attn_implementation="eager",
                ).float()
        finally:
            logging.set_verbosity(level)
            if has_bars:
                logging.enable_progress_bar()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        vectors: Tensor = self.inner(input_ids=input_ids, attention_mask=attention_mask)[0]
        return vectors


def export_encoder(folder: Path) -> onnx.ModelProto:
    """Return a graph from `input_ids` and `attention_mask` to a vector for each token."""
    ids, mask = (torch.ones(2, 8, dtype=torch.int64) for _ in range(2))
    return trace(TokenVectors(folder).eval(), (ids, mask), dynamic_axes=2)


class TextNetwork(nn.Module):
    """A sentence encoder with a new head. Each row holds a text's tokens, and then -1."""

    def __init__(self, folder: Path, outputs: int) -> None:
        super().__init__()
        self.body = TokenVectors(folder)
        # Trained, the table of tokens would show which words the training texts held.
        self.body.inner.get_input_embeddings().requires_grad_(False)
        with Randomness(0):
            self.head = nn.Linear(self.body.inner.config.hidden_size, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            tokens = tokens[:, : int((tokens >= 0).sum(1).max())]
        mask = tokens >= 0
        vectors = self.body(tokens.clamp(min=0).long(), mask.long()) * mask[..., None]
        scores: Tensor = self.head(vectors.sum(1) / mask.sum(1, keepdim=True).clamp(min=1))
        return scores
