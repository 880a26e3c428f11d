"""Trees as one ONNX `TreeEnsemble` node, in double precision.

LightGBM's are read from its text form, which is many times quicker to get than its JSON.
"""

from array import array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from wingspan.graph import Graph

Tree = dict[str, str]  # A tree's fields, each a list of numbers.

# Bits of LightGBM's `decision_type`, and ONNX's node modes.
_CATEGORICAL, _GAPS_GO_LEFT, _HAS_GAPS = 1, 2, 8
_LESS_OR_EQUAL, _MEMBER = 0, 6

# A tree that is only a leaf needs a node whose both branches reach it.
_STUMP = {
    "split_feature": "0",
    "threshold": "0",
    "decision_type": "0",
    "left_child": "-1",
    "right_child": "-1",
}


class Nodes(NamedTuple):
    """Some trees. The first six have an entry for each split, and the next two for each leaf."""

    features: np.ndarray
    thresholds: np.ndarray
    is_set: np.ndarray  # Whether it tests for categories.
    gaps_left: np.ndarray
    left: np.ndarray  # Within its tree: a split's number, or the complement of a leaf's.
    right: np.ndarray
    values: np.ndarray
    outputs: np.ndarray  # To which each value is added.
    members: np.ndarray  # The categories of each set, ended by NaN.
    leaves: np.ndarray  # How many each tree has.


def _parse(text: str) -> Iterator[Tree]:
    for block in text.partition("\nend of trees")[0].split("\nTree=")[1:]:
        tree = dict(line.split("=", 1) for line in block.splitlines() if "=" in line)
        yield tree | _STUMP if tree["num_leaves"] == "1" else tree


def add_ensemble(graph: Graph, x: str, trees: Iterable[Nodes], n_outputs: int) -> str:
    """Add the sums of `trees`."""
    joined = Nodes(*map(np.concatenate, zip(*trees, strict=True)))
    sizes = np.column_stack([np.maximum(joined.leaves - 1, 1), joined.leaves])
    starts = np.cumsum(sizes, axis=0) - sizes
    first_node, first_leaf = np.repeat(starts, sizes[:, 0], axis=0).T
    whole = {
        "tree_roots": starts[:, 0],
        "nodes_featureids": joined.features,
        "nodes_missing_value_tracks_true": joined.gaps_left,
        "leaf_targetids": joined.outputs,
    }
    for branch, child in [("true", joined.left), ("false", joined.right)]:
        whole[f"nodes_{branch}nodeids"] = np.where(
            child < 0, ~child + first_leaf, child + first_node
        )
        whole[f"nodes_{branch}leafs"] = child < 0
    attributes: dict[str, Any] = {
        name: array("q", each.astype(np.int64).tobytes()) for name, each in whole.items()
    }
    attributes |= {"membership_values": joined.members} if len(joined.members) else {}
    return graph.op(
        "TreeEnsemble",
        x,
        domain="ai.onnx.ml",
        n_targets=n_outputs,
        nodes_splits=joined.thresholds,
        nodes_modes=np.where(joined.is_set, _MEMBER, _LESS_OR_EQUAL).astype(np.uint8),
        leaf_weights=joined.values,
        **attributes,
    )


def from_lightgbm(text: str, first_output: int, per_round: int) -> Nodes:
    trees = list(_parse(text))

    def joined(name: str, dtype: type) -> np.ndarray:
        return _array(" ".join(tree[name] for tree in trees), dtype)

    leaves, decision = joined("num_leaves", int), joined("decision_type", int)
    threshold, is_set = joined("threshold", float), decision & _CATEGORICAL > 0
    # LightGBM reads a gap as zero where it saw none, and sends a category's gap right.
    gaps_left = np.where(decision & _HAS_GAPS, decision & _GAPS_GO_LEFT > 0, threshold >= 0)
    members = (each for tree in trees if "cat_threshold" in tree for each in _members(tree))
    return Nodes(
        features=joined("split_feature", int),
        thresholds=threshold,
        is_set=is_set,
        gaps_left=gaps_left & ~is_set,
        left=joined("left_child", int),
        right=joined("right_child", int),
        values=joined("leaf_value", float),
        outputs=np.repeat(first_output + np.arange(len(trees)) % per_round, leaves),
        members=np.concatenate([np.empty(0), *members]),
        leaves=leaves,
    )


def from_scikit_learn(tree: Any, values: np.ndarray, outputs: np.ndarray) -> Nodes:
    """`values` and `outputs` have an entry for each of the tree's nodes."""
    is_leaf = tree.children_left < 0
    place = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)
    splits = np.flatnonzero(~is_leaf) if len(is_leaf) > 1 else [0]  # See `_STUMP`.
    return Nodes(
        features=np.maximum(tree.feature[splits], 0),
        thresholds=tree.threshold[splits],
        is_set=np.zeros(len(splits), bool),
        gaps_left=tree.missing_go_to_left[splits] > 0,
        left=place[tree.children_left[splits]],
        right=place[tree.children_right[splits]],
        values=values[is_leaf],
        outputs=outputs[is_leaf],
        members=np.empty(0),
        leaves=np.array([is_leaf.sum()]),
    )


def _members(tree: Tree) -> Iterator[np.ndarray]:
    """The categories in each of the tree's bit sets, ended by NaN."""
    bounds, words = _array(tree["cat_boundaries"], int), _array(tree["cat_threshold"], "<u4")
    is_set = _array(tree["decision_type"], int) & _CATEGORICAL > 0
    for i in _array(tree["threshold"], float)[is_set].astype(int):
        bits = np.unpackbits(words[bounds[i] : bounds[i + 1]].view(np.uint8), bitorder="little")
        yield np.append(np.flatnonzero(bits), np.nan)


def _array(text: str, dtype: type | str) -> np.ndarray:
    return np.fromstring(text, dtype=dtype, sep=" ")
