"""What the report of a run is drawn from."""

from pathlib import Path
from typing import Any

from wingspan.model import Model
from wingspan.workflow.lab import Lab
from wingspan.workflow.ranking import Outcome


def write_report(path: Path, model: Model, lab: Lab, outcome: Outcome, data: Any) -> None:
    pass
