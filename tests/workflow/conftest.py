import numpy as np
import pandas as pd
import pytest

from wingspan.data.table import source
from wingspan.workflow import sizing


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(sizing, "memory_limit", lambda: 0)
    monkeypatch.setattr(sizing, "SAMPLE_CELLS", 2000)
    monkeypatch.setattr(source, "PIECE_CELLS", 5000)


@pytest.fixture
def parts(make_shop, tmp_path):
    """Writes one table as a folder of files, sorted so that no file is like the whole."""

    def write(suffix):
        frame = make_shop(4000).drop(columns=["id", "day"]).sort_values("price")
        frame["size"] = pd.cut(frame.spend, [-np.inf, 40, 55, np.inf], labels=list("sml"))
        frame = frame.astype({"size": str}).reset_index(drop=True)
        frame.loc[::11, "city"] = np.nan
        (tmp_path / "parts").mkdir()
        for i, start in enumerate(range(0, len(frame), 900)):
            save = getattr(frame[start : start + 900], f"to_{suffix}")
            save(tmp_path / "parts" / f"part-{i}.{suffix}", index=False)
        return frame, tmp_path / "parts"

    return write
