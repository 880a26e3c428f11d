"""How a network spends the budget of `fit`. Importing this needs the `torch` extra."""

import math
from functools import partial
from typing import Any

from wingspan.nets import NetClassifier, NetRegressor
from wingspan.nets.defaults import ample_epochs, budgeted_epochs
from wingspan.nets.isolation import choose_device
from wingspan.workflow.candidates.base import (
    TOLERANCE,
    Candidate,
    Context,
    Pipeline,
    Refit,
    Settings,
    Setup,
    TimeShare,
)
from wingspan.workflow.candidates.smaller import narrower

Net = NetClassifier | NetRegressor

_LAYOUTS = {2: "NC", 4: "NHWC", 5: "NDHWC"}  # By the number of axes.

_MANY_ROWS = 20_000  # From here, the rows held out for the score are not worth a second fit.


def for_table() -> Candidate:
    return Candidate(
        "mlp", _build_mlp, timing=TimeShare(reserve=0.5, is_network=True), tolerance=TOLERANCE
    )


def _build_mlp(setup: Setup) -> Pipeline:
    net, (steps, feature_types) = network(setup, "mlp"), setup.text_steps()
    net.set_params(
        categorical=[i for i, kind in enumerate(feature_types) if kind == "category"],
        early_stopping=net.cv is not None and len(setup.rows) >= 50,
        epochs=ample_epochs(len(setup.rows)),
    )
    return Pipeline(steps, net)


def from_scratch(context: Context, name: str, **settings: Any) -> Candidate:
    problem, rows = context.problem, len(context.problem.y)
    cuda = context.remember("cuda", lambda: choose_device(context.options.device).type == "cuda")
    # About what `cnn` takes to predict one example. Its stem strides further on larger ones.
    seconds = 8e-6 * math.prod(problem.x.shape[1:]) ** 0.6 / min(context.cores, 8)
    if name == "cnn" and not settings:
        passes = context.seconds / (3 * seconds * rows)
        settings["width"] = 64 if cuda else 16 if passes < 1 else 32
    epochs = budgeted_epochs(rows, is_pretrained=False)
    reserve = 0.5 + seconds * (context.test_rows + rows / 10)
    return trained(context, name, {"architecture": name, "epochs": epochs, **settings}, reserve)


def trained(
    context: Context, name: str, settings: Settings, reserve: float, share: float = 1
) -> Candidate:
    """Return a network for images or volumes, trained until its epochs or its time run out."""
    task, once = context.problem.task, len(context.problem.y) >= _MANY_ROWS

    def build(setup: Setup) -> Pipeline:
        net = network(setup, "auto").set_params(early_stopping=False, **settings)
        net.set_params(monitor=setup.monitor())
        if once and task.class_names and (fold := setup.split(50)[:1]):
            # Smoothing gains accuracy, and a few held-out rows set the temperature that undoes it.
            net.set_params(label_smoothing=0.1, early_stopping=True, cv=fold)
        return Pipeline([], net)

    def weights(net: Net) -> tuple[Settings, bytes]:
        found = net.get_weights()
        description = dict(found.description)
        if task.class_names:  # The learner knows only their codes.
            description["classes"] = [task.class_names[code] for code in description["classes"]]
        return description, found.data

    return Candidate(
        name,
        build,
        "pixels",
        refit=None if once else Refit(warm=_go_on),
        timing=TimeShare(share, 1 if once else 0.4, 1 if once else 5, reserve, is_network=True),
        tolerance=TOLERANCE,
        pretrained=name.split()[0] if name.startswith("timm:") else None,
        weights=weights,
        smaller=partial(narrower, settings["width"]) if "width" in settings else None,
    )


def network(setup: Setup, architecture: str) -> Net:
    problem, options = setup.problem, setup.options
    learner: type[Net] = setup.task.pick(NetClassifier, NetRegressor)
    return learner(
        architecture,
        **setup.loss_settings,
        layout=_LAYOUTS[len(problem.x.shape)],
        cv=setup.split(6 if len(setup.rows) < 10_000 else 10)[:1] or None,
        max_seconds=setup.seconds,
        checkpoint=setup.checkpoint,
        device=options.device,
        n_jobs=setup.jobs,
        random_state=options.seed,
    )


def _go_on(first: Net) -> dict[str, Any]:
    """A network that ran short of time goes on learning from all rows. Any other starts anew."""
    if first.history_ and first.history_[-1]["epoch"] > (first.epochs or 0) - 1:
        return {}
    afresh = first.start_from is None and not (first.blueprint_ and first.blueprint_.is_pretrained)
    return {"start_from": first.get_weights(), **({"body_rate": 1} if afresh else {})}
