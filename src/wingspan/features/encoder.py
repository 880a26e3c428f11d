"""`Encoder`: a frozen map from one of a model's inputs to features."""

from typing import NamedTuple, Protocol

import numpy as np
import onnx

from wingspan.arrays import Batch


class Encoder(Protocol):
    """It learns nothing from the labels, so it runs once for all folds and is stored once."""

    @property
    def key(self) -> str:
        """A name that changes whenever the features would, under which they are cached."""

    @property
    def licence(self) -> str | None:
        """The licence of any pretrained weights."""

    def transform(self, X: Batch, /) -> np.ndarray:
        """Return a row of numbers for each example."""

    def to_onnx(self) -> onnx.ModelProto:
        """Return `transform` as a graph from `x` to float64 features `y`."""


class Encoding(NamedTuple):
    """An encoder, and the name of the input that it reads."""

    name: str  # What it is called in messages, and in the record of pretrained weights.
    input: str
    encoder: Encoder
    is_pretrained: bool = True  # If not, it is left out of that record.
