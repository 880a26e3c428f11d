"""Follows the recipes of docs/architecture.md to the letter, on a copy of the source."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wingspan

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
RECIPE = re.compile(r"`(\S+\.py)`:\n\n```py\n(.*?)```\n\nAdd `(.*?)`\sto `(\w+)` in `(\S+)`", re.S)

PROGRAM = """
import json, pathlib
import numpy as np, onnxruntime, wingspan

def through_a_file(*data, **options):
    wingspan.fit(*data, output="m.wing", **options)
    model = wingspan.load("m.wing")
    model.export("m.onnx")
    return model, onnxruntime.InferenceSession("m.onnx")

rng, found = np.random.default_rng(0), {}
X, y = rng.normal(size=(120, 1)), np.arange(120) % 2
far = np.array([[-50.0], [50]])
share = 1 / (1 + np.exp(-X[:, 0]))
model, session = through_a_file(X, share, task="proportion", model="least-squares")
exported = session.run(["prediction"], {"column1": far[:, 0]})[0]
found["task"] = [model.task, model.predict(far).tolist(), exported.tolist()]

model, _ = through_a_file(X + 9 * y[:, None], y, model="bayes")
found["learner"] = [model.summary["model"], model.predict(np.array([[0.0], [9]])).tolist()]
try:
    wingspan.fit(X, X[:, 0] ** 2, model="bayes")
except wingspan.WingspanError as error:
    found["learner"].append(str(error))

pictures = rng.integers(0, 99, (120, 6, 6), np.uint8)
pictures[y == 1, 2, 3] += 150
model, _ = through_a_file(pictures[:100], y[:100], model="trees")
found["encoder"] = float(np.mean(model.predict(pictures[100:]) == y[100:]))

curves = rng.normal(size=(120, 8)) + np.outer(2 * y - 1, [4, -4, 0, 0, 0, 0, 0, 0])
for i in range(100):
    pathlib.Path(f"spectra/{y[i]}").mkdir(parents=True, exist_ok=True)
    np.savetxt(f"spectra/{y[i]}/{i}.spectrum", curves[i])
model, session = through_a_file("spectra", budget=4)
exported = session.run(["label"], {"spectrum": curves[100:]})[0]
found["kind"] = [
    model.summary["kind"],
    model.evaluate("spectra")["metrics"]["accuracy"]["value"],
    model.infer(curves[100:]).value.tolist() == exported.tolist() == y[100:].tolist(),
]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder, recipes = tmp_path_factory.mktemp("recipes"), RECIPE.findall(PAGE)
    source = shutil.copytree(Path(wingspan.__file__).parent, folder / "wingspan")
    assert len(recipes) == 4
    for name, code, line, registry, home in recipes:
        (source / name).write_text(code, "utf-8")
        before, opening = (source / home).read_text("utf-8"), f"\n{registry} = [\n"
        assert opening in before
        (source / home).write_text(before.replace(opening, f"{opening}    {line}\n"), "utf-8")
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_a_task(found):
    assert found["task"] == ["proportion", [0, 1], [0, 1]]


def test_a_kind_with_two_inputs(found):
    assert found["kind"] == ["spectrum", 1, True]


def test_an_encoder(found):
    assert found["encoder"] == 1


def test_a_learner(found):
    name, predicted, refusal = found["learner"]
    assert (name, predicted) == ("bayes", [0, 1])
    assert "does not do regression on table data" in refusal
