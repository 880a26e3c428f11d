"""Measuring what a fitted model relies on, and profiling its inputs for the check on drift."""

from dataclasses import replace

import numpy as np

from wingspan.evaluation import structure
from wingspan.evaluation.importance import Probe, importance
from wingspan.evaluation.profile import learn_profile
from wingspan.model import Model
from wingspan.workflow.search.scheduler import Scheduler


def add_profile(model: Model, scheduler: Scheduler) -> None:
    problem, reliance = scheduler.runner.problem, _reliance(model, scheduler)
    inferred, dependence = problem.inferred_split, problem.dependence
    moving = list(filter(structure.takes_new_values, reliance))
    moving += [inferred.suspect.column] if inferred and inferred.suspect.column else []
    groups = None if dependence.only_copies else dependence.groups
    clocks = [clock.keys for clock in problem.clocks]
    profile = learn_profile(problem.schema, problem.x, reliance, clocks, groups, moving)
    model.content = replace(model.content, profile=profile)


def _reliance(model: Model, scheduler: Scheduler) -> dict[str, float]:
    """Give the strongest column 1. If nothing can be measured, every column counts in full."""
    problem, found = scheduler.runner.problem, None
    names = [column.name for column in problem.schema.input_columns]
    if len(names) > 1 and len(problem.inputs) == 1 and not scheduler.budget.stop.is_set():
        seconds = float(np.clip(0.02 * scheduler.seconds, 0.5, 1.5))
        probe = Probe(lambda x: model.run({"x": x}), problem.x, problem.y, None, seconds)
        found = importance(probe, problem.schema, problem.task, by_loss=False)
    if found is None or not 0 < found.effects[0].rise < np.inf:
        return dict.fromkeys(names, 1)
    # A date can explain the past and say nothing of later rows, so it does not set the scale.
    dates = [column.name for column in problem.schema.input_columns if column.type == "date"]
    unit = next((e.rise for e in found.effects if e.name not in dates), 0) or found.effects[0].rise
    measured = {effect.name: min(1, effect.rise / unit) for effect in found.effects}
    # The strongest are measured first, so any others may be as strong as the weakest of those.
    return dict.fromkeys(names, min(measured.values())) | measured
