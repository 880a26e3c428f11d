"""Which of a model's outputs is explained: the probability of a class or a tag, or a target."""

from collections.abc import Sequence

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.errors import unknown
from wingspan.tasks import Task
from wingspan.tasks.class_labels import find_label


def gives_probabilities(task: Task) -> bool:
    return task.classes is not None


def answer_names(task: Task) -> Sequence[str]:
    """Return the class, tag or target that each output is about."""
    return task.class_names or (task.columns if task.classes is None else list(task.classes))


def fixed_answer(task: Task, name: object = None) -> int | None:
    """Return the output that is explained for every example, if one is.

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
    if task.class_names:
        return np.asarray(task.decide(outputs))
    return outputs.argmax(axis=1) if gives_probabilities(task) else np.zeros(len(outputs), np.intp)
