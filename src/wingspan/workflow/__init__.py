"""The one way through: read, split, fit candidates, choose, and make a `Model`."""

from wingspan.workflow.fitting import fit

__all__ = ["fit"]
