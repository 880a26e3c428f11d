"""Changes to a network that make it cheaper to stream."""
