"""Classifiers that penalise a small margin: support vector machines, and the exponential loss."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from wingspan.errors import OptionError
from wingspan.linear import _check, _hinge, _newton, _passes
from wingspan.linear._classifier import LinearClassifier
from wingspan.linear._losses import LabelledDesign, leads, make_loss
from wingspan.linear._newton import Solution
from wingspan.linear._types import Floats, Ints

_SMOOTH = {"squared_hinge": _passes.SQUARED_HINGE, "exponential": _passes.EXPONENTIAL}


@dataclass(eq=False, repr=False)
class MarginClassifier(LinearClassifier):
    """Minimise `Σ weight · loss(margin) + alpha/2 · ‖coef‖²`, where the margin is `±score`.

    Parameters
    ----------
    alpha : The penalty, `1/C` in scikit-learn's `SVC`. Of a sequence, the one with the least
        loss under `cv` is used.
    loss : "hinge", `max(0, 1 - margin)`; "squared_hinge", its square; or "exponential",
        `exp(-margin)`.
    multi_class : "ovr" (one versus rest), "ovo" (one versus one), or "joint", which sums the loss
        over the lead of a row's own class over each other class.
    class_weight : "balanced", or a factor for each class's rows.
    probability : Whether to calibrate the scores on the folds of `cv`, for `predict_proba`.
    cv, tol, max_iter, n_jobs, max_seconds : As in `LogisticClassifier`.

    Attributes
    ----------
    classes_, coef_, intercept_, alpha_, cv_losses_, n_iter_, converged_, loss_history_ :
        As in `LogisticClassifier`.
    calibration_ : The slope and offsets that turn scores into log probabilities, or `None`.

    >>> model = MarginClassifier(alpha=0.01).fit([[0], [1], [3], [7]], [0, 0, 1, 1])
    >>> model.decision_function([[1], [3]]).round(3)
    array([-1.,  1.])
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    loss: str = "hinge"
    multi_class: str = "ovr"
    probability: bool = False
    tol: float = 1e-6
    max_iter: int = 1000

    def _check_options(self) -> Floats:
        _check.choice("loss", self.loss, ("hinge", *_SMOOTH))
        _check.between("tol", self.tol, 0, 1)
        _check.count("max_iter", self.max_iter)
        alphas = _check.candidates("alpha", self.alpha)
        if self.loss == "hinge" and not alphas.all():
            raise OptionError("The hinge loss needs alpha above 0, or the margin has no width.")
        return alphas

    def _solve(self, task: LabelledDesign, alphas: Sequence[float]) -> Iterator[Solution]:
        if self.loss == "hinge":
            return (_hinge.minimise(task, alpha, self.tol, self.max_iter) for alpha in alphas)
        loss = make_loss(task, _SMOOTH[self.loss])
        return _newton.minimise(loss, alphas, self.tol, self.max_iter)

    def _loss(self, scores: Floats, labels: Ints) -> Floats:
        lead = leads(scores, labels)
        if self.loss == "exponential":
            terms = np.exp(np.minimum(-lead, 600))
        else:
            terms = np.maximum(1 - lead, 0) ** (1 if self.loss == "hinge" else 2)
        # With several outputs, a row's lead of 0 over its own class has a loss of 1.
        return np.asarray(terms.sum(axis=1) - 1 if lead.shape[1] > 1 else terms[:, 0])

    def _remedy(self) -> str:
        if not np.all(self.alpha):
            return "If the classes are separable, there may be no optimum: use alpha > 0."
        return super()._remedy()
