"""The state of streams as bytes: a mark of the program, and then its arrays end to end."""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from wingspan.errors import DataError
from wingspan.streaming.program import Array, Program


class Snapshots:
    """Writes and reads the states of one program. `kind` tells apart those of different runners."""

    def __init__(self, program: Program, kind: str) -> None:
        digest = sha256(kind.encode())
        digest.update(program.graph)
        self._mark, self._kind = digest.digest(), kind

    def write(self, arrays: Sequence[Array]) -> bytes:
        content = b"".join(item.astype(item.dtype.newbyteorder("<")).tobytes() for item in arrays)
        return sha256(self._mark + content).digest() + content

    def read(self, state: bytes, arrays: Sequence[Array]) -> None:
        """Fill `arrays` from a state that was written from their like, or else change nothing."""
        start = len(self._mark)
        fits = isinstance(state, bytes) and len(state) == start + sum(x.nbytes for x in arrays)
        if not fits or sha256(self._mark + state[start:]).digest() != state[:start]:
            raise DataError(
                f"This is not the state of {self._kind} of this model, or it is damaged. Pass the "
                "bytes that snapshot() gave, with the same saved streamer."
            )
        for item in arrays:
            values = np.frombuffer(state, item.dtype.newbyteorder("<"), item.size, start)
            item[...], start = values.reshape(item.shape), start + item.nbytes
