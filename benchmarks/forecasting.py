"""Forecasts on public series, beside statsforecast, mlforecast and AutoGluon-TimeSeries.

    python benchmarks/forecasting.py [SET...] [--system NAME] [--budget 60] [--backtest]

WINGSPAN_DATA names the folder of data sets. A peer runs in an environment of its own, so this file
imports only what the chosen system needs. `--backtest` leaves the test parts alone, and holds out
the end of each training part in their place: use it for any tuning. The set `scale` is simulated.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(os.environ.get("WINGSPAN_DATA", "data"))
# Each set's horizon, its season for MASE, and its frequency in pandas.
SETS = {
    "m3-monthly": (18, 12, "MS"),
    "m3-quarterly": (8, 4, "QS"),
    "m4-hourly": (48, 24, "h"),
    "etth1": (24, 24, "h"),
    "wind-turbine": (6, 1, "10min"),
}
CONTEXT = 1000  # The periods before each of those that a system is given.
ONLY = os.environ.get("METHODS", "").split()  # These names pick among the methods of statsforecast.
KEYS = ["unique_id", "ds"]


def read(name, backtest, origins=200):
    """Return the training rows, the histories to forecast from, and their true continuations.

    A single series is forecast from `origins` points in its last fifth.
    """
    horizon, _, frequency = SETS[name]
    if name.startswith("m"):
        parts = (pd.read_csv(DATA / name / f"{part}.csv.gz") for part in ("train", "test"))
        train, test = (part.set_axis([*KEYS, "y"], axis=1) for part in parts)
        for part in (train, test):
            part["ds"] = pd.to_datetime(part.ds)
        if backtest:
            test = train.groupby("unique_id").tail(horizon)
            train = train.drop(test.index)
        return train, train, test
    if name == "etth1":
        frame = pd.read_csv(DATA / "etth1/ETTh1.csv.gz", parse_dates=["date"])
        frame = frame.rename(columns={"date": "ds", "OT": "y"})
    else:
        frame = pd.read_csv(DATA / "wind-turbine/T1.csv.gz", encoding="gbk")
        frame = frame.set_axis(["ds", "y", "speed", "theoretical", "direction"], axis=1)
        frame["ds"] = pd.to_datetime(frame.ds, format="%d %m %Y %H:%M")
    frame = frame.set_index("ds").asfreq(frequency).reset_index().assign(unique_id="all")
    frame = frame[: len(frame) * 4 // 5] if backtest else frame
    cut = len(frame) * 4 // 5
    is_whole = frame.y.rolling(horizon + 1).count().shift(-horizon) == horizon + 1
    usable = np.flatnonzero(is_whole[cut:]) + cut
    histories, tests = [], []
    for origin in usable[np.linspace(0, len(usable) - 1, origins).astype(int)] + 1:
        histories.append(frame[origin - CONTEXT : origin].assign(unique_id=f"from {origin}"))
        tests.append(frame[origin : origin + horizon].assign(unique_id=f"from {origin}"))
    return frame[:cut], pd.concat(histories), pd.concat(tests)


def bridged(frame):
    """Fill the gaps, for a system that cannot take them."""
    return frame.reset_index(drop=True).ffill().bfill()


def wingspan_forecasts(train, history, name, budget):
    import wingspan

    options = {"time": "ds", "sequence": "unique_id", "horizon": SETS[name][0]}
    model = wingspan.fit(train, "y", budget=budget, **options)
    summary = model.summary
    print(
        "  backtests:", {each["model"]: round(each["score"], 3) for each in summary["leaderboard"]}
    )
    print(
        "  blend:", {key: round(w, 2) for key, w in summary["members"].items()}, summary["failures"]
    )
    yield f"Wingspan (fit {summary['seconds']:.0f} s)", model.forecast(history)


def statsforecast_forecasts(train, history, name, budget):
    from statsforecast import StatsForecast, models

    horizon, season, frequency = SETS[name]
    season = 144 if name == "wind-turbine" else season
    short = season if season < 24 else 1  # A long season is taken out by MSTL instead.
    methods = [
        models.Naive(),
        models.SeasonalNaive(season),
        models.AutoETS(short),
        models.AutoTheta(season),
        models.DynamicOptimizedTheta(season),
        *([models.MSTL(season)] if season >= 24 else []),
        *([models.AutoARIMA(seasonal=False, approximation=True)] if train is not history else []),
    ]
    for method in (each for each in methods if not ONLY or str(each) in ONLY):
        fitter = StatsForecast([method], frequency, n_jobs=len(os.sched_getaffinity(0)))
        found = fitter.forecast(df=bridged(history)[[*KEYS, "y"]], h=horizon)
        yield str(method), found.rename(columns={str(method): "prediction"})


def mlforecast_forecasts(train, history, name, budget):
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean
    from mlforecast.target_transforms import Differences
    from sklearn.linear_model import Ridge

    horizon, season, frequency = SETS[name]
    lags = sorted({*range(1, max(season, 12) + 1), 2 * season, *([168] if season == 24 else [])})
    learners = {"LightGBM": LGBMRegressor(verbosity=-1), "Ridge": Ridge()}
    learners["LightGBM, MAE"] = LGBMRegressor(objective="l1", verbosity=-1)
    for differences in ([], [1]):
        for label, learner in learners.items():
            fitter = MLForecast(
                {"prediction": learner},
                frequency,
                lags=lags,
                lag_transforms={1: [RollingMean(max(season, 12))]},
                date_features=["hour" if frequency in ("h", "10min") else "month"],
                target_transforms=[Differences(differences)] if differences else None,
            ).fit(bridged(train)[[*KEYS, "y"]])
            found = fitter.predict(horizon, new_df=bridged(history)[[*KEYS, "y"]])
            yield label + (", on differences" if differences else ""), found


def autogluon_forecasts(train, history, name, budget):
    from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor

    horizon, season, frequency = SETS[name]
    train, history = (TimeSeriesDataFrame.from_data_frame(each, *KEYS) for each in (train, history))
    # This is the preset `medium_quality`, with Chronos-Bolt as its pretrained model.
    names = ["SeasonalNaive", "ETS", "Theta", "RecursiveTabular", "DirectTabular"]
    models = {name: {} for name in names} | {"Chronos": {"model_path": "amazon/chronos-bolt-small"}}
    with tempfile.TemporaryDirectory() as folder:
        predictor = TimeSeriesPredictor(
            target="y",
            prediction_length=horizon,
            freq=frequency,
            eval_metric="MASE",
            eval_metric_seasonal_period=season,
            quantile_levels=[0.05, 0.5, 0.95],
            path=folder,
            verbosity=1,
        )
        started = time.monotonic()
        # One window of a single series would be too little to choose by.
        windows = {"num_val_windows": 30, "refit_every_n_windows": None}
        windows = windows if train.num_items == 1 else {}
        predictor.fit(train, time_limit=budget, hyperparameters=models, **windows)
        seconds = time.monotonic() - started
        print("  fitted:", predictor.model_names())
        found = predictor.predict(history).reset_index()
    names = {"item_id": "unique_id", "timestamp": "ds", "0.05": "low", "0.95": "high"}
    yield f"AutoGluon (fit {seconds:.0f} s)", found.rename(columns=names | {"0.5": "prediction"})


def compare(name, system, budget, backtest, origins=200):
    train, history, test = read(name, backtest, origins)
    changes = train.groupby("unique_id").y.diff(SETS[name][1]).abs()
    started = time.monotonic()
    for label, found in globals()[f"{system}_forecasts"](train, history, name, budget):
        both = test.merge(
            pd.DataFrame(found).astype({"ds": test.ds.dtype}), on=KEYS, validate="1:1"
        )
        assert len(both) == len(test)
        errors = (both.prediction - both.y).abs().groupby(both.unique_id).mean()
        divisors = changes.groupby(train.unique_id).mean() if train is history else changes.mean()
        line = f"{name}, {label}: MASE {(errors / divisors).mean():.3f}"
        if "low" in both:
            line += f", coverage {((both.low <= both.y) & (both.y <= both.high)).mean():.1%}"
        print(f"{line}, {time.monotonic() - started:.0f} s", flush=True)
        started = time.monotonic()


def simulated(count, length=1000):
    """Daily counts with a weekly pattern and a wandering level."""
    rng, days = np.random.default_rng(0), pd.date_range("2021-01-01", periods=length)
    week = 1 + rng.uniform(0, 0.4, (count, 1)) * np.sin(2 * np.pi * np.arange(length) / 7)
    level = rng.lognormal(3, 1, (count, 1)) * np.exp(rng.normal(0, 0.01, (count, length)).cumsum(1))
    columns = {
        "unique_id": np.arange(count).repeat(length),
        "ds": np.tile(days.to_numpy("M8[D]"), count),
    }
    return columns | {"y": rng.poisson(level * week).ravel()}


def scale(system, budget, count=30_000, sample=40):
    """Fit and forecast many long series by the command, or time AutoETS on a sample of them."""
    if system == "statsforecast":
        from statsforecast import StatsForecast, models

        frame = pd.DataFrame(simulated(sample)).astype({"y": float, "ds": "M8[ns]"})
        fitter, started = StatsForecast([models.AutoETS(7)], "D", n_jobs=1), time.process_time()
        fitter.forecast(df=frame, h=14, level=[90])
        seconds = (time.process_time() - started) * count / sample / 2
        print(f"scale, AutoETS: {seconds:,.0f} s on two cores, going by {sample} series")
        return
    with tempfile.TemporaryDirectory() as folder:
        data, model = f"{folder}/series.csv", f"{folder}/series.wing"
        if not os.fork():  # The peak memory of the commands must not count this table's.
            import pyarrow as pa
            from pyarrow import csv

            csv.write_csv(pa.table(simulated(count)), data)
            os._exit(0)
        os.wait()
        options = f"--target y --time ds --sequence unique_id --horizon 14 --budget {budget}"
        for command in (
            f"fit {data} {options} -o {model}",
            f"forecast {model} {data} -o {folder}/next.csv",
        ):
            started = time.monotonic()
            process = subprocess.Popen([sys.executable, "-m", "wingspan", *command.split()])
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            seconds, peak = time.monotonic() - started, usage.ru_maxrss / 2**20
            print(f"scale, {command.split()[0]}: {seconds:.0f} s, {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    systems = ["wingspan", "statsforecast", "mlforecast", "autogluon"]
    parser.add_argument("--system", choices=systems, default="wingspan")
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--backtest", action="store_true")
    parser.add_argument("--origins", type=int, default=200)
    args = parser.parse_args()
    for each in args.sets:
        if each == "scale":
            scale(args.system, args.budget)
        else:
            compare(each, args.system, args.budget, args.backtest, args.origins)
