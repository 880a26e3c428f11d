"""Linear models. Each minimises `Σ weight · loss + alpha/2 · ‖coef‖²` with a free intercept.

Inside the package, parameters are one float64 array of shape (features + 1, outputs) whose last
row is the intercept. Imports run from estimators, to solvers, to losses, to the design matrix.
"""

from wingspan.linear._least_squares import LeastSquaresRegressor
from wingspan.linear._logistic import LogisticClassifier

__all__ = ["LeastSquaresRegressor", "LogisticClassifier"]
