"""The compiled loop that sends many rows down a set of trees together.

Walking one row at a time mispredicts a branch at about every other split. Here each split divides
the list of the rows that reach it, in a loop that has no branch.
"""

import numpy as np

from wingspan.compiling import exact


@exact
def add_leaves(
    columns: np.ndarray,
    roots: np.ndarray,
    splits: np.ndarray,
    thresholds: np.ndarray,
    members: np.ndarray,
    values: np.ndarray,
    outputs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums` (outputs, rows) the leaves that the rows of `columns` (features, rows) reach.

    There may be up to 65,536 rows. A row of `splits` is a feature, two children, whether a missing
    value goes left, and the start and size of a table in `members` for a split on a set. A child
    that is a leaf is the complement of its number.
    """
    count, one = columns.shape[1], np.uint64(1)
    lists = np.empty((2, count), np.uint16)  # A split reads one, and writes the other.
    pending = np.empty((count + 1, 4), np.int64)  # Each entry holds rows that no other holds.
    for root in roots:
        for i in range(count):
            lists[0, i] = i
        pending[0, 0], pending[0, 1], pending[0, 2], pending[0, 3] = root, 0, count, 0
        depth = 1
        while depth:
            depth -= 1
            node, start = pending[depth, 0], pending[depth, 1]
            stop, side = pending[depth, 2], pending[depth, 3]
            places = range(np.uint64(start), np.uint64(stop))
            if node < 0:
                output, value = outputs[~node], values[~node]
                for i in places:
                    sums[output, lists[side, i]] += value
                continue
            feature, threshold, other = splits[node, 0], thresholds[node], 1 - side
            first, size = np.uint64(splits[node, 4]), splits[node, 5]
            left, right = np.uint64(start), np.uint64(stop) - one
            for i in places:
                row = lists[side, i]
                x = columns[feature, row]
                if size:  # The table's last entry stands for every code outside it.
                    goes_left = members[first + np.uint64(x if 0 <= x < size else size - 1)]
                else:
                    goes_left = not x > threshold if splits[node, 3] else x <= threshold
                lists[other, left] = lists[other, right] = row
                left += np.uint64(goes_left)
                right -= one - np.uint64(goes_left)
            middle = np.int64(left)
            for child, low, high in ((2, middle, stop), (1, start, middle)):
                if low < high:
                    pending[depth, 0], pending[depth, 1] = splits[node, child], low
                    pending[depth, 2], pending[depth, 3] = high, other
                    depth += 1
