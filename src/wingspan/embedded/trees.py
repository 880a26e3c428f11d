"""ONNX's `TreeEnsemble` as tables of small whole numbers, and a walk that has no branches.

A row's values are first ranked among the thresholds of their features. That takes a few exact
comparisons in double precision, after which every split compares two small integers. A node is a
triple: the key that it reads, the cut above which it goes right, and the distance to its left
child, which the right one follows. A leaf reads key 0, which is above no cut, and so stays where it
is. Several trees are thus walked side by side, and a processor can overlap their steps.

Where some splits test for a set of categories, every split instead reads the bit at `key + cut`. A
category's key points at its row of bits, and a number's at a run of ones as long as its rank.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from onnx import numpy_helper

from wingspan.embedded import matrices
from wingspan.lowering.operators import require
from wingspan.lowering.tape import Array, View, constant

if TYPE_CHECKING:
    from wingspan.embedded.tape import SourceTape

_AT_ONCE = 8
_LESS_OR_EQUAL, _MEMBER = 0, 6
_TABLES = ("nodes_splits", "nodes_modes", "leaf_weights", "membership_values")

_RANK = """\
/* Count the thresholds that lie below x. They are in order, and there is one at least. */
static int32_t rank_{kind}(double x, const {kind} *thresholds, int32_t count) {{
    int32_t first = 0;
    for (int32_t half; (half = count / 2) > 0; count -= half)
        first += (double)thresholds[first + half - 1] < x ? half : 0;
    return first + ((double)thresholds[first] < x);
}}"""


@dataclass(frozen=True)
class TreeLayout:
    """All nodes, tree by tree and level by level. Each field has an entry for each node."""

    trees: Array
    numbers: Array
    """The number of a split in ONNX's lists, or the complement of a leaf's."""
    jumps: Array
    depths: Array

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        children = np.column_stack(
            [
                np.array(settings[f"nodes_{side}nodeids"])
                ^ -np.array(settings[f"nodes_{side}leafs"])
                for side in ("true", "false")
            ]
        )
        levels = [np.array([range(len(settings["tree_roots"])), settings["tree_roots"]])]
        while (splits := levels[-1][:, levels[-1][1] >= 0]).size:
            levels.append(np.array([splits[0].repeat(2), children[splits[1]].ravel()]))
            require(sum(level.shape[1] for level in levels) <= 3 * len(children))
        trees, numbers = np.hstack(levels)
        order = np.argsort(trees, kind="stable")
        places, is_split = np.argsort(order), numbers >= 0
        jumps = np.zeros(len(order), np.int64)
        jumps[is_split] = places[levels[0].shape[1] :: 2] - places[is_split]
        depths = np.repeat(range(len(levels)), [level.shape[1] for level in levels])
        return cls(trees[order], numbers[order], jumps[order], depths[order])

    @property
    def leaves(self) -> Array:
        """ONNX's number of each leaf."""
        return ~self.numbers[self.numbers < 0]

    @property
    def owners(self) -> Array:
        """The tree of each leaf."""
        return self.trees[self.numbers < 0]

    def steps_of_bytes(self, values: Array) -> Array:
        """Give each tree's unit for signed bytes, from the values of ONNX's leaves."""
        largest = np.maximum.reduceat(np.abs(values[self.leaves]), _firsts(self.owners))
        return matrices.step_of_bytes(largest)


