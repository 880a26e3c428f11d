"""The patients that scans belong to. They bind the splits, and are never saved in a model."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from wingspan.data.collection import Collection
from wingspan.data.media.dicom_files import patient_of
from wingspan.data.roles import Roles
from wingspan.data.table.file_columns import paths_in
from wingspan.errors import counted

log = logging.getLogger(__name__)

PATIENT = "patient"

_FEWEST_PATIENTS = 3
_PROBED = 20  # If none of this many files names a patient, no other is opened to look.


def with_patients(found: Collection) -> Collection:
    """Add the column `patient` if the files name their patients, unless the table has its own."""
    table = found.table
    if PATIENT in table.columns:
        return found
    listed = found.items is not None and found.items.dtype == object
    sources = [found.items] if listed else []
    for name, (_, folder) in found.linked.items():
        sources.append([path and Path(path) for path in paths_in(table, name, folder).tolist()])
    for items in sources:
        if any(map(patient_of, items[:: 1 + len(items) // _PROBED])):
            names = [patient_of(item) or f"unknown {row}" for row, item in enumerate(items)]
            columns = {**table.columns, PATIENT: pa.array(names, pa.large_string())}
            return replace(found, table=replace(table, columns=columns))
    return found


def by_patient(found: Collection, roles: Roles) -> Roles:
    """Group the examples by the column that `with_patients` added, unless they have groups."""
    count = len(np.unique(found.table.levels(PATIENT)[0]))
    # Anonymising may give each file a name of its own, and then a table's columns know better.
    if roles.group or (count == len(found.table) and (found.listing or found.linked)):
        return roles
    if count < _FEWEST_PATIENTS:
        log.warning(
            f"The scans are of only {counted(count, 'patient')}, which is too few to validate on "
            "other patients. The score will be too good for new ones."
        )
        return roles
    return replace(roles, group=PATIENT)
