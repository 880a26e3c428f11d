import numpy as np
import pandas as pd
import pytest

import wingspan

HORIZON = 7


def simulated_sales(days=260, stores=4):
    """Counts with a weekly pattern, promotions that lift them by half, and their true means."""
    rng, dates = np.random.default_rng(0), pd.date_range("2023-01-02", periods=days)
    parts = []
    for store in range(stores):
        promo = rng.random(days) < 0.25
        week = 1 + 0.3 * np.sin(2 * np.pi * np.arange(days) / 7)
        mean = (80 + 40 * store) * week * (1 + 0.5 * promo)
        columns = {"store": f"s{store}", "date": dates, "region": "ns"[store % 2]}
        columns |= {"promo": promo.astype(int), "units": rng.poisson(mean), "mean": mean}
        parts.append(pd.DataFrame(columns).assign(visitors=lambda part: 3 * part.units))
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="session")
def sales():
    """The history, and the week after it with its true means. `visitors` gives `units` away."""
    frame = simulated_sales()
    is_past = frame.date <= frame.date.max() - pd.Timedelta(days=HORIZON)
    return frame[is_past].drop(columns="mean").reset_index(drop=True), frame[~is_past]


@pytest.fixture(scope="session")
def sales_file(sales, tmp_path_factory):
    path = tmp_path_factory.mktemp("sales") / "sales.wing"
    options = {"time": "date", "sequence": "store", "horizon": HORIZON, "known": "promo"}
    wingspan.fit(sales[0], "units", **options, test=sales[1], output=path, jobs=1, budget=200)
    return path


@pytest.fixture(scope="session")
def sales_model(sales_file):
    return wingspan.load(sales_file, threads=1)


@pytest.fixture
def quick():
    """Fit one local method, which learns nothing and so takes no time."""

    def fit(data, target=None, horizon=3, model="ets", **options):
        return wingspan.fit(data, target, horizon=horizon, model=model, jobs=1, **options)

    return fit