def tree_ensemble(tape: "SourceTape", x: View, n_targets: int, **settings: Any) -> View:
    """Sum the leaves that one row reaches."""
    settings |= {name: numpy_helper.to_array(settings[name]) for name in settings.keys() & _TABLES}
    require(x.shape[0] == 1 and set(settings["nodes_modes"]) <= {_LESS_OR_EQUAL, _MEMBER})
    layout, source = TreeLayout.of(settings), tape.source
    is_split, owners = layout.numbers >= 0, layout.owners
    own_leaves = np.arange(len(owners)) - _firsts(owners)[owners]
    keys, slots, cuts, bits = _write_keys(tape, x[0], settings, int(own_leaves.max()))
    nodes = np.zeros((len(is_split) + 1, 3), np.int64)  # The last fills up the last group of trees.
    nodes[:-1, 2], nodes[:-1, 1][~is_split] = layout.jumps, own_leaves
    nodes[:-1][is_split, :2] = np.column_stack([slots, cuts])[layout.numbers[is_split]]
    roots = _firsts(layout.trees)
    count, table = len(roots), source.table(nodes)
    roots = np.append(roots, [len(is_split)] * (-count % _AT_ONCE)).astype(np.int32)

    sums = tape.store(tape.new((n_targets,), np.float32), 0, constant(0, np.float32))
    key = tape.element(keys, ["node[0]"])
    test = f"({key} > node[1])"
    if bits is not None:
        test = f"({source.table(bits).name}[({key} + node[1]) >> 3] >> (({key} + node[1]) & 7) & 1)"
    with source.loops([len(roots) // _AT_ONCE]) as (group,), source.block():
        source.line(f"const {table.type} *at[{_AT_ONCE}];")
        with source.loops([_AT_ONCE]) as (i,):
            root = source.entry(roots, f"{_AT_ONCE} * {group} + {i}")
            source.line(f"at[{i}] = {table.name} + 3 * {root};")
        with source.block("for (int32_t moving = 1; moving;)"):
            source.line(f"const {table.type} *node;")
            source.line("moving = 0;", _AT_ONCE * layout.depths[~is_split].mean())
            for lane in range(_AT_ONCE):
                move = f"node += 3 * (node[2] + {test}); moving |= node[2];"
                source.line(f"node = at[{lane}]; {move} at[{lane}] = node;")
        with source.loops([_AT_ONCE]) as (i,):
            source.line(f"const int32_t tree = {_AT_ONCE} * {group} + {i};")
            source.line(f"if (tree == {count}) break;")
            _add_leaf(tape, sums, f"at[{i}][1]", layout, settings)
    return tape.compute(("to double", 0), sums[None], dtype=np.float64)


def _add_leaf(
    tape: "SourceTape", sums: View, own: str, layout: TreeLayout, settings: dict[str, Any]
) -> None:
    """Add the leaf of `tree` whose number in that tree is `own`."""
    source, owners, weights = tape.source, layout.owners, settings["leaf_weights"]
    values, steps, firsts = weights[layout.leaves], layout.steps_of_bytes(weights), _firsts(owners)
    leaf = f"{source.entry(firsts, 'tree')} + {own}"
    if (counts := matrices.as_bytes(values, steps[owners])) is None:
        value = source.entry(values.astype(np.float32), leaf)
    else:
        source.rounded_weights += counts.size
        step = source.entry(steps.astype(np.float32), "tree")
        value = f"{step} * (float){source.entry(counts, leaf)}"
    targets = np.array(settings["leaf_targetids"], np.int32)[layout.leaves]
    is_by_tree = (targets == targets[firsts][owners]).all()
    target = source.entry(targets[firsts], "tree") if is_by_tree else source.entry(targets, leaf)
    source.line(f"{tape.element(sums, [target])} += {value};", 1)


def _write_keys(
    tape: "SourceTape", x: View, settings: dict[str, Any], last_leaf: int
) -> tuple[View, Array, Array, Array | None]:
    """Compute the keys. Return them, each split's key and cut, and the bits if there are sets."""
    features, is_set = np.array(settings["nodes_featureids"]), settings["nodes_modes"] == _MEMBER
    missing_left = np.array(settings["nodes_missing_value_tracks_true"])
    require(not missing_left[is_set].any())
    slots, cuts = np.zeros((2, len(features)), np.int64)

    # A feature has one key for the splits that send a missing value left, and one for the others.
    kinds, slot = np.unique((2 * features + missing_left)[~is_set], return_inverse=True)
    pairs = np.column_stack([slot, settings["nodes_splits"][~is_set]])
    pairs, place = np.unique(pairs, axis=0, return_inverse=True)
    ends = np.searchsorted(pairs[:, 0], range(len(kinds) + 1)).astype(np.int32)
    slots[~is_set], cuts[~is_set] = slot + 1, place.ravel() - ends[slot]

    categories = np.unique(features[is_set])
    keys = tape.new((1 + len(kinds) + len(categories),), np.int32)
    ones = max(last_leaf, *np.diff(ends), 0) + 1 if is_set.any() else 0
    tape.store(keys[0], 0, constant(ones, np.int32))
    if len(kinds):
        _write_ranks(tape, keys[1:], x, kinds, ends, pairs[:, 1], ones)
    if not ones:
        return keys, slots, cuts, None

    members = settings["membership_values"]
    sets = np.flatnonzero(is_set)[np.cumsum(np.isnan(members)) - np.isnan(members)]
    sets, members = sets[~np.isnan(members)], members[~np.isnan(members)].astype(np.int64)
    bits = [np.arange(2 * ones) < ones]
    for number, feature in enumerate(categories, 1 + len(kinds)):
        splits, own = np.flatnonzero(is_set & (features == feature)), features[sets] == feature
        levels = members[own].max(initial=0) + 1  # The row after theirs is for any other value.
        outside = np.ones((levels + 1, len(splits)), bool)
        outside[members[own], np.searchsorted(splits, sets[own])] = False
        outside, cut = np.unique(outside, axis=1, return_inverse=True)
        slots[splits], cuts[splits], code = number, cut.ravel(), tape.element(x[feature], [])
        row = f"({code} >= 0 && {code} < {levels} ? (int32_t){code} : {levels})"
        key = f"{sum(map(len, bits))} + {outside.shape[1]} * {row}"
        tape.source.line(f"{tape.element(keys[number], [])} = {key};", 3)
        bits.append(outside.ravel())
    return keys, slots, cuts, np.packbits(np.concatenate(bits), bitorder="little")


def _write_ranks(
    tape: "SourceTape", keys: View, x: View, kinds: Array, ends: Array, limits: Array, ones: int
) -> None:
    source, table = tape.source, tape.source.table(limits)
    source.functions[f"rank_{table.type}"] = _RANK.format(kind=table.type)
    features, missing_left = np.divmod(kinds.astype(np.int32), 2)
    with source.loops([len(kinds)]) as (i,), source.block():
        first, last = source.entry(ends, i), source.entry(ends, f"{i} + 1")
        source.line(f"const double x = {tape.element(x, [source.entry(features, i)])};")
        source.line(f"const int32_t count = {last} - {first};")
        rank = f"rank_{table.type}(x, {table.name} + {first}, count)"
        rank = f"isnan(x) ? ({source.entry(missing_left, i)} ? 0 : count) : {rank}"
        key = f"{ones} - ({rank})" if ones else rank
        source.line(f"{tape.element(keys, [i])} = {key};", np.log2(np.diff(ends) + 1).mean())


def _firsts(groups: Array) -> Array:
    """Find where each group starts, among group numbers that rise from 0 and skip none."""
    return np.searchsorted(groups, range(groups[-1] + 1)).astype(np.int32)
