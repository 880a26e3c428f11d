"""Encoders for the columns of a mixed table that name images, volumes, sounds or clips."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from time import monotonic

import numpy as np
import pyarrow as pa

from wingspan.arrays import Batch
from wingspan.data.collection import Collection
from wingspan.data.examples import Brief
from wingspan.data.kinds import KINDS
from wingspan.data.roles import Roles
from wingspan.data.table.cells import Table
from wingspan.data.table.encoders import ColumnEncoder
from wingspan.data.table.file_columns import input_name
from wingspan.data.table.notation import Notation
from wingspan.errors import DataError, MissingExtraError, listing
from wingspan.features.encoder import Encoding
from wingspan.features.thumbnails import MiddleFrame, Thumbnail
from wingspan.graph import Graph
from wingspan.hub import DownloadError
from wingspan.workflow.candidates.base import Context, check_encoder
from wingspan.workflow.candidates.sound import sound_encodings
from wingspan.workflow.problem import ColumnFeatures

log = logging.getLogger(__name__)

_SHARE = 0.5  # The part of the budget for encoding all files.
_FEWEST_FILES = 5  # A blank cell gets the mean features, which must not be those of one file.


def plan(context: Context) -> list[ColumnFeatures]:
    """Encode the files. Columns of one kind share their reading and their encoder."""
    by_kind: dict[str, list[str]] = {}
    for column in context.problem.schema.input_columns:
        if column.media:
            by_kind.setdefault(column.media, []).append(column.name)
    return [
        _encoded(context, kind, names, _SHARE / len(by_kind)) for kind, names in by_kind.items()
    ]


def _encoded(context: Context, kind: str, columns: list[str], share: float) -> ColumnFeatures:
    problem, options = context.problem, context.options
    cells = np.column_stack([problem.inputs[input_name(name)][:] for name in columns])
    distinct, index = np.unique(cells, return_inverse=True)
    named = np.flatnonzero(distinct != "")
    if len(named) < _FEWEST_FILES:
        raise DataError(
            f"{listing(columns)} names too few files to learn from. Leave it out with --drop."
        )
    table = Table(listing(columns), {"file": pa.array(distinct[named], pa.large_string())}, named)
    found = Collection(kind, table, np.array(list(map(Path, distinct[named])), object))
    found.check_spared(options.outputs)
    reading = options.reading
    brief = Brief(
        reading, Notation(reading), [], Roles(), [], {}, {}, None, None, None, options.size
    )
    schema, examples, _ = KINDS[kind].schema.learn(found, brief)
    x = schema.for_encoder(examples.x)

    own = replace(problem, schema=schema, inputs={"x": x}, y=np.zeros(len(x)))
    test_files = round(context.test_rows * len(x) / len(problem.y))
    encodings = file_encodings(replace(context, problem=own, test_rows=test_files), share)
    name = " and ".join(each.name for each in encodings)
    log.info(f"Encoding the {KINDS[kind].noun}s in {listing(columns)} with {name}.")
    started = monotonic()
    values = np.hstack(
        [
            context.keep(f"{kind} {each.encoder.key}", partial(each.encoder.transform, x))
            for each in encodings
        ],
        dtype=np.float64,
    )
    seconds = monotonic() - started
    features = np.tile(fill := values.mean(axis=0), (len(distinct), 1))
    features[examples.table.rows] = values
    encoder = ColumnEncoder(
        f"{name} of {KINDS[kind].noun}s",
        columns,
        values.shape[1],
        _joined(encodings, x),
        pretrained={each.name: each.encoder.licence for each in encodings if each.encoder.licence},
        kind=kind,
        schema=asdict(schema),
        fill=fill.tolist(),
    )
    return ColumnFeatures(
        encoder, features[index.reshape(cells.shape)].reshape(len(cells), -1), seconds
    )


def file_encodings(context: Context, share: float) -> list[Encoding]:
    """Return the encoders for a problem whose input `x` is the files of one kind."""
    x, form = context.problem.x, context.problem.kind.form
    if form == "waveform":
        return sound_encodings(context, "x", share)
    found = [Encoding("thumbnails", "x", Thumbnail(x.dtype, x.shape[1:]))]
    if not context.options.pretrained:
        return found
    is_clip = form == "timeline"
    if is_clip:
        context = replace(
            context, problem=replace(context.problem, inputs={"x": MiddleFrame.of(x)})
        )
    try:
        from wingspan.workflow.candidates import net_transfer

        if not net_transfer.suits_a_backbone(context):
            return found
        [backbone] = net_transfer.features_only(context, share).encodings
    except (DownloadError, MissingExtraError) as error:
        log.warning(f"The pretrained backbone is left out. {error}")
        return found
    if is_clip:
        return [backbone._replace(encoder=MiddleFrame(backbone.encoder, x.shape[1:])), *found]
    return [backbone]


def _joined(encodings: Sequence[Encoding], x: Batch) -> bytes:
    graph = Graph()
    given = graph.input("x", x.dtype, ["batch", *x.shape[1:]])
    parts = [graph.inline(check_encoder(each, x[:4]), given)[0] for each in encodings]
    graph.output("y", graph.op("Concat", *parts, axis=1), np.float64, ["batch", None])
    return bytes(graph.model().SerializeToString())
