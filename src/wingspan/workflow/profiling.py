"""Measuring what a fitted model relies on, and profiling its inputs for the check on drift."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wingspan.data.schema import Schema
from wingspan.evaluation import structure
from wingspan.evaluation.importance import Importance, Probe, importance
from wingspan.evaluation.profile import learn_profile
from wingspan.model import Model
from wingspan.workflow.search.scheduler import Scheduler
from wingspan.workflow.select.assembly import first_fold_model
from wingspan.workflow.select.leaderboard import Contender

_SECONDS_WITHOUT_REPORT = 0.3
_NOISE = 0.1  # An effect that may be noise counts only above this share of the strongest.


class Probed(NamedTuple):
    """The model of the first fold with its held-out rows, and what shuffling them showed."""

    probe: Probe | None
    importance: Importance | None


def add_profile(model: Model, scheduler: Scheduler, winner: Contender) -> Probed:
    """Give the model its profile, and return the measurements that the report shows too."""
    problem, probe = scheduler.runner.problem, _probe(scheduler, winner)
    found = importance(probe, problem.schema, problem.task) if probe else None
    inferred = problem.inferred_split
    moving = [c.name for c in problem.schema.input_columns if structure.takes_new_values(c.name)]
    moving += [inferred.suspect.column] if inferred and inferred.suspect.column else []
    groups = None if problem.dependence.only_copies else problem.dependence.groups
    clocks = [clock.keys for clock in problem.clocks]
    reliance = _reliance(found, problem.schema)
    profile = learn_profile(problem.schema, problem.x, reliance, clocks, groups, moving)
    model.content = replace(model.content, profile=profile)
    return Probed(probe, found)


def _probe(scheduler: Scheduler, winner: Contender) -> Probe | None:
    problem, unseen = scheduler.runner.problem, scheduler.runner.folds[0][1]
    # A first fold that met only one class has no model.
    has_first = all(trial.results[0].seconds for trial in winner.trials)
    is_probed = problem.schema.input_columns and not problem.encodings
    if not has_first or not is_probed or scheduler.budget.stop.is_set():
        return None
    seconds = float(np.clip(scheduler.budget.left + 0.03 * scheduler.seconds, 0.5, 2))
    return Probe(
        first_fold_model(scheduler, winner),
        problem.x[unseen],
        problem.y[unseen],
        problem.weights_of(unseen),
        seconds if scheduler.runner.options.report_file else _SECONDS_WITHOUT_REPORT,
    )


def _reliance(found: Importance | None, schema: Schema) -> dict[str, float]:
    """Scale the effects so that the strongest is 1. Without any, every input counts in full."""
    names = [column.name for column in schema.input_columns]
    if found is None or found.effects[0].rise <= 0:
        return dict.fromkeys(names, 1)
    measured = {}
    for effect in found.effects:
        share = effect.rise / found.effects[0].rise
        measured[effect.name] = share if effect.is_clear or share >= _NOISE else 0
    # The strongest are measured first, so any others may be as strong as the weakest of those.
    return dict.fromkeys(names, min(measured.values())) | measured
