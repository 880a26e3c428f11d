"""Measuring what a fitted model relies on, and profiling its inputs for the check on drift."""

from dataclasses import replace

import numpy as np

from wingspan.data.schema import Schema
from wingspan.evaluation import structure
from wingspan.evaluation.importance import Importance, Probe, importance
from wingspan.evaluation.profile import Profile, learn_profile
from wingspan.explain.background import typical_values
from wingspan.model import Model
from wingspan.workflow.problem import Problem
from wingspan.workflow.search.scheduler import Scheduler


def add_profile(model: Model, scheduler: Scheduler) -> dict[str, float]:
    """Give the model its profile, and return the importance of its strongest columns."""
    problem = scheduler.runner.problem.keeping(
        [e.name for e, _, _ in model.content.schema.encoded()]
    )
    found = _measure(model, problem, scheduler)
    model.content = replace(model.content, profile=profile_of(problem, found))
    if found is None:
        return {}
    # A rise is a mean square, and its root is on the scale of the outputs.
    return {e.name: round((e.rise / found.effects[0].rise) ** 0.5, 3) for e in found.effects}


def profile_of(problem: Problem, found: Importance | None) -> Profile:
    """Profile the inputs. Without importances, each column counts in full."""
    reliance = _reliance(found, problem.schema)
    inferred, dependence = problem.inferred_split, problem.dependence
    moving = list(filter(structure.takes_new_values, reliance))
    moving += [inferred.suspect.column] if inferred and inferred.suspect.column else []
    groups = None if dependence.only_copies else dependence.groups
    clocks = [clock.keys for clock in problem.clocks]
    profile = learn_profile(problem.schema, problem.x, reliance, clocks, groups, moving)
    profile = replace(profile, typical=typical_values(problem.schema, problem.x))
    if inferred and inferred.suspect.by == "group":
        # The score is for new groups, whose numbers may be of any size.
        inputs = [
            replace(each, range=None, sizes=None) if each.name == inferred.suspect.column else each
            for each in profile.inputs
        ]
        profile = replace(profile, inputs=inputs)
    return profile


def _measure(model: Model, problem: Problem, scheduler: Scheduler) -> Importance | None:
    is_measurable = len(problem.schema.input_columns) > 1 and len(problem.inputs) == 1
    if not is_measurable or scheduler.budget.stop.is_set():
        return None
    seconds = float(np.clip(0.02 * scheduler.seconds, 0.5, 1.5))
    probe = Probe(lambda x: model.run({"x": x}), problem.x, problem.y, None, seconds)
    found = importance(probe, problem.schema, problem.task, by_loss=False)
    return found if found and 0 < found.effects[0].rise < np.inf else None


def _reliance(found: Importance | None, schema: Schema) -> dict[str, float]:
    """Give the strongest column 1. If nothing can be measured, every column counts in full."""
    names = [column.name for column in schema.input_columns]
    if found is None:
        return dict.fromkeys(names, 1)
    # A date can explain the past and say nothing of later rows, so it does not set the scale.
    dates = [column.name for column in schema.input_columns if column.type == "date"]
    unit = next((e.rise for e in found.effects if e.name not in dates), 0) or found.effects[0].rise
    measured = {effect.name: min(1, effect.rise / unit) for effect in found.effects}
    # The strongest are measured first, so any others may be as strong as the weakest of those.
    return dict.fromkeys(names, min(measured.values())) | measured
