"""Sparing a short-lived command the import of pandas, which is a third of its start-up time."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa


class _NoPandas:
    """An import hook under which pandas cannot be found."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def read_without_pandas(data: Path) -> None:
    """Tell Arrow that pandas is absent, if `data` is a file that Arrow reads alone.

    Arrow imports pandas the first time that it converts any Python value, and looks for it only
    once. That cannot be undone, so this is only for a process that will be given no DataFrame.
    """
    if "pandas" in sys.modules or not data.is_file() or data.suffix.lower() in (".npz", ".npy"):
        return
    sys.meta_path.insert(0, hook := _NoPandas())
    try:
        pa.array([pa.array(np.zeros(1)).to_numpy()[0]])
    finally:
        sys.meta_path.remove(hook)
