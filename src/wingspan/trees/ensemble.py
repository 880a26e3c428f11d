"""LightGBM's trees as one ONNX `TreeEnsemble` node, in double precision.

The trees are read from LightGBM's text form, which is many times quicker to get than its JSON.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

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


def parse_trees(text: str) -> Iterator[Tree]:
    for block in text.partition("\nend of trees")[0].split("\nTree=")[1:]:
        tree = dict(line.split("=", 1) for line in block.splitlines() if "=" in line)
        yield tree | _STUMP if tree["num_leaves"] == "1" else tree


def add_ensemble(graph: Graph, x: str, trees: Iterable[tuple[int, Tree]], n_outputs: int) -> str:
    """Add the sums of `trees`, each given with the output that it adds to."""
    fields: dict[str, list[np.ndarray]] = defaultdict(list)
    roots, n_nodes, n_leaves = [], 0, 0
    for output, tree in trees:
        threshold, value = _array(tree["threshold"], float), _array(tree["leaf_value"], float)
        decision = _array(tree["decision_type"], int)
        is_set = decision & _CATEGORICAL > 0
        # LightGBM reads a gap as zero where it saw none, and sends a category's gap right.
        gaps_left = np.where(decision & _HAS_GAPS, decision & _GAPS_GO_LEFT > 0, threshold >= 0)
        fields["nodes_missing_value_tracks_true"].append((gaps_left & ~is_set).astype(int))
        fields["nodes_featureids"].append(_array(tree["split_feature"], int))
        fields["nodes_splits"].append(threshold)
        fields["nodes_modes"].append(np.where(is_set, _MEMBER, _LESS_OR_EQUAL).astype(np.uint8))
        for branch, name in [("true", "left_child"), ("false", "right_child")]:
            child = _array(tree[name], int)  # A leaf is the complement of its number.
            place = np.where(child < 0, ~child + n_leaves, child + n_nodes)
            fields[f"nodes_{branch}nodeids"].append(place)
            fields[f"nodes_{branch}leafs"].append((child < 0).astype(int))
        fields["leaf_weights"].append(value)
        fields["leaf_targetids"].append(np.full(len(value), output))
        if is_set.any():
            fields["membership_values"].extend(_members(tree, threshold[is_set].astype(int)))
        roots.append(n_nodes)
        n_nodes, n_leaves = n_nodes + len(threshold), n_leaves + len(value)

    joined = {name: np.concatenate(parts) for name, parts in fields.items()}
    attributes = {k: v.tolist() if v.dtype.kind == "i" else v for k, v in joined.items()}
    return graph.op(
        "TreeEnsemble", x, domain="ai.onnx.ml", tree_roots=roots, n_targets=n_outputs, **attributes
    )


def _members(tree: Tree, sets: np.ndarray) -> Iterator[np.ndarray]:
    """The categories in each of the tree's bit sets, ended by NaN."""
    bounds, words = _array(tree["cat_boundaries"], int), _array(tree["cat_threshold"], "<u4")
    for i in sets:
        bits = np.unpackbits(words[bounds[i] : bounds[i + 1]].view(np.uint8), bitorder="little")
        yield np.append(np.flatnonzero(bits), np.nan)


def _array(text: str, dtype: type | str) -> np.ndarray:
    return np.fromstring(text, dtype=dtype, sep=" ")
