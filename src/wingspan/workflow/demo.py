"""The whole job on a small real data set that ships with scikit-learn."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from wingspan.model import Model, load
from wingspan.workflow.fitting import fit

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
        fit(train, target="diagnosis", budget=20).save(saved)
        model = load(saved)
        model.write_predictions(test.head(5), predictions, keep=["diagnosis"])
        return model, model.evaluate(test), predictions.read_text(encoding="utf-8")
