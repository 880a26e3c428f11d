"""Neural networks as candidates, and pretrained backbones as encoders.

Every fit imports this module, so torch is imported only once a network is wanted.
"""

import logging
from typing import NamedTuple

from wingspan.features.encoder import Encoding
from wingspan.hub import DownloadError
from wingspan.workflow.candidates.base import Candidate, Context, Family

log = logging.getLogger(__name__)

_NAMES = ("mlp", "cnn", "lenet", "alexnet", "vgg", "resnet", "inception", "vit", "timm:NAME")


class PixelPlan(NamedTuple):
    """The candidates for images or volumes, and a frozen backbone if any learner is to use one."""

    candidates: list[Candidate]
    encodings: tuple[Encoding, ...] = ()


def is_transfer(model: str) -> bool:
    return model.startswith("timm:") or model.lower().endswith(".wing")


def plan_encoders(context: Context) -> list[Encoding]:
    return list(_plan_once(context).encodings) if context.problem.kind.form == "pixels" else []


def _plan_once(context: Context) -> PixelPlan:
    return context.once("pixels", lambda: _plan_pixels(context))


def _plan_pixels(context: Context) -> PixelPlan:
    asked, (*sides, channels) = context.options.model, context.problem.x.shape[1:]
    if context.problem.detail:
        from wingspan.workflow.candidates import tiles

        return tiles.plan(context)
    is_table_learner = asked not in ("auto", *_NAMES) and not is_transfer(asked)
    is_photo = len(sides) == 2 and channels in (1, 3) and min(sides) >= 32
    if is_table_learner and not (is_photo and context.options.pretrained):
        return PixelPlan([])  # No backbone can give it features.

    from wingspan.workflow.candidates import net_recipes, net_transfer

    if asked.startswith("timm:"):
        return net_transfer.from_backbone(context, asked)
    if is_transfer(asked):
        return net_transfer.from_model(context, asked)
    if is_table_learner:
        return net_transfer.features_only(context)
    if asked == "auto" and context.options.pretrained:
        try:
            if net_transfer.suits_a_backbone(context):
                return net_transfer.for_photographs(context)
        except DownloadError as error:
            log.warning(f"{error} Carrying on without a pretrained backbone.")
    return PixelPlan([net_recipes.from_scratch(context, "cnn" if asked == "auto" else asked)])


def _plan_table(context: Context) -> list[Candidate]:
    if context.options.model != "mlp" or context.problem.kind.form != "matrix":
        return []
    from wingspan.workflow.candidates.net_recipes import for_table

    return [for_table()]


FOR_TABLES = Family(("mlp",), _plan_table)
FOR_PIXELS = Family(_NAMES, lambda context: _plan_once(context).candidates, forms=("pixels",))
