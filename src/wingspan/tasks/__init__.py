"""What a model predicts. Each task has one file."""
