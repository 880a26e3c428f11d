"""A sentence encoder for a table's texts and many-worded categories, if the budget affords it."""

import logging
import time
import timeit
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.data.table.column import Column
from wingspan.data.table.encoders import ColumnEncoder
from wingspan.data.table.infer import sample_texts
from wingspan.data.table.text import words_per_cell
from wingspan.data.table.tokens import PIECE
from wingspan.errors import MissingExtraError, OptionError, listing
from wingspan.features.sentences import ENGLISH, Published, encoder_for, load_encoder
from wingspan.hub import DownloadError
from wingspan.workflow.candidates.base import Context
from wingspan.workflow.problem import ColumnFeatures

log = logging.getLogger(__name__)

FINE_TUNED = "fine-tuned"

_SHARE = 0.45  # The most of the budget that encoding may take.
_LEAST_SECONDS = 8  # A shorter budget would go on loading and saving the encoder.
_LEAST_BYTES = 15e6  # No model that holds a default encoder is smaller.
_LEAST_ROWS, _MOST_CELLS = 30, 60_000_000
_BYTES_A_SECOND = 2e7  # To save an encoder, and to load it for the test rows.
# Three passes that train, on batches that are padded, cost as much as this many that encode.
_TUNING_COST, _TUNING_SECONDS = 25, 40
_SAMPLE_CHARACTERS = 8000  # For each core, to measure the speed by.
_TUNING_ROWS = 300


def plan(context: Context) -> list[ColumnFeatures]:
    problem, options = context.problem, context.options
    columns = [each for each in problem.schema.input_columns if _is_wordy(each, len(problem.y))]
    is_asked = bool(options.encoder) or options.model == FINE_TUNED
    if is_asked and (not columns or context.is_sample):
        raise OptionError(
            "A sentence encoder needs a column of text, in a table that fits in memory. "
            "--type COL=text declares one."
        )
    is_worthwhile = context.seconds >= _LEAST_SECONDS and len(problem.y) >= _LEAST_ROWS
    is_open = options.model == "auto" and options.pretrained and not context.is_sample
    is_open = is_open and options.size_limit > _LEAST_BYTES
    if not (is_asked or (columns and is_open and is_worthwhile)):
        return []
    assert problem.table is not None
    samples = {each.name: sample_texts(problem.table, each.name) for each in columns}
    name = options.encoder or encoder_for([text for texts in samples.values() for text in texts])
    if not is_asked and name != ENGLISH and all(each.type != "text" for each in columns):
        return []  # Categories alone do not repay so large a model.
    try:
        with context.budget.paused():
            encoder = load_encoder(name, list(samples), _exported)
    except (DownloadError, MissingExtraError) as error:
        if is_asked:
            raise
        log.warning(f"The sentence encoder is left out. {error}")
        return []
    encoder.open(options.cores)
    return _affordable(context, encoder, name, is_asked)


def _is_wordy(column: Column, rows: int) -> bool:
    """Say whether it is text, or a category such as job titles, whose rare levels share words."""
    if column.type != "category" or len(column.levels) < max(30, rows / 200):
        return column.type == "text"
    levels = pa.array(column.levels, pa.large_string())
    has_word = np.asarray(pc.match_substring_regex(levels, r"\pL{4}"))
    return bool(np.mean(has_word & (words_per_cell(levels) > 1)) >= 0.5)


def _exported(folder: Path) -> onnx.ModelProto:
    from wingspan.nets.text import export_encoder

    log.info("Converting the sentence encoder to ONNX, which is done only once.")
    return export_encoder(folder)


