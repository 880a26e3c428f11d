"""Trees as one ONNX `TreeEnsemble` node, in double precision.

LightGBM's are read from its text form, which is many times quicker to get than its JSON.
"""

from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.tree import BaseDecisionTree

from wingspan.graph import Graph

TreeFields = dict[str, str]  # Each field is a list of numbers.
LEAF_BYTES = 40  # A leaf and its split take about this much of a graph.

# These are bits of LightGBM's `decision_type`, and ONNX's node modes.
_CATEGORICAL, _MISSING_GOES_LEFT, _HAS_MISSING = 1, 2, 8
_LESS_OR_EQUAL, _MEMBER = 0, 6

# ONNX Runtime 1.22 and 1.23 mistake a root for a leaf if its two children have the same number,
# even where one is a leaf and the other a split (onnxruntime#24679). A root's only split child is
# the split after it, and a tree has more leaves than splits. So two unused leaves at the start put
# the numbers of every tree's leaves above that child's.
_UNUSED_LEAVES = 2


class Nodes(NamedTuple):
    """Hold trees. The first six fields have an entry for each split, the next two for each leaf."""

    features: np.ndarray
    thresholds: np.ndarray
    is_set: np.ndarray  # Whether the split tests for a set of categories.
    missing_left: np.ndarray
    left: np.ndarray  # Within its tree, a split's number or the complement of a leaf's.
    right: np.ndarray
    values: np.ndarray
    outputs: np.ndarray  # The sum that each value is added to.
    members: np.ndarray  # The categories of each set, ended by NaN.
    leaves: np.ndarray  # The number of leaves in each tree.


def add_ensemble(graph: Graph, x: str, trees: Iterable[Nodes], n_outputs: int) -> str:
    """Add a node that sums the leaves of `trees` which each row of `x` reaches."""
    joined = Nodes(*map(np.concatenate, zip(*trees, strict=True)))
    sizes = np.column_stack([joined.leaves - 1, joined.leaves])
    starts = np.cumsum(sizes, axis=0) - sizes + [0, _UNUSED_LEAVES]
    first_node, first_leaf = np.repeat(starts, sizes[:, 0], axis=0).T
    integers = {
        "tree_roots": starts[:, 0],
        "nodes_featureids": joined.features,
        "nodes_missing_value_tracks_true": joined.missing_left,
        "leaf_targetids": np.pad(joined.outputs, (_UNUSED_LEAVES, 0)),
    }
    for branch, child in [("true", joined.left), ("false", joined.right)]:
        numbers = np.where(child < 0, ~child + first_leaf, child + first_node)
        integers |= {f"nodes_{branch}nodeids": numbers, f"nodes_{branch}leafs": child < 0}
    attributes: dict[str, Any] = {
        name: array("q", each.astype(np.int64).tobytes()) for name, each in integers.items()
    }
    return graph.op(
        "TreeEnsemble",
        x,
        domain="ai.onnx.ml",
        n_targets=n_outputs,
        nodes_splits=joined.thresholds,
        nodes_modes=np.where(joined.is_set, _MEMBER, _LESS_OR_EQUAL).astype(np.uint8),
        leaf_weights=np.pad(joined.values, (_UNUSED_LEAVES, 0)),
        membership_values=joined.members if len(joined.members) else None,
        **attributes,
    )


def from_lightgbm(text: str, first_output: int, per_round: int, fill: np.ndarray) -> Nodes:
    """Read a model's text. A missing value counts as `fill` in a column where training met none."""
    trees = list(_parse(text))

    def joined(name: str, dtype: type) -> np.ndarray:
        return _array(" ".join(tree[name] for tree in trees), dtype)

    leaves, decision = joined("num_leaves", int), joined("decision_type", int)
    features, threshold = joined("split_feature", int), joined("threshold", float)
    is_set, learned = decision & _CATEGORICAL > 0, decision & _MISSING_GOES_LEFT > 0
    filled = np.nan_to_num(fill)[features] <= threshold  # LightGBM's own fill is zero.
    members = (each for tree in trees if "cat_threshold" in tree for each in _members(tree))
    return Nodes(
        features=features,
        thresholds=threshold,
        is_set=is_set,
        missing_left=np.where(decision & _HAS_MISSING, learned, filled) & ~is_set,
        left=joined("left_child", int),
        right=joined("right_child", int),
        values=joined("leaf_value", float),
        outputs=np.repeat(first_output + np.arange(len(trees)) % per_round, leaves),
        members=np.concatenate([np.empty(0), *members]),
        leaves=leaves,
    )


def from_scikit_learn(
    fitted: BaseDecisionTree, thresholds: np.ndarray, values: np.ndarray, outputs: np.ndarray
) -> Nodes:
    """Read a fitted tree. The three arrays have an entry for each of its nodes."""
    tree = fitted.tree_
    is_leaf = tree.children_left < 0
    place = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)
    splits, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
    left, right = place[tree.children_left[splits]], place[tree.children_right[splits]]
    if not len(splits):  # See `_parse`.
        splits, leaves, left, right = leaves, leaves.repeat(2), np.array([~0]), np.array([~1])
    return Nodes(
        features=tree.feature[splits].clip(0),
        thresholds=thresholds[splits],
        is_set=np.zeros(len(splits), bool),
        missing_left=tree.missing_go_to_left[splits] > 0,
        left=left,
        right=right,
        values=values[leaves],
        outputs=outputs[leaves],
        members=np.empty(0),
        leaves=np.array([len(leaves)]),
    )


def _parse(text: str) -> Iterator[TreeFields]:
    """Yield each tree. A root must be a split, so a lone leaf is split into two copies."""
    for block in text.partition("\nend of trees")[0].split("\nTree=")[1:]:
        tree = dict(line.split("=", 1) for line in block.splitlines() if "=" in line)
        if tree["num_leaves"] == "1":
            tree |= dict.fromkeys(["split_feature", "threshold", "decision_type"], "0")
            tree |= {"left_child": "-1", "right_child": "-2", "num_leaves": "2"}
            tree["leaf_value"] += " " + tree["leaf_value"]
        yield tree


def _members(tree: TreeFields) -> Iterator[np.ndarray]:
    """Yield the categories in each of the tree's bit sets, ended by NaN."""
    bounds, words = _array(tree["cat_boundaries"], int), _array(tree["cat_threshold"], "<u4")
    is_set = _array(tree["decision_type"], int) & _CATEGORICAL > 0
    for i in _array(tree["threshold"], float)[is_set].astype(int):
        bits = np.unpackbits(words[bounds[i] : bounds[i + 1]].view(np.uint8), bitorder="little")
        yield np.append(np.flatnonzero(bits), np.nan)


def _array(text: str, dtype: type | str) -> np.ndarray:
    return np.fromstring(text, dtype=dtype, sep=" ")
