"""A fitted model, and the `.wing` file that holds it."""

from wingspan.model.model import Model, load

__all__ = ["Model", "load"]
