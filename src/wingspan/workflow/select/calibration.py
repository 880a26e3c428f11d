"""Calibrating the task on the winner's held-out outputs, with a model of each row's uncertainty."""

from dataclasses import replace

import numpy as np
import onnx

from wingspan.errors import WingspanError
from wingspan.evaluation.splits import make_folds
from wingspan.graph import Graph
from wingspan.tasks import Task
from wingspan.trees import TreesRegressor
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.select.leaderboard import Outcome

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 300, 20_000, 400_000


def calibrate(
    scheduler: Scheduler, outcome: Outcome, may_spread: bool
) -> tuple[Task, onnx.ModelProto | None]:
    """Return the calibrated task, and a graph of the spread if that gives better intervals."""
    problem, winner = scheduler.runner.problem, outcome.winner
    rows, outputs = outcome.rows, winner.predicted[: len(outcome.rows)]
    task = problem.task.calibrated(problem.y[rows], outputs, problem.weights_of(rows))
    is_cheap = all(trial.candidate.is_cheap for trial in winner.trials)
    is_wanted = may_spread and is_cheap and not scheduler.budget.stop.is_set()
    if not is_wanted or len(rows) < _LEAST_ROWS or task.outputs > 3:
        return task, None
    types = np.array(problem.feature_types)
    columns = np.flatnonzero(~np.isin(types, ["text", "token", "embedding"]))
    step = -(-len(rows) // min(_MOST_ROWS, max(_LEAST_ROWS, _MOST_CELLS // len(columns))))
    rows, outputs = rows[::step], outputs[::step]
    sizes = problem.task.error_sizes(problem.y[rows], outputs)
    if sizes is None:
        return task, None

    x, held_out = problem.matrix[np.ix_(rows, columns)], np.tile(sizes.mean(axis=0), (len(rows), 1))
    trees = TreesRegressor(
        n_estimators=60,
        learning_rate=0.08 if len(rows) < 3000 else 0.12,
        num_leaves=int(np.clip(len(rows) // 400, 4, 24)),
        min_child_samples=40,
        categorical=np.flatnonzero(types[columns] == "category").tolist(),
        early_stopping=False,
        n_jobs=1,
    )
    dependence = replace(problem.dependence.take(rows), times=None)
    try:
        for known, judged in make_folds(dependence, None, 3, 0):
            held_out[judged] = trees.fit(x[known], sizes[known]).predict(x[judged])
    except WingspanError:  # LightGBM cannot be loaded, as the search has said.
        return task, None
    scaled = problem.task.calibrated(problem.y[rows], np.hstack([outputs, held_out]), None)
    if scaled.width == task.width:
        return task, None
    graph = Graph()
    taken = graph.op("Gather", graph.input("x", np.float64, ["batch", len(types)]), columns, axis=1)
    graph.output(
        "y", graph.inline(trees.fit(x, sizes).to_onnx(), taken)[0], np.float64, ["batch", None]
    )
    return scaled, graph.model()


def with_spread(head: bytes, spread: onnx.ModelProto) -> bytes:
    """Append the outputs of the model of the spread to those of the graph that reads the matrix."""
    graph, width = Graph(), spread.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    x = graph.input("x", np.float64, ["batch", width])
    parts = (graph.inline(each, x)[0] for each in (onnx.load_from_string(head), spread))
    graph.output("y", graph.op("Concat", *parts, axis=1), np.float64, ["batch", None])
    return bytes(graph.model().SerializeToString())
