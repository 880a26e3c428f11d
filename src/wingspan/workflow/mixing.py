"""Deciding whether a table that names files is a list of those files, or a mixed table."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from wingspan.data.collection import Collection
from wingspan.data.examples import Brief
from wingspan.data.kinds import KINDS, TABLE
from wingspan.data.table.file_columns import is_blank, paths_in
from wingspan.data.table.infer import NoInputError, infer_schema
from wingspan.errors import collected_warnings, listing
from wingspan.evaluation.structure import is_identifier_name

log = logging.getLogger(__name__)

# Such columns say where a file came from or how a data set was divided, and new files lack them.
_BOOKKEEPING = re.compile(
    r"(?i)(k[ _]?)?fold|split|(sub|data[ _]?)?set|partition|usage|is[ _]?(train|valid|test)\w*"
    r"|licen[cs]e|url|(src|source|original)[ _]?\w*|take"
)
# These are read from the file itself. A bare `height` may be a patient's, unless it is beside one.
_TECHNICAL = re.compile(
    r"(?i)((n|num|number)[ _]?(of[ _]?)?)?(frames|channels)|frame[ _]?(count|rate)|fps|codec"
    r"|(sampl(e|ing)|bit)[ _]?rate|resolution|(file|image|img|video|clip|audio)[ _]?"
    r"(size|width|height|duration|length|format)"
)
_EXTENT = re.compile(r"(?i)width|height|(duration|length)([ _]?(s|ms|sec|seconds))?")


def settled(found: Collection, brief: Brief) -> Collection:
    """Return the examples as a mixed table if anything but one file is there to learn from."""
    taken = {*brief.targets, *brief.withheld, *vars(brief.roles).values(), *brief.types}
    linked = {name: link for name, link in found.linked.items() if name not in taken}
    if not linked and not found.listing:
        return replace(found, linked={})
    table, own = found.table, found.listing or next(iter(linked))
    names = [name for name in brief.layout if name != "file" or own == "file" or not found.listing]
    others = [name for name in names if name not in {*taken, *linked, own}]
    others += [name for name in brief.types if name not in brief.targets]
    if found.linked and _is_mixed(replace(found, linked=linked), others, brief):
        columns = {
            name: cells
            for name, cells in table.columns.items()
            if name in names or name not in brief.layout
        }
        return Collection(TABLE.name, replace(table, columns=columns), None, linked=linked)
    if not found.listing:
        kind, folder = linked[own]
        paths = np.array(list(map(Path, paths_in(table, own, folder))), object)
        table = replace(table, columns={**table.columns, "file": table.columns[own]})
        found = Collection(kind, table, paths, listing=own)
    if others:
        remedy = (
            "--type COL=number, category, date or text" if found.linked or linked else "no --kind"
        )
        noun = KINDS[found.kind].noun
        log.info(f"Only the {noun}s are learned from. To use {listing(others)} too, pass {remedy}.")
    return found


def _is_mixed(found: Collection, others: list[str], brief: Brief) -> bool:
    table = found.table
    if len(found.linked) != 1 or any(is_blank(table, name).any() for name in found.linked):
        return True
    patterns = [_BOOKKEEPING, _TECHNICAL]
    if any(map(_TECHNICAL.fullmatch, others)):
        patterns.append(_EXTENT)
    telling = [
        name
        for name in others
        if name in brief.types
        or not (is_identifier_name(name) or any(each.fullmatch(name) for each in patterns))
    ]
    withheld = dict.fromkeys(table.columns.keys() - set(telling), "")
    try:
        with collected_warnings():  # They are given when the table is read in earnest.
            infer_schema(table, brief.notation, [], withheld, brief.types)
    except NoInputError:
        return False
    return True
