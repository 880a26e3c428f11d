"""The report: one HTML file, with no scripts and no requests. See docs/report.md."""

from wingspan.report.command import fit_command
from wingspan.report.evidence import Evidence
from wingspan.report.explanations import explain
from wingspan.report.page import render
from wingspan.report.testing import evaluate

__all__ = ["Evidence", "evaluate", "explain", "fit_command", "render"]
