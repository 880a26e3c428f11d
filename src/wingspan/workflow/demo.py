"""The whole job, offline: on a real table that ships with scikit-learn, and on a live signal."""

import logging
import tempfile
from pathlib import Path
from timeit import repeat
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from wingspan.model import Model, load
from wingspan.model.live import Live
from wingspan.streaming import Streamer
from wingspan.workflow.fitting import fit

log = logging.getLogger(__name__)

DESCRIPTION = (
    "Diagnosing breast tumours from 30 measurements of cell nuclei "
    "(569 patients; Wolberg, Street and Mangasarian, University of Wisconsin)."
)


def demo() -> tuple[Model, dict[str, Any], str]:
    """Fit, save and load a model; return it, its test scores, and its first predictions as CSV."""
    data = load_breast_cancer(as_frame=True)
    table = data.data.assign(diagnosis=np.take(data.target_names, data.target))
    train, test = train_test_split(table, test_size=0.25, stratify=data.target, random_state=0)
    with tempfile.TemporaryDirectory() as name:
        saved, predictions = Path(name, "tumours.wing"), Path(name, "predictions.csv")
        fit(train, target="diagnosis", budget=20, pretrained=False).save(saved)
        model = load(saved)
        model.write_predictions(test.head(5), predictions, keep=["diagnosis"])
        return model, model.evaluate(test), predictions.read_text(encoding="utf-8")


def stream_demo() -> dict[str, Any]:
    """Fit a sensor model, stream a new recording through it, and time a step."""
    log.info("Telling a motor's state from its vibration, on simulated recordings at 100 Hz.")
    *train, new = (_motor(machine) for machine in range(7))
    model = fit(
        pd.concat(train),
        "state",
        kind="series",
        group="machine",
        time="time",
        model="tcn",
        budget=30,
    )
    live, samples = model.stream(), new[["x", "y"]].to_numpy()
    answers = [live.step(sample, time) for sample, time in zip(samples, new.time, strict=True)]
    streamed = np.array([list(answer["proba"].values()) for answer in answers])
    return {
        "summary": model.summary,
        "segments": list(live.segments(answers)),
        "accuracy": np.mean(new.state == [answer["prediction"] for answer in answers]),
        "difference": np.abs(streamed - model.predict_proba(new)).max(),
        **_timings(live),
    }


def _motor(machine: int) -> pd.DataFrame:
    rng = np.random.default_rng(machine)
    state = np.repeat(rng.permutation(["idle", "running", "worn bearing"] * 2), 500)
    time = np.arange(len(state)) / 100
    phase = 2 * np.pi * np.cumsum(np.where(state == "idle", 4, 11) * rng.uniform(0.9, 1.1)) / 100
    rattle = (state == "worn bearing") * (np.sin(phase / 2) > 0.7) * rng.normal(0, 2, len(state))
    x, y = rng.normal([np.sin(phase) + rattle, np.cos(phase)], 0.4)
    return pd.DataFrame({"time": time, "x": x, "y": y, "state": state, "machine": machine})


def _timings(live: Live) -> dict[str, float]:
    """Seconds for an answer on one thread: streamed, and from the same layers in PyTorch."""
    import torch

    from wingspan.nets.causal import series_body
    from wingspan.nets.isolation import threads

    plan, streamer = live.plan, Streamer(live.program)
    body, _ = series_body("tcn", 2, plan.window, plan.stride, width=64, smooth=True)
    window, frame = torch.zeros(1, 2, plan.window), np.zeros((1, 2), np.float32)
    body.eval()
    with threads(1), torch.inference_mode():
        recomputed = min(repeat(lambda: body(window), number=50)) / 50
    step = min(repeat(lambda: streamer.step(frame), number=2000)) / 2000
    return {"step": step * plan.stride, "window": recomputed}
