"""The compiler's own error."""

from wingspan.errors import WingspanError


class ConversionError(WingspanError):
    """A module that cannot be made into a streamer that agrees with it."""
