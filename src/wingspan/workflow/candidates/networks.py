"""Neural networks as candidates.

Every fit imports this module, so torch is imported only once a network is wanted.
"""

import logging

from wingspan.workflow.candidates.base import Candidate, Context

log = logging.getLogger(__name__)

NAMES = ("mlp", "cnn", "lenet", "alexnet", "vgg", "resnet", "inception", "vit", "timm:NAME")


def plan(context: Context) -> list[Candidate]:
    kind, asked = context.problem.kind, context.options.model
    is_transfer = asked.startswith("timm:") or asked.lower().endswith(".wing")
    if kind == "table" and asked == "mlp":
        from wingspan.workflow.candidates.net_recipes import for_table

        return [for_table()]
    if kind not in ("image", "volume") or not (is_transfer or asked in ("auto", *NAMES)):
        return []

    from wingspan.nets import DownloadError
    from wingspan.workflow.candidates import net_recipes, net_transfer

    if asked.startswith("timm:"):
        return net_transfer.from_backbone(context, asked)
    if is_transfer:
        return net_transfer.from_model(context, asked)
    if asked == "auto" and net_transfer.suits_a_backbone(context):
        try:
            return net_transfer.for_photographs(context)
        except DownloadError as error:
            log.warning(f"{error} Carrying on without a pretrained backbone.")
    return [net_recipes.from_scratch(context, "cnn" if asked == "auto" else asked)]
