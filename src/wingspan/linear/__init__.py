"""Linear models. Most minimise `Σ weight · loss + alpha/2 · ‖coef‖²` with a free intercept.

Inside the package, parameters are one float64 array of shape (features + 1, outputs) whose last
row is the intercept. Imports run from estimators, to solvers, to losses, to the design matrix.
"""

from wingspan.linear._basis import BasisClassifier, BasisRegressor
from wingspan.linear._decision import DecisionClassifier
from wingspan.linear._gaussian import GaussianClassifier
from wingspan.linear._least_squares import LeastSquaresClassifier, LeastSquaresRegressor
from wingspan.linear._logistic import LogisticClassifier
from wingspan.linear._margin import MarginClassifier
from wingspan.linear._per_target import PerTargetRegressor
from wingspan.linear._perceptron import Perceptron
from wingspan.linear._piecewise import PiecewiseClassifier, PiecewiseRegressor
from wingspan.linear._threshold import ThresholdClassifier

__all__ = [
    "BasisClassifier",
    "BasisRegressor",
    "DecisionClassifier",
    "GaussianClassifier",
    "LeastSquaresClassifier",
    "LeastSquaresRegressor",
    "LogisticClassifier",
    "MarginClassifier",
    "PerTargetRegressor",
    "Perceptron",
    "PiecewiseClassifier",
    "PiecewiseRegressor",
    "ThresholdClassifier",
]