def _affordable(
    context: Context, encoder: ColumnEncoder, name: str, is_asked: bool
) -> list[ColumnFeatures]:
    """Encode as many of the columns as there is time for, the cheapest first."""
    table, rows = context.problem.table, len(context.problem.y)
    assert table is not None
    costs = {
        column: context.remember(
            f"encoding {column}",
            partial(_seconds, encoder, table.strings(column), context.options.cores),
        )
        for column in encoder.columns
    }
    ordered, growth = sorted(costs, key=costs.__getitem__), 1 + context.test_rows / rows
    totals = np.cumsum([costs[column] * growth for column in ordered])
    count = min(
        int(np.sum(totals <= _SHARE * context.seconds)), _MOST_CELLS // (rows * encoder.width)
    )
    if not is_asked and count < len(ordered):
        remedy = f"It needs --budget {totals[-1] / _SHARE + 10:.0f}."
        reason = remedy if totals[-1] > _SHARE * context.seconds else "The rows are too many."
        log.info(f"The sentence encoder is left out for {listing(ordered[count:])}. {reason}")
        if not count:
            return []
        encoder = replace(encoder, columns=[each for each in costs if each in ordered[:count]])
        encoder.open(context.options.cores)
    seconds = sum(costs[column] for column in encoder.columns)
    found = _tokens(context, encoder, name, seconds)
    if context.options.model == FINE_TUNED:
        return found
    log.info(f"Encoding {listing(encoder.columns)} with {encoder.name}.")
    context.budget.set_aside(seconds * (growth - 1) + len(encoder.graph) / _BYTES_A_SECOND)
    started = time.monotonic()
    features = [
        context.keep(f"{column} {encoder.name}", partial(encoder.of_texts, table.strings(column)))
        for column in encoder.columns
    ]
    stacked = np.stack(features, axis=1)
    is_blank = np.transpose([encoder.are_blank(table.texts(column)) for column in encoder.columns])
    stacked[is_blank] = fill = stacked.mean(axis=(0, 1), where=~is_blank[..., None]).round(4)
    encoder = replace(encoder, fill=fill.tolist())
    return [ColumnFeatures(encoder, stacked.reshape(rows, -1), time.monotonic() - started), *found]


def _seconds(encoder: ColumnEncoder, texts: pa.Array, cores: int) -> float:
    """Estimate the time to encode the texts, from the time for a sample of them."""
    distinct = pc.unique(texts.fill_null(""))
    lengths = np.asarray(pc.utf8_length(distinct))
    cut = np.minimum(lengths, _SAMPLE_CHARACTERS // 4)
    order = np.random.default_rng(0).permutation(len(distinct))
    rows = order[np.cumsum(cut[order]) <= cores * _SAMPLE_CHARACTERS]
    sample = pc.utf8_slice_codeunits(distinct.take(rows), 0, _SAMPLE_CHARACTERS // 4)
    seconds = min(timeit.repeat(lambda: encoder.of_texts(sample), number=1, repeat=2))
    # A sample's batches hold more padding, which leaves a margin.
    return float(seconds * lengths.sum() / max(1, cut[rows].sum()))


def _tokens(
    context: Context, encoder: ColumnEncoder, name: str, seconds: float
) -> list[ColumnFeatures]:
    """Return the tokens for fine-tuning, if it is asked for or if the budget affords it.

    `seconds` is the time that encoding takes.
    """
    problem, options, is_asked = (
        context.problem,
        context.options,
        context.options.model == FINE_TUNED,
    )
    if len(problem.schema.input_columns) > 1:
        if is_asked:
            raise OptionError(f"--model {FINE_TUNED} reads one column of text. --drop the others.")
        return []
    if not is_asked and (options.model != "auto" or not _can_tune(context, seconds)):
        return []
    assert problem.table is not None
    [column] = encoder.columns
    lengths = [len(encoder.tokens.ids(text)) for text in sample_texts(problem.table, column)]
    if np.quantile(lengths, 0.95) > PIECE:
        if not is_asked:
            return []
        log.warning(f"Fine-tuning reads only the first {PIECE} tokens of each text.")
    try:
        with context.budget.paused():
            context.once(FINE_TUNED, Published(name).weights_folder)
    except DownloadError as error:
        if is_asked:
            raise
        log.warning(f"Fine-tuning is left out. {error}")
        return []
    markers = len(encoder.tokens.before + encoder.tokens.after)
    width = markers + min(PIECE, max(lengths))
    tokens = replace(encoder, name=f"{encoder.name}, {FINE_TUNED}", graph=b"", width=width)
    return [ColumnFeatures(tokens, tokens.of_texts(problem.table.strings(column)))]


def _can_tune(context: Context, seconds: float) -> bool:
    has_libraries = find_spec("torch") and find_spec("transformers")
    spare = 0.6 * (context.seconds - seconds) - _TUNING_SECONDS
    if not has_libraries or spare < 0 or len(context.problem.y) < _TUNING_ROWS:
        return False
    if _TUNING_COST * seconds < spare:
        return True
    if context.options.device == "cpu":
        return False
    from wingspan.nets.isolation import choose_device

    return bool(
        context.remember("cuda", lambda: choose_device(context.options.device).type == "cuda")
    )
