"""Settings for a smaller learner, which `--max-size` and `--max-latency` ask for.

Each function takes what a learner was given or chose, and the share of its cost to aim for.
"""

import math

from wingspan.workflow.candidates.base import Settings


def narrower(usual: int, current: Settings, share: float) -> Settings:
    """Narrow a network, whose cost goes with the square of its width.

    >>> narrower(64, {}, 0.25), narrower(64, {"width": 32}, 0.001)
    ({'width': 32}, {'width': 4})
    """
    return {"width": max(4, int(current.get("width", usual) * math.sqrt(share)) // 4 * 4)}


def fewer_kernels(usual: int, current: Settings, share: float) -> Settings:
    """Draw fewer random kernels, which come in groups of 16."""
    return {"kernels": max(16, int(current.get("kernels", usual) * share) // 16 * 16)}


def fewer_rounds(current: Settings, share: float) -> Settings:
    """Boost fewer and smaller trees, with longer steps so that they get nearly as far."""
    leaves = max(3, round(current["num_leaves"] * share**0.35))
    rounds = max(2, int(current["rounds"] * share * current["num_leaves"] / leaves))
    rate = min(0.5, current["learning_rate"] * max(1, current["rounds"] / rounds) ** 0.8)
    return {"n_estimators": rounds, "num_leaves": leaves, "learning_rate": round(rate, 3)}


def sparser_forest(current: Settings, share: float) -> Settings:
    """Grow fewer trees, and once they are few, trees with larger leaves."""
    trees = min(current["n_estimators"], max(8, int(current["n_estimators"] * share**0.7)))
    coarser = max(1, trees / (current["n_estimators"] * share))
    leaf = math.ceil(current.get("min_samples_leaf", 4) * coarser)
    return {"n_estimators": trees, "min_samples_leaf": leaf}
