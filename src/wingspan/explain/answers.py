"""The numbers that can be explained: the probability of each class or tag, or each target."""

from collections.abc import Sequence

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.errors import unknown
from wingspan.tasks import Task
from wingspan.tasks.class_labels import find_label


def answer_names(task: Task) -> Sequence[str]:
    return task.class_names or task.columns


def answers(task: Task, outputs: Floats) -> Floats:
    """Return what the user is given for these outputs, with a column for each name."""
    prediction = task.decode(outputs)
    found = prediction.value if prediction.proba is None else prediction.proba
    return np.asarray(found, np.float64).reshape(len(outputs), -1)


def fixed_answer(task: Task, name: object = None) -> int | None:
    """Return the answer that is explained for every example, if one is.

    That is the one named, or else the positive class of two, or the only target.
    """
    names = answer_names(task)
    if name is None:
        return 0 if len(names) == 1 else getattr(task, "positive", None)
    if (found := find_label(names, str(name))) is None:
        raise unknown("--of", str(name), names)
    return found


def own_answers(task: Task, outputs: Floats) -> Index:
    """Return each example's predicted class, its likeliest tag, or else the first target."""
    prediction = task.decode(outputs)
    if prediction.proba is None:
        return np.zeros(len(outputs), np.intp)
    return prediction.proba.argmax(axis=1) if prediction.codes is None else prediction.codes
