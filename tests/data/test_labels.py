"""The options of `fit` that concern the target take effect, or are refused."""

import numpy as np
import pandas as pd
import pytest

from wingspan.errors import OptionError
from wingspan.workflow.dataset import read_dataset
from wingspan.workflow.options import Options

X = np.random.default_rng(0).normal(size=60)
SPELLED = pd.DataFrame({"x": X, "y": ["yes", "Yes", "no"] * 20})


def test_relabel_merges_classes_in_a_file_and_in_parts(prepared, write, tmp_path):
    options = {"target": "y", "relabel": {"Yes": "yes"}}
    assert prepared(SPELLED, **options).y.tolist() == [1, 1, 0] * 20
    write(SPELLED[:30], "part-0.csv")
    write(SPELLED[30:], "part-1.csv")
    parts = read_dataset(tmp_path, Options.from_keywords(options), lambda *_: None).problem
    assert parts.y.tolist() == [1, 1, 0] * 20


def test_swapped_labels_beside_test_data_leave_the_training_data_alone(prepared):
    frame, options = SPELLED.assign(y=[0, 1] * 30), {"target": "y", "relabel": {"0": "1", "1": "0"}}
    assert prepared(frame, **options).y.tolist() == [1, 0] * 30
    assert prepared(frame, test=frame, **options).y.tolist() == [0, 1] * 30


def test_a_label_that_no_row_has_is_named(prepared, caplog):
    prepared(SPELLED, target="y", relabel={"YES": "yes"})
    assert "has the label 'YES'" in caplog.text


def test_the_type_of_the_target_gives_the_task(prepared):
    codes, grades = SPELLED.assign(y=np.arange(60) % 30), SPELLED.assign(y=np.arange(60) % 3)
    assert prepared(codes, target="y", type={"y": "category"}).task.name == "classification"
    assert prepared(grades, target="y", type={"y": "number"}).task.name == "regression"
    with pytest.raises(OptionError, match="does not suit the target"):
        prepared(grades, target="y", type={"y": "category"}, task="regression")
