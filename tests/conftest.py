import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets. Tests that use it are skipped without WINGSPAN_DATA."""
    folder = os.environ.get("WINGSPAN_DATA")
    if not folder:
        pytest.skip("WINGSPAN_DATA is not set")
    return Path(folder)
