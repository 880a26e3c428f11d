"""These scikit-learn estimators train neural networks."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike
from scipy.special import expit, ndtri
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from wingspan.errors import DataError, OptionError
from wingspan.evaluation.splits import Fold
from wingspan.nets import losses
from wingspan.nets.base import Encoded, MaybeArray, NetEstimator
from wingspan.nets.inputs import Inputs, RowReader
from wingspan.nets.losses import TrainingData, WeightedLabels, check_weights
from wingspan.nets.network import ScaledNetwork, joined
from wingspan.nets.trainer import Attempt

UNLABELLED = -1  # This marks a time step that has no class label.

_NOISE_ROWS = 10_000
_ANY_SHAPE = {"dtype": np.float64, "ensure_2d": False, "allow_nd": True}


@dataclass(eq=False, repr=False)
class NetClassifier(ClassifierMixin, NetEstimator):
    __doc__ = f"""{NetEstimator.__doc__}
    The loss is cross-entropy. With two classes, a module may give one score or two.
    `class_weight` is "balanced" or a mapping from class to weight, and `label_smoothing` is the
    share of each label that is spread over all classes. With early stopping, a named architecture's
    scores are scaled to fit the held-out rows, which calibrates its probabilities.
    """

    _: KW_ONLY
    class_weight: str | Mapping[object, float] | None = None
    label_smoothing: float = 0.0

    def predict_proba(self, X: Inputs) -> np.ndarray:
        scores = self._scores(X)
        if scores.shape[-1] == 1:
            return np.asarray(expit(scores * [-1, 1]))
        scores -= scores.max(axis=-1, keepdims=True)  # In place, since there may be many classes.
        np.exp(scores, out=scores)
        return np.asarray(np.divide(scores, scores.sum(axis=-1, keepdims=True), out=scores))

    def predict(self, X: Inputs) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=-1)
        return np.asarray(self.classes_[chosen])

    def score(self, X: Inputs, y: ArrayLike, sample_weight: MaybeArray = None) -> float:
        """Return the accuracy over all that is labelled."""
        if np.ndim(y) < 2 or not self.steps_:
            return float(super().score(X, y, sample_weight))
        y = np.asarray(y)
        weights = check_weights(sample_weight, y != UNLABELLED)
        return float(np.average(self.predict(X) == y, weights=weights))

    def to_onnx(self) -> onnx.ModelProto:
        """Return a graph from `x`, as X was in training, to float64 probabilities `y`."""
        graph, scores = self._score_graph()
        if len(self.classes_) == 2 and self.n_scores_ == 1:
            scores = graph.op("Mul", scores, np.array([0.0, 1.0]))
        proba = graph.op("Softmax", scores, axis=-1)
        graph.output("y", proba, np.float64, ["batch", *self.steps_, len(self.classes_)])
        return graph.model()

    def _labels(self) -> list[object]:
        return list(self.classes_.tolist())

    def _encode(self, y: ArrayLike, sample_weight: MaybeArray, per_step: bool) -> Encoded:
        y = np.asarray(y) if per_step else column_or_1d(y, warn=True)
        if per_step and (y.ndim != 2 or y.dtype.kind not in "iu"):
            raise DataError(
                "The module gives scores for each time step, so y must be whole numbers of shape "
                f"(examples, time), with {UNLABELLED} for no label. It is {y.dtype} of {y.shape}."
            )
        labelled = y != UNLABELLED if per_step else np.ones(y.shape, bool)
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise DataError("y holds NaN or infinity. Leave out the examples that have no label.")
        check_classification_targets(y[labelled])
        codes = np.zeros(y.shape, np.int64)
        self.classes_, codes[labelled] = np.unique(y[labelled], return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError("The labels hold only one class; at least two are needed.")
        self.steps_ = y.shape[1:]
        weights = check_weights(sample_weight, labelled)
        if self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y[labelled])
            if not np.all(np.isfinite(by_class) & (by_class >= 0)):
                raise OptionError("class_weight must be finite and not negative.")
            weights = weights * by_class[codes]
        return codes, weights

    def _recode(self, y: np.ndarray, sample_weight: MaybeArray) -> Encoded:
        is_known = np.isin(y, self.classes_)
        codes = np.where(is_known, np.searchsorted(self.classes_, y), 0)
        return codes, check_weights(sample_weight, is_known)

    def _training_data(self, x: RowReader, labels: Encoded, fold: Fold) -> TrainingData:
        counts = [1, 2] if len(self.classes_) == 2 else [len(self.classes_)]
        shapes = [(*self.steps_, count) for count in counts]
        loss = partial(losses.cross_entropy, smoothing=self.label_smoothing)
        weighted = WeightedLabels.of(*labels, fold[0])
        return TrainingData(x, weighted, *fold, loss, losses.cross_entropy, shapes)

    def _conclude(self, network: ScaledNetwork, data: TrainingData, run: Attempt) -> None:
        self.n_scores_ = network.scores(data.x, data.train[:1]).shape[-1]
        if self.blueprint_ is not None and run.validated is not None:
            rows, scores = run.validated
            factor = losses.best_inverse_temperature(data.labels, scores, rows.numpy())
            for weight in network.module.get_submodule("head").parameters():
                weight.data *= factor


@dataclass(eq=False, repr=False)
class NetRegressor(RegressorMixin, NetEstimator):
    __doc__ = f"""{NetEstimator.__doc__}
    The loss is the squared error of each target less `target_mean_` and over `target_scale_`,
    which is what `module_` predicts. `noise_precision_` is each target's maximum-likelihood
    inverse variance of the errors: on the held-out rows, or without any, on the training rows.
    With `quantile`, the loss is the pinball loss, and that quantile is predicted.
    """

    _: KW_ONLY
    quantile: float | None = None

    _TRAINING_SHARE = 0.97

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Inputs) -> np.ndarray:
        values = self._scores(X) * self.target_scale_ + self.target_mean_
        return np.asarray(values[..., 0] if self.flat_ else values)

    def predict_interval(self, X: Inputs, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends, if the noise is Gaussian and the same everywhere."""
        if not 0 < coverage < 1:
            raise OptionError(f"coverage is between 0 and 1, not {coverage!r}.")
        values = self.predict(X)
        margin = ndtri((1 + coverage) / 2) / np.sqrt(self.noise_precision_)
        return values - margin, values + margin

    def score(self, X: Inputs, y: ArrayLike, sample_weight: MaybeArray = None) -> float:
        """Return the mean R² of the targets, over all that is labelled."""
        if not getattr(self, "steps_", ()):
            return float(super().score(X, y, sample_weight))
        predicted = np.atleast_3d(self.predict(X))
        y = np.reshape(np.asarray(y, dtype=np.float64), predicted.shape)
        weights = check_weights(sample_weight, ~np.isnan(y))
        parts = (np.nan_to_num(y), predicted, weights)
        targets = zip(*(each.reshape(-1, predicted.shape[-1]).T for each in parts), strict=True)
        return float(np.mean([r2_score(a, b, sample_weight=w) for a, b, w in targets]))

    def to_onnx(self) -> onnx.ModelProto:
        """Return a graph from `x`, as X was in training, to float64 values `y`."""
        graph, scores = self._score_graph()
        values = graph.op("Add", graph.op("Mul", scores, self.target_scale_), self.target_mean_)
        graph.output("y", values, np.float64, ["batch", *self.steps_, len(self.target_mean_)])
        return graph.model()

    def _encode(self, y: ArrayLike, sample_weight: MaybeArray, per_step: bool) -> Encoded:
        finite = "allow-nan" if per_step else True
        y = np.asarray(check_array(y, ensure_all_finite=finite, input_name="y", **_ANY_SHAPE))
        if (target_axes := y.ndim - (2 if per_step else 1)) not in (0, 1):
            wanted = "(examples, time)" if per_step else "(examples,)"
            raise DataError(f"y has shape {y.shape}, where {wanted} or one more axis is needed.")
        self.flat_ = target_axes == 0
        y = y[..., None] if self.flat_ else y
        self.steps_ = y.shape[1:-1]
        return np.nan_to_num(y), check_weights(sample_weight, ~np.isnan(y))

    def _training_data(self, x: RowReader, labels: Encoded, fold: Fold) -> TrainingData:
        shape, pinball = labels[0].shape[1:], partial(losses.pinball, quantile=self.quantile or 0)
        loss = pinball if self.quantile else losses.squared_error
        seen, mass = (each[fold[0]].reshape(-1, shape[-1]) for each in labels)
        if not (is_seen := mass.any(axis=0)).all():
            raise DataError(f"Target {is_seen.argmin()} has no label in the training rows.")
        self.target_mean_ = np.average(seen, axis=0, weights=mass)
        spread = np.sqrt(np.average((seen - self.target_mean_) ** 2, axis=0, weights=mass))
        # A constant target is predicted by its mean alone. Its spread may hold rounding error.
        self.target_scale_ = np.where(spread > 1e-14 * np.abs(self.target_mean_), spread, 0)
        weighted = WeightedLabels.of(*self._recode(*labels), fold[0])
        return TrainingData(x, weighted, *fold, loss, loss, [shape])

    def _recode(self, y: np.ndarray, sample_weight: MaybeArray) -> Encoded:
        weights = check_weights(sample_weight, ~np.isnan(y))
        standard = (y - self.target_mean_) / np.where(self.target_scale_, self.target_scale_, 1)
        return np.where(weights, standard, 0), weights

    def _conclude(self, network: ScaledNetwork, data: TrainingData, run: Attempt) -> None:
        if run.validated is None:
            sample = data.train[:: math.ceil(len(data.train) / _NOISE_ROWS)]
            rows, scores = joined(network.scores_in_time(data.x, sample))
        else:
            rows, scores = run.validated[0].numpy(), run.validated[1]
        weights = data.labels.weights
        errors = losses.squared_error(scores.double(), data.labels.y[rows]).flatten(0, -2)
        mass = torch.ones_like(errors) if weights is None else weights[rows].flatten(0, -2)
        mean_error = ((errors * mass).sum(0) / mass.sum(0)).nan_to_num(1)
        variance = mean_error.numpy() * self.target_scale_**2
        with np.errstate(divide="ignore"):
            self.noise_precision_ = 1 / (variance[0] if self.flat_ else variance)
