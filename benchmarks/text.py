"""Text and messy categories with default options, beside SetFit and skrub.

Usage: python benchmarks/text.py [banking|few|setfit|emotions|salaries|speed]...
The peers are installed with: pip install setfit skrub
"""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.model_selection import train_test_split

import wingspan
from wingspan.features.sentences import ENGLISH

DATA = Path(os.environ["WINGSPAN_DATA"])


def parts(name):
    return (pd.read_csv(DATA / name / f"{part}.csv.gz") for part in ("train", "test"))


def fitted(*arguments, **options):
    started = time.monotonic()
    model = wingspan.fit(*arguments, **options)
    members = ", ".join(f"{name} {w:.2f}" for name, w in model.summary["members"].items())
    print(f"  {time.monotonic() - started:.0f} s: {model.summary['model']} ({members})")
    return model


def banking():
    train, test = parts("banking77")
    for pretrained in (True, False):
        model = fitted(train, "category", budget=60, pretrained=pretrained)
        print(f"banking77, {pretrained=}: {np.mean(model.predict(test) == test.category):.2%}")


def ten_a_class(seed):
    train, test = parts("banking77")
    return train.groupby("category").sample(10, random_state=seed), test


def few():
    for seed in range(3):
        train, test = ten_a_class(seed)
        ours = np.mean(fitted(train, "category", budget=20).predict(test) == test.category)
        print(f"banking77, ten rows a class, draw {seed}: {ours:.2%}")


def setfit(seconds=20):
    """SetFit on the same encoder, with as many of its default steps as fit in the time."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    def trained(train, steps):
        started, model = time.monotonic(), SetFitModel.from_pretrained(ENGLISH)
        data = Dataset.from_dict({"text": list(train.text), "label": list(train.category)})
        quiet = {"save_strategy": "no", "report_to": "none", "show_progress_bar": False}
        Trainer(model, TrainingArguments(max_steps=steps, **quiet), train_dataset=data).train()
        return model, time.monotonic() - started

    train, _ = ten_a_class(0)
    _, short, long = (trained(train, steps)[1] for steps in (1, 5, 25))
    steps = int(5 + (seconds - short) * 20 / (long - short))
    for seed in range(3):
        train, test = ten_a_class(seed)
        model, took = trained(train, steps)
        score = np.mean(model.predict(list(test.text)) == test.category)
        print(f"SetFit, draw {seed}, {steps} steps in {took:.0f} s: {score:.2%}")


def emotions():
    train, test = parts("goemotions")
    model = fitted(train, "emotions", task="multilabel", budget=300)
    found = model.evaluate(test)["metrics"]
    print("goemotions:", {name: round(each["value"], 4) for name, each in found.items()})


def salaries():
    from skrub import tabular_pipeline

    table = pd.read_csv(DATA / "employee-salaries/employee_salaries.csv.gz")
    y = table.pop("current_annual_salary")
    X, X_test, y, y_test = train_test_split(table, y, test_size=0.25, random_state=0)
    models = fitted(X, y, split="random"), tabular_pipeline("regressor").fit(X, y)
    ours, theirs = (metrics.r2_score(y_test, model.predict(X_test)) for model in models)
    print(f"employee-salaries: R² {ours:.4f}; skrub {theirs:.4f}")


def speed():
    """Predicting, beside the sentence-transformers library's encoding alone."""
    from sentence_transformers import SentenceTransformer

    train, test = ten_a_class(0)
    model, peer = wingspan.fit(train, "category", budget=20), SentenceTransformer(ENGLISH)
    texts = list(test.text)
    for label, batches in [("3,080 texts", [texts]), ("one text", texts[:200])]:
        times = []
        for run in (model.predict, peer.encode):
            run(texts[:50])
            started = time.perf_counter()
            for batch in batches:
                run(batch)
            times.append(1e3 * (time.perf_counter() - started) / len(batches))
        print(f"{label}: {times[0]:.1f} ms; sentence-transformers {times[1]:.1f} ms")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    runs = {each.__name__: each for each in (banking, few, setfit, emotions, salaries, speed)}
    for part in sys.argv[1:] or runs:
        runs[part]()
