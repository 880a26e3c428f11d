"""Reading NumPy's `.npy` and `.npz` files without pickle and without holding a large one whole."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from wingspan.data.store import MEMORY_BYTES, store
from wingspan.errors import DataError, listing

MAX_ARRAY_BYTES = 2**40

# These are the keys of inputs and labels. Those of parts are MedMNIST's and Keras's.
_KEYS = [("x", "y"), ("X", "y"), ("X", "Y"), ("images", "labels")]
_PART_KEYS = [("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("X_{}", "y_{}")]


def array_parts(path: Path) -> dict[str, tuple[str, str]]:
    """Return the keys of inputs and labels for each part. Without a split, the part has no name."""
    if path.suffix.lower() == ".npy":
        return {"": ("", "")}
    with _errors(path), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    parts = {
        part: (x.format(part), y.format(part))
        for part in ("train", "val", "test")
        for x, y in _PART_KEYS
        if x.format(part) in names
    }
    plain = [keys for keys in _KEYS if keys[0] in names]
    if not parts and not plain:
        raise DataError(f"{path} has no array called `x`, only {listing(names)}.")
    return {"": max(plain, key=lambda keys: keys[1] in names)} if plain else parts


def read_arrays(path: Path, part: str) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the inputs, and the arrays with a value for each example. The labels are `y`."""
    parts = array_parts(path)
    x_key, y_key = parts[part := part or next(iter(parts))]
    with _errors(path):
        if not x_key:
            with path.open("rb") as stream:
                return _read(stream, path), {}
        with zipfile.ZipFile(path) as archive:
            with archive.open(f"{x_key}.npy") as member:
                x = _read(member, path)
            beside = {}
            for key in (name.removesuffix(".npy") for name in archive.namelist()):
                if key == y_key or (key != x_key and not part):
                    with archive.open(f"{key}.npy") as member:
                        values = _read(member, path)
                    if key == y_key or values.shape == (len(x),):
                        beside["y" if key == y_key else key] = np.asarray(
                            values[:] if values.ndim else values
                        )
    return x, beside


def _read(stream: IO[bytes], path: Path) -> Any:
    modern = npy.read_magic(stream) > (1, 0)
    read_header = npy.read_array_header_2_0 if modern else npy.read_array_header_1_0
    shape, fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        raise DataError(
            f"{path} holds Python objects, and loading those can run code. "
            "Save numbers or text: `labels.astype(str)`."
        )
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_ARRAY_BYTES:
        raise DataError(f"{path} holds an array of {size:,} bytes, past the limit of 1 TiB.")
    if fortran_order or len(shape) < 3 or size <= MEMORY_BYTES:
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
    rows = (np.frombuffer(stream.read(size // shape[0]), dtype) for _ in range(shape[0]))
    return store((row.reshape(shape[1:]) for row in rows), shape[0], shape[1:], dtype)


@contextmanager
def _errors(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} cannot be read as NumPy arrays ({error}).") from error
