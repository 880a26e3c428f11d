"""Evidence that is planted in one place is found there."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import wingspan
from wingspan.data.examples import Request
from wingspan.data.media.pixels import PixelSchema
from wingspan.data.roles import Roles
from wingspan.explain.parts import Lookback, cut
from wingspan.graph import Graph
from wingspan.model.content import Content
from wingspan.tasks import Classification


def check(model, x, found, tmp_path):
    """Return the strongest part, once the effects are seen to add up and to be drawn."""
    effects = found.filter(like="effect_")
    np.testing.assert_allclose(found["base"] + effects.sum(axis=1), found["value"], atol=1e-9)
    np.testing.assert_allclose(found["value"], model.predict_proba(x)[:, 1], atol=1e-6)
    wingspan.report.explain(model, x, to=tmp_path / "why.html")
    page = (tmp_path / "why.html").read_text()
    assert "data:image/png" in page or "<polyline" in page
    return effects.iloc[0].idxmax().removeprefix("effect_")


@pytest.mark.parametrize(
    ("kind", "shape", "place", "name"),
    [
        ("image", (14, 14), np.s_[2:4, 10:12], "y2_x6"),
        ("volume", (8, 8, 8), np.s_[6:8, 0:2, 2:4], "z4_y1_x2"),
    ],
)
def test_the_telling_region_of_a_picture(kind, shape, place, name, tmp_path):
    x, y = np.random.default_rng(0).integers(0, 30, (20, *shape), np.uint8), np.arange(20) % 2
    x[(y == 1, *place)] = 255
    # In place of a network, this model answers with the mean brightness of that one place.
    weights, graph = np.zeros(shape), Graph()
    weights[place] = 1 / (255 * weights[place].size)
    pixels = graph.cast(graph.input("x", np.uint8, ["batch", *shape, 1]), np.float64)
    bright = graph.op("MatMul", graph.op("Flatten", pixels), weights.reshape(-1, 1) * [-1, 1])
    graph.output("y", graph.op("Add", bright, np.array([1.0, 0])), np.float64, ["batch", 2])
    schema = PixelSchema((*shape, 1), "uint8", (0, 255), ["y"], kind=kind)
    task = Classification(["y"], ["0", "1"], positive=1)
    content = Content(schema, task, Roles(), [0.5, 0.5], {}, {})
    model = wingspan.Model(replace(content, graph=graph.model().SerializeToString()))
    assert check(model, x[1:2], model.explain(x[1:2]), tmp_path) == name
    others = model.explain(x[1:2], background=x[y == 0])
    assert others["base"][0] < 0.2
    assert check(model, x[1:2], others, tmp_path) == name


def test_the_telling_channel_and_stretch_of_a_recording(tmp_path):
    x, y = np.random.default_rng(0).normal(0, 0.1, (20, 16, 2)), np.arange(20) % 2
    x[y == 1, 4:6, 1] += 5
    model = wingspan.fit(x, y, kind="series", model="statistics", positive=1)
    for background in (None, x[y == 0, :10]):
        found = model.explain(x[1:2], background=background)
        assert check(model, x[1:2], found, tmp_path) == "column2_t3"


def test_the_telling_place_and_time_of_a_clip(tmp_path):
    x = np.random.default_rng(0).integers(0, 20, (20, 8, 12, 12, 3), np.uint8)
    y = np.arange(20) % 2
    x[y == 1, 2:4, 8:, :4] = 255
    model = wingspan.fit(x, y, kind="video", model="statistics", positive=1, window=4)
    assert check(model, x[1:2], model.explain(x[1:2]), tmp_path) == "t2_y3_x1"


def test_a_samples_stretch_gives_the_answer_of_the_whole_recording():
    wave = np.sin(np.arange(600) / 9) + np.random.default_rng(0).normal(0, 0.1, 600)
    frame = pd.DataFrame({"level": wave, "noise": np.random.default_rng(1).normal(size=600)})
    model = wingspan.fit(frame, "level", kind="series", horizon=2, window=24, model="statistics")
    rows, content = [3, 100, 101, 102, 599], model.content
    [examples], plan = content.schema.read(frame, Request()), content.program.plan
    for row in rows:
        parts = cut(content.schema, examples.x, row, Lookback(max(24, plan.warmup), plan.stride))
        alone = model.run({"x": parts.as_input(parts.values[None])})
        np.testing.assert_allclose(alone, model.run(examples.inputs)[[row]], atol=1e-5)
    found = model.explain(frame, rows=rows[:2])
    np.testing.assert_allclose(found["value"], model.predict(frame)[rows[:2]])
