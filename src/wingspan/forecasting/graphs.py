"""The graph of each fitted learner, and the graph of a whole model."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import onnx

from wingspan.arrays import Floats
from wingspan.forecasting.bands import StepBands
from wingspan.forecasting.cases import Cases, Describer
from wingspan.forecasting.features import Described, describe
from wingspan.forecasting.learner import Forecaster
from wingspan.forecasting.terms import Term, join
from wingspan.graph import Graph
from wingspan.runtime import open_session
from wingspan.tasks.forecast import Forecast

_NAMES = [each.name for each in fields(Described)]
_TOLERANCE = 2e-3  # In scales. The learners train in single precision.


def member_graph(learner: Forecaster, like: Cases) -> bytes:
    """Return a graph from the description of some cases to the learner's corrections."""
    graph = Graph()
    shapes = ((name, ["case", *getattr(like, name).shape[1:]]) for name in _NAMES)
    inputs = (Term(graph, graph.input(name, np.float64, shape)) for name, shape in shapes)
    graph.output(
        "y", learner.add_to(Described(*inputs)).name, np.float64, ["case", like.anchor.shape[1]]
    )
    return bytes(graph.model().SerializeToString())


def check_member(graph: bytes, cases: Cases, expected: Floats) -> None:
    """Raise unless a learner's graph gives what the learner does."""
    inputs = {name: getattr(cases, name).astype(np.float64) for name in _NAMES}
    [found] = open_session(graph, threads=1).run(["y"], inputs)
    is_defined = ~np.isnan(cases.scale[:, 0])
    if not np.allclose(found[is_defined], expected[is_defined], _TOLERANCE, _TOLERANCE):
        raise ArithmeticError("its graph does not give the forecasts that were scored")


def model_graph(
    describer: Describer, task: Forecast, members: Sequence[tuple[bytes, float]], bands: StepBands
) -> bytes:
    """Return the graph from a schema's inputs to the weighted blend, with its intervals."""
    described, _ = describe(graph := Graph(), describer.schema, describer.moments)
    names, corrections = [getattr(described, name).name for name in _NAMES], 0 * described.anchor
    for member, weight in members:
        [own] = graph.inline(onnx.load_from_string(member), *names)
        corrections = corrections + Term(graph, own) * weight
    floors = np.resize(task.bounds[0], task.outputs)[:, None]

    def bounded(values: Term) -> Term:
        by_target = values.reshape(-1, task.outputs, task.horizon)
        # A window without a value must stay NaN, whatever the runtime's maximum makes of that.
        return (by_target.at_least(floors) + 0 * by_target).reshape(-1, task.horizon)

    forecasts = bounded(described.anchor + described.scale * corrections)
    ends = map(bounded, bands.add_around(described, forecasts))
    y = join([each[:, :, None] for each in (forecasts, *ends)]).reshape(-1, task.width)
    graph.output("y", y.name, np.float64, ["batch", task.width])
    graph.prune()
    return bytes(graph.model().SerializeToString())
