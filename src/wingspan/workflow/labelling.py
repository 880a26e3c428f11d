"""What `fit --labels` changes before the training data is read in earnest."""

import os
from dataclasses import replace

import numpy as np
import pyarrow as pa

from wingspan.data.collection import Collection
from wingspan.data.examples import Data
from wingspan.data.intervals import Intervals
from wingspan.data.kinds import AUDIO, SERIES, VIDEO, kind_of_file
from wingspan.data.series.labelling import recording_files
from wingspan.data.table.cells import END, START, Table
from wingspan.errors import OptionError
from wingspan.workflow.options import Options

_LEAST_FILES = 3  # With fewer, the pieces of sound or video are split in time.


def labelled_kind(data: object, options: Options) -> str | None:
    """Return the kind that was stated or, with `--labels`, that of one file of sound or video."""
    is_file = options.labels is not None and isinstance(data, str | os.PathLike)
    own = kind_of_file(os.fspath(data)) if is_file else None  # type: ignore[call-overload]
    return options.stated_kind or (own if own in (AUDIO.name, VIDEO.name) else None)


def with_labels(
    found: Collection, options: Options
) -> tuple[Collection, Options, Intervals | None]:
    """Return the data with a column for the target, the options that name it, and the labels.

    Sound and video are cut into examples here. Samples get their labels once their clock is known.
    """
    if options.labels is None:
        if options.unlabelled and (found.items is not None or options.horizon):
            raise OptionError(
                "--unlabelled needs --labels, or a table with a class for each sample."
            )
        return found, options, None
    if options.horizon or len(options.target) > 1:
        raise OptionError(
            "--labels gives one class for each moment, so it takes one --target only."
        )
    name = str(options.target[0]) if options.target else None
    intervals = Intervals.read(options.labels, options.reading, name).relabelled(options.relabel)
    target = name or (intervals.column if intervals.table.named else "label")
    options = replace(options, target=[target], relabel={})
    if found.kind in (AUDIO.name, VIDEO.name):
        from wingspan.data.excerpts import cut_by_labels

        piece = options.window / 1000 if options.window and found.kind == AUDIO.name else None
        given = replace(intervals, piece=piece), options.unlabelled
        found = cut_by_labels(found, *given, target, options.reading)
        return *_split_by_file(found, options), intervals
    if found.items is not None:
        raise OptionError("--labels needs tables of samples, or files of sound or video.")
    table = found.table
    added = {target: pa.repeat(pa.scalar("", pa.large_string()), len(table))}
    if isinstance(group := options.group, str) and not table.find(group):
        added |= _by_file(table, intervals, group)
    # A folder's columns come before those that it adds.
    columns = {name: table.columns[name] for name in table.own_names} | added
    columns |= {name: cells for name, cells in table.columns.items() if name not in columns}
    table = replace(table, columns=columns)
    return replace(found, kind=SERIES.name, table=table, labels=()), options, intervals


def _split_by_file(found: Collection, options: Options) -> tuple[Collection, Options]:
    """Keep the pieces of a file on one side of each split or, with few files, keep their order."""
    if options.group is not None or options.time is not None:
        return found, options
    table, (files, names) = found.table, found.table.levels("file")
    if len(names) >= _LEAST_FILES:
        return found, replace(options, group="file")
    # Each file is validated on its later part, since one of two may hold only one class.
    starts, ends = (np.asarray(table.columns[name]) for name in (START, END))
    lengths = np.array([ends[files == file].max() for file in range(len(names))])
    return found, replace(options, time=starts / lengths[files])


def _by_file(table: Table, intervals: Intervals, name: str) -> dict[str, pa.Array]:
    """Return a column of the labels, such as the subject, for the rows of each file."""
    if not ((own := intervals.table.find(name)) and intervals.file and table.joined):
        return {}
    files, names = table.levels("file")
    firsts = np.unique(files, return_index=True)[1]
    members = intervals.of_recordings(
        [recording_files(table, firsts[[i]]) for i in range(len(names))], {}
    )
    texts = intervals.table.texts(own)
    values = [texts[rows[0]] if len(rows) else "" for rows in members]
    return {name: pa.array(values, pa.large_string()).take(files)}


def labels_for_test(options: Options) -> Data | None:
    """Return `--labels` if it can tell the test data from the training data."""
    if options.labels is None:
        return None
    intervals = Intervals.read(
        options.labels, options.reading, next(iter(options.target_names), None)
    )
    keys = [name for name in (options.sequence, options.group) if isinstance(name, str)]
    can_tell = intervals.file or intervals.are_dates or intervals.naming_columns(keys)
    return options.labels if can_tell else None
