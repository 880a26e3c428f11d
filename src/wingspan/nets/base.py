"""The classifier and the regressor share these settings, and the course of a fit."""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import BaseCrossValidator, GroupKFold, check_cv
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from wingspan.errors import DataError
from wingspan.evaluation.splits import Fold
from wingspan.features.categories import categories
from wingspan.files import StrPath
from wingspan.graph import Graph
from wingspan.nets import distributed, settings
from wingspan.nets.attention import attention_weights
from wingspan.nets.blueprint import ClassNames, Weights
from wingspan.nets.builder import NetworkBuilder
from wingspan.nets.checkpoint import Checkpoint
from wingspan.nets.export import score_graph
from wingspan.nets.inputs import Inputs, RowReader, check_examples
from wingspan.nets.isolation import FEW_ROWS, choose_device, threads
from wingspan.nets.losses import TrainingData, WeightedLabels
from wingspan.nets.network import ScaledNetwork
from wingspan.nets.optimisers import Factory
from wingspan.nets.scaling import TableScaler
from wingspan.nets.signature import sign
from wingspan.nets.trainer import Attempt, TrainingLoop
from wingspan.pacing import is_stopped, time_limit
from wingspan.process_state import kept_warning_filters

MaybeArray = ArrayLike | None
Encoded = tuple[np.ndarray, np.ndarray]  # These are labels as numbers, and their weights.

_ROWS_TO_STOP_EARLY = 200  # With fewer, a held-out part costs much and says little.
_ROWS_FOR_NOISE = 50  # Errors on the training rows would make a regressor's intervals too narrow.


