"""Finding out whether large images must be read at full resolution, because shrinking hides a cue.

A sample is read whole. If some feature of its tiles follows the target beyond chance, and much more
closely than any feature of the shrunk images, then all examples are read again, whole.
"""

import logging
import math
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from wingspan.arrays import Floats, Index
from wingspan.data.collection import Collection
from wingspan.data.media.decode import probe
from wingspan.data.media.framing import MOST_CELLS, choose_grid
from wingspan.data.media.pixels import PixelSchema, with_range
from wingspan.data.media.unreadable import attempt_each
from wingspan.data.store import subset
from wingspan.errors import collected_warnings
from wingspan.evaluation.variables import ranks
from wingspan.features.thumbnails import Reduced, Thumbnail
from wingspan.features.tiles import LEAST_SIDE, TileContrasts
from wingspan.workflow.options import Options

if TYPE_CHECKING:
    from wingspan.workflow.problem import Problem

log = logging.getLogger(__name__)

_FEWEST_CELLS, _MOST_CELLS = 2 * MOST_CELLS[2], 2**24
_SECONDS_A_CELL = 6e-8  # About what one core takes to decode a pixel and to encode it.
_FEWEST_ROWS, _MOST_ROWS, _MOST_TARGETS = 24, 96, 8
_SAMPLE_SHARE, _SHARE = 0.1, 0.6  # The parts of the budget for the sample, and for all examples.
_LEAD = 0.25  # The tiles must be ahead by this much, where 1 is a perfect order.
_PERFECT = 0.9


def at_telling_resolution(problem: "Problem", found: Collection, options: Options) -> "Problem":
    """Return the problem as it is, or with whole images and a note that their tiles matter."""
    schema, table = problem.schema, problem.table
    is_open = options.model == "auto" and options.latency_limit == math.inf
    if not (is_open and isinstance(schema, PixelSchema) and len(schema.shape) == 3 and table):
        return problem
    found = found.take(np.flatnonzero(np.isin(found.table.rows, table.rows)))
    seconds = (options.budget or problem.kind.budget) * options.cores
    with collected_warnings():  # They were given when the examples were first read.
        some = found.items[np.arange(0, len(table), 1 + len(table) // _MOST_ROWS)]
        headers = list(attempt_each(lambda item: probe(item, 2), some, {}))

        def at(cells: float) -> PixelSchema:
            sides, spacing, usual = choose_grid(headers, options.size, cells)
            grid = replace(schema, shape=(*sides, schema.shape[-1]))
            if not (spacing and schema.spacing):
                return grid
            return replace(grid, spacing=spacing, usual_spacing=usual)

        whole = schema if options.size else at(_MOST_CELLS)
        cells = math.prod(whole.shape[:2])
        count = int(min(_SAMPLE_SHARE * seconds / (cells * _SECONDS_A_CELL), _MOST_ROWS))
        if cells < _FEWEST_CELLS or min(whole.shape[:2]) < LEAST_SIDE or count < _FEWEST_ROWS / 2:
            return problem
        rows = _sample(problem, max(count, _FEWEST_ROWS))
        goals = problem.task.as_numbers(problem.y[rows], _MOST_TARGETS)
        coarse = Reduced.of(problem.x, lambda x: Thumbnail(x.dtype, x.shape[1:]))
        shrunk, _ = _agreement(coarse.transform(subset(problem.x, rows)), goals)
        if shrunk.min() > 1 - _LEAD:
            return problem

        start = perf_counter()
        _, x = whole.load(found.take(rows), options.reading)
        decoding = perf_counter() - start
        tiled, is_sure = _agreement(tiles_for(whole, options).transform(x), goals)
        if not (is_sure & (tiled > shrunk + _LEAD)).any():
            return problem
        # Each example is also hashed, and read back from its file, which costs as much as decoding.
        costs = np.array([2 * decoding, perf_counter() - start - decoding]) * len(table) / len(rows)
        scales = [1] if options.size else [1, 2, 3]
        schemas = {k: whole if k == 1 else at(cells / k**2) for k in scales}
        chosen = _affordable(
            schemas, lambda k: costs @ [1, k**-2], len(table), seconds / options.cores
        )
        if chosen is None:
            return problem
        x = problem.x if options.size else chosen.load(found, options.reading)[1]
    size = " x ".join(map(str, chosen.shape[:2]))
    log.info(f"Fine detail tells more than the shrunk images do, so tiles are read at {size}.")
    # The last class needs no cue of its own, since it is what remains.
    is_all = np.sum(tiled < _PERFECT) < min(2, len(tiled))
    chosen = chosen if chosen.dtype == "uint8" else with_range(chosen, x)
    return replace(problem, schema=chosen, inputs={"x": x}, detail="all" if is_all else "some")


def tiles_for(schema: PixelSchema, options: Options) -> TileContrasts:
    span = schema.range[1] - schema.range[0] or 1
    return TileContrasts(np.dtype(schema.dtype), tuple(schema.shape), span, options.cores)


def _affordable(
    schemas: dict[int, PixelSchema], cost: Callable[[int], float], rows: int, budget: float
) -> PixelSchema | None:
    """Return the finest schema for which there is time, and room in the temporary folder."""
    room = shutil.disk_usage(tempfile.gettempdir()).free / 2
    sizes = {k: rows * np.asarray(each.blank()["x"]).nbytes for k, each in schemas.items()}
    fits = [k for k in schemas if cost(k) < _SHARE * budget and sizes[k] < room]
    fits = [k for k in fits if min(schemas[k].shape[:2]) >= LEAST_SIDE]
    if 1 not in fits:
        log.warning(
            "These images differ in fine detail. Reading all of it takes a --budget of "
            f"{math.ceil(max(budget, 1.2 * cost(1) / _SHARE))}, and {2 * sizes[1] / 1e9:.1f} GB "
            "free in the temporary folder."
        )
    return schemas[fits[0]] if fits else None


def _sample(problem: "Problem", count: int) -> Index:
    """Take rows at random, and as many of each common class, so that a rare defect shows."""
    order = np.random.default_rng(0).permutation(len(problem.y))
    if (classes := problem.strata(order)) is not None:
        common = np.argsort(-np.bincount(classes), kind="stable")[:_MOST_TARGETS]
        turns = np.full(len(order), len(order))
        for each in common:
            turns[classes == each] = np.arange(np.sum(classes == each))
        order = order[np.argsort(turns, kind="stable")]
    return np.sort(order[:count])


def _agreement(features: Floats, goals: Floats) -> tuple[Floats, np.ndarray]:
    """For each goal, return how well the best feature orders it, and if that is beyond chance.

    The measure is a rank correlation, as a share of the greatest that the goal's ties allow.
    """
    goals = goals[:, np.ptp(goals, axis=0) > 0] if np.ptp(goals, axis=0).any() else goals
    order, ideal = ranks(goals), ranks(goals.argsort(axis=0).argsort(axis=0).astype(float))
    best = np.abs(order.T @ ranks(features)).max(axis=1) / len(goals)
    limit = -ndtri(0.025 / (features.shape[1] * max(1, goals.shape[1] - 1)))
    most = np.maximum((order * ideal).mean(axis=0), 1e-9)
    return best / most, best * math.sqrt(len(goals) - 1) > limit
