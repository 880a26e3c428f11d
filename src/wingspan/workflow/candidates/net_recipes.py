"""How a network spends the budget of `fit`. Importing this needs the `torch` extra."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wingspan.nets import NetClassifier, NetRegressor
from wingspan.nets.isolation import choose_device
from wingspan.nets.defaults import table_epochs
from wingspan.tasks.labels import Classes
from wingspan.workflow.candidates.base import TOLERANCE, Candidate, Context, Setup, Steps

LAYOUTS = {"table": "NC", "image": "NHWC", "volume": "NDHWC"}

_MANY_ROWS = 20_000  # From here, the rows held out for the score are not worth a second fit.


def for_table() -> Candidate:
    return Candidate("mlp", _build_mlp, reserve=0.5, is_network=True, tolerance=TOLERANCE)


def _build_mlp(setup: Setup) -> Steps:
    net, (steps, kinds) = _network(setup, "mlp"), setup.digested()
    return [
        *steps,
        net.set_params(
            categorical=[i for i, kind in enumerate(kinds) if kind == "category"],
            early_stopping=net.cv is not None and len(setup.rows) >= 50,
            epochs=table_epochs(len(setup.rows)),
        ),
    ]


def from_scratch(context: Context, name: str, **settings: Any) -> Candidate:
    problem, rows = context.problem, len(context.problem.y)
    cuda = context.remember("cuda", lambda: choose_device(context.options.device).type == "cuda")
    # About what `cnn` takes to predict one example. Its stem strides further on larger ones.
    seconds = 8e-6 * math.prod(problem.x.shape[1:]) ** 0.6 / min(context.cores, 8)
    if name == "cnn" and not settings:
        passes = context.seconds / (3 * seconds * rows)
        settings["width"] = 64 if cuda else 16 if passes < 1 else 32
    epochs = int(np.clip(10_000 / rows, 40, 100))
    reserve = 0.5 + seconds * (context.test_rows + rows / 10)
    return trained(context, name, {"architecture": name, "epochs": epochs, **settings}, reserve)


def trained(
    context: Context, name: str, settings: Mapping[str, Any], reserve: float, share: float = 1
) -> Candidate:
    """A network for images or volumes, trained until its epochs or its time run out."""
    target, once = context.problem.target, len(context.problem.y) >= _MANY_ROWS

    def build(setup: Setup) -> Steps:
        net = _network(setup, "auto").set_params(early_stopping=False, **settings)
        net.set_params(monitor=setup.monitor())
        if once and isinstance(target, Classes) and (fold := setup.split(50)[:1]):
            # Smoothing gains accuracy, and a few held-out rows calibrate its doubt away.
            net.set_params(label_smoothing=0.1, early_stopping=True, cv=fold)
        return [net]

    def checkpoint(steps: Steps) -> tuple[Mapping[str, Any], bytes]:
        weights = steps[-1].get_weights()
        description = dict(weights.description)
        if isinstance(target, Classes):  # The learner knows only their codes.
            description["classes"] = [target.labels[code] for code in description["classes"]]
        return description, weights.data

    candidate = Candidate(
        name,
        build,
        warm=_go_on,
        checkpoint=checkpoint,
        share=share,
        fold_share=1 if once else 0.4,
        folds=1 if once else 5,
        parallel=False,
        is_network=True,
        reserve=reserve,
        tolerance=TOLERANCE,
    )
    return replace(candidate, carry=None) if once else candidate


def _network(setup: Setup, architecture: str) -> Any:
    problem, options = setup.problem, setup.options
    learner = NetClassifier if isinstance(problem.target, Classes) else NetRegressor
    return learner(
        architecture,
        layout=LAYOUTS[problem.kind],
        cv=setup.split(6 if len(setup.rows) < 10_000 else 10)[:1] or None,
        max_seconds=setup.seconds,
        checkpoint=setup.checkpoint,
        device=options.device,
        n_jobs=setup.jobs,
        random_state=options.seed,
    )


def _go_on(first: Any) -> dict[str, Any]:
    """A network that ran short of time goes on learning from all rows. Any other starts anew."""
    if first.history_[-1]["epoch"] > first.epochs - 1:
        return {}
    afresh = first.start_from is None and not first.blueprint_.is_pretrained
    return {"start_from": first.get_weights(), **({"body_rate": 1} if afresh else {})}