@dataclass(eq=False, repr=False)
class NetEstimator(BaseEstimator):
    """Train a neural network. Settings that are None are chosen from the architecture and data.

    Parameters
    ----------
    architecture : auto, mlp, cnn, lenet, alexnet, vgg, resnet, inception, vit, `timm:NAME`, or a
        `torch.nn.Module`, which is copied and gets X's values unscaled. It returns scores of
        shape (batch, outputs), or (batch, time, outputs) where y has a label for each step.
    width, depth, activation, dropout : shape a named architecture.
    image_size : the side to which images are resized inside the network.
    layout : what X's axes are, such as NHWC, NCHW, NDHW or NTC. By default it is inferred.
    categorical : positions of a table's columns that hold category codes from 0. NaN is missing.
    start_from : another fit's `get_weights()`. The classes may differ.
    optimizer : sgd, momentum, rmsprop, adagrad, adadelta, adam, adamw, adamax, nadam, muon, or
        a class like those of `torch.optim`.
    learning_rate : the peak rate, or "find" to choose it by a short sweep.
    schedule : linear, cosine, exponential, inverse, step, constant, or a function from the share
        of training done to a share of the rate.
    body_rate : the share of the rate for all but the head. 0 holds those weights fixed.
    batch_size : a number, or "full".
    epochs, max_seconds : training ends at whichever comes first, with its schedule complete.
    weight_decay : a number, or a mapping from layer names to numbers.
    augment : an `Augment`, a mapping of its settings, any function of a batch, or None.
    early_stopping : whether to hold out rows and keep the weights that did best on them. By
        default, where `cv` is given, for tables from 200 rows, and for named regressors from 50.
    cv : a splitter or a list of folds, of which the first is used.
    patience : the epochs without improvement after which training stops.
    restarts : train this many times from different seeds, and keep the best.
    monitor : (X, y) or (X, y, sample_weight), on which the loss is recorded and steers nothing.
    checkpoint : a file that keeps the progress, and from which the same fit goes on later.
    device : auto, cpu or cuda. The fitted network is kept on the CPU.
    verbose : whether to show a progress bar.

    Attributes
    ----------
    module_ : the trained module.
    history_ : for each epoch, `loss`, `validation_loss`, `learning_rate` and `seconds`. With
        `monitor`, for a dozen points instead, whose `epoch` may be a fraction.
    best_epoch_ : the epoch whose weights were kept.
    learning_rate_ : the peak rate that was used.
    rate_curve_ : the (rate, loss) pairs of the sweep, if there was one.
    restart_losses_ : each restart's loss, in validation if there was any.
    """

    architecture: str | nn.Module = "auto"
    _: KW_ONLY
    width: int | Sequence[int] | None = None
    depth: int | None = None
    activation: str | None = None
    dropout: float | None = None
    image_size: int | None = None
    layout: str = "auto"
    categorical: Sequence[int] = ()
    start_from: Weights | None = None
    optimizer: str | Factory | None = None
    learning_rate: float | str | None = None
    schedule: str | Callable[[float], float] = "linear"
    body_rate: float | None = None
    batch_size: int | str | None = None
    epochs: int | None = None
    max_seconds: float | None = None
    weight_decay: float | Mapping[str, float] | None = None
    augment: str | Mapping[str, object] | Callable[[Tensor], Tensor] | None = "auto"
    early_stopping: bool | None = None
    cv: int | BaseCrossValidator | Sequence[Fold] | None = None
    patience: int | None = None
    restarts: int = 1
    monitor: tuple[Inputs, ArrayLike] | tuple[Inputs, ArrayLike, MaybeArray] | None = None
    checkpoint: StrPath | None = None
    device: str = "auto"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool = False

    _TRAINING_SHARE = 1.0  # Training gets this share of `max_seconds`, and `_conclude` the rest.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.architecture in ("auto", "mlp")
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    @property
    def module_(self) -> nn.Module:
        return self.network_.module

    @property
    def licence(self) -> str | None:
        """Name the licence of the pretrained weights in the fitted network, if it has any."""
        return None if self.blueprint_ is None else self.blueprint_.licence

    def get_weights(self) -> Weights:
        """Return the fitted network as plain data, for another estimator's `start_from`."""
        check_is_fitted(self)
        with threads(self.n_jobs):
            return Weights.of(self.network_, self.blueprint_, self._labels())

    def attention(self, X: Inputs) -> np.ndarray:
        """Return a Transformer's attention, as (examples, layers, heads, tokens, tokens)."""
        return attention_weights(self, X)

    def _encode(self, y: ArrayLike, sample_weight: MaybeArray, per_step: bool) -> Encoded:
        """Return class codes or values, and their weights, which are zero without a label."""
        raise NotImplementedError

    def _recode(self, y: np.ndarray, sample_weight: MaybeArray) -> Encoded:
        """Encode other labels as in training. One that cannot be predicted gets no weight."""
        raise NotImplementedError

    def _training_data(self, x: RowReader, labels: Encoded, fold: Fold) -> TrainingData:
        raise NotImplementedError

    def _conclude(self, network: ScaledNetwork, data: TrainingData, run: Attempt) -> None:
        """Learn what only the trained network can tell."""
        raise NotImplementedError

    def _labels(self) -> ClassNames:
        return None

    def fit(
        self, X: Inputs, y: ArrayLike, sample_weight: MaybeArray = None, groups: MaybeArray = None
    ) -> Self:
        """Train the network. Early stopping keeps the rows of each of `groups` on one side."""
        start, given = time.monotonic(), self.get_params(deep=False)
        self.__dict__.pop("network_", None)  # A fit that fails must not leave half of an older one.
        settings.check(given)
        seed = int(check_random_state(self.random_state).randint(2**31))
        seed = given["random_state"] = distributed.present().agree(seed)
        rng = np.random.default_rng(seed)
        if y is None:
            raise DataError("This estimator requires y to be passed, but the target y is None.")
        y = y.detach().cpu().numpy() if isinstance(y, Tensor) else y
        with threads(self.n_jobs), time_limit(self.max_seconds), kept_warning_filters():
            x = check_examples(self, X, reset=True)
            if found := categories(self):
                given["categorical"] = sorted({*self.categorical, *found})
            builder = NetworkBuilder(x, given, seed)
            labels = self._encode(y, sample_weight, builder.per_step)
            check_consistent_length(range(len(x)), labels[0])
            fold = self._split(labels, groups, builder, rng)
            data = self._training_data(x, labels, fold)
            builder.prepare(data, self._labels(), rng)
            network, run = self._train(builder, data, given, start)
            self.blueprint_ = builder.blueprint
            self._conclude(network, data, run)
            self.history_ = run.points or run.history
            self.best_epoch_, self.learning_rate_ = run.best_epoch, run.rate
            self.network_: ScaledNetwork = builder.finish(network)
        return self

    def _train(
        self, builder: NetworkBuilder, data: TrainingData, given: Mapping[str, Any], start: float
    ) -> tuple[ScaledNetwork, Attempt]:
        """Train each restart, and return the best."""
        device, monitor = choose_device(self.device), self._monitored(data)
        network = builder.build(0)
        plan = settings.make_plan(given, builder.blueprint, network.module, len(data.train))
        signed = sign(given, network, data) if self.checkpoint else None
        checkpoint = Checkpoint(self.checkpoint, signed, start, self.max_seconds or math.inf)
        rate, best, self.restart_losses_ = plan.rate, None, []
        for restart in range(self.restarts):
            network = (builder.build(restart) if restart else network).to(device)
            seed = given["random_state"] + restart
            loop = TrainingLoop(network, data, plan, seed, monitor, checkpoint)
            if self.learning_rate == "find" and not restart:
                with checkpoint.time_limit(0.3):
                    rate, curve = checkpoint.sections.get("sweep") or loop.sweep()
                checkpoint.sections["sweep"], self.rate_curve_ = (rate, curve), np.array(curve)
                if is_stopped():  # A later run must not take this rate for a whole sweep's.
                    checkpoint.path = None
            with checkpoint.time_limit(self._TRAINING_SHARE * (restart + 1) / self.restarts):
                run = loop.train(rate)
            self.restart_losses_.append(run.loss)
            if best is None or run.loss < best[1].loss:
                best = network, run
            if run.is_stopped:
                break
        assert best is not None
        return best

    def _monitored(self, data: TrainingData) -> TrainingData | None:
        if self.monitor is None:
            return None
        (X, y), sample_weight = self.monitor[:2], (*self.monitor, None)[2]
        x = check_examples(self, X, reset=False)
        y, shape = np.asarray(y), (len(x), *data.labels.y.shape[1:])
        if y.size != math.prod(shape):
            raise DataError(f"monitor has labels of shape {y.shape}, where {shape} is needed.")
        y, weights = self._recode(y.reshape(shape), sample_weight)
        rows = np.flatnonzero(weights.reshape(len(y), -1).any(axis=1))
        if not len(rows):
            return None
        return replace(data, x=x, labels=WeightedLabels.of(y, weights, rows), valid=rows)

    def _split(
        self, labels: Encoded, groups: MaybeArray, builder: NetworkBuilder, rng: np.random.Generator
    ) -> Fold:
        """Choose the rows to train on and to stop by. Rows without weight are in neither."""
        y, weights = labels
        rows, has_weight = np.arange(len(y)), weights.reshape(len(y), -1).sum(axis=1) > 0
        strata = y if is_classifier(self) and y.ndim == 1 else None
        stops, count = self.early_stopping, has_weight.sum()
        if stops is None:
            gives_intervals = builder.blueprint is not None and not is_classifier(self)
            can_part = count >= _ROWS_FOR_NOISE and (groups is None or len(np.unique(groups)) > 1)
            stops = self.cv is not None or (builder.is_table and count >= _ROWS_TO_STOP_EARLY)
            stops = stops or (gives_intervals and can_part)
        if not stops:
            return rows[has_weight], rows[:0]
        if groups is not None and (self.cv is None or isinstance(self.cv, int)):
            parts = min(self.cv or 5, len(np.unique(groups)))
            if parts < 2:
                raise DataError("Early stopping needs two groups. Pass early_stopping=False.")
            splitter = GroupKFold(parts, shuffle=True, random_state=int(rng.integers(2**31)))
            sides = next(splitter.split(rows, None, groups))
        elif self.cv is not None:
            splitter = check_cv(self.cv, strata, classifier=strata is not None)
            sides = next(iter(splitter.split(rows, strata, groups)), (rows, rows[:0]))
        else:
            # Taking every few rows in the order of their classes spreads each over both sides.
            order = rng.permutation(rows)
            order = order if strata is None else order[np.argsort(strata[order], kind="stable")]
            every = 6 if len(rows) < 10_000 else 10
            valid = order[min(every, len(rows)) - 1 :: every]
            sides = np.setdiff1d(rows, valid), valid
        chosen = (np.sort(rows[np.asarray(side)]) if len(side) else rows[:0] for side in sides)
        train, valid = (side[has_weight[side]] for side in chosen)
        if not len(train) or not len(valid):
            raise DataError(
                "Early stopping needs labelled rows on both sides of its fold. "
                "Give more rows or another cv, or pass early_stopping=False."
            )
        return train, valid

    def _scores(self, X: Inputs) -> np.ndarray:
        check_is_fitted(self)
        network, device = self.network_, choose_device(self.device)
        x, table = check_examples(self, X, reset=False), isinstance(network.scaler, TableScaler)
        with threads(self.n_jobs):
            if device.type == "cuda" and len(x) > FEW_ROWS:
                network = copy.deepcopy(network).to(device)
            elif table:  # Double precision is cheap here, and makes a row independent of its batch.
                network = ScaledNetwork(network.scaler, copy.deepcopy(network.module).double())
            return network.scores(x, np.arange(len(x))).double().numpy()

    def _score_graph(self) -> tuple[Graph, str]:
        check_is_fitted(self)
        with threads(self.n_jobs):
            return score_graph(self.network_, self.blueprint_, self.input_dtype_, self.input_shape_)
