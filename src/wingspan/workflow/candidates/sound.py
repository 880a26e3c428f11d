"""The encoders and the candidates for sound. torch is imported only once a network is wanted."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from wingspan.data.sound.clips import Sounds
from wingspan.errors import MissingExtraError, OptionError
from wingspan.features.encoder import Encoding
from wingspan.features.sound import SoundEncoder, mel_statistics
from wingspan.features.whisper import REPOSITORY, Whisper
from wingspan.hub import DownloadError
from wingspan.linear import LogisticClassifier
from wingspan.workflow.candidates import linear, networks, temporal, trees
from wingspan.workflow.candidates.base import (
    Candidate,
    Context,
    Family,
    Pipeline,
    Racing,
    Refit,
    Settings,
    Setup,
    TimeShare,
)
from wingspan.workflow.candidates.smaller import narrower
from wingspan.workflow.candidates.spans import reading

if TYPE_CHECKING:
    from wingspan.temporal.sound import SoundNet

log = logging.getLogger(__name__)

_STATISTICS = "log-mel statistics"
_PENALTIES = [1e4, 1e3, 100, 10, 1]  # So many features part any classes, and need a firm one.
_GROUPS_TO_TUNE, _PENALTY_A_FEATURE = 10, 0.01
_SHARE = 0.45  # The part of the budget that the pretrained encoder may take.
_HEARD_SECONDS = (math.inf, 60, 30, 20, 10, 5, 3, 2, 1)  # Of each sound, as time allows.
_OVERHEAD = 0.2  # A sound costs the encoder as much as this many more seconds of it would.
_LEAST_BYTES = 10e6  # No model that holds the pretrained encoder is smaller.
_SAVING_SECONDS = 1.5  # To check, join and save the encoder's graph.
_TIMED_SOUNDS, _TIMED_SECONDS = 8, 3
_NETWORK_SPEED = 1000  # The seconds of sound that a core predicts in a second, at the least.
_TRAINING_SPEED = 500  # And those that it trains on.
_FEWEST_PASSES = 3


def plan_encoders(context: Context) -> list[Encoding]:
    asked = context.options.model
    if context.problem.kind.form != "waveform" or asked == "cnn":
        return []
    others = {*networks.FOR_PIXELS.names, *temporal.FAMILY.names} - {*FAMILY.names}
    if asked in others or networks.is_transfer(asked):  # It is refused before any download.
        raise OptionError(f"--model {asked} is not for sound, whose network is --model cnn.")
    if asked == "whisper":
        if not context.options.pretrained:
            raise OptionError("--no-pretrained rules out whisper.")
        return _pretrained(context, "x", 2 * _SHARE, is_required=True)
    return [_statistics(context, "x")] if asked == "statistics" else sound_encodings(context, "x")


def sound_encodings(context: Context, name: str, share: float = _SHARE) -> list[Encoding]:
    """Return the encoders for an input of `Sounds`, which may take that share of the budget.

    The pretrained one comes first, if it is allowed, can be fetched and can be afforded.
    """
    found = []
    if context.options.pretrained and context.options.size_limit > _LEAST_BYTES:
        try:
            found = _pretrained(context, name, share)
        except DownloadError as error:
            log.warning(f"The pretrained sound encoder is left out. {error}")
    return [*found, _statistics(context, name)]


def _sounds(context: Context, name: str) -> Sounds:
    x = context.problem.inputs[name]
    assert isinstance(x, Sounds)
    return x


def _statistics(context: Context, name: str) -> Encoding:
    encoder = mel_statistics(_sounds(context, name).rate, context.options.cores)
    return Encoding(_STATISTICS, name, encoder, is_pretrained=False)


def _pretrained(
    context: Context, name: str, share: float, is_required: bool = False
) -> list[Encoding]:
    """Plan Whisper on as much of each sound as there is time for, at a measured speed."""
    x, cores, room = _sounds(context, name), context.options.cores, share * context.seconds
    if room < _SAVING_SECONDS and not is_required:
        log.info("The budget is too short to load and save the pretrained sound encoder.")
        return []
    with context.budget.paused():
        whisper = Whisper.download()
    encoder = whisper.encoder(x.rate, n_jobs=cores)
    pace = context.remember(f"{REPOSITORY} on {name}", partial(_pace, encoder, x))
    testing = context.test_rows / len(x)

    def cost(heard: float) -> float:
        return pace * float(np.sum(np.minimum(x.seconds, heard) + _OVERHEAD))

    affordable = (each for each in _HEARD_SECONDS if (1 + testing) * cost(each) <= room)
    heard = next(affordable, _HEARD_SECONDS[-1] if is_required else None)
    if heard is None:
        log.info(
            "The pretrained sound encoder is left out for want of time: it needs a --budget of "
            f"about {(1 + testing) * cost(math.inf) / share:,.0f} s to hear every sound."
        )
        return []
    if heard < math.inf:
        log.warning(
            f"The budget lets {REPOSITORY} hear only the loudest {heard} s of each sound, now and "
            "in prediction. A larger --budget lets it hear more."
        )
        encoder = whisper.encoder(x.rate, heard, cores)
    context.budget.set_aside(_SAVING_SECONDS + testing * cost(heard))
    return [Encoding(REPOSITORY, name, encoder)]


def _pace(encoder: SoundEncoder, x: Sounds) -> float:
    """Measure the time that a second of sound takes, on all cores together."""
    rows = np.linspace(0, len(x) - 1, max(_TIMED_SOUNDS, encoder.n_jobs)).astype(np.intp)
    few = Sounds.of((x.sound(row)[: _TIMED_SECONDS * x.rate] for row in rows.tolist()), x.rate)
    encoder.transform(few[:1])  # The first call loads the graph.
    start = time.perf_counter()
    encoder.transform(few)
    return (time.perf_counter() - start) / float(np.sum(few.seconds + _OVERHEAD))


def plan(context: Context) -> list[Candidate]:
    asked, task = context.options.model, context.problem.task
    if asked == "cnn":
        return [_network(context)]
    if asked not in ("auto", "whisper", "statistics"):
        return []
    plain = "logistic" if task.loss in ("log", "binary") else "least-squares"
    [head] = linear.plan(replace(context, options=replace(context.options, model=plain)))
    found, start = [], 0
    for each in context.problem.encodings:
        assert isinstance(each.encoder, SoundEncoder)
        span = start, start + each.encoder.width
        name, start = "statistics" if each.name == _STATISTICS else "whisper", span[1]
        found.append(_reading(each, span, replace(head, name=name, racing=Racing(stays=True))))
        if asked == "auto" and name == "statistics":
            found += [
                _reading(each, span, replace(forest, name="statistics, forest"))
                for forest in trees.plan(context)
                if forest.name == "forest"
            ]
    return found + _affordable_network(context) if asked == "auto" else found


def _reading(encoding: Encoding, span: tuple[int, int], candidate: Candidate) -> Candidate:
    return reading(encoding, span, replace(candidate, build=partial(_penalised, candidate.build)))


def _penalised(build: Callable[[Setup], Pipeline], setup: Setup) -> Pipeline:
    transformers, learner = build(setup)
    if isinstance(learner, LogisticClassifier) and np.ndim(learner.alpha):
        # Folds of a few groups would each choose another penalty, and so another confidence, which
        # no blend can weigh. Then the penalty is fixed, and the blend calibrates the result.
        groups = setup.problem.dependence.groups
        is_few = groups is not None and len(np.unique(groups)) < _GROUPS_TO_TUNE
        is_fixed = is_few and setup.options.model == "auto"
        learner.set_params(
            alpha=_PENALTY_A_FEATURE * len(setup.feature_types) if is_fixed else _PENALTIES
        )
    return Pipeline(transformers, learner)


def _affordable_network(context: Context) -> list[Candidate]:
    if not find_spec("torch"):
        log.info(f"The causal network is left out. {MissingExtraError('Training it', 'torch')}")
        return []
    left = context.remember("left for the sound network", lambda: context.budget.left)
    heard = float(np.minimum(_sounds(context, "x").seconds, 30).sum())
    if left < 8 + 3 * _FEWEST_PASSES * heard / (_TRAINING_SPEED * min(context.cores, 4)):
        log.info("The causal network is left out for want of time.")
        return []
    return [_network(context)]


def _network(context: Context) -> Candidate:
    import wingspan.temporal.sound  # noqa: F401  Its import is no fold's time.

    x = _sounds(context, "x")
    reserve = 0.5 + float(x.seconds.mean()) * (context.test_rows + 50) / _NETWORK_SPEED
    # A search is decided on the folds that it runs, so there it runs more and shorter ones.
    share = 0.22 if context.options.model == "auto" else 0.3
    timing = TimeShare(fold_share=share, reserve=reserve, is_network=True)
    return Candidate(
        "cnn",
        _build_network,
        "waveform",
        Refit(warm=_go_on),
        timing,
        tolerance=1e-4,
        blends=True,
        smaller=partial(narrower, 64),
    )


def _build_network(setup: Setup) -> Pipeline:
    from wingspan.temporal.sound import SoundNet

    net = SoundNet(
        len(setup.task.class_names),
        **setup.loss_settings,
        augment=setup.task.loss in ("log", "binary"),
        monitor=setup.monitor(),
        checkpoint=setup.checkpoint,
        device=setup.options.device,
        max_seconds=setup.seconds,
        n_jobs=setup.jobs,
        random_state=setup.options.seed,
    )
    return Pipeline([], net)


def _go_on(first: "SoundNet") -> Settings:
    """The final fit goes on from the first fold's weights, so that its time is not lost."""
    return {"start_from": first.net_.get_weights()}


FAMILY = Family(("whisper", "statistics", "cnn"), plan, forms=("waveform",), stands_alone=True)
