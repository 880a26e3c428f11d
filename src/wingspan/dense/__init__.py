"""A small multilayer perceptron for tables, in NumPy.

The chooser uses it in place of `wingspan.nets`, whose start alone would take a quarter of a short
budget, and which can crash beside LightGBM on macOS.
"""

from wingspan.dense.estimators import DenseClassifier, DenseRegressor

__all__ = ["DenseClassifier", "DenseRegressor"]
