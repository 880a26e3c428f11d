"""Running a table's graph on many rows, with its trees taken out of ONNX Runtime's hands.

The graph is cut at each `TreeEnsemble` node. ONNX Runtime computes what goes into the trees and
what follows them, and `tree_kernel` the trees, with the same sums.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import InferenceSession

from wingspan.arrays import Floats
from wingspan.graph import pruned
from wingspan.model.tree_kernel import add_leaves
from wingspan.runtime import open_session

_Array = np.ndarray

_BLOCK_CELLS, _BLOCK_ROWS = 2_000_000, (512, 8192)  # A block's columns should stay in the cache.
_LESS_OR_EQUAL, _MEMBER = 0, 6
_MOST_MEMBERS = 50_000_000
_ATTRIBUTES = {
    *("tree_roots", "n_targets", "leaf_targetids", "leaf_weights", "membership_values"),
    *("nodes_featureids", "nodes_splits", "nodes_modes", "nodes_missing_value_tracks_true"),
    *("nodes_truenodeids", "nodes_trueleafs", "nodes_falsenodeids", "nodes_falseleafs"),
}


@dataclass(frozen=True)
class _Ensemble:
    features: np.ndarray  # Those that any split reads.
    # The arguments of `add_leaves` between its first and its last.
    tables: tuple[_Array, _Array, _Array, _Array, _Array, _Array]
    outputs: int

    @classmethod
    def of(cls, node: onnx.NodeProto) -> Self | None:
        """Read a node, or return None if it is not of the kind that Wingspan writes.

        The compiled loop checks no bounds, and a model file may come from anyone.
        """
        if node.op_type != "TreeEnsemble" or {each.name for each in node.attribute} - _ATTRIBUTES:
            return None
        found = {
            each.name: numpy_helper.to_array(each.t)
            if each.HasField("t")
            else np.array(list(each.ints) or each.i, np.int64)
            for each in node.attribute
        }
        values, targets, roots = found["leaf_weights"], found["leaf_targetids"], found["tree_roots"]
        modes, outputs = found["nodes_modes"], int(found["n_targets"])
        missing_left = found.get("nodes_missing_value_tracks_true", np.zeros_like(modes)) != 0
        children = [
            found[f"nodes_{side}nodeids"] ^ -(found[f"nodes_{side}leafs"] != 0).astype(np.int64)
            for side in ("true", "false")
        ]
        codes, is_set = found.get("membership_values", np.empty(0)), modes == _MEMBER
        ends = np.isnan(codes)
        sets, codes = np.cumsum(ends)[~ends], codes[~ends]
        sizes = np.ones(ends.sum())
        is_sound = (
            values.dtype == np.float64
            and len(values) == len(targets)
            and (is_set & ~missing_left | (modes == _LESS_OR_EQUAL)).all()
            and all(_are_later(each, len(values)) for each in children)
            and _are_below(roots, len(modes))
            and _are_below(targets, outputs)
            and len(sizes) == is_set.sum()
            and _are_below(sets, len(sizes))
            and _are_below(codes, _MOST_MEMBERS / max(len(sizes), 1))
        )
        if not is_sound:
            return None
        np.maximum.at(sizes, sets, codes + 2)
        starts, spans = np.cumsum(sizes) - sizes, np.zeros((len(modes), 2))
        members, spans[is_set] = np.zeros(int(sizes.sum()), bool), np.column_stack([starts, sizes])
        members[(starts[sets] + codes).astype(np.intp)] = True
        features, places = np.unique(found["nodes_featureids"], return_inverse=True)
        splits = np.column_stack([places, *children, missing_left, spans]).astype(np.int32)
        thresholds = np.array(found["nodes_splits"], np.float64).reshape(len(splits))
        return cls(features, (roots, splits, thresholds, members, values.copy(), targets), outputs)

    def sums(self, x: Floats) -> Floats:
        sums = np.zeros((self.outputs, len(x)))
        add_leaves(np.ascontiguousarray(x.T[self.features]), *self.tables, sums)
        return np.ascontiguousarray(sums.T)


def _are_below(numbers: np.ndarray, limit: float) -> bool:
    return bool(((numbers >= 0) & (numbers < limit) & (numbers % 1 == 0)).all())


def _are_later(children: np.ndarray, leaves: int) -> bool:
    """Say whether each child is a leaf or a later split, so that every walk ends."""
    is_later = (children > np.arange(len(children))) & (children < len(children))
    return bool((is_later | (children < 0) & (~children < leaves)).all())


class BulkRunner:
    """It gives what the graph gives for a matrix `x`, and sooner if trees are its main cost."""

    def __init__(self, graph: bytes, batch_rows: int, threads: int) -> None:
        model, self._batch_rows, self._threads = onnx.load_from_string(graph), batch_rows, threads
        whole, self._parts = model.graph, []
        found = [(node, _Ensemble.of(node)) for node in whole.node]

        def part(nodes: list[onnx.NodeProto], inputs: list[str], output: str) -> bytes:
            given, made = ([_matrix(name) for name in names] for names in (inputs, [output]))
            cut = pruned(helper.make_graph(nodes, "part", given, made, whole.initializer))
            kept = {"opset_imports": model.opset_import, "ir_version": model.ir_version}
            return bytes(helper.make_model(cut, **kept).SerializeToString())

        rest, names = [], ["x"]
        for node, trees in found:
            if trees is None:
                rest.append(node)
                continue
            self._parts.append((open_session(part(rest, names, node.input[0]), 1), trees))
            names.append(node.output[0])
        self._last, self._names = open_session(part(rest, names, "y"), 1), names

    def run(self, x: Floats) -> Floats:
        size = int(np.clip(_BLOCK_CELLS // x.shape[1], *_BLOCK_ROWS))
        count = self._threads * -(-len(x) // (size * self._threads))
        with ThreadPoolExecutor(self._threads) as pool:
            return np.concatenate(list(pool.map(self._block, np.array_split(x, count))))

    def _block(self, x: Floats) -> Floats:
        known = [np.ascontiguousarray(x)]
        for session, trees in self._parts:
            known.append(trees.sums(self._through(session, known)))
        return self._through(self._last, known)

    def _through(self, session: InferenceSession, known: list[Floats]) -> Floats:
        size, given = self._batch_rows, list(zip(self._names, known, strict=False))
        batches = (
            {name: values[start : start + size] for name, values in given}
            for start in range(0, len(known[0]), size)
        )
        return np.concatenate([session.run(None, batch)[0] for batch in batches])


def _matrix(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, [None, None])
