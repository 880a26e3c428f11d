"""The limit by which a saved model holds no training example. See docs/format.md."""

FEWEST_ROWS = 3  # A leaf, a bin or a level's effect from fewer rows would give away their values.
