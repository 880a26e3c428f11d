"""The scikit-learn estimators for the small perceptron."""

import copy
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from wingspan.dense.layers import FlatAdamW, Layers, Singles
from wingspan.dense.periodic import Waves
from wingspan.evaluation.softening import Softened, soften
from wingspan.features.categories import add_indicators, categories, validate_with_indicators
from wingspan.graph import Graph
from wingspan.pacing import Pace, check_graph_size
from wingspan.process_state import kept_warning_filters

Input: TypeAlias = ArrayLike | sparse.csr_array
Watched = Sequence[tuple[Input, ArrayLike, ArrayLike | None]]  # Inputs, targets and weights.

_LIMIT = 3.0  # Inputs are squashed towards this bound, so that an outlier cannot steer the fit.
_CHECKS = 20  # The watched rows are scored this often in a whole run.
_ROWS_TO_HOLD_OUT = 100
_ACCEPTED: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64}


@dataclass(eq=False, repr=False, kw_only=True)
class _Dense(BaseEstimator):
    """Train ReLU layers by AdamW, at a rate that falls to zero. Standardise X first.

    Parameters
    ----------
    width, depth, dropout : These shape the hidden layers.
    waves : The number of cosines in a periodic embedding of each column that has several values.
    epochs, max_seconds : Training ends at whichever comes first, with its schedule complete.
    patience : Training stops after this many of its 20 checks without a gain, and the best weights
        are kept. With None, it runs to its end and keeps the last.
    batch_size, learning_rate, weight_decay : These are AdamW's.
    quantile : For regression, the quantile to predict in place of the mean, by the pinball loss.
    cv : A list of folds. The first one's validation rows are held out to stop by. By default a
        seventh of the rows are, from 100 rows. With an empty list, none are.

    `fit` also takes `watch`, a list of (X, y, weights or None) to stop by in place of `cv`. The
    weights that are judged and kept are a running average. `history_` holds their losses. A
    classifier is judged on those rows, and kept, with its scores softened to the least log loss.
    """

    early_stopping = True
    width: int = 192
    depth: int = 3
    dropout: float = 0.0
    waves: int = 0
    epochs: int = 40
    max_seconds: float | None = None
    patience: int | None = 4
    batch_size: int = 128
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    quantile: float | None = None
    cv: Sequence[tuple[np.ndarray, np.ndarray]] | None = None
    random_state: int = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def stopped_by(self, part: int) -> Self:
        """Return the model that one part of `watch` would have chosen alone."""
        model = copy.copy(self)
        model.layers_ = self.layers_by_part_[part]
        return model

    def _problem(self, X: Input, y: ArrayLike) -> Input:
        """Check the training data, learn how to code `y`, set `n_outputs_`, and return X."""
        raise NotImplementedError

    def _goals(self, y: ArrayLike) -> np.ndarray:
        raise NotImplementedError

    def _errors(self, scores: Singles, goals: np.ndarray) -> tuple[Singles, Singles]:
        """Return each row's loss, and its gradient in the scores."""
        raise NotImplementedError

    def fit(
        self, X: Input, y: ArrayLike, sample_weight: ArrayLike | None = None, watch: Watched = ()
    ) -> Self:
        deadline = time.monotonic() + (self.max_seconds or math.inf)
        with kept_warning_filters():
            X = self._problem(X, y)
        counts = self.width, self.depth + 1, self.waves + 1, self.epochs, self.batch_size
        if not all(each >= 1 and each % 1 == 0 for each in [*counts, self.patience or 1]):
            raise ValueError("Sizes, epochs and patience must be whole numbers above 0.")
        if not (0 <= self.dropout < 1 and self.learning_rate > 0):
            raise ValueError("The learning rate must be above 0, and dropout from 0 to below 1.")
        sizes = [np.shape(X)[1], *[self.width] * self.depth, self.n_outputs_]
        size = sum(4.0 * inputs * outputs for inputs, outputs in itertools.pairwise(sizes))
        check_graph_size(size, "Lower width or depth.")
        if categories(self):
            watch = [(self._checked(given), each, weights) for given, each, weights in watch]
        data, *parts = (
            (x := _inputs(given), self._goals(each), _weights(weights, len(x)))
            for given, each, weights in [(X, y, sample_weight), *watch]
        )
        if not parts and (fold := self._fold(data[2])):
            data, *parts = (tuple(each[rows] for each in data) for rows in fold)
        sample = tuple(each[:: 1 + len(each) // 1000] for each in data)

        # For all watched rows, and then for each part: the least loss, its check, its weights.
        best: list[tuple[float, int, Layers]] = []
        self.history_: list[dict[str, float]] = []
        for check, (epoch, layers) in enumerate(self._descend(*data, sizes, deadline)):
            judged = [self._judged(layers, *part) for part in parts]
            whole = Softened(*np.mean(judged, axis=0).tolist()) if parts else Softened(-check)
            self.history_.append({"epoch": epoch, "loss": self._loss(layers, *sample)})
            self.history_[-1] |= {"validation_loss": whole.loss} if parts else {}
            now = [(loss, check, layers.softened(factor)) for loss, factor in [whole, *judged]]
            if self.patience is None or not best:
                best = now
                continue
            best = [
                new if new[0] < old[0] and check - old[1] <= self.patience else old
                for old, new in zip(best, now, strict=True)
            ]
            if all(check - gained >= self.patience for _, gained, _ in best):
                break
        self.layers_, *self.layers_by_part_ = (layers for _, _, layers in best)
        if not np.isfinite(self.layers_.flat).all():
            raise ValueError("Training diverged. Lower the learning rate.")
        return self

    def _fold(self, weights: Singles) -> Sequence[np.ndarray]:
        """Return the rows to train on and to stop by, or nothing if none are held out."""
        if self.cv is not None:
            return self.cv[0] if self.cv else ()
        rows = np.random.default_rng(self.random_state).permutation(np.flatnonzero(weights))
        return np.split(rows, [len(rows) * 6 // 7]) if len(rows) >= _ROWS_TO_HOLD_OUT else ()

    def _descend(
        self, x: Singles, goals: np.ndarray, weights: Singles, sizes: list[int], deadline: float
    ) -> Iterator[tuple[float, Layers]]:
        """Train, and yield the epoch and the averaged weights at even stages."""
        rng = np.random.default_rng(self.random_state)
        layers = Layers(sizes, waves=Waves.draw(x, self.waves, rng) if self.waves else None)
        layers.initialise(rng, x.mean(axis=0))
        gradient, average = layers.copy(), layers.copy()
        optimiser, kept = FlatAdamW(layers.flat, self.weight_decay), 1 - self.dropout
        batches, weights = -(-len(x) // self.batch_size), weights / weights.mean()
        # Drawing each mask afresh would take as long as the step, so they are cut from one.
        draws = rng.random((self.batch_size + 500, self.width))
        noise = np.where(draws < kept, np.float32(1 / kept), np.float32(0))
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

    def _loss(self, layers: Layers, *rows: np.ndarray) -> float:
        x, goals, weights = rows
        return float(np.average(self._errors(layers.scores(x), goals)[0], weights=weights))

    def _judged(self, layers: Layers, *rows: np.ndarray) -> Softened:
        """Return the loss that decides when to stop."""
        return Softened(self._loss(layers, *rows))

    def _checked(self, X: Input) -> Input:
        with kept_warning_filters():
            return validate_with_indicators(self, X, reset=False, **_ACCEPTED)

    def _scores(self, X: Input) -> np.ndarray:
        check_is_fitted(self)
        X = self._checked(X)
        # In double precision, a row's answer does not depend on its batch.
        return self.layers_.scores(_inputs(X).astype(np.float64))

    def to_onnx(self) -> onnx.ModelProto:
        """Return a graph from float64 `x` (batch, features) to `y`: probabilities, or targets."""
        check_is_fitted(self)
        graph = Graph()
        x = graph.input("x", np.float64, ["batch", self.n_features_in_])
        x = add_indicators(self, graph, x)
        squashed = graph.op("Tanh", graph.cast(graph.op("Div", x, _LIMIT), np.float32))
        scores = self.layers_.add_to(graph, graph.op("Mul", squashed, np.float32(_LIMIT)))
        y = self._decode_graph(graph, graph.cast(scores, np.float64))
        graph.output("y", y, np.float64, ["batch", self.n_outputs_])
        return graph.model()


def _inputs(X: Input) -> Singles:
    x = np.asarray(X.toarray() if hasattr(X, "toarray") else X) / _LIMIT
    return np.asarray(np.tanh(x.clip(-20, 20).astype(np.float32)) * np.float32(_LIMIT))


def _weights(given: ArrayLike | None, rows: int) -> Singles:
    """Return weights of at most 1, which single precision can hold."""
    weights = np.ones(rows) * (1 if given is None else np.asarray(given))
    if weights.shape != (rows,) or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError(f"sample_weight must be {rows} weights of zero or more, and not all zero.")
    return np.asarray(weights / weights.max(), np.float32)


class DenseClassifier(ClassifierMixin, _Dense):
    __doc__ = _Dense.__doc__

    def _problem(self, X: Input, y: ArrayLike) -> Input:
        X, labels = validate_with_indicators(self, X, y, **_ACCEPTED)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        self.n_outputs_ = len(self.classes_)
        if self.n_outputs_ < 2:
            raise ValueError("The labels hold only one class; at least two are needed.")
        return X

    def predict_proba(self, X: Input) -> np.ndarray:
        return np.asarray(softmax(self._scores(X), axis=1))

    def predict(self, X: Input) -> np.ndarray:
        chosen = self._scores(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def _judged(self, layers: Layers, *rows: np.ndarray) -> Softened:
        x, goals, weights = rows
        return soften(layers.scores(x), goals, weights)

    def _decode_graph(self, graph: Graph, scores: str) -> str:
        return graph.op("Softmax", scores, axis=1)

    def _goals(self, y: ArrayLike) -> np.ndarray:
        return np.searchsorted(self.classes_, np.asarray(y).ravel())

    def _errors(self, scores: Singles, goals: np.ndarray) -> tuple[Singles, Singles]:
        logs = np.maximum(log_softmax(scores, axis=1), -30)  # Denormal numbers are slow.
        gradient, own = np.exp(logs), (np.arange(len(goals)), goals)
        gradient[own] -= 1
        return -logs[own], gradient


class DenseRegressor(MultiOutputMixin, RegressorMixin, _Dense):
    __doc__ = _Dense.__doc__

    def _problem(self, X: Input, y: ArrayLike) -> Input:
        X, values = validate_with_indicators(self, X, y, multi_output=True, **_ACCEPTED)
        targets = np.asarray(values, dtype=np.float64).reshape(len(values), -1)
        self.flat_, self.n_outputs_ = values.ndim == 1, targets.shape[1]
        unit = np.abs(targets).max(axis=0).clip(1e-300)  # Their squares might overflow or vanish.
        self.mean_, spread = unit * (targets / unit).mean(0), unit * (targets / unit).std(0)
        self.scale_ = np.where(np.ptp(targets, axis=0), spread, 1)
        return X

    def predict(self, X: Input) -> np.ndarray:
        values = self._scores(X) * self.scale_ + self.mean_
        return np.asarray(values[:, 0] if self.flat_ else values)

    def _decode_graph(self, graph: Graph, scores: str) -> str:
        return graph.op("Add", graph.op("Mul", scores, self.scale_), self.mean_)

    def _goals(self, y: ArrayLike) -> np.ndarray:
        targets = np.asarray(y, np.float64).reshape(-1, self.n_outputs_)
        return np.asarray((targets - self.mean_) / self.scale_, np.float32)

    def _errors(self, scores: Singles, goals: np.ndarray) -> tuple[Singles, Singles]:
        residuals = scores - goals
        if self.quantile:
            slopes = ((residuals > 0) - self.quantile).astype(np.float32)
            return np.mean(slopes * residuals, axis=1), slopes
        return np.square(residuals).mean(axis=1), residuals
