"""A model file holds nothing that belongs to one training row, and nothing reports home."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

import wingspan


def everything_written(model, folder):
    model.save(folder / "m.wing")
    model.export(folder / "m.onnx")
    with zipfile.ZipFile(folder / "m.wing") as archive:
        parts = [archive.read(name) for name in archive.namelist()]
    return b"".join([*parts, (folder / "m.onnx").read_bytes()]).lower()


@pytest.mark.parametrize("types", [{}, {"doctor": "category"}])
def test_no_value_of_one_row_is_saved(types, tmp_path):
    rng = np.random.default_rng(0)
    words = ["cough", "fever", "rash", "mild", "severe", "pain", "since", "monday"]
    frame = pd.DataFrame(
        {
            "doctor": rng.choice(["ames", "bell"], 120),
            "note": [" ".join(rng.choice(words, 6)) for _ in range(120)],
            "patient": [f"secret-{i // 2}" for i in range(120)],
            "ill": rng.choice(["yes", "no"], 120),
        }
    )
    frame.loc[0, "doctor"] = "zebulon"
    frame.loc[[1, 2], "note"] = "quentin lives in xanadu"  # One record, entered twice.
    options = {"model": "logistic", "group": "patient", "type": types}
    model = wingspan.fit(frame, "ill", test=frame[:20], **options)
    assert "train-test-overlap" in [found["code"] for found in model.summary["findings"]]
    written = everything_written(model, tmp_path)
    assert b"bell" in written
    assert b"severe" in written
    assert not [word for word in (b"zebulon", b"quentin", b"xanadu", b"secret") if word in written]


def test_no_sample_of_a_recording_is_saved(tmp_path):
    x = np.random.default_rng(0).normal(size=(20, 12, 2)).round(6)
    model = wingspan.fit(x, np.arange(20) % 2, kind="series", model="statistics")
    written = everything_written(model, tmp_path)
    assert not [value for value in x[:, 0].ravel() if f"{value},".encode() in written]


@pytest.mark.parametrize("module", ["wingspan.model", "wingspan.streaming", "wingspan.workflow"])
def test_telemetry_is_off_before_the_runtime_starts(module):
    program = f"""
import os, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            os._exit(7 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
sys.meta_path.insert(0, Watch())
import {module}, wingspan.runtime
"""
    clean = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", program], env=clean).returncode == 7
