"""Gradient-boosted trees and randomised forests, each with an exact ONNX form."""

from wingspan.trees.estimators import TreesClassifier, TreesRegressor
from wingspan.trees.forests import ForestClassifier, ForestRegressor

__all__ = ["ForestClassifier", "ForestRegressor", "TreesClassifier", "TreesRegressor"]
