"""The scikit-learn estimators for the small perceptron."""

import copy
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import onnx
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from wingspan.dense.layers import AdamW, Layers, Singles
from wingspan.graph import Graph
from wingspan.pacing import Pace

Rows = tuple[Any, np.ndarray, np.ndarray | None]  # Inputs, answers, weights.

_LIMIT = 3.0  # Inputs are bent towards this bound, so that an outlier cannot steer the fit.
_CHECKS = 20  # Of the watched rows, over a whole run.
_PATIENCE = 4  # Checks.


class _Dense(BaseEstimator):
    """ReLU layers, trained by AdamW at a rate that falls to zero. Standardise X first.

    Parameters
    ----------
    width, depth, dropout : of the hidden layers.
    epochs, max_seconds : training ends at whichever comes first, with its schedule complete.
    batch_size, learning_rate, weight_decay : of AdamW.
    cv : a list of folds. The first one's validation rows are held out to stop by.

    `fit` also takes `watch`, a list of (X, y, weights or None) to stop by in place of `cv`. The
    weights that are judged and kept are a running average. `history_` holds their losses.
    """

    early_stopping = True

    def __init__(
        self,
        *,
        width: int = 192,
        depth: int = 3,
        dropout: float = 0.0,
        epochs: int = 40,
        max_seconds: float | None = None,
        batch_size: int = 128,
        learning_rate: float = 4e-3,
        weight_decay: float = 0.05,
        cv: Any = None,
        random_state: int = 0,
    ) -> None:
        self.width = width
        self.depth = depth
        self.dropout = dropout
        self.epochs = epochs
        self.max_seconds = max_seconds
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.cv = cv
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def stopped_by(self, part: int) -> Self:
        """The model that one part of `watch` would have chosen alone."""
        model = copy.copy(self)
        model.layers_ = self.layers_by_part_[part]
        return model

    def _goals(self, y: np.ndarray) -> Singles:
        raise NotImplementedError

    def _errors(self, scores: Singles, goals: Singles) -> tuple[Singles, Singles]:
        """Each row's loss, and its gradient in the scores."""
        raise NotImplementedError

    def _train(self, X: Any, y: np.ndarray, weights: Any, watch: Sequence[Rows]) -> None:
        counts = self.width, self.depth + 1, self.epochs, self.batch_size
        if min(counts) < 1 or not (0 <= self.dropout < 1 and self.learning_rate > 0):
            raise ValueError("Sizes and the learning rate must be above 0, and dropout below 1.")
        deadline = time.monotonic() + (self.max_seconds or math.inf)
        data, *parts = (
            (_inputs(x), self._goals(each), _check_sample_weight(w, x, dtype=np.float32))
            for x, each, w in [(X, y, weights), *watch]
        )
        if not parts and self.cv:
            data, *parts = (tuple(each[rows] for each in data) for rows in self.cv[0])
        sample = tuple(each[:: 1 + len(each) // 1000] for each in data)

        # For all watched rows, and then for each part: the least loss, its check, its weights.
        best: list[tuple[float, int, Layers]] = []
        self.history_: list[dict[str, float]] = []
        for check, (epoch, layers) in enumerate(self._descend(*data, deadline)):
            losses = [self._loss(layers, *part) for part in parts]
            self.history_.append({"epoch": epoch, "loss": self._loss(layers, *sample)})
            self.history_[-1] |= {"validation_loss": float(np.mean(losses))} if parts else {}
            now = [(loss, check, layers) for loss in [float(np.mean(losses or -check)), *losses]]
            best = [
                new if new[0] < old[0] and check - old[1] <= _PATIENCE else old
                for old, new in zip(best or now, now, strict=True)
            ]
            if all(check - gained >= _PATIENCE for _, gained, _ in best):
                break
        self.layers_, *self.layers_by_part_ = (layers for _, _, layers in best)
        if not np.isfinite(self.layers_.flat).all():
            raise ValueError("Training diverged. Lower the learning rate.")

    def _descend(
        self, x: Singles, goals: Singles, weights: Singles, deadline: float
    ) -> Iterator[tuple[float, Layers]]:
        """Train, giving the epoch and the averaged weights at even stages."""
        rng = np.random.default_rng(self.random_state)
        layers = Layers([x.shape[1], *[self.width] * self.depth, goals.shape[1]])
        for matrix, gain in zip(layers.matrices, [*[1] * self.depth, 0.1], strict=True):
            matrix[:-1] = rng.normal(0, gain / math.sqrt(len(matrix)), matrix[:-1].shape)
        layers.matrices[0][-1] = -x.mean(axis=0) @ layers.matrices[0][:-1]
        gradient, average = layers.copy(), layers.copy()
        optimiser, kept = AdamW(layers.flat, self.weight_decay), 1 - self.dropout
        batches, weights = -(-len(x) // self.batch_size), weights / weights.mean()
        # Drawing each mask afresh would take as long as the step, so they are cut from one.
        noise = ((rng.random((self.batch_size + 500, self.width)) < kept) / kept).astype(np.float32)
        epochs = (np.array_split(rng.permutation(len(x)), batches) for _ in itertools.count())
        pace, checks, share = Pace(self.epochs * batches, deadline), 0, 0.0
        for step, rows in enumerate(itertools.chain.from_iterable(epochs), 1):
            starts = rng.integers(500, size=self.depth) if kept < 1 else ()
            values = layers.forward(x[rows], [noise[i : i + len(rows)] for i in starts])
            error = self._errors(values[-1], goals[rows])[1] * (weights[rows, None] / len(rows))
            layers.backward(values, error, gradient, kept)
            optimiser.step(gradient.flat, self.learning_rate * min(step / 30, 1 - pace.done))
            pace.advance()
            is_due = pace.done * _CHECKS >= checks + 1
            if is_due or step % 4 == 0:
                share = min(1, 40 / step)  # It looks back over a tenth of the steps so far.
                average.flat += share * (layers.flat - average.flat)
            if is_due:
                checks = int(pace.done * _CHECKS)
                yield round(step / batches, 2), average.copy()
            if pace.finished:
                return

    def _loss(self, layers: Layers, *rows: Singles) -> float:
        x, goals, weights = rows
        return float(np.average(self._errors(layers.forward(x)[-1], goals)[0], weights=weights))

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        # In double precision, a row's answer does not depend on its batch.
        return self.layers_.forward(_inputs(X).astype(np.float64))[-1]

    def _score_graph(self) -> tuple[Graph, str]:
        check_is_fitted(self)
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", self.n_features_in_])
        bent = graph.op("Tanh", graph.cast(graph.op("Div", x, _LIMIT), np.float32))
        scores = self.layers_.add_to(graph, graph.op("Mul", bent, np.float32(_LIMIT)))
        return graph, graph.cast(scores, np.float64)


def _inputs(X: Any) -> Singles:
    x = np.asarray(X.toarray() if sparse.issparse(X) else X) / _LIMIT
    return np.asarray(np.tanh(x.clip(-20, 20).astype(np.float32)) * np.float32(_LIMIT))


class DenseClassifier(ClassifierMixin, _Dense):
    __doc__ = _Dense.__doc__

    def fit(self, X: Any, y: Any, sample_weight: Any = None, watch: Sequence[Rows] = ()) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("The labels hold only one class; at least two are needed.")
        self._train(X, y, sample_weight, watch)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.asarray(softmax(self._scores(X), axis=1))

    def predict(self, X: Any) -> np.ndarray:
        chosen = self._scores(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def to_onnx(self) -> onnx.ModelProto:
        graph, scores = self._score_graph()
        graph.output("y", graph.op("Softmax", scores, axis=1), np.float64, ["batch", None])
        return graph.model()

    def _goals(self, y: np.ndarray) -> Singles:
        return np.asarray(np.asarray(y)[:, None] == self.classes_, np.float32)

    def _errors(self, scores: Singles, goals: Singles) -> tuple[Singles, Singles]:
        logs = np.maximum(log_softmax(scores, axis=1), -30)  # Denormal numbers are slow.
        return -(goals * logs).sum(axis=1), np.exp(logs) - goals


class DenseRegressor(RegressorMixin, _Dense):
    __doc__ = _Dense.__doc__

    def fit(self, X: Any, y: Any, sample_weight: Any = None, watch: Sequence[Rows] = ()) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, multi_output=True)
        self.flat_ = y.ndim == 1
        Y = np.asarray(y, dtype=np.float64).reshape(len(y), -1)
        self.mean_, self.scale_ = Y.mean(axis=0), np.where(np.ptp(Y, axis=0), Y.std(axis=0), 1)
        self._train(X, Y, sample_weight, watch)
        return self

    def predict(self, X: Any) -> np.ndarray:
        values = self._scores(X) * self.scale_ + self.mean_
        return np.asarray(values[:, 0] if self.flat_ else values)

    def to_onnx(self) -> onnx.ModelProto:
        graph, scores = self._score_graph()
        values = graph.op("Add", graph.op("Mul", scores, self.scale_), self.mean_)
        graph.output("y", values, np.float64, ["batch", len(self.mean_)])
        return graph.model()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _goals(self, y: np.ndarray) -> Singles:
        return np.asarray((np.reshape(y, (len(y), -1)) - self.mean_) / self.scale_, np.float32)

    def _errors(self, scores: Singles, goals: Singles) -> tuple[Singles, Singles]:
        gaps = scores - goals
        return np.square(gaps).mean(axis=1), gaps
