"""The first stage: from a PyTorch module to a `Network`. Only this package needs torch."""

from wingspan.streaming.compiler.capture.trace import Captured, capture

__all__ = ["Captured", "capture"]
