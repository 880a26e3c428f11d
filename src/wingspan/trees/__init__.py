"""Gradient-boosted trees through LightGBM, with early stopping and an exact ONNX form."""

from wingspan.trees.estimators import TreesClassifier, TreesRegressor

__all__ = ["TreesClassifier", "TreesRegressor"]
